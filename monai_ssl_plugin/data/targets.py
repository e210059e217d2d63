"""Training cases with their targets, for classification and grading."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from monai_ssl_plugin.cases.case import Case
from monai_ssl_plugin.data.cache import CaseDataset
from monai_ssl_plugin.data.two_stream import TwoStreamSampler


class TargetDataset(torch.utils.data.Dataset):
    """Items have ``image``, a multi-hot ``label``, ``labeled`` and ``index``."""

    def __init__(self, images: CaseDataset, truth: np.ndarray) -> None:
        self.images, self.truth = images, torch.from_numpy(truth).float()

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, index: int) -> dict[str, Any]:
        labeled = self.images.cases[index].labeled
        return {**self.images[index], "label": self.truth[index], "labeled": labeled, "index": index}


def cohort_sampler(
    cases: Sequence[Case],
    batch_size: int,
    steps: int,
    unlabeled_per_batch: int = 0,
    carry: bool = False,
    carry_from: int = 0,
    seed: int = 0,
    unlabeled_from: int = 0,
    chances: torch.Tensor | None = None,
) -> TwoStreamSampler:
    """With no unlabeled case, labeled ones fill the batch. ``carry`` carries two thirds of the unlabeled ones.

    Args:
        chances: how often to draw each case, such as its ``case_weights``.
    """
    labeled = np.array([case.labeled for case in cases])
    count = 0 if labeled.all() else unlabeled_per_batch
    carried = min(round(count * 2 / 3), max(count - 1, 0)) * carry
    streams = np.flatnonzero(labeled).tolist(), np.flatnonzero(~labeled).tolist()
    sampler = TwoStreamSampler(*streams, batch_size - count, count, steps, carried, carry_from, seed, unlabeled_from)
    if chances is not None:
        sampler.weigh(chances)
    return sampler


def class_weights(truth: np.ndarray, multi_label: bool, power: float) -> torch.Tensor:
    """Inverse frequencies, to a power. Single-label weights average 1 over cases; multi-label ones weigh positives."""
    counts = truth.sum(0).clip(min=1)
    if multi_label:
        return torch.tensor(((len(truth) - counts).clip(min=1) / counts) ** power).float()
    weights = counts ** -float(power)
    return torch.tensor(weights / (truth @ weights).mean()).float()


def case_weights(labels: torch.Tensor, weights: torch.Tensor, multi_label: bool) -> torch.Tensor:
    """What each case weighs in a loss with these class weights. Its ``labels`` may be probabilities."""
    return (labels * weights + 1 - labels).mean(1) if multi_label else (labels * weights).sum(1)
