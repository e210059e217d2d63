"""FocalMix's focal loss for soft targets."""

import torch
import torch.nn.functional as F
from monai.utils import LossReduction
from torch import nn


class SoftFocalLoss(nn.Module):
    """``(alpha0 + y (alpha1 - alpha0)) * |y - p| ** gamma * BCE(y, p)``, which is 0 at ``p = y``. Computed in fp32.

    Args:
        alpha0, alpha1: the weights of a target of 0 and of 1.
        gamma: how strongly easy elements are discounted.
        reduction: ``"mean"``, ``"sum"`` or ``"none"``. A negative target marks an ignored element, which gives 0
            and is left out of the mean.

    Example:
        >>> SoftFocalLoss()(torch.zeros(3), torch.full((3,), 0.5))
        tensor(0.)
    """

    def __init__(self, alpha0: float = 0.05, alpha1: float = 0.95, gamma: float = 2.0, reduction: str = "mean") -> None:
        super().__init__()
        self.alpha0, self.alpha1, self.gamma, self.reduction = alpha0, alpha1, gamma, LossReduction(reduction)

    def forward(self, logits: torch.Tensor, soft_targets: torch.Tensor) -> torch.Tensor:
        if logits.shape != soft_targets.shape:
            raise ValueError(f"logits are {tuple(logits.shape)}, but targets are {tuple(soft_targets.shape)}")
        logits = logits.to(torch.promote_types(logits.dtype, torch.float32))
        counted, y = soft_targets >= 0, soft_targets.to(logits.dtype).clamp(min=0)
        gap = (y - logits.sigmoid()).abs()
        if self.gamma < 1:
            gap = gap.clamp(min=1e-12)  # the power's slope at 0 is infinite
        alpha = (self.alpha0 + y * (self.alpha1 - self.alpha0)) * counted
        loss = alpha * gap**self.gamma * F.binary_cross_entropy_with_logits(logits, y, reduction="none")
        if self.reduction == LossReduction.NONE:
            return loss
        return loss.sum() if self.reduction == LossReduction.SUM else loss.sum() / counted.sum().clamp(min=1)
