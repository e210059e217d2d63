"""Scoring a model on the held-out splits, and writing ``eval/``."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from monai.inferers import Inferer

from monai_ssl_plugin import distributed
from monai_ssl_plugin.cases.case import Case, Cohort
from monai_ssl_plugin.cases.splits import without_copies
from monai_ssl_plugin.data.cache import content_key
from monai_ssl_plugin.errors import InputError, refuse
from monai_ssl_plugin.files import write_csv, write_json
from monai_ssl_plugin.inferers.evaluator import CaseEvaluator
from monai_ssl_plugin.jobs.task import Task
from monai_ssl_plugin.metrics.bootstrap import draws_of, without_draws
from monai_ssl_plugin.progress import log
from monai_ssl_plugin.report.comparison import TEACHERS
from monai_ssl_plugin.report.page import Section, format_cell, write_page
from monai_ssl_plugin.run.record import RECORD
from monai_ssl_plugin.run.splits import SPLITS_FILE, read_lineage
from monai_ssl_plugin.run.trained import GENERATED_NOTICE, data_source

UNVERIFIED = "unverified"
UNVERIFIED_NOTICE = (
    "The model may have been trained on the cases called unverified, so their score may be too high. "
    "If you know that it wasn't, give them `test` in a `split` column."
)


def predict_cases(task: Task, cases: Sequence[Case], network: torch.nn.Module, inferer: Inferer) -> list[np.ndarray]:
    options = task.options
    evaluator = CaseEvaluator(
        task.dataset(cases), network, inferer, options.device, task.batch_size, options.num_workers
    )
    return list(evaluator.predict().values())


class Evaluation:
    """The predictions and scores of each held-out split."""

    def __init__(self, task: Task, cohort: Cohort) -> None:
        self.task, self.counts = task, {"labeled": len(cohort.labeled()), "unlabeled": len(cohort.unlabeled())}
        self.cases: dict[str, Sequence[Case]] = {}
        self.predictions: dict[str, Sequence[np.ndarray]] = {}
        self.metrics: dict[str, dict[str, Any]] = {}
        self.network: torch.nn.Module | None = None

    @classmethod
    def of(
        cls, task: Task, cohort: Cohort, network: torch.nn.Module, inferer: Inferer, calibrate: bool = False
    ) -> Evaluation:
        """
        Args:
            calibrate: first let the task choose its thresholds on val.
        """
        evaluation = cls(task, cohort)
        evaluation.network = None if hasattr(network, "members") else network
        for split in ("val", UNVERIFIED, "test"):
            if cases := cohort.labeled(split):
                predictions = predict_cases(task, cases, network, inferer)
                if calibrate and split == "val":
                    task.calibrate(cases, predictions)
                evaluation.add(split, cases, predictions)
        return evaluation

    def add(self, split: str, cases: Sequence[Case], predictions: Sequence[np.ndarray]) -> None:
        self.cases[split], self.predictions[split] = cases, predictions
        self.metrics[split] = self.task.score(cases, predictions)

    def table(self) -> list[list[Any]]:
        """The headline figures, with a header row and a column for each split."""
        columns = [self.task.headline(metrics) for metrics in self.metrics.values()]
        titles = dict.fromkeys(title for column in columns for title in column)
        return [["", *self.metrics], *([title, *(column.get(title) for column in columns)] for title in titles)]

    def draws(self) -> dict[str, Any]:
        """By which ``compare`` pairs runs."""
        return {split: draws_of(metrics) for split, metrics in self.metrics.items()}

    def write(self, summary: str, notices: Sequence[str] = (), more: Sequence[Section] = ()) -> None:
        task, folder = self.task, self.task.options.output_dir / "eval"
        write_json(folder / "metrics.json", {"val": {}, "test": {}} | without_draws(self.metrics))
        patients = {split: content_key([(c.patient, c.digests) for c in cases]) for split, cases in self.cases.items()}
        write_json(folder / "bootstrap.json", {"counts": self.counts, "patients": patients, "draws": self.draws()})
        for split in {"val", UNVERIFIED, "test"} - set(self.cases):
            (folder / f"predictions_{split}.csv").unlink(missing_ok=True)
        for split, cases in self.cases.items():
            pairs = zip(cases, self.predictions[split], strict=True)
            rows = (row for pair in pairs for row in task.scored_rows(*pair))
            write_csv(folder / f"predictions_{split}.csv", task.scored_columns, rows)
            headline = task.headline(self.metrics[split])
            log.info(f"{split}: " + "; ".join(f"{title} {format_cell(value)}" for title, value in headline.items()))
        sections = [Section("Results", f"{summary} Intervals are 95%, by a bootstrap over patients.", self.table())]
        for split in list(self.cases)[-1:]:
            for section in task.sections(self.cases[split], self.predictions[split], self.metrics[split], self.network):
                section.title += f" ({split})"
                sections.append(section)
        write_page(folder / "report.html", f"{task.job.name.capitalize()} report", notices, [*sections, *more])
        log.info(f"Report: {(folder / 'report.html').resolve()}")


def score_teachers(task: Task, cohort: Cohort, network: torch.nn.Module, inferer: Inferer) -> None:
    """Score the teachers' ensemble as the run's own model will be. What it gains needs no unlabeled case."""
    own = task.job.task(task.plan.model_copy(deep=True), task.options)
    evaluation = Evaluation.of(own, cohort, network, inferer, calibrate=True)
    if distributed.rank() == 0:
        scores = {"metrics": without_draws(evaluation.metrics), "draws": evaluation.draws()}
        write_json(task.options.output_dir / TEACHERS, scores)


def evaluate(task: Task, network: torch.nn.Module, inferer: Inferer) -> None:
    """Evaluate a trained bundle. A patient whom it has seen keeps that split, and one whom it hasn't is test."""
    options, source = task.options, data_source(task, labels=True)
    if any((options.output_dir / name).exists() for name in (RECORD, SPLITS_FILE)):
        raise InputError(
            f"output_dir {options.output_dir} holds a run, whose own results would be lost. Choose another"
        )
    distributed.start(options.device)
    cases, problems = task.job.reader.read_checked(source)
    refuse(problems)
    task.conform(cases)
    lineage = read_lineage(options.bundle_root)
    known, named = lineage.known(cases), lineage.by_name(cases)
    stated = {case.patient: case.split for case in cases if case.split}
    unsure = {case.patient for case in cases if not lineage.is_complete or named.get(case.patient, "test") != "test"}
    unsure -= known.keys() | stated.keys()
    for case in cases:
        case.split = known.get(case.patient) or stated.get(case.patient) or "test"
    cohort = Cohort(without_copies(cases))
    for case in cohort:
        case.split = UNVERIFIED if case.patient in unsure else case.split
    evaluation = Evaluation.of(task, cohort, network, inferer)
    if not evaluation.cases:
        raise InputError(f"{source.path} has no labeled case outside the training split")
    notices = [] if options.dataset_dir else [GENERATED_NOTICE]
    if UNVERIFIED in evaluation.cases:
        notices.append(UNVERIFIED_NOTICE)
        log.warning(UNVERIFIED_NOTICE)
    if distributed.rank() == 0:
        counts = " and ".join(f"{len(cases)} {split}" for split, cases in evaluation.cases.items())
        evaluation.write(f"{counts} cases.", notices)
    distributed.stop()
