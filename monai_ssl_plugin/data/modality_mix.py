"""Batches with fixed numbers of radiology-only, complete and pathology-only patients."""

from collections.abc import Sequence

import numpy as np

from monai_ssl_plugin.cases.case import Case
from monai_ssl_plugin.data.two_stream import EpochBatches, Stream

KINDS = ({"radiology"}, {"radiology", "pathology"}, {"pathology"})


def cases_by_kind(cases: Sequence[Case]) -> list[list[int]]:
    return [[index for index, case in enumerate(cases) if set(case.images) == kind] for kind in KINDS]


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
    """

    def __init__(self, cases: Sequence[Case], batch_size: int, steps: int, seed: int = 0) -> None:
        super().__init__(steps)
        kinds = cases_by_kind(cases)
        places = batch_places([len(members) for members in kinds], batch_size)
        groups = [(range(len(cases)), batch_size)] if places is None else zip(kinds, places.tolist(), strict=True)
        self.streams = [Stream(members, count, 0, [seed, k]) for k, (members, count) in enumerate(groups) if count]

    def batch(self, step: int) -> list[int]:
        return [case for stream in self.streams for case in stream.take(step * stream.per_batch, stream.per_batch)]
