"""One training step of FocalMix (Wang et al., CVPR 2020)."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
import torch
import torch.nn.functional as F
from monai.engines import PrepareBatch
from monai.transforms import Randomizable
from torch import nn

from monai_ssl_plugin.geometry.anchors import AnchorGrid, AnchorTargets
from monai_ssl_plugin.geometry.symmetry import allowed_symmetries
from monai_ssl_plugin.inferers.precision import AutocastInferer
from monai_ssl_plugin.inferers.tiled_detector import predict_turned
from monai_ssl_plugin.losses.soft_focal import SoftFocalLoss
from monai_ssl_plugin.transforms import AnchorMixUp, ObjectMixUp, RandBatchIntensity
from monai_ssl_plugin.transforms.lesion_paste import LesionPaste

MAX_GUESSED_ANCHORS = 1000
# Object-level MixUp has fixed shapes: so many objects in a patch, and so large a share of the batch's voxels.
MAX_OBJECTS, MAX_OBJECT_SHARE = 8, 0.25
# On a lesion, a wrong class must cost as much as a missed one. The loss alone weighs them 0.05 to 0.95.
WRONG_CLASS_WEIGHT = 19


class DetectionTargets(NamedTuple):
    scores: torch.Tensor
    weights: torch.Tensor
    """Of each anchor's focal loss."""
    deltas: torch.Tensor
    box_weights: torch.Tensor


def sharpen(probabilities: torch.Tensor, temperature: float) -> torch.Tensor:
    return torch.sigmoid(torch.logit(probabilities) / temperature)


def _lesions(boxes: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    """``(batch, MAX_OBJECTS, 7)``: each patch's first lesions as rows of a box and a class, then zeros."""
    rows = torch.cat([boxes, labels[..., None]], dim=2) * (labels >= 0)[..., None]
    rows = rows.take_along_dim((labels < 0).argsort(dim=1, stable=True)[..., None], dim=1)[:, :MAX_OBJECTS]
    return F.pad(rows, (0, 0, 0, MAX_OBJECTS - rows.shape[1]))


class FocalMixStep(PrepareBatch, Randomizable):
    """Turns a batch of patches into the network's input and its anchor targets.

    Args:
        guesser: the network that predicts targets for unlabeled patches.
        views: K, the count of cube symmetries that a guess is averaged over.
        temperature: of the sharpening. 1 leaves guesses as they are.
        floor: a guess under it counts as background.
        soft_targets: if false, guesses are rounded to 0 or 1.
        confidence: the score that a guessed object needs for object-level MixUp.
        lesion_weight: the weight that each labeled lesion's positive anchors share. None gives every anchor weight 1.
        paste: the chance of a patch to be offered a lesion from another. Not in the paper.
        labeled_mixup: if false, a batch with no unlabeled patch gets no MixUp.
    """

    def __init__(
        self,
        anchors: AnchorGrid,
        classes: int,
        guesser: nn.Module,
        augment: Any = None,
        views: int = 4,
        temperature: float = 0.7,
        floor: float = 0.5,
        soft_targets: bool = True,
        image_mixup: bool = True,
        object_mixup: bool = True,
        eta: float = 0.2,
        confidence: float = 0.8,
        lesion_weight: float | None = 2.0,
        amp: bool = False,
        paste: float = 0.0,
        labeled_mixup: bool = True,
    ) -> None:
        self.anchors, self.classes, self.guesser, self.augment = (
            anchors,
            classes,
            guesser,
            augment or RandBatchIntensity(),
        )
        self.views, self.temperature, self.floor, self.soft_targets = views, temperature, floor, soft_targets
        self.image_mixup = AnchorMixUp(eta) if image_mixup else None
        self.object_mixup = ObjectMixUp(eta) if object_mixup else None
        self.paste, self.labeled_mixup = LesionPaste(paste) if paste else None, labeled_mixup
        self.confidence, self.lesion_weight, self.forward = confidence, lesion_weight, AutocastInferer(amp)
        self.figures: dict[str, torch.Tensor] = {}

    def __call__(  # type: ignore[override]
        self, batchdata: dict[str, Any], device: Any = None, non_blocking: bool = False, **kwargs: Any
    ) -> tuple[torch.Tensor, DetectionTargets]:
        images = batchdata["image"].to(device, non_blocking=non_blocking)
        boxes, labels, known = batchdata["box"], batchdata["label"], batchdata["annotated"]

        # 1. Labeled patches get their targets from their boxes.
        images, (scores, share, deltas) = self._annotated(images, boxes, labels, known)
        weights = self._weights(scores, share)
        objects = _lesions(boxes, labels).to(images.device, non_blocking=True)
        # 2. Unlabeled patches get theirs from a guess. Its anchors keep weight 1: with less, their rim erodes them.
        if known < len(images):
            scores[known:], objects[known:] = self.guess(images[known:])
        mixes = self.labeled_mixup or known < len(images)
        # 3. Image-level MixUp. Boxes are regressed for the dominant image only.
        if self.image_mixup and mixes:
            images, scores, weights = self.image_mixup(images, scores, weights)
        # 4. Object-level MixUp, which leaves the targets.
        if self.object_mixup and mixes:
            voxels = int(images[:, 0].numel() * MAX_OBJECT_SHARE)
            images = self.object_mixup.blend(images, objects[..., :6], objects[..., 6], voxels)
        return self.augment(images), DetectionTargets(scores, weights, deltas, share)

    def _annotated(
        self, images: torch.Tensor, boxes: torch.Tensor, labels: torch.Tensor, known: int
    ) -> tuple[torch.Tensor, AnchorTargets]:
        match = partial(self.anchors.targets, shape=images.shape[2:], classes=self.classes, device=images.device)
        targets = match(boxes, labels)
        if not self.paste:
            return images, targets
        images, boxes, labels, is_taken = self.paste(images, boxes, labels, known)
        pasted = match(boxes, labels)
        is_new = is_taken[:, None, None] & (pasted.scores != 0).any(1, True) & (targets.share == 0)
        return images, AnchorTargets(*(torch.where(is_new, new, old) for new, old in zip(pasted, targets, strict=True)))

    def _weights(self, scores: torch.Tensor, share: torch.Tensor) -> torch.Tensor:
        """A large lesion has many more anchors than a small one, and would drown it."""
        weights = torch.where(share > 0, share * self.lesion_weight if self.lesion_weight else 1.0, 1.0)
        if self.classes > 1:
            weights = weights * torch.where((share > 0) & (scores == 0), WRONG_CLASS_WEIGHT, 1)
        return weights

    @torch.no_grad()
    def guess(self, images: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Anchor targets, and ``(batch, MAX_OBJECTS, 7)`` rows of a confident object's box and class, or of zeros."""
        group = allowed_symmetries(3, self.anchors.symmetries)
        views = [group[index] for index in self.R.permutation(len(group))[: self.views]]
        output = predict_turned(images, partial(self.forward, network=self.guesser.eval()), self.anchors, views)
        average = output[:, :-6]
        self.figures = {"background_guess": average[..., ::7].median()}
        targets = sharpen(average, self.temperature) if self.soft_targets else average.round()
        targets = targets * (average >= self.floor)
        if not self.object_mixup:
            return targets, output.new_zeros(len(images), MAX_OBJECTS, 7)
        return targets, self._objects(output, images.shape[2:])

    def _objects(self, output: torch.Tensor, shape: Sequence[int]) -> torch.Tensor:
        """The first rounds of greedy NMS, for all patches at once and without leaving the device."""
        anchors, (scores, classes) = self.anchors.anchors(shape, output.device), output[:, :-6].max(1)
        scores, best = scores.topk(min(MAX_GUESSED_ANCHORS, scores.shape[1]))
        deltas = output[:, -6:].gather(2, best[:, None].expand(-1, 6, -1)).transpose(0, 1)
        boxes = self.anchors.decode(deltas.flatten(1), anchors[:, best.flatten()]).T.unflatten(1, best.shape)
        rows = torch.cat([boxes, classes.gather(1, best)[None]])
        low, high, waiting, kept = boxes[:3], boxes[3:], scores >= self.confidence, []
        volumes = (high - low).prod(0)
        for _ in range(MAX_OBJECTS):
            score, top = scores.masked_fill(~waiting, 0).max(1, keepdim=True)
            peak = rows.gather(2, top.expand(7, -1, -1)).masked_fill(score == 0, 0)
            shared = (high.minimum(peak[3:6]) - low.maximum(peak[:3])).clamp(min=0).prod(0)
            waiting = waiting & (shared <= self.anchors.limits.overlap * (volumes + volumes.gather(1, top) - shared))
            kept.append(peak)
        return torch.cat(kept, dim=2).permute(1, 2, 0)

    def set_random_state(self, seed: int | None = None, state: np.random.RandomState | None = None) -> Self:
        super().set_random_state(seed, state)
        for part in filter(None, (self.image_mixup, self.object_mixup, self.paste)):
            part.set_random_state(state=self.R)
        return self


class FocalMixLoss(nn.Module):
    """5. The soft-target focal loss of all anchors, plus smooth L1 on the boxes of labeled lesions, per patch."""

    def __init__(self, alpha0: float = 0.05, alpha1: float = 0.95, gamma: float = 2.0, box_weight: float = 1.0) -> None:
        super().__init__()
        self.focal, self.box_weight = SoftFocalLoss(alpha0, alpha1, gamma, reduction="none"), box_weight
        self.figures: dict[str, torch.Tensor] = {}

    def forward(self, output: torch.Tensor, targets: DetectionTargets) -> torch.Tensor:
        logits, deltas = output.float().split([output.shape[1] - 6, 6], dim=1)
        focal = (self.focal(logits, targets.scores) * targets.weights).sum() / len(output)
        box = (F.smooth_l1_loss(deltas, targets.deltas, reduction="none", beta=0.1) * targets.box_weights).sum() / len(
            output
        )
        self.figures = {"focal": focal.detach(), "box": box.detach()}
        return focal + self.box_weight * box
