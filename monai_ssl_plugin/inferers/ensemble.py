"""Inferers made from another."""

from collections.abc import Callable, Sequence
from copy import copy
from typing import Any

import numpy as np
import torch
from monai.inferers import Inferer


class EnsembleInferer(Inferer):
    """Predicts with each member of a ``NetworkEnsemble``, and merges the predictions case by case."""

    def __init__(self, inferer: Inferer, merge: Callable[[Sequence[np.ndarray]], np.ndarray]) -> None:
        self.inferer, self.merge = inferer, merge

    def __call__(self, inputs: torch.Tensor, network: Any, *args: Any, **kwargs: Any) -> list[torch.Tensor]:
        members = [self.inferer(inputs, member, *args, **kwargs) for member in network.members]
        return [
            torch.from_numpy(self.merge([row.cpu().numpy() for row in case])) for case in zip(*members, strict=True)
        ]


def with_views(inferer: Any, views: int) -> Inferer:
    """A copy that averages another count of symmetries or flips."""
    other = copy(inferer)
    other.views = views
    return other
