"""Grading a patient from all that they have, and from each modality alone."""

from collections.abc import Callable
from typing import Any

import torch

from monai_ssl_plugin.data.grading_plan import ABSENT
from monai_ssl_plugin.inferers.classifier import FlipAverager
from monai_ssl_plugin.networks.graders import present_tiles


def only_modality(patients: torch.Tensor, side: int) -> torch.Tensor:
    """The patients with the other modality hidden."""
    hidden = patients.clone()
    hidden[:, 3 * (1 - side) : 3 * (2 - side)] = ABSENT
    return hidden


class ModalityInferer(FlipAverager):
    """Returns ``(batch, 3, classes)`` probabilities: from all that a case has, from radiology, and from pathology.

    Args:
        each_modality: if false, only the first row is computed. A row that a case can't have is NaN.
    """

    def __init__(self, views: int = 1, amp: bool = False, each_modality: bool = True) -> None:
        super().__init__(False, views, amp)
        self.each_modality = each_modality

    def __call__(self, inputs: torch.Tensor, network: Callable, *args: Any, **kwargs: Any) -> torch.Tensor:
        present = present_tiles(inputs).any(2)
        complete, scores = present.all(1), super().__call__(inputs, network)
        rows = [scores, *(scores.masked_fill(complete[:, None] | ~has_it[:, None], torch.nan) for has_it in present.T)]
        if self.each_modality and complete.any():
            for side in range(2):
                rows[1 + side][complete] = super().__call__(only_modality(inputs[complete], side), network)
        return torch.stack(rows, dim=1)
