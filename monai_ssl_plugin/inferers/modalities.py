"""Grading a patient from all that they have, and from each modality alone."""

from collections.abc import Callable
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
        pathology_features: pathology is sheets of features, which are not flipped.
    """

    def __init__(
        self, views: int = 1, amp: bool = False, each_modality: bool = True, pathology_features: bool = False
    ) -> None:
        super().__init__(False, views, amp)
        self.each_modality, self.pathology_features = each_modality, pathology_features

    def __call__(self, inputs: torch.Tensor, network: Callable, *args: Any, **kwargs: Any) -> torch.Tensor:
        present = present_tiles(inputs).any(2)
        complete = present.all(1, keepdim=True)

        def logits(view: torch.Tensor) -> torch.Tensor:
            view = torch.cat([view[:, :3], inputs[:, 3:]], 1) if self.pathology_features else view
            return self._logits(network, complete[:, 0], view)

        scores = super().__call__(inputs, logits).unflatten(0, (-1, 3))
        whole = scores[:, :1]
        alone = torch.where(complete[..., None], scores[:, 1:], whole)
        known = present & (~complete | self.each_modality)
        return torch.cat([whole, alone.masked_fill(~known[..., None], torch.nan)], dim=1)

    def _logits(self, network: Callable, complete: torch.Tensor, patients: torch.Tensor) -> torch.Tensor:
        """Three rows for each patient, as ``Grader.grade`` gives them."""
        if isinstance(network, Grader):
            return network.grade(patients, self.each_modality).flatten(0, 1)
        split = complete & self.each_modality
        logits = network(torch.cat([patients, *(only_modality(patients[split], side) for side in range(2))]))
        rows = logits[: len(patients), None].repeat(1, 3, 1)
        rows[split, 1:] = torch.stack(logits[len(patients) :].tensor_split(2), dim=1)
        return rows.flatten(0, 1)
