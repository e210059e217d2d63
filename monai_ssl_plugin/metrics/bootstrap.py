"""The bootstrap by patient."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

DRAWS = "_draws"


def resampled_weights(patients: Sequence[Any], resamples: int) -> Iterator[np.ndarray]:
    """For each resample of the patients, how many times each case is in it. The draws are always the same."""
    names, owners = np.unique(np.asarray(patients), return_inverse=True)
    rng = np.random.default_rng(0)
    for _ in range(resamples):
        yield np.bincount(rng.integers(len(names), size=len(names)), minlength=len(names))[owners]


def interval(draws: np.ndarray) -> list[Any]:
    """The ends of the central 95% of the draws, along the first axis. Undefined draws are left out."""
    return np.nanpercentile(draws, [2.5, 97.5], axis=0).tolist()


def draws_of(metrics: dict[str, Any], prefix: str = "") -> dict[str, list]:
    """The values on each resample that the metrics hold, by their figure's path, such as ``both/auc``."""
    found = {prefix + key.removesuffix(DRAWS): value for key, value in metrics.items() if key.endswith(DRAWS)}
    for key, value in metrics.items():
        if isinstance(value, dict) and key != "per_class":
            found |= draws_of(value, f"{prefix}{key}/")
    return found


def without_draws(metrics: dict[str, Any]) -> dict[str, Any]:
    kept = {key: value for key, value in metrics.items() if not (key.endswith(DRAWS) and isinstance(value, list))}
    return {key: without_draws(value) if isinstance(value, dict) else value for key, value in kept.items()}
