"""One training step of STSC (Lei et al., ICASSP 2023), and of the methods that it builds on."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from monai.engines import PrepareBatch
from torch import nn

from monai_ssl_plugin.handlers.schedules import WeightRamp
from monai_ssl_plugin.inferers.classifier import FeatureInferer
from monai_ssl_plugin.losses import (
    PredictionConsistencyLoss,
    PseudoLabelLoss,
    RelationConsistencyLoss,
    TemporalConsistencyLoss,
)


class ClassTargets(NamedTuple):
    labels: torch.Tensor
    """Multi-hot, for the leading cases of the batch, which are the labeled ones."""
    case_ids: torch.Tensor
    teacher: tuple[torch.Tensor, torch.Tensor] | None
    """Its logits and features. None if the batch has no unlabeled case."""


class STSCStep(PrepareBatch):
    """Gives the student one view of the batch, and runs the teacher on another.

    Args:
        ramps: as for ``STSCLoss``. While all are 0, the unlabeled cases are left out.
    """

    def __init__(
        self,
        teacher: nn.Module,
        student_view: Callable,
        teacher_view: Callable,
        ramps: Mapping[str, WeightRamp],
        amp: bool = False,
    ) -> None:
        self.teacher, self.student_view, self.teacher_view = teacher, student_view, teacher_view
        self.ramps, self.forward = ramps, FeatureInferer(amp)

    @torch.no_grad()
    def __call__(  # type: ignore[override]
        self, batchdata: dict[str, Any], device: Any = None, non_blocking: bool = False, **kwargs: Any
    ) -> tuple[torch.Tensor, ClassTargets]:
        images, labels, ids = (
            batchdata[key].to(device, non_blocking=non_blocking) for key in ("image", "label", "index")
        )
        images, labeled = images.float(), int(batchdata["labeled"].sum())
        active = {name for name, ramp in self.ramps.items() if ramp.value}
        if labeled == len(images) or not active:
            return self.student_view(images[:labeled]), ClassTargets(labels[:labeled], ids, None)
        # Pseudo-labels are the one term that needs no answer for the labeled cases.
        judged = images[labeled:] if active == {"pseudo_label"} else images
        teacher = self.forward(self.teacher_view(judged), self.teacher)
        return self.student_view(images), ClassTargets(labels[:labeled], ids, teacher)


class STSCLoss(nn.Module):
    """Cross-entropy on the labeled cases, plus ramped terms on all cases.

    Args:
        ramps: the weight of each of ``consistency``, ``spatial``, ``temporal`` and ``pseudo_label``.
        confidence: the probability that a pseudo-label needs.
        soft_labels: pseudo-labels are the teacher's probabilities, and take the class weights.
    """

    class_weights: torch.Tensor

    def __init__(
        self,
        ramps: Mapping[str, WeightRamp],
        class_weights: torch.Tensor,
        multi_label: bool = False,
        confidence: float = 0.8,
        soft_labels: bool = False,
    ) -> None:
        super().__init__()
        self.ramps, self.multi_label = ramps, multi_label
        self.register_buffer("class_weights", class_weights)
        self.consistency = PredictionConsistencyLoss(class_weights / class_weights.mean(), multi_label)
        self.spatial = RelationConsistencyLoss()
        self.temporal = TemporalConsistencyLoss()
        self.pseudo_label = PseudoLabelLoss(
            confidence, multi_label, soft_labels, class_weights if soft_labels else None
        )
        self.figures: dict[str, torch.Tensor] = {}

    def forward(self, output: tuple[torch.Tensor, torch.Tensor], targets: ClassTargets) -> torch.Tensor:
        logits, features = output
        labeled = len(targets.labels)
        if self.multi_label:
            loss = F.binary_cross_entropy_with_logits(logits[:labeled], targets.labels, pos_weight=self.class_weights)
        else:
            loss = F.cross_entropy(logits[:labeled], targets.labels, self.class_weights)
        self.figures = {"supervised": loss.detach()}
        if targets.teacher is None:
            return loss
        teacher_logits, teacher_features = targets.teacher
        arguments = {
            "consistency": (logits, teacher_logits),
            "spatial": (features, teacher_features),
            "temporal": (features, targets.case_ids),
            "pseudo_label": (logits[labeled:], teacher_logits[labeled - len(logits) :]),
        }
        for name, ramp in self.ramps.items():
            if ramp.value:
                term = self.get_submodule(name)
                value = term(*arguments[name])
                self.figures |= {name: value.detach(), **getattr(term, "figures", {})}
                loss = loss + ramp.value * value
        return loss
