"""Grading from radiology, pathology or both."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from monai_ssl_plugin.cases.case import MODALITIES, Case, Cohort
from monai_ssl_plugin.errors import InputError
from monai_ssl_plugin.jobs.class_task import ClassTask, with_first_decisions
from monai_ssl_plugin.jobs.grading.options import GradingOptions
from monai_ssl_plugin.jobs.grading.plan import BagDataset, GradingPlan, hide_modalities, plan_grading
from monai_ssl_plugin.jobs.task import Figures
from monai_ssl_plugin.metrics.bootstrap import DRAWS, figure, support
from monai_ssl_plugin.report.classes import TITLES, class_section, decision_headline, overlay, with_interval
from monai_ssl_plugin.report.page import Section
lazy from monai_ssl_plugin.networks.graders import modality_bags
lazy from monai_ssl_plugin.networks.slide_features import rows_per_sheet

VIEWS = ("both", *MODALITIES)


class GradingTask(ClassTask):
    plan_type = GradingPlan
    batch_size = 16
    glossary = ClassTask.glossary | {
        "Weighted kappa": "Agreement with the true grades, where a far miss counts more. 0 is chance, 1 perfect.",
        "both": "Scored on the patients who have radiology and pathology.",
        "radiology, pathology": "Scored on every patient who has it, with the other modality hidden.",
        "mean": "Of those three.",
    }
    plan: GradingPlan

    @classmethod
    def select(cls, cohort: Cohort, options: GradingOptions) -> Cohort:
        if options.missing_rates:
            for cases in (cohort.labeled(), cohort.unlabeled()):
                hide_modalities(cases, options.missing_rates, options.data_seed)
        if options.complete_only:
            cohort = Cohort(case for case in cohort if case.split != "train" or len(case.images) == 2)
            if not cohort.labeled():
                raise InputError("complete_only needs training cases with both modalities, and there are none")
        return cohort

    @classmethod
    def make_plan(cls, cohort: Cohort, options: GradingOptions) -> GradingPlan:
        sizes = options.model_dump(include={"image_size", "tiles", "tile_mpp", "slide_mpp"})
        plan = plan_grading(cohort, options.grades, options.flips, options.modality, **sizes)
        return with_first_decisions(plan, cohort.labeled(), options.class_weight_power)

    def case_of(self, images: dict[str, Path]) -> Case:
        if not images.keys() <= set(MODALITIES):
            raise InputError("grading takes radiology=, pathology= or both")
        return Case("", {name: images[name] for name in MODALITIES if name in images})

    def dataset(self, cases: Sequence[Case]) -> BagDataset:
        self.plan.slide_mpp = self.options.slide_mpp or self.plan.slide_mpp
        return BagDataset(cases, self.plan, self.options.cache_dir)

    def score(self, cases: Sequence[Case], predictions: Sequence[np.ndarray], intervals: bool = True) -> dict[str, Any]:
        scores, metrics = np.array(predictions), {}
        for row, view in enumerate(VIEWS):
            chosen = [i for i, case in enumerate(cases) if view in case.images or len(case.images) == 2]
            metrics[view] = {"auc": None, "balanced_accuracy": None, "cases": 0}
            if chosen:
                scored = [cases[i] for i in chosen]
                metrics[view] = self.class_scores(scored, scores[chosen, row], intervals, self.plan.ordered)
        return {"mean": _mean_auc(cases, [view for view in metrics.values() if view["auc"] is not None])} | metrics

    def key_score(self, metrics: dict[str, Any]) -> float | None:
        return metrics["mean"]["auc"]

    def headline(self, metrics: dict[str, Any]) -> Figures:
        titles = {name: TITLES[name] for name in ("auc", "balanced_accuracy")} | {"kappa": "Weighted kappa"}
        figures = {
            f"{title}, {view}": with_interval(metrics[view], name)
            for name, title in titles.items()
            for view in (*VIEWS, "mean")
            if name in metrics[view]
        }
        for view in filter(lambda view: metrics[view]["cases"], VIEWS):
            figures |= {f"{title}, {view}": value for title, value in decision_headline(metrics[view]).items()}
        return figures

    def delivered(self, prediction: np.ndarray) -> np.ndarray:
        return prediction[0]

    @property
    def columns(self) -> list[str]:
        return [*super().columns, "modalities"]

    def rows(self, case: Case, prediction: np.ndarray) -> list[list[Any]]:
        return [[*super().rows(case, prediction)[0], "+".join(case.images)]]

    @property
    def _pictured(self) -> Sequence[str]:
        """The modalities that are images."""
        return MODALITIES[:1] if self.plan.feature_channels else MODALITIES

    def image_parts(self, images: torch.Tensor) -> dict[str, torch.Tensor]:
        return {name: bags[:, :, 0] for name, bags in zip(self._pictured, modality_bags(images), strict=False)}

    def feature_layers(self, network: torch.nn.Module) -> dict[str, torch.nn.Module]:
        taps = [module for name, module in network.named_modules() if name.endswith(".pooled")]
        return dict(zip(MODALITIES, taps[:2], strict=True)) if taps else super().feature_layers(network)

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

    def draw_labels(self, cases: Sequence[Case]) -> list[tuple[str, str]]:
        return [picture for case in cases for picture in self._drawn(case, f"{case.id}: {case.labels[0]}")]

    def draw_prediction(self, case: Case, prediction: np.ndarray) -> list[tuple[str, str]]:
        return self._drawn(case, self.caption(case, prediction))

    def _drawn(self, case: Case, caption: str) -> list[tuple[str, str]]:
        """The middle slice and tile, side by side. Features can't be drawn."""
        bags = zip(self._pictured, np.split(self.plan.decode(case), 2), strict=False)
        middles = [bag[:, (bag[0, :, 0, 0] >= 0).sum() // 2] for name, bag in bags if name in case.images]
        return [(overlay(np.concatenate(middles, axis=2)), caption)] if middles else []

    def plan_in_words(self) -> dict[str, str]:
        plan, size = self.plan, self.plan.image_size
        words = {"Radiology": f"a 2D image, resized to {size} x {size} pixels"}
        if window := plan.window:
            unit = "HU" if window.modality == "CT" else "standard deviations from a scan's mean"
            words["Radiology"] = f"up to {plan.tiles} axial slices of {size} x {size} pixels"
            words["Intensities"] = f"{window.modality}, {window.low:.4g} to {window.high:.4g} {unit}"
        words["Pathology"] = (
            f"up to {plan.tiles * rows_per_sheet(size, channels)} tiles of {channels} features"
            if (channels := plan.feature_channels)
            else f"up to {plan.tiles} tiles of {size} x {size} pixels; a slide's at {plan.tile_mpp:g} microns a pixel"
        )
        words["Mirroring"] = "keeps the grade" if plan.flips else "may change the grade, so it is not used"
        return self.decisions_in_words() | words

    def network_format(self) -> tuple[list[int], list[str], list[str]]:
        channels = [f"{name}, {color}" for name in MODALITIES for color in ("red", "green", "blue")]
        return [1, self.plan.image_size, self.plan.image_size], channels, self.plan.classes


def _mean_auc(cases: Sequence[Case], views: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """It has an interval if the views have the same cases, since only then are their resamples the same."""
    if not views:
        return {"auc": None}
    draws: list[Any] = [view.get(f"auc{DRAWS}", []) if view["cases"] == len(cases) else [] for view in views]
    means = np.array(draws, float).mean(0) if all(draws) else np.empty(0)
    patients = support([case.patient for case in cases], np.ones(len(cases), bool))
    return figure("auc", np.mean([view["auc"] for view in views]), means, patients, compared=True)
