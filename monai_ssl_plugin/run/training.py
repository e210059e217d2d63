"""What surrounds the trainer in every job: checks and the plan before it, results and the bundle after it."""

import json
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from ignite.engine import Engine, Events
from monai.handlers import TensorBoardStatsHandler

from monai_ssl_plugin import distributed
from monai_ssl_plugin.errors import InputError, is_out_of_memory, require_extra
from monai_ssl_plugin.files import write_json
from monai_ssl_plugin.handlers.checkpoints import BestModel
from monai_ssl_plugin.handlers.history import History
from monai_ssl_plugin.inferers.evaluator import CaseEvaluator
from monai_ssl_plugin.inferers.heap import reused_memory
from monai_ssl_plugin.inferers.precision import place
from monai_ssl_plugin.inferers.replay import ReplayInferer
from monai_ssl_plugin.jobs.options import Presets, Tag
from monai_ssl_plugin.jobs.registry import find_job
from monai_ssl_plugin.progress import log
from monai_ssl_plugin.report.page import Section
from monai_ssl_plugin.report.training import training_section
from monai_ssl_plugin.report.words import plan_section, terms_section
from monai_ssl_plugin.run.configs import Configs
from monai_ssl_plugin.run.evaluation import Evaluation
from monai_ssl_plugin.run.folder import RunFolder
from monai_ssl_plugin.run.machine import default_size, fit_machine, fitted_batch
from monai_ssl_plugin.run.options import defaults_taken, given, refuse_unknown_keys, training_options, validated
from monai_ssl_plugin.run.publish import publish, with_options
from monai_ssl_plugin.run.record import CHECKPOINT, Record, begun_record
from monai_ssl_plugin.run.rounds import record_round
from monai_ssl_plugin.run.start import Start, read_data, start
from monai_ssl_plugin.run.trained import start_from
from monai_ssl_plugin.run.unusual import Typical


class Run:
    """Checks the options and the data, makes the plan, fills the cache, and later scores and writes the model.

    Args:
        job: the name of a job or of its bundle.
        keys: the options that aren't left to their defaults.
    """

    # What a config adds, if there is one.
    presets: tuple[Presets, Presets] | None = None
    composition: dict[str, Any] | None = None
    departures: dict[str, Any] | None = None
    configs: Configs | None = None

    def __init__(self, job: str, **keys: Any) -> None:
        self.job, self._keys = find_job(job), given(keys)
        refuse_unknown_keys(self.job.training_options, keys)
        basics = fit_machine(validated(self.job.prediction_options, self._keys))
        self._begun = begun_record(basics.output_dir)
        auto_size = default_size(basics.device)
        self.options: Any = fit_machine(training_options(self.job, keys, self._begun, self.presets, auto_size))
        self.options.cache_dir = self.options.cache_dir or self.options.output_dir / "cache"
        self.checkpoint = self.options.output_dir / CHECKPOINT
        if self.options.tensorboard:
            require_extra("tensorboard", "tensorboard")
        distributed.start(self.options.device)
        if self.options.size == "medium" and "batch_size" not in self._keys and not self._begun:
            self.options.batch_size = fitted_batch(self.options.batch_size, self.options.device)
        if distributed.rank() > 0:
            log.setLevel(logging.ERROR)
        self._folder: RunFolder | None = None
        try:
            begin = distributed.on_first_rank(self._start)
            self.cases, self.notices, self.task = begin.cohort, begin.notices, self.job.task(begin.plan, self.options)
            self.plan = self.task.plan
            self.unlabeled = self.cases.unlabeled() if self.options.unlabeled_per_batch else []
            """The unlabeled cases that the method uses."""
            self.task.dataset([case for case in self.cases if case.labeled] + self.unlabeled).fill_cache()
        except BaseException:
            self.close()
            raise
        self._announce()
        torch.manual_seed(self.options.seed)

    def _start(self) -> Start:
        options = self.options
        # Bad data leaves no folder behind, but generated data needs one.
        cases = read_data(self.job, options) if options.dataset_dir else None
        self._folder = RunFolder(options.output_dir)
        resolved = options.model_dump(mode="json", exclude=options.tagged(Tag.MACHINE))
        record = Record(self.job.name, {}, resolved, defaults_taken(options, self._keys))
        record.composition, record.departures = self.composition, self.departures
        begin = start(self.job, options, cases or read_data(self.job, options), record, self._begun)
        self._folder.begin()
        return begin

    def _announce(self) -> None:
        options = self.options
        if options.unlabeled_per_batch and not self.unlabeled:
            self.notices.append("There are no unlabeled cases, so training is supervised.")
        precision = "bf16" if options.amp else "fp32"
        recipe = f"Method {options.method}, size {options.size}, batches of {options.batch_size}"
        log.info(f"{recipe}, on {options.device} in {precision}.")
        log.info(f"Data: {self.cases.summary()}.")
        log.info(f"Plan: {json.dumps(self.task.shown_plan, ensure_ascii=False)}")
        for notice in self.notices:
            log.warning(notice)

    def prepare_network(self, network: torch.nn.Module) -> torch.nn.Module:
        """The network on its device, with the weights of ``start_from``."""
        if self.options.start_from and not self.checkpoint.exists():
            start_from(network, self.options.start_from, self.plan.classes)
        return place(network, self.options.device)

    def evaluator(self, network: torch.nn.Module, inferer: Any) -> CaseEvaluator:
        """For the val cases."""
        options, task = self.options, self.task
        dataset = task.dataset(self.cases.labeled("val"))
        return CaseEvaluator(dataset, network, inferer, options.device, task.batch_size, options.num_workers)

    def best_model(self, evaluator: CaseEvaluator) -> BestModel:
        """The handler that chooses the checkpoint on the evaluator's cases."""

        def score() -> float | None:
            cases = evaluator.dataset.cases
            predictions = list(evaluator.predict().values())
            return self.task.key_score(self.task.score(cases, predictions, intervals=False)) if cases else None

        return BestModel(evaluator.network, score, f"val_{self.task.score_name}")

    def fit(
        self, trainer: Engine, best: BestModel, history: History, inferer: Any, pictures: Sequence[Any] = ()
    ) -> None:
        """Train, evaluate the best model, and write the run.

        Args:
            pictures: handlers whose ``sections()`` join the report.
        """
        try:
            if self.options.tensorboard and distributed.rank() == 0:
                _attach_tensorboard(trainer, self.options.output_dir / "eval/tensorboard")
            self._train(trainer)
            self._note_supervised_stage(best.best["epoch"])
            best.network.load_state_dict(best.best["weights"])
            evaluation = Evaluation.of(self.task, self.cases, best.network, inferer, calibrate=True)
            typical = Typical.of(self.task, self.cases, best.network, inferer)
            if distributed.rank() == 0:
                typical.write(self.options.output_dir)
                self._write_results(evaluation, best, history, [s for source in pictures for s in source.sections()])
            distributed.stop()
        finally:
            self.close()

    def _train(self, trainer: Any) -> None:
        # A swapped part may do what a graph can't record, or would record wrongly.
        wanted = self.departures == {} if self.options.cuda_graphs == "auto" else self.options.cuda_graphs
        if wanted and self.options.can_replay and self.options.device.type == "cuda" and distributed.world_size() == 1:
            trainer.inferer = ReplayInferer(trainer.inferer)
            trainer.inferer.attach(trainer)
        try:
            with reused_memory(self.options.device):
                trainer.run()
        except Exception as error:
            if not is_out_of_memory(error):
                raise
            size = self.options.batch_size
            raise InputError(f"training ran out of memory. Lower --batch_size, which is {size}") from error

    def _note_supervised_stage(self, chosen: int) -> None:
        """The epochs before the unlabeled cases join are a supervised run, whose model competes with the later ones."""
        options = self.options
        if self.unlabeled and chosen <= round(options.warmup * options.epochs, 6):
            self.notices.append(
                f"The unlabeled data did not help on val, so the supervised model of epoch {chosen} is delivered."
            )
            log.warning(self.notices[-1])

    def _write_results(
        self, evaluation: Evaluation, best: BestModel, history: History, pictures: list[Section]
    ) -> None:
        options, epoch = self.options, best.best["epoch"]
        summary = f"Method {options.method}, size {options.size}, seed {options.seed}: {self.cases.summary()}."
        configs = self.configs and with_options(self.configs, self.task)
        publish(configs, best.best["weights"], evaluation, [summary, *self.notices])
        training = {"method": options.method, "chosen_epoch": epoch, "history": history.rows}
        write_json(options.output_dir / "eval/training.json", training)
        words = terms_section(self.task.glossary), plan_section(self.task.plan_in_words())
        rounds = record_round(evaluation, self.cases)
        evaluation.write(summary, self.notices, [*rounds, training_section(history.rows, epoch), *pictures, *words])

    def close(self) -> None:
        """Free the folder. ``fit`` does so itself."""
        if self._folder:
            self._folder.close()


def _attach_tensorboard(trainer: Engine, folder: Path) -> None:
    handler = TensorBoardStatsHandler(log_dir=str(folder), iteration_log=False)
    handler.attach(trainer)
    trainer.add_event_handler(Events.COMPLETED, handler.close)
