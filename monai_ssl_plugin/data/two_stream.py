"""Batches with fixed numbers of labeled and unlabeled cases."""

from collections.abc import Iterator, Sequence
from math import ceil
from typing import Any

import numpy as np
from torch.utils.data import Sampler

from monai_ssl_plugin import distributed


class EpochBatches(Sampler[list[int]]):
    """Batches that depend on the step alone. Every pass is the next epoch, unless ``set_epoch`` says otherwise."""

    def __init__(self, steps: int) -> None:
        self.steps, self.epoch = steps, 0

    def batch(self, step: int) -> list[int]:
        raise NotImplementedError

    def set_epoch(self, epoch: int) -> None:
        """Epochs count from 0."""
        self.epoch = epoch

    def __len__(self) -> int:
        return self.steps

    def __iter__(self) -> Iterator[list[int]]:
        first, self.epoch = self.epoch * self.steps, self.epoch + 1
        for step in range(first, first + self.steps):
            yield self.batch(step)


class TwoStreamSampler(EpochBatches):
    """A ``batch_sampler`` whose batches hold the labeled cases first, then the unlabeled ones.

    Each stream runs through its cases in a new order each time, across epochs. Every pass over the sampler is the
    next epoch, unless ``set_epoch`` says otherwise. Under DDP each rank gets its own cases.

    Args:
        labeled, unlabeled: indices into the data set. With no unlabeled case, batches hold the labeled part only.
        steps: batches per epoch. By default, enough to see every case once.
        carry: this many unlabeled cases of each batch are in the next too, for ``TemporalConsistencyLoss``.
        carry_from: the first step of the run that carries cases.
        unlabeled_from: the first step of the run with unlabeled cases. Before it, labeled ones fill the whole batch.

    Example:
        >>> [len(batch) for batch in TwoStreamSampler(range(4), range(4, 16), 2, 6)]
        [8, 8]
    """

    def __init__(
        self,
        labeled: Sequence[int],
        unlabeled: Sequence[int],
        labeled_per_batch: int,
        unlabeled_per_batch: int,
        steps: int | None = None,
        carry: int = 0,
        carry_from: int = 0,
        seed: int = 0,
        unlabeled_from: int = 0,
    ) -> None:
        if not len(labeled) or labeled_per_batch < 1:
            raise ValueError("each batch needs at least one labeled case")
        if carry and not 0 < carry < unlabeled_per_batch:
            raise ValueError(f"carry must be below unlabeled_per_batch ({unlabeled_per_batch}), got {carry}")
        self.streams = [Stream(labeled, labeled_per_batch, 0, [seed, 0])]
        if len(unlabeled) and unlabeled_per_batch:
            self.streams.append(Stream(unlabeled, unlabeled_per_batch, carry, [seed, 1]))
        super().__init__(steps or max(ceil(stream.per_round / stream.per_batch) for stream in self.streams))
        self.carry_from, self.unlabeled_from = carry_from, unlabeled_from

    def weigh(self, chances: Any) -> None:
        """From now on, draw each stream's cases in proportion to these, which have an entry for every index."""
        for stream in self.streams:
            stream.weigh(np.asarray(chances, float)[stream.cases])

    def batch(self, step: int) -> list[int]:
        labeled, whole = self.streams[0], sum(stream.per_batch for stream in self.streams)
        if step < self.unlabeled_from:
            return list(labeled.take(step * whole, whole))
        mixed, carried = step - self.unlabeled_from, max(0, step - max(self.carry_from, self.unlabeled_from))
        batch = list(labeled.take(self.unlabeled_from * whole + mixed * labeled.per_batch, labeled.per_batch))
        for stream in self.streams[1:]:
            batch += stream.take(mixed * stream.per_batch - carried * stream.carry, stream.per_batch)
        return batch


class Stream:
    """An endless sequence of shuffled rounds, which can be entered at any step."""

    def __init__(self, cases: Sequence[int], per_batch: int, carry: int, seed: list[int]) -> None:
        self.cases, self.per_batch, self.carry, self.seed = np.asarray(cases), per_batch, carry, seed
        self.per_round = ceil(len(cases) / distributed.world_size())
        self.offset = distributed.rank() * self.per_round
        self._round, self._order = -1, self.cases
        self._chances: np.ndarray | None = None

    def weigh(self, chances: np.ndarray) -> None:
        """A round then has each case as often as its chance says, to within one. If all are 0, all are equal."""
        self._round, self._chances = -1, chances / chances.sum() if chances.any() else None

    def take(self, start: int, count: int) -> Iterator[int]:
        for position in range(start, start + count):
            number, place = divmod(position, self.per_round)
            if number != self._round:
                self._round, self._order = number, self._shuffled(np.random.default_rng([*self.seed, number]))
            yield int(self._order[(self.offset + place) % len(self.cases)])

    def _shuffled(self, rng: np.random.Generator) -> np.ndarray:
        if self._chances is None:
            return rng.permutation(self.cases)
        ends = self._chances.cumsum()
        marks = (np.arange(len(ends)) + rng.random()) / len(ends) * ends[-1]
        return rng.permutation(self.cases[ends.searchsorted(marks, side="right")])
