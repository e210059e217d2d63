"""One training step of STSC (Lei et al., ICASSP 2023), and of the methods that it builds on."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from monai.engines import PrepareBatch
from torch import nn

from monai_ssl_plugin.data.targets import case_weights
from monai_ssl_plugin.handlers.schedules import WeightRamp
from monai_ssl_plugin.inferers.classifier import FeatureInferer
from monai_ssl_plugin.losses import (
    PredictionConsistencyLoss,
    PseudoLabelLoss,
    RelationConsistencyLoss,
    TemporalConsistencyLoss,
)
from monai_ssl_plugin.losses.relation import pooled_features


class ClassTargets(NamedTuple):
    labels: torch.Tensor
    """Multi-hot, for the leading cases of the batch, which are the labeled ones."""
    case_ids: torch.Tensor
    teacher: tuple[torch.Tensor, torch.Tensor] | None
    """Its logits and features. None if no term needs them."""
    pool_labels: torch.Tensor | None = None
    """Probabilities for the unlabeled cases, if these were labeled before training."""


class STSCStep(PrepareBatch):
    """Gives the student one view of the batch, and runs the teacher on another.

    Args:
        ramps: as for ``STSCLoss``. While all are 0, the unlabeled cases are left out.
        pool_labels: gives unlabeled cases' probabilities from their indices, in place of the teacher's pseudo-labels.
    """

    def __init__(
        self,
        teacher: nn.Module,
        student_view: Callable,
        teacher_view: Callable,
        ramps: Mapping[str, WeightRamp],
        amp: bool = False,
        pool_labels: Callable[[torch.Tensor], torch.Tensor] | None = None,
    ) -> None:
        self.teacher, self.student_view, self.teacher_view = teacher, student_view, teacher_view
        self.ramps, self.forward, self.pool_labels = ramps, FeatureInferer(amp), pool_labels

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
        known = self.pool_labels(ids[labeled:]) if self.pool_labels else None
        teacher = None
        if active != {"pseudo_label"}:
            teacher = self.forward(self.teacher_view(images), self.teacher)
        elif known is None:
            # Pseudo-labels are the one term that needs no answer for the labeled cases.
            teacher = self.forward(self.teacher_view(images[labeled:]), self.teacher)
        return self.student_view(images), ClassTargets(labels[:labeled], ids, teacher, known)


class STSCLoss(nn.Module):
    """Cross-entropy on the labeled cases, plus ramped terms on all cases.

    Args:
        ramps: the weight of each of ``consistency``, ``spatial``, ``temporal`` and ``pseudo_label``.
        confidence: the probability that a pseudo-label needs.
        soft_labels: pseudo-labels are the teacher's probabilities, and take the class weights.
        drawn: cases with labels are drawn in proportion to their ``case_weights``, so here they all weigh the same.
        pooled_relations: relate the cases by their ``pooled_features``.
        temporal_per_row: put the temporal term on the spatial term's scale.
    """

    class_weights: torch.Tensor

    def __init__(
        self,
        ramps: Mapping[str, WeightRamp],
        class_weights: torch.Tensor,
        multi_label: bool = False,
        confidence: float = 0.8,
        soft_labels: bool = False,
        drawn: bool = False,
        pooled_relations: bool = False,
        temporal_per_row: bool = False,
    ) -> None:
        super().__init__()
        self.ramps, self.multi_label, self.drawn, self.pooled_relations = ramps, multi_label, drawn, pooled_relations
        self.register_buffer("class_weights", class_weights)
        self.consistency = PredictionConsistencyLoss(class_weights / class_weights.mean(), multi_label)
        self.spatial = RelationConsistencyLoss()
        self.temporal = TemporalConsistencyLoss(per_row=temporal_per_row)
        self.pseudo_label = PseudoLabelLoss(
            confidence, multi_label, soft_labels, class_weights if soft_labels else None
        )
        self.figures: dict[str, torch.Tensor] = {}

    def forward(self, output: tuple[torch.Tensor, torch.Tensor], targets: ClassTargets) -> torch.Tensor:
        logits, features = output
        labeled = len(targets.labels)
        loss = self._cross_entropy(logits[:labeled], targets.labels)
        self.figures = {"supervised": loss.detach()}
        terms: dict[str, tuple[Callable, Any, Any]] = {}
        if targets.teacher is not None:
            teacher_logits, teacher_features = targets.teacher
            if self.pooled_relations:
                features, teacher_features = pooled_features(features), pooled_features(teacher_features)
            terms = {
                "consistency": (self.consistency, logits, teacher_logits),
                "spatial": (self.spatial, features, teacher_features),
                "temporal": (self.temporal, features, targets.case_ids),
                "pseudo_label": (self.pseudo_label, logits[labeled:], teacher_logits[labeled - len(logits) :]),
            }
        if targets.pool_labels is not None:
            terms["pseudo_label"] = self._cross_entropy, logits[labeled:], targets.pool_labels
        for name, ramp in self.ramps.items():
            if ramp.value and name in terms:
                term, *arguments = terms[name]
                value = term(*arguments)
                self.figures |= {name: value.detach(), **getattr(term, "figures", {})}
                loss = loss + ramp.value * value
        return loss

    def _cross_entropy(self, logits: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        weights = self.class_weights
        if self.multi_label:
            losses = F.binary_cross_entropy_with_logits(logits, labels, pos_weight=weights, reduction="none").mean(1)
        else:
            losses = F.cross_entropy(logits, labels, weights, reduction="none")
        return (losses / case_weights(labels, weights, self.multi_label) if self.drawn else losses).mean()
