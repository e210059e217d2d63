"""Grading a patient from all that they have, and from each modality alone."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from monai_ssl_plugin.inferers.classifier import FlipAverager
from monai_ssl_plugin.networks.graders import ABSENT, Grader, present_tiles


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
        complete = present.all(1)
        split = complete & self.each_modality
        scores = super().__call__(inputs, partial(_whole_and_split, network, present, split))
        whole, *alone = scores.split([len(inputs), int(split.sum()), int(split.sum())])
        rows = [whole, *(whole.masked_fill(complete[:, None] | ~has_it[:, None], torch.nan) for has_it in present.T)]
        for side in range(2):
            rows[1 + side][split] = alone[side]
        return torch.stack(rows, dim=1)


def _whole_and_split(
    network: Callable, present: torch.Tensor, split: torch.Tensor, patients: torch.Tensor
) -> torch.Tensor:
    """The logits of all patients, then those of the ``split`` ones from radiology, then from pathology."""
    if not isinstance(network, Grader):
        return network(torch.cat([patients, *(only_modality(patients[split], side) for side in range(2))]))
    features = [
        torch.cat([encoded, encoded[split[has_it]]])
        for encoded, has_it in zip(network.encode(patients, present), present.T, strict=True)
    ]
    alone = torch.eye(2, dtype=torch.bool, device=present.device).repeat_interleave(int(split.sum()), 0)
    return network.grade(features, torch.cat([present, alone]))
