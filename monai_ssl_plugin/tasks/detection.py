"""Lesion detection."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from monai_ssl_plugin.cases.annotations import write_detections
from monai_ssl_plugin.cases.case import Case, Cohort, Marks
from monai_ssl_plugin.data.detection_plan import DetectionPlan, plan_detection
from monai_ssl_plugin.options import DetectionOptions
from monai_ssl_plugin.report import detection as figures
from monai_ssl_plugin.report.page import Section
from monai_ssl_plugin.scoring.classes import entropy
from monai_ssl_plugin.scoring.froc import froc, judge_scan
from monai_ssl_plugin.tasks.detection_exports import export_detections
from monai_ssl_plugin.tasks.task import Task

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
        scans = [(self.marks(case, rows), case) for case, rows in zip(cases, predictions, strict=True)]
        patients = [case.patient for case in cases]
        metrics = froc(
            [judge_scan(marks, case.lesions, case.excluded) for marks, case in scans],
            patients,
            self.resamples * intervals,
        )
        if len(self.plan.classes) > 1:
            metrics["per_class"] = {}
            for name in self.plan.classes:
                outcomes = [
                    judge_scan(m[m.labels == name], c.lesions[c.lesions.labels == name], c.excluded) for m, c in scans
                ]
                metrics["per_class"][name] = froc(outcomes, resamples=0)
        return metrics

    def key_score(self, metrics: dict[str, Any]) -> float | None:
        parts = metrics.get("per_class", {"": metrics}).values()
        scores = [part["cpm"] for part in parts if part["cpm"] is not None]
        return sum(scores) / len(scores) if scores else None

    def headline(self, metrics: dict[str, Any]) -> dict[str, tuple[float | None, list[float] | None]]:
        classes = {f"CPM, {name}": (part["cpm"], None) for name, part in metrics.get("per_class", {}).items()}
        return {"CPM": (metrics["cpm"], metrics.get("cpm_interval")), **classes}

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
