"""MGIML's losses on its memories."""

import torch
import torch.nn.functional as F


def one_hot(labels: torch.Tensor, classes: int) -> torch.Tensor:
    """Torch's own checks the labels' range on some devices, which makes the host wait."""
    return (labels[:, None] == torch.arange(classes, device=labels.device)).long()


def cmb_loss(similarity: torch.Tensor, labels: torch.Tensor, epsilon: float = 1e-3) -> torch.Tensor:
    """Coarse-grained memory boosting: a case should match its own class's memory, and no other.

    Args:
        similarity: ``(batch, tokens, classes, items)`` cosines.
        labels: ``(batch,)`` class indices.
    """
    per_class = similarity.float().max(-1).values.mean(1)
    return ((one_hot(labels, per_class.shape[1]) - per_class).square().sum(1) + epsilon**2).sqrt().mean()


def fmc_loss(within: torch.Tensor, across: torch.Tensor) -> torch.Tensor:
    """Fine-grained memory consistency: ``KL(within || across)`` of two ``(batch, tokens, items)`` attentions.

    A slice and a tile share no positions, so each attention is first averaged over its tokens. An empty batch gives 0.
    """
    target, guess = within.detach().float().mean(1), across.float().mean(1)
    return F.kl_div(guess.clamp(min=1e-12).log(), target, reduction="sum") / max(len(target), 1)
