"""Segmentation's training step: on masks and pseudo-masks, or with a mean teacher (Tarvainen and Valpola 2017)."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from monai.losses import DiceLoss
from torch import Tensor, nn

from monai_ssl_plugin.handlers.schedules import WeightRamp
from monai_ssl_plugin.inferers.precision import AutocastInferer
from monai_ssl_plugin.losses.consistency import PredictionConsistencyLoss
from monai_ssl_plugin.transforms.warp import RandBatchWarp


class MaskTargets(NamedTuple):
    shares: Tensor
    """``(batch, classes, ...)``. They sum to 0 where a voxel is ignored or has no label."""
    guess: Tensor | None = None
    """The teacher's logits for the same patches."""


class SegmentationStep:
    """A trainer's ``prepare_batch``, from the blocks of ``MaskPatches`` to patches and their ``MaskTargets``.

    Args:
        augment: changes a batch's intensities, for the student only.
        teacher: if given, it sees the same patches without that change.
    """

    def __init__(
        self,
        warp: RandBatchWarp,
        augment: Callable[[Tensor], Tensor],
        teacher: nn.Module | None = None,
        amp: bool = False,
    ) -> None:
        self.warp, self.augment, self.teacher, self.forward = warp, augment, teacher, AutocastInferer(amp)

    @torch.no_grad()
    def __call__(
        self, batch: dict[str, Any], device: torch.device | None = None, non_blocking: bool = False, **_: Any
    ) -> tuple[Tensor, MaskTargets]:
        blocks = [batch[key].to(device, non_blocking=non_blocking) for key in ("image", "label")]
        images, shares = self.warp(*(block[:, :, 0] if len(self.warp.shape) == 2 else block for block in blocks))
        guess = None if self.teacher is None else self.forward(images, self.teacher)
        return self.augment(images), MaskTargets(shares, guess)


class SegmentationLoss(nn.Module):
    """Cross-entropy and the batch's Dice loss, on the voxels that have a label. A teacher's guess adds consistency.

    Args:
        ramp: the weight of that consistency.
    """

    def __init__(self, ramp: WeightRamp | None = None) -> None:
        super().__init__()
        self.dice, self.consistency = DiceLoss(include_background=False, batch=True), PredictionConsistencyLoss()
        self.ramp = ramp
        self.figures: dict[str, Tensor] = {}

    def forward(self, logits: Tensor, targets: MaskTargets) -> Tensor:
        logs, known = logits.float().contiguous().log_softmax(1), targets.shares.sum(1, keepdim=True)
        dice = self.dice(logs.exp() * known, targets.shares)
        loss = dice - (logs * targets.shares).sum() / known.sum().clamp(min=1)
        self.figures = {"dice_loss": dice.detach()}
        if targets.guess is None:
            return loss
        consistency = self.consistency(logs, targets.guess.contiguous())
        self.figures["consistency"] = consistency.detach()
        return loss + (self.ramp.value if self.ramp else 1) * consistency
