"""Single-label and multi-label classification."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from monai_ssl_plugin.cases.case import Case, Cohort
from monai_ssl_plugin.cases.layouts.case_table import NO_FINDING
from monai_ssl_plugin.jobs.class_task import ClassTask, with_first_decisions
from monai_ssl_plugin.jobs.classification.options import ClassificationOptions
from monai_ssl_plugin.jobs.classification.plan import ClassificationPlan, plan_classification
from monai_ssl_plugin.jobs.task import Figures
from monai_ssl_plugin.report.classes import TITLES, class_section, decision_headline, overlay, with_interval
from monai_ssl_plugin.report.page import Section
lazy from monai_ssl_plugin.inferers.classifier import grad_cam

SHOWN = 6


class ClassificationTask(ClassTask):
    plan_type = ClassificationPlan
    batch_size = 32
    glossary = ClassTask.glossary | {
        "Grad-CAM": "A coarse map of the parts of an image that speak for a class.",
        "Relation matrices": "How alike the network finds each pair of some training cases. Brighter is more alike.",
    }
    plan: ClassificationPlan

    @classmethod
    def make_plan(cls, cohort: Cohort, options: ClassificationOptions) -> ClassificationPlan:
        plan = plan_classification(cohort, options.image_size, options.volume_size, options.flips, options.modality)
        return with_first_decisions(plan, cohort.labeled(), options.class_weight_power, plan.multi_label)

    @property
    def multi_label(self) -> bool:
        return self.plan.multi_label

    def score(self, cases: Sequence[Case], predictions: Sequence[np.ndarray], intervals: bool = True) -> dict[str, Any]:
        return self.class_scores(cases, np.array(predictions), intervals)

    def headline(self, metrics: dict[str, Any]) -> Figures:
        overall = {TITLES[name]: with_interval(metrics, name) for name in ("auc", "balanced_accuracy", "accuracy")}
        return overall | decision_headline(metrics)

    def sections(
        self,
        cases: Sequence[Case],
        predictions: Sequence[np.ndarray],
        metrics: dict[str, Any],
        network: torch.nn.Module | None,
    ) -> list[Section]:
        (scores, decided), dataset = self.judge(cases, np.array(predictions)), self.dataset(cases)
        explained = (scores + decided).argmax(1)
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
                network, images.to(self.options.device), torch.tensor(explained[chosen]).to(self.options.device)
            )
            gallery = [
                (
                    overlay(images[k].numpy(), None if evidence is None else evidence[k].cpu().numpy()),
                    f"{cases[i].id}: {'|'.join(cases[i].labels) or NO_FINDING}, "
                    f"predicted {self.label_of(decided[i])} ({scores[i, explained[i]]:.2f})",
                )
                for k, i in enumerate(chosen)
            ]
            text = (
                "Yellow is the evidence for the predicted class."
                if evidence is not None
                else "This network has no feature map."
            )
            sections.append(Section(f"Grad-CAM of the {title} predictions", text, gallery=gallery))
        return sections

    def draw_labels(self, cases: Sequence[Case]) -> list[tuple[str, str]]:
        return [(overlay(self.plan.decode(case)), f"{case.id}: {'|'.join(case.labels)}") for case in cases]

    def draw_prediction(self, case: Case, prediction: np.ndarray) -> list[tuple[str, str]]:
        return [(overlay(self.plan.decode(case)), self.caption(case, prediction))]

    def plan_in_words(self) -> dict[str, str]:
        plan, size = self.plan, " x ".join(map(str, self.plan.shape))
        if len(plan.shape) == 2:
            kinds = [{1: "gray", 3: "color"}.get(depth, f"{depth} bands") for depth in plan.depths]
            words = {"Images": f"{' and '.join(kinds)}, resized to {size} pixels"}
        else:
            extent = " x ".join(f"{length:.3g}" for length in plan.field_of_view)
            windows = (
                f"CT, {w.low:.0f} to {w.high:.0f} HU"
                if w.modality == "CT"
                else f"MR, {w.low:g} to {w.high:g} standard deviations from a scan's mean"
                for w in plan.windows
            )
            words = {"Volumes": f"{extent} mm, as {size} voxels", "Intensities": "; ".join(windows)}
        if len(plan.channels) > 1:
            words["Channels"] = ", ".join(plan.channels)
        words["Mirroring"] = "keeps the label" if plan.flips else "may change the label, so it is not used"
        return self.decisions_in_words() | words

    def network_format(self) -> tuple[list[int], list[str], list[str]]:
        colors = [
            color for depth in self.plan.depths for color in (["red", "green", "blue"] if depth == 3 else ["gray"])
        ]
        return self.plan.shape, colors or [window.modality for window in self.plan.windows], self.plan.classes
