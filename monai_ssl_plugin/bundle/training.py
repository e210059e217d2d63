"""What surrounds the trainer in every bundle: checks and the plan before it, results and the bundle after it."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from ignite.engine import Engine, Events

from monai_ssl_plugin import distributed
from monai_ssl_plugin.bundle.calling_config import calling_parser, frozen_component
from monai_ssl_plugin.bundle.evaluation import Evaluation, record_splits
from monai_ssl_plugin.bundle.publish import publish
from monai_ssl_plugin.bundle.read_options import read_options
from monai_ssl_plugin.bundle.run_folder import GENERATED_DATA, RunFolder, fingerprint
from monai_ssl_plugin.bundle.trained import start_from
from monai_ssl_plugin.cases.case import Cohort, Job, untrained_classes
from monai_ssl_plugin.cases.cohort import read_checked, split_cohort
from monai_ssl_plugin.cases.layouts.source import Source
from monai_ssl_plugin.errors import refuse, require_extra
from monai_ssl_plugin.handlers.checkpoints import BestModel
from monai_ssl_plugin.handlers.history import History
from monai_ssl_plugin.inferers.evaluator import CaseEvaluator
from monai_ssl_plugin.inferers.precision import place
from monai_ssl_plugin.jobs.options import TrainingOptions
from monai_ssl_plugin.jobs.registry import GENERATORS, TASKS
from monai_ssl_plugin.progress import log
from monai_ssl_plugin.report.page import Section
from monai_ssl_plugin.report.training import training_section

GENERATED_NOTICE = "No dataset_dir was given, so this run uses a small generated set. It says nothing about real data."


def read_cohort(data: Path, job: Job, options: TrainingOptions) -> tuple[Cohort, list[str]]:
    """The cases that passed their checks, split as the options say, and every problem found."""
    source = Source(
        data, job, frame=options.frame, lesion_classes=options.lesion_classes, unannotated=options.unannotated
    )
    cases, problems = read_checked(source, options.unlabeled_dir)
    fractions = options.labeled_fraction, options.unlabeled_fraction
    cohort = split_cohort(cases, options.data_seed, options.fold, options.folds, *fractions)
    if not problems and not cohort.labeled():
        problems.append(f"{data} has no labeled training case")
    return cohort, problems


class TrainingRun:
    """Reads the options and the data, refuses bad input, makes the plan and fills the cache.

    Args:
        job: ``detection``, ``classification`` or ``grading``.
    """

    def __init__(self, job: str) -> None:
        task_type = TASKS[job]
        self.parser = calling_parser()
        self.options: Any = read_options(task_type.options_type)
        if self.options.tensorboard:
            require_extra("tensorboard", "tensorboard")
        if distributed.rank() > 0:
            log.setLevel(logging.ERROR)
        self.notices: list[str] = []
        self._folder: RunFolder | None = None
        try:
            self.cases, plan = distributed.on_first_rank(lambda: self._read_and_plan(task_type))
            self.task = task_type(plan, self.options)
            self.plan = self.task.plan
            self.unlabeled = self.cases.unlabeled() if getattr(self.options, "unlabeled_per_batch", 0) else []
            """The unlabeled cases that the method uses."""
            self.task.dataset([case for case in self.cases if case.labeled] + self.unlabeled).fill_cache()
        except BaseException:
            self._close()
            raise
        self.checkpoint = self.options.output_dir / "state/checkpoint.pt"
        self._announce()
        torch.manual_seed(self.options.seed)

    def _read_and_plan(self, task_type: Any) -> tuple[Cohort, Any]:
        options, data = self.options, self.options.dataset_dir
        if data is None:
            self._folder = RunFolder(options.output_dir)
            data = options.output_dir / GENERATED_DATA
            if not (data / "cases.csv").exists():
                GENERATORS[task_type.job](data)
            self.notices.append(GENERATED_NOTICE)
        cohort, problems = read_cohort(data, task_type.job, options)
        refuse(problems)
        cohort = task_type.select(cohort, options)
        self._folder = self._folder or RunFolder(options.output_dir)
        settings = options.model_dump(mode="json", exclude=options.MAY_CHANGE) | {"job": task_type.job}
        settings["network"] = _target(self.parser["network_def"])
        hashes = fingerprint(cohort)
        plan = self._folder.stored_plan(settings, hashes) or task_type.make_plan(cohort, options).model_dump()
        self._folder.begin(settings, options.presets, hashes, plan)
        record_splits(options.output_dir, cohort)
        return cohort, plan

    def _announce(self) -> None:
        options = self.options
        if getattr(options, "unlabeled_per_batch", 0) and not self.unlabeled:
            self.notices.append("There are no unlabeled cases, so training is supervised.")
        self.notices += untrained_classes(self.cases)
        if not self.cases.labeled("val"):
            self.notices.append("There are no val cases, so the last epoch's model is kept.")
        log.info(
            f"Method {options.method}, size {options.size}, on {options.device} in {'bf16' if options.amp else 'fp32'}."
        )
        log.info(f"Data: {self.cases.summary()}.")
        log.info(f"Plan: {self.plan.model_dump_json()}")
        for notice in self.notices:
            log.warning(notice)

    def prepare_network(self, network: torch.nn.Module) -> torch.nn.Module:
        """The network on its device."""
        self._network_config = frozen_component(self.parser, "network_def")
        if self.options.start_from and not self.checkpoint.exists():
            start_from(network, self.options.start_from, self.plan.classes)
        return place(network, self.options.device)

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
        """Train, evaluate the best model, and write the run as a bundle.

        Args:
            pictures: handlers whose ``sections()`` join the report.
        """
        try:
            if self.options.tensorboard and distributed.rank() == 0:
                _attach_tensorboard(trainer, self.options.output_dir / "eval/tensorboard")
            trainer.run()
            self._note_supervised_stage(best.best["epoch"])
            best.network.load_state_dict(best.best["weights"])
            evaluation = Evaluation(self.task, self.cases, best.network, inferer, calibrate=True)
            if distributed.rank() == 0:
                self._write_results(evaluation, best, history, [s for source in pictures for s in source.sections()])
            distributed.stop()
        finally:
            self._close()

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
        publish(self.parser, self._network_config, best.best["weights"], evaluation, [summary, *self.notices])
        plan = Section("Plan", table=[["Key", "Value"], *([k, str(v)] for k, v in self.plan.model_dump().items())])
        details = {"training": {"method": options.method, "chosen_epoch": epoch, "history": history.rows}}
        evaluation.write(summary, self.notices, [training_section(history.rows, epoch), *pictures, plan], details)

    def _close(self) -> None:
        if self._folder:
            self._folder.close()


def _attach_tensorboard(trainer: Engine, folder: Path) -> None:
    from monai.handlers import TensorBoardStatsHandler

    handler = TensorBoardStatsHandler(log_dir=str(folder), iteration_log=False)
    handler.attach(trainer)
    trainer.add_event_handler(Events.COMPLETED, handler.close)


def _target(config: Any) -> str:
    return str(config.get("_target_") if isinstance(config, dict) else config)
