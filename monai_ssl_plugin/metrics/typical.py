"""What a model's training data is like, as statistics over many cases, and whether a new case is unlike it."""

from collections.abc import Mapping, Sequence

import numpy as np
from scipy.special import stdtrit

type Spread = dict[str, np.ndarray]
MIN_CASES, MAX_AXES, FOLDS = 8, 32, 5
# For each kind of trait. A case has three kinds, or up to five.
FALSE_ALARMS = 0.005
# The least deviation that a trait is given: a small cohort may happen to agree in one.
FLOORS = {"intensities": 0.02, "findings": 0.35}


def fit_typical(traits: Sequence[Mapping[str, np.ndarray]]) -> dict[str, Spread]:
    """A spread for each kind of trait that enough cases have. Its limit is set on cases that it was not fitted to."""
    spreads = {}
    for name in dict.fromkeys(name for own in traits for name in own):
        rows = np.array([own[name] for own in traits if name in own], np.float64)
        if len(rows) < MIN_CASES or not np.isfinite(rows).all():
            continue
        floor, folds = FLOORS.get(name.split()[-1], 0.25 * rows.std(0).mean() + 1e-6), np.arange(len(rows)) % FOLDS
        logs = np.log(
            np.concatenate([_distances(_fit(rows[folds != k], floor), rows[folds == k]) for k in range(FOLDS)])
        )
        reach = stdtrit(len(rows) - 1, 1 - FALSE_ALARMS) * logs.std(ddof=1) * np.sqrt(1 + 1 / len(rows))
        limit = np.exp(max(logs.mean() + reach, np.quantile(logs, 1 - FALSE_ALARMS)))
        # Few cases may be more alike than their kind is, so their limit stays well above a usual case's distance.
        least = min(2.0, 1.4 + 3 / np.sqrt(len(rows)))
        spreads[name] = _fit(rows, floor) | {"limit": np.array(max(limit, least))}
    return spreads


def unlikeness(typical: Mapping[str, Spread], traits: Mapping[str, np.ndarray]) -> dict[str, float]:
    """For each kind of trait, the case's distance as a multiple of the limit."""
    return {
        name: float(_distances(spread, traits[name][None])[0] / spread["limit"])
        for name, spread in typical.items()
        if name in traits and traits[name].shape == spread["mean"].shape
    }


def _fit(rows: np.ndarray, floor: float) -> Spread:
    """A Gaussian with a few main axes, and one variance for the rest. It has far fewer axes than cases."""
    mean, scale = rows.mean(0), np.hypot(rows.std(0), floor)
    _, singular, axes = np.linalg.svd((rows - mean) / scale, full_matrices=False)
    count, variances = min(MAX_AXES, len(rows) // 8, rows.shape[1] // 2), singular**2 / len(rows)
    rest = variances[count:].sum() / (rows.shape[1] - count) + np.mean((floor / scale) ** 2)
    return {"mean": mean, "scale": scale, "axes": axes[:count], "variances": np.r_[variances[:count] + rest, rest]}


def _distances(spread: Spread, rows: np.ndarray) -> np.ndarray:
    """Mahalanobis distances, scaled so that a usual case has about 1."""
    offsets = (rows - spread["mean"]) / spread["scale"]
    along = (offsets @ spread["axes"].T) ** 2
    squares = np.c_[along, (offsets**2).sum(1) - along.sum(1)] / spread["variances"]
    return np.sqrt(squares.sum(1).clip(0) / rows.shape[1] + 0.25)
