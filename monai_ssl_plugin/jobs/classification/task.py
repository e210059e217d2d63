"""Single-label and multi-label classification."""

from collections.abc import Sequence
from copy import copy
from typing import Any, Self

import numpy as np
import torch

from monai_ssl_plugin.cases.case import Case, Cohort
from monai_ssl_plugin.cases.layouts.case_table import NO_FINDING
from monai_ssl_plugin.errors import InputError
from monai_ssl_plugin.inferers.classifier import grad_cam
from monai_ssl_plugin.jobs.classification.options import ClassificationOptions
from monai_ssl_plugin.jobs.classification.plan import ClassificationPlan, plan_classification
from monai_ssl_plugin.jobs.task import Figures, Task
from monai_ssl_plugin.metrics.classes import choose_thresholds, class_metrics, decide, entropy
from monai_ssl_plugin.report.classes import TITLES, class_section, overlay, positive_headline, with_interval
from monai_ssl_plugin.report.page import Section

SHOWN = 6


class ClassificationTask(Task):
    plan_type = ClassificationPlan
    score_name = "auc"
    batch_size = 32
    resamples = 200
    plan: ClassificationPlan
    _owners: dict[Case, Self] = {}

    @classmethod
    def make_plan(cls, cohort: Cohort, options: ClassificationOptions) -> ClassificationPlan:
        return plan_classification(cohort, options.image_size, options.volume_size, options.flips, options.modality)

    def thresholds(self, cases: Sequence[Case]) -> Any:
        """A row for each case, or None if a case has one label."""
        if not self.plan.multi_label:
            return None
        plans = [self._owners.get(case, self).plan for case in cases]
        return np.array([plan.thresholds or [0.5] * len(plan.classes) for plan in plans])

    def joined(self, members: Sequence[Self]) -> Self:
        task = copy(super().joined(members))
        if any(member.plan.multi_label != self.plan.multi_label for member in members):
            raise InputError("these runs can't be averaged: one gives a case one label, and another several")
        if chosen := [member.plan.thresholds for member in members if member.plan.thresholds]:
            task.plan = self.plan.model_copy(update={"thresholds": np.mean(chosen, axis=0).tolist()})
        return task

    def pooled(self, owners: dict[Case, Self]) -> Self:
        task = copy(self)
        task._owners = owners
        return task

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
            truth, np.array(predictions), self.plan.classes, patients, self.thresholds(cases), False, resamples
        )

    def headline(self, metrics: dict[str, Any]) -> Figures:
        overall = {TITLES[name]: with_interval(metrics, name) for name in ("auc", "balanced_accuracy", "accuracy")}
        return overall | positive_headline(metrics)

    def decisions(self, cases: Sequence[Case], predictions: Sequence[np.ndarray]) -> list[str]:
        names = np.array(self.plan.classes)
        return ["|".join(names[row]) or NO_FINDING for row in decide(np.array(predictions), self.thresholds(cases))]

    @property
    def columns(self) -> list[str]:
        return ["id", "prediction", *(f"p_{name}" for name in self.plan.classes)]

    def rows(self, case: Case, prediction: np.ndarray) -> list[list[Any]]:
        return [[case.id, *self.decisions([case], [prediction]), *prediction.astype(float).round(7).tolist()]]

    def sections(
        self,
        cases: Sequence[Case],
        predictions: Sequence[np.ndarray],
        metrics: dict[str, Any],
        network: torch.nn.Module | None,
    ) -> list[Section]:
        scores, dataset, answers = np.array(predictions), self.dataset(cases), self.decisions(cases, predictions)
        by_error = np.abs(scores - self.plan.truth(cases)).sum(1).argsort()
        best_of_class = {cases[index].labels: index for index in by_error[::-1]}
        sections = [class_section("Classes", metrics)]
        if network is None:
            return sections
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

    def network_format(self) -> tuple[list[int], list[str], list[str]]:
        colors = [
            color for depth in self.plan.depths for color in (["red", "green", "blue"] if depth == 3 else ["gray"])
        ]
        return self.plan.shape, colors or [window.modality for window in self.plan.windows], self.plan.classes
