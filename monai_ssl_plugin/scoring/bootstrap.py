"""The bootstrap by patient."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np


def resampled_weights(patients: Sequence[Any], resamples: int) -> Iterator[np.ndarray]:
    """For each resample of the patients, how many times each case is in it. The draws are always the same."""
    names, owners = np.unique(np.asarray(patients), return_inverse=True)
    rng = np.random.default_rng(0)
    for _ in range(resamples):
        yield np.bincount(rng.integers(len(names), size=len(names)), minlength=len(names))[owners]


def interval(draws: np.ndarray) -> list[Any]:
    """The ends of the central 95% of the draws, along the first axis. Undefined draws are left out."""
    return np.nanpercentile(draws, [2.5, 97.5], axis=0).tolist()
