"""What detection's and segmentation's patches share: they are drawn in the main process, and read anywhere."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.utils.data import BatchSampler

from monai_ssl_plugin import distributed


class DrawnPatches(torch.utils.data.Dataset, ABC):
    """An epoch of patches, in batch order."""

    def __init__(self, steps_per_epoch: int, batch_size: int, seed: int) -> None:
        self.steps_per_epoch, self.batch_size = steps_per_epoch, batch_size
        self.seed, self.rank, self.epoch = seed, distributed.rank(), 0

    def set_epoch(self, epoch: int) -> None:
        """Epochs count from 0."""
        self.epoch = epoch

    def __len__(self) -> int:
        return self.steps_per_epoch * self.batch_size

    @property
    def batch_sampler(self) -> BatchSampler:
        """For ``epoch_loader``: draws the patches in the main process, where the pseudo-labels change."""
        return BatchSampler(_Draws(self), self.batch_size, drop_last=False)  # type: ignore[arg-type]

    @abstractmethod
    def draw(self, index: int) -> Any:
        """All of a patch but its voxels."""

    def _place(self, index: int) -> tuple[int, int, np.random.Generator]:
        """A patch's step in the run, its slot in the batch, and its own random numbers."""
        if index >= len(self):
            raise IndexError(index)
        step, slot = divmod(self.epoch * len(self) + index, self.batch_size)
        return step, slot, np.random.default_rng([self.seed, self.rank, step, slot])


@dataclass
class _Draws:
    patches: DrawnPatches

    def __len__(self) -> int:
        return len(self.patches)

    def __iter__(self) -> Iterator[Any]:
        yield from map(self.patches.draw, range(len(self)))
