"""Lesion detection."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
import torch

from monai_ssl_plugin.cases.case import Case, Cohort
from monai_ssl_plugin.formats.annotations import CENTER, SIZE
from monai_ssl_plugin.formats.marks import DEFAULT_LABEL, Marks
from monai_ssl_plugin.geometry.fusion import fuse_detections
from monai_ssl_plugin.jobs.detection import report as figures
from monai_ssl_plugin.jobs.detection import scores
from monai_ssl_plugin.jobs.detection.exports import DetectionExports
from monai_ssl_plugin.jobs.detection.options import DetectionOptions
from monai_ssl_plugin.jobs.detection.plan import DetectionPlan, plan_detection
from monai_ssl_plugin.jobs.dicom_exports import DicomExports
from monai_ssl_plugin.jobs.task import Exports, Figures, Task
from monai_ssl_plugin.metrics.classes import entropy
from monai_ssl_plugin.report.page import Section

DOUBTED_DETECTIONS = DRAWN_LESIONS = 3
# Fixed, so that the findings of training and inference can be compared.
SURE_SCORE = 0.5


class DetectionTask(Task):
    plan_type = DetectionPlan
    score_name = "score"
    batch_size = 1
    resamples = 1000
    glossary = scores.GLOSSARY
    plan: DetectionPlan

    @classmethod
    def make_plan(cls, cohort: Cohort, options: DetectionOptions) -> DetectionPlan:
        shape = options.patch_size, len(options.widths), options.anchors_per_cell
        return plan_detection(cohort.labeled(), *shape, options.spacing, options.modality, options.symmetries)

    def plan_in_words(self) -> dict[str, str]:
        return self.plan.in_words()

    def conform(self, cases: Sequence[Case]) -> None:
        if self.plan.classes == [DEFAULT_LABEL]:
            for case in cases:
                case.lesions = replace(case.lesions, labels=np.full(len(case.lesions), DEFAULT_LABEL, object))
        elif "1" in self.plan.classes and DEFAULT_LABEL not in self.plan.classes:
            # Masks that happen to have only the value 1 read as one nameless class.
            for case in cases:
                case.lesions.labels[case.lesions.labels == DEFAULT_LABEL] = "1"

    def marks(self, case: Case, rows: np.ndarray) -> Marks:
        """A ``TiledDetector``'s rows in LPS millimeters."""
        labels = [self.plan.classes[int(index)] for index in rows[:, 7]]
        return Marks.in_grid(rows[:, :6].astype(float), self.plan.grid(case), labels, rows[:, 6])

    def score(self, cases: Sequence[Case], predictions: Sequence[np.ndarray], intervals: bool = True) -> dict[str, Any]:
        found = [self.marks(case, rows) for case, rows in zip(cases, predictions, strict=True)]
        return scores.score(cases, found, self.plan.classes, self.resamples * intervals)

    def key_score(self, metrics: dict[str, Any]) -> float | None:
        return scores.key_score(metrics)

    def headline(self, metrics: dict[str, Any]) -> Figures:
        return scores.headline(metrics)

    @property
    def columns(self) -> list[str]:
        return ["seriesuid", *CENTER, "probability", "label", *SIZE]

    def rows(self, case: Case, prediction: np.ndarray) -> list[list[Any]]:
        marks = self.marks(case, prediction)
        parts = marks.centers.round(3).tolist(), marks.scores.round(6).tolist(), marks.lps_sizes.round(3).tolist()
        return [
            [case.id, *center, score, label, *size]
            for label, center, score, size in zip(marks.labels, *parts, strict=True)
        ]

    def answer(self, case: Case, prediction: np.ndarray) -> list[dict[str, Any]]:
        return [dict(zip(self.columns, row, strict=True)) for row in self.rows(case, prediction)]

    def adopt(self, case: Case, prediction: np.ndarray, member: Self) -> np.ndarray:
        if member.plan.spacing == self.plan.spacing:
            return prediction
        return np.c_[self.plan.boxes(case, member.marks(case, prediction)), prediction[:, 6:]].astype(np.float32)

    def merge(self, predictions: Sequence[np.ndarray]) -> np.ndarray:
        return fuse_detections(predictions)

    def sections(
        self,
        cases: Sequence[Case],
        predictions: Sequence[np.ndarray],
        metrics: dict[str, Any],
        network: torch.nn.Module | None,
    ) -> list[Section]:
        marks = [self.marks(case, rows) for case, rows in zip(cases, predictions, strict=True)]
        return [figures.froc_section(metrics), *figures.finding_sections(self.dataset(cases), self.plan, marks)]

    def doubt(self, prediction: np.ndarray) -> float:
        # The long tail of faint detections would only measure the scan's size.
        return entropy(prediction[:DOUBTED_DETECTIONS, 6], independent=True)

    def findings(self, case: Case, prediction: np.ndarray) -> list[float]:
        """Sure detections a liter, and their median size in millimeters. A healthy scan has none, and is no oddity."""
        sure = self.marks(case, prediction[prediction[:, 6] >= SURE_SCORE])
        if not len(sure):
            return []
        return np.log1p([len(sure) / case.grid.extent.prod() * 1e6, np.median(sure.sizes.max(1))]).tolist()

    @property
    def exports_labels(self) -> bool:
        return "nndetection_task" in self.options.exports

    def exports(self, cases: Sequence[Case], labeled: Sequence[Case]) -> Exports:
        dicom = DicomExports(self.options, self.job.bundle, cases)
        return DetectionExports(self.plan, self.options, cases, labeled, self.marks, dicom)

    def draw_labels(self, cases: Sequence[Case]) -> list[tuple[str, str]]:
        scans, pictures = self.dataset(cases), []
        for index, case in enumerate(cases):
            voxels, shown = scans.array(index), case.lesions[:DRAWN_LESIONS]
            for box, label, size in zip(self.plan.boxes(case, shown), shown.labels, shown.sizes.max(1), strict=True):
                pictures.append((figures.draw_boxes(voxels, box[None]), f"{case.id}: {label}, {size:.0f} mm"))
        return pictures

    def draw_prediction(self, case: Case, prediction: np.ndarray) -> list[tuple[str, str]]:
        voxels, none = self.dataset([case]).array(0), np.empty((0, 6))
        rows = prediction[prediction[:, 6] >= self.options.show_above][:DRAWN_LESIONS]
        marks = self.marks(case, rows)
        return [
            (figures.draw_boxes(voxels, none, row[None, :6]), f"{case.id}: {label}, {size:.0f} mm, score {row[6]:.2f}")
            for row, label, size in zip(rows, marks.labels, marks.sizes.max(1, initial=0), strict=True)
        ] or [(figures.draw_boxes(voxels, none), f"{case.id}: nothing scores {self.options.show_above:g} or more")]

    def network_format(self) -> tuple[list[int], list[str], list[str]]:
        boxes = [f"{part} along axis {axis}" for part in ("offset", "log size") for axis in range(3)]
        return [self.plan.patch_size] * 3, [w.modality for w in self.plan.windows], [*self.plan.classes, *boxes]
