"""Batches with fixed numbers of radiology-only, complete and pathology-only patients."""

from collections.abc import Sequence
from itertools import chain

import numpy as np

from monai_ssl_plugin.cases.case import Case
from monai_ssl_plugin.data.two_stream import EpochBatches, Stream

KINDS = ({"radiology"}, {"radiology", "pathology"}, {"pathology"})


def cases_by_kind(cases: Sequence[Case], labeled: bool) -> list[list[int]]:
    """The positions of the labeled cases, or of the unlabeled ones."""
    return [
        [k for k, case in enumerate(cases) if (set(case.images), case.labeled) == (kind, labeled)] for kind in KINDS
    ]


def batch_places(sizes: Sequence[int], batch_size: int) -> np.ndarray | None:
    """Each kind's places in a batch: near its share, and one at least. None if there are more kinds than places."""
    due = np.array(sizes) * batch_size / sum(sizes)
    places = (due > 0).astype(int)
    while places.sum() < batch_size:
        places[(due - places).argmax()] += 1
    return places if places.sum() == batch_size else None


def kind_weights(sizes: Sequence[int], batch_size: int) -> list[float]:
    """The loss weights that undo the rounding of ``batch_places``, which draws a rare kind far too often."""
    if (places := batch_places(sizes, batch_size)) is None:
        return [1.0] * len(sizes)
    return (np.array(sizes) * batch_size / sum(sizes) / places.clip(min=1)).tolist()


class ModalitySampler(EpochBatches):
    """A ``batch_sampler`` whose batches all have the same counts of each kind of patient, and so the same shapes.

    The counts follow the cohort's shares. Each kind runs through its cases in a new order each time, and under DDP each
    rank gets its own. A batch too small to hold every kind is drawn from all cases.

    Args:
        steps: batches per epoch.
        unlabeled_per_batch: the places of the unlabeled cases, if there are any.
        unlabeled_from: the first step of the run with unlabeled cases. Before it, labeled ones fill the whole batch.
    """

    def __init__(
        self,
        cases: Sequence[Case],
        batch_size: int,
        steps: int,
        seed: int = 0,
        unlabeled_per_batch: int = 0,
        unlabeled_from: int = 0,
    ) -> None:
        super().__init__(steps)
        labeled, pool = (cases_by_kind(cases, labeled) for labeled in (True, False))
        self.unlabeled_from, self.early = unlabeled_from, _streams(labeled, batch_size, [seed])
        self.late = self.early
        if unlabeled_per_batch and any(pool):
            self.late = _streams(labeled, batch_size - unlabeled_per_batch, [seed, 1])
            self.late += _streams(pool, unlabeled_per_batch, [seed, 2])

    def batch(self, step: int) -> list[int]:
        streams = self.early if step < self.unlabeled_from else self.late
        return [case for stream in streams for case in stream.take(step * stream.per_batch, stream.per_batch)]


def _streams(kinds: Sequence[list[int]], count: int, seed: list[int]) -> list[Stream]:
    places = batch_places([len(members) for members in kinds], count)
    groups = [(sorted(chain(*kinds)), count)] if places is None else zip(kinds, places.tolist(), strict=True)
    return [Stream(members, taken, 0, [k, *seed]) for k, (members, taken) in enumerate(groups) if taken]
