"""Several networks as one, with one flat state dict."""

from collections.abc import Sequence

import torch
from torch import nn


class NetworkEnsemble(nn.Module):
    """Its output is the mean of its members'. ``EnsembleInferer`` does better: it merges their finished predictions."""

    def __init__(self, members: Sequence[nn.Module]) -> None:
        super().__init__()
        self.members = nn.ModuleList(members)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return torch.stack([member(images) for member in self.members]).mean(0)
