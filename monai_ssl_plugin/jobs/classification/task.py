"""Single-label and multi-label classification."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from monai_ssl_plugin.cases.case import Case, Cohort
from monai_ssl_plugin.cases.layouts.case_table import NO_FINDING
from monai_ssl_plugin.errors import InputError
from monai_ssl_plugin.files import write_csv
from monai_ssl_plugin.inferers.classifier import grad_cam
from monai_ssl_plugin.jobs.classification.plan import ClassificationPlan, plan_classification
from monai_ssl_plugin.jobs.options import ClassificationOptions
from monai_ssl_plugin.jobs.task import Task
from monai_ssl_plugin.metrics.classes import choose_thresholds, class_metrics, decide, entropy
from monai_ssl_plugin.report.classes import TITLES, class_section, overlay, with_interval
from monai_ssl_plugin.report.page import Section

SHOWN = 6


class ClassificationTask(Task):
    job = "classification"
    options_type = ClassificationOptions
    plan_type = ClassificationPlan
    score_name = "auc"
    batch_size = 32
    resamples = 200
    plan: ClassificationPlan

    @classmethod
    def make_plan(cls, cohort: Cohort, options: ClassificationOptions) -> ClassificationPlan:
        return plan_classification(cohort, options.image_size, options.volume_size, options.flips, options.modality)

    @property
    def thresholds(self) -> list[float] | None:
        return (self.plan.thresholds or [0.5] * len(self.plan.classes)) if self.plan.multi_label else None

    def calibrate(self, cases: Sequence[Case], predictions: Sequence[np.ndarray]) -> None:
        if self.plan.multi_label:
            self.plan.thresholds = choose_thresholds(self.plan.truth(cases), np.array(predictions))

    def score(self, cases: Sequence[Case], predictions: Sequence[np.ndarray], intervals: bool = True) -> dict[str, Any]:
        for case in cases:
            if len(case.labels) != 1 and not self.plan.multi_label:
                raise InputError(f"case '{case.id}': the model gives one label, but the case has {len(case.labels)}")
        truth, patients = self.plan.truth(cases), [case.patient for case in cases]
        resamples = self.resamples * intervals
        return class_metrics(
            truth, np.array(predictions), self.plan.classes, patients, self.thresholds, False, resamples
        )

    def headline(self, metrics: dict[str, Any]) -> dict[str, tuple[float | None, list[float] | None]]:
        return {TITLES[name]: with_interval(metrics, name) for name in ("auc", "balanced_accuracy", "accuracy")}

    def answers(self, predictions: Sequence[np.ndarray]) -> list[str]:
        names = np.array(self.plan.classes)
        return ["|".join(names[row]) or NO_FINDING for row in decide(np.array(predictions), self.thresholds)]

    def write_predictions(self, path: Path, cases: Sequence[Case], predictions: Sequence[np.ndarray]) -> None:
        rows = zip(cases, self.answers(predictions), np.array(predictions, float).round(7).tolist(), strict=True)
        header = ["id", "prediction", *(f"p_{name}" for name in self.plan.classes)]
        write_csv(path, header, ([case.id, answer, *scores] for case, answer, scores in rows))

    def sections(
        self,
        cases: Sequence[Case],
        predictions: Sequence[np.ndarray],
        metrics: dict[str, Any],
        network: torch.nn.Module,
    ) -> list[Section]:
        scores, dataset, answers = np.array(predictions), self.dataset(cases), self.answers(predictions)
        by_error = np.abs(scores - self.plan.truth(cases)).sum(1).argsort()
        best_of_class = {cases[index].labels: index for index in by_error[::-1]}
        sections = [class_section("Classes", metrics)]
        for title, chosen in {
            "best": list(best_of_class.values())[:SHOWN],
            "worst": by_error[::-1][:SHOWN].tolist(),
        }.items():
            images = torch.stack([dataset[index]["image"] for index in chosen]).float()
            evidence = grad_cam(
                network, images.to(self.options.device), torch.tensor(scores[chosen].argmax(1)).to(self.options.device)
            )
            gallery = [
                (
                    overlay(images[k].numpy(), None if evidence is None else evidence[k].cpu().numpy()),
                    f"{cases[i].id}: {'|'.join(cases[i].labels) or NO_FINDING}, "
                    f"predicted {answers[i]} ({scores[i].max():.2f})",
                )
                for k, i in enumerate(chosen)
            ]
            text = (
                "Yellow is the evidence for the top class."
                if evidence is not None
                else "This network has no feature map."
            )
            sections.append(Section(f"Grad-CAM of the {title} predictions", text, gallery=gallery))
        return sections

    def doubt(self, prediction: np.ndarray) -> float:
        return entropy(prediction, self.plan.multi_label)

    def draw_labels(self, cases: Sequence[Case]) -> list[tuple[str, str]]:
        return [(overlay(self.plan.decode(case)), f"{case.id}: {'|'.join(case.labels)}") for case in cases]

    def network_format(self) -> tuple[list[int], int]:
        return [self.plan.in_channels, *self.plan.shape], len(self.plan.classes)
