"""Lesion detection."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from monai_ssl_plugin.cases.case import Case, Cohort
from monai_ssl_plugin.formats.annotations import write_detections
from monai_ssl_plugin.formats.marks import Marks
from monai_ssl_plugin.jobs.detection import report as figures
from monai_ssl_plugin.jobs.detection import scores
from monai_ssl_plugin.jobs.detection.exports import export_detections
from monai_ssl_plugin.jobs.detection.plan import DetectionPlan, plan_detection
from monai_ssl_plugin.jobs.options import DetectionOptions
from monai_ssl_plugin.jobs.task import Task
from monai_ssl_plugin.metrics.classes import entropy
from monai_ssl_plugin.report.page import Section

DOUBTED_DETECTIONS = DRAWN_LESIONS = 3


class DetectionTask(Task):
    job = "detection"
    options_type = DetectionOptions
    plan_type = DetectionPlan
    score_name = "cpm"
    batch_size = 1
    resamples = 1000
    plan: DetectionPlan

    @classmethod
    def make_plan(cls, cohort: Cohort, options: DetectionOptions) -> DetectionPlan:
        shape = options.patch_size, len(options.widths), options.anchors_per_cell
        return plan_detection(cohort.labeled(), *shape, options.spacing, options.modality)

    def marks(self, case: Case, rows: np.ndarray) -> Marks:
        """A ``TiledDetector``'s rows in LPS millimeters."""
        labels = [self.plan.classes[int(index)] for index in rows[:, 7]]
        return Marks.in_grid(rows[:, :6].astype(float), self.plan.grid(case), labels, rows[:, 6])

    def score(self, cases: Sequence[Case], predictions: Sequence[np.ndarray], intervals: bool = True) -> dict[str, Any]:
        found = [self.marks(case, rows) for case, rows in zip(cases, predictions, strict=True)]
        return scores.score(cases, found, self.plan.classes, self.resamples * intervals)

    def key_score(self, metrics: dict[str, Any]) -> float | None:
        return scores.key_score(metrics)

    def headline(self, metrics: dict[str, Any]) -> dict[str, tuple[float | None, list[float] | None]]:
        return scores.headline(metrics)

    def write_predictions(self, path: Path, cases: Sequence[Case], predictions: Sequence[np.ndarray]) -> None:
        write_detections(path, ((c.id, self.marks(c, rows)) for c, rows in zip(cases, predictions, strict=True)))

    def sections(
        self,
        cases: Sequence[Case],
        predictions: Sequence[np.ndarray],
        metrics: dict[str, Any],
        network: torch.nn.Module,
    ) -> list[Section]:
        marks = [self.marks(case, rows) for case, rows in zip(cases, predictions, strict=True)]
        return [figures.froc_section(metrics), *figures.finding_sections(self.dataset(cases), self.plan, marks)]

    def doubt(self, prediction: np.ndarray) -> float:
        # The long tail of faint detections would only measure the scan's size.
        return entropy(prediction[:DOUBTED_DETECTIONS, 6], independent=True)

    def export(self, cases: Sequence[Case], predictions: Sequence[np.ndarray], labeled: Sequence[Case]) -> None:
        found = {case: self.marks(case, rows) for case, rows in zip(cases, predictions, strict=True)}
        export_detections(found, labeled, self.plan, self.options)

    def draw_labels(self, cases: Sequence[Case]) -> list[tuple[str, str]]:
        scans, pictures = self.dataset(cases), []
        for index, case in enumerate(cases):
            voxels, shown = scans.array(index), case.lesions[:DRAWN_LESIONS]
            for box, label, size in zip(self.plan.boxes(case, shown), shown.labels, shown.sizes.max(1), strict=True):
                pictures.append((figures.draw_mark(voxels, box), f"{case.id}: {label}, {size:.0f} mm"))
        return pictures

    def network_format(self) -> tuple[list[int], int]:
        return [len(self.plan.windows), *[self.plan.patch_size] * 3], len(self.plan.classes) + 6
