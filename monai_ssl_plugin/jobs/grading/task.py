"""Grading from radiology, pathology or both."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from monai_ssl_plugin.cases.case import MODALITIES, Case, Cohort
from monai_ssl_plugin.errors import InputError
from monai_ssl_plugin.jobs.grading.options import GradingOptions
from monai_ssl_plugin.jobs.grading.plan import BagDataset, GradingPlan, hide_modalities, plan_grading
from monai_ssl_plugin.jobs.task import Figures, Task
from monai_ssl_plugin.metrics.classes import class_metrics, entropy
from monai_ssl_plugin.report.classes import TITLES, class_section, overlay, with_interval
from monai_ssl_plugin.report.page import Section

VIEWS = ("both", *MODALITIES)


class GradingTask(Task):
    plan_type = GradingPlan
    score_name = "auc"
    batch_size = 16
    resamples = 200
    plan: GradingPlan

    @classmethod
    def select(cls, cohort: Cohort, options: GradingOptions) -> Cohort:
        if options.missing_rates:
            hide_modalities(cohort.labeled(), options.missing_rates, options.data_seed)
        if options.complete_only:
            cohort = Cohort(case for case in cohort if case.split != "train" or len(case.images) == 2)
            if not cohort.labeled():
                raise InputError("complete_only needs training cases with both modalities, and there are none")
        return cohort

    @classmethod
    def make_plan(cls, cohort: Cohort, options: GradingOptions) -> GradingPlan:
        sizes = options.model_dump(include={"image_size", "tiles", "tile_mpp", "slide_mpp"})
        return plan_grading(cohort, options.grades, options.flips, options.modality, **sizes)

    def case_of(self, images: dict[str, Path]) -> Case:
        if not images.keys() <= set(MODALITIES):
            raise InputError("grading takes radiology=, pathology= or both")
        return Case("", {name: images[name] for name in MODALITIES if name in images})

    def dataset(self, cases: Sequence[Case]) -> BagDataset:
        self.plan.slide_mpp = self.options.slide_mpp or self.plan.slide_mpp
        return BagDataset(cases, self.plan, self.options.cache_dir)

    def score(self, cases: Sequence[Case], predictions: Sequence[np.ndarray], intervals: bool = True) -> dict[str, Any]:
        truth, scores, plan, metrics = self.plan.truth(cases), np.array(predictions), self.plan, {}
        for row, view in enumerate(VIEWS):
            chosen = [i for i, case in enumerate(cases) if view in case.images or len(case.images) == 2]
            metrics[view] = {"auc": None, "balanced_accuracy": None, "cases": 0}
            if chosen:
                patients, resamples = [cases[i].patient for i in chosen], self.resamples * intervals
                metrics[view] = class_metrics(
                    truth[chosen], scores[chosen, row], plan.classes, patients, None, plan.ordered, resamples
                )
        return metrics

    def key_score(self, metrics: dict[str, Any]) -> float | None:
        scores = [metrics[view]["auc"] for view in VIEWS if metrics[view]["auc"] is not None]
        return sum(scores) / len(scores) if scores else None

    def headline(self, metrics: dict[str, Any]) -> Figures:
        titles = {name: TITLES[name] for name in ("auc", "balanced_accuracy")} | {"kappa": "Weighted kappa"}
        return {
            f"{t}, {view}": with_interval(metrics[view], n)
            for n, t in titles.items()
            for view in VIEWS
            if n in metrics[view]
        }

    @property
    def columns(self) -> list[str]:
        return ["id", "prediction", *(f"p_{name}" for name in self.plan.classes), "modalities"]

    def rows(self, case: Case, prediction: np.ndarray) -> list[list[Any]]:
        scores = prediction[0].astype(float)
        return [[case.id, self.plan.classes[scores.argmax()], *scores.round(7).tolist(), "+".join(case.images)]]

    def sections(
        self,
        cases: Sequence[Case],
        predictions: Sequence[np.ndarray],
        metrics: dict[str, Any],
        network: torch.nn.Module | None,
    ) -> list[Section]:
        titles = "From both modalities", "From radiology alone", "From pathology alone"
        return [
            class_section(title, metrics[view])
            for title, view in zip(titles, VIEWS, strict=True)
            if metrics[view]["cases"]
        ]

    def doubt(self, prediction: np.ndarray) -> float:
        return entropy(prediction[0])

    def draw_labels(self, cases: Sequence[Case]) -> list[tuple[str, str]]:
        firsts = (np.concatenate(np.split(self.plan.decode(case)[:, 0], 2), axis=2) for case in cases)
        return [(overlay(pair), f"{case.id}: {case.labels[0]}") for case, pair in zip(cases, firsts, strict=True)]

    def network_format(self) -> tuple[list[int], list[str], list[str]]:
        channels = [f"{name}, {color}" for name in MODALITIES for color in ("red", "green", "blue")]
        return [1, self.plan.image_size, self.plan.image_size], channels, self.plan.classes
