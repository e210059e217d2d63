"""Scoring a model on the held-out splits, and writing ``eval/``."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from monai.inferers import Inferer

from monai_ssl_plugin import distributed
from monai_ssl_plugin.bundle.trained import GENERATED_SOURCE, data_source
from monai_ssl_plugin.cases.case import Cohort
from monai_ssl_plugin.cases.cohort import read_checked
from monai_ssl_plugin.cases.splits import without_copies
from monai_ssl_plugin.data.cache import content_key
from monai_ssl_plugin.errors import InputError, refuse
from monai_ssl_plugin.files import write_csv, write_json
from monai_ssl_plugin.formats.tables import Table
from monai_ssl_plugin.inferers.evaluator import CaseEvaluator
from monai_ssl_plugin.jobs.task import Task
from monai_ssl_plugin.metrics.bootstrap import draws_of, without_draws
from monai_ssl_plugin.progress import log
from monai_ssl_plugin.report.page import Section, format_cell, write_page

SPLITS_FILE = "eval/splits.csv"


class Evaluation:
    """Predicts and scores val and test.

    Args:
        calibrate: first let the task choose its thresholds on val.
    """

    def __init__(
        self, task: Task, cases: Cohort, network: torch.nn.Module, inferer: Inferer, calibrate: bool = False
    ) -> None:
        self.task, self.network, options = task, network, task.options
        self.cases = {split: cases.labeled(split) for split in ("val", "test") if cases.labeled(split)}
        self.counts = {"labeled": len(cases.labeled()), "unlabeled": len(cases.unlabeled())}
        self.predictions, self.metrics = {}, {}
        for split, held_out in self.cases.items():
            dataset = task.dataset(held_out)
            evaluator = CaseEvaluator(dataset, network, inferer, options.device, task.batch_size, options.num_workers)
            self.predictions[split] = list(evaluator.predict().values())
            if calibrate and split == "val":
                task.calibrate(held_out, self.predictions[split])
            self.metrics[split] = task.score(held_out, self.predictions[split])

    def table(self) -> list[list[Any]]:
        """The headline figures, with a header row and a column for each split."""
        columns = [self.task.headline(metrics) for metrics in self.metrics.values()]
        titles = dict.fromkeys(title for column in columns for title in column)
        return [["", *self.metrics], *([title, *(column.get(title) for column in columns)] for title in titles)]

    def write(
        self, summary: str, notices: Sequence[str] = (), more: Sequence[Section] = (), details: dict | None = None
    ) -> None:
        folder = self.task.options.output_dir / "eval"
        write_json(folder / "metrics.json", {"val": {}, "test": {}} | without_draws(self.metrics))
        patients = {split: content_key([(c.patient, c.digests) for c in cases]) for split, cases in self.cases.items()}
        draws = {split: draws_of(metrics) for split, metrics in self.metrics.items()}
        write_json(folder / "bootstrap.json", {"counts": self.counts, "patients": patients, "draws": draws})
        for name, content in (details or {}).items():
            write_json(folder / f"{name}.json", content)
        for split, cases in self.cases.items():
            self.task.write_predictions(folder / f"predictions_{split}.csv", cases, self.predictions[split])
            headline = self.task.headline(self.metrics[split])
            log.info(f"{split}: " + "; ".join(f"{title} {format_cell(value)}" for title, value in headline.items()))
        sections = [Section("Results", f"{summary} Intervals are 95%, by a bootstrap over patients.", self.table())]
        for split in list(self.cases)[-1:]:
            for section in self.task.sections(
                self.cases[split], self.predictions[split], self.metrics[split], self.network
            ):
                section.title += f" ({split})"
                sections.append(section)
        write_page(folder / "report.html", f"{self.task.job.capitalize()} report", notices, [*sections, *more])
        log.info(f"Report: {(folder / 'report.html').resolve()}")


def record_splits(run: Path, cohort: Cohort) -> None:
    rows = ([case.id, case.patient, case.split, " ".join(case.digests)] for case in cohort)
    write_csv(run / SPLITS_FILE, ["id", "patient", "split", "content"], rows)


def evaluate(task: Task, network: torch.nn.Module, inferer: Inferer) -> None:
    """Evaluate a trained bundle. An image that the run has seen keeps its split; a new one is test by default."""
    options, source = task.options, data_source(task, labels=True)
    notices = [] if options.dataset_dir else [GENERATED_SOURCE]
    cases, problems = read_checked(source)
    refuse(problems)
    record = options.bundle_root / SPLITS_FILE
    rows = Table(record, "id|split|content").rows if record.exists() else []
    seen = {digest: row["split"] for row in rows for digest in row["content"].split()}
    patients = {case.patient: seen[digest] for case in cases for digest in case.digests if digest in seen}
    for case in cases:
        case.split = patients.get(case.patient) or case.split or "test"
    cohort = Cohort(without_copies(cases))
    if not cohort.labeled("val") and not cohort.labeled("test"):
        raise InputError(f"{source.path} has no labeled case outside the training split")
    evaluation = Evaluation(task, cohort, network, inferer)
    if distributed.rank() == 0:
        evaluation.write(f"{len(cohort.labeled('val'))} val and {len(cohort.labeled('test'))} test cases.", notices)
    distributed.stop()
