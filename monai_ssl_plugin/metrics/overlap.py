"""Dice and HD95 of masks, by class and over cases, with intervals over patients."""

from collections.abc import Sequence
from typing import Any

import numpy as np
lazy from scipy.spatial import KDTree

from monai_ssl_plugin.geometry.label_maps import box_of, surface
from monai_ssl_plugin.metrics.bootstrap import figure, resampled_weights, support


def dice(found: np.ndarray, truth: np.ndarray) -> float:
    """NaN if both are empty: there was nothing to find."""
    total = np.count_nonzero(found) + np.count_nonzero(truth)
    return 2 * np.count_nonzero(found & truth) / total if total else np.nan


def hd95(found: np.ndarray, truth: np.ndarray, spacing: Sequence[float] | np.ndarray) -> float:
    """The larger of the 95th percentiles of each surface's distances to the other. Infinite if a mask is empty."""
    if not (found.any() and truth.any()):
        return np.inf
    box = box_of(found | truth)
    first, second = (np.argwhere(surface(inside[box])) * spacing for inside in (found, truth))
    return max(float(np.percentile(KDTree(a).query(b)[0], 95)) for a, b in ((first, second), (second, first)))


def overlap_metrics(
    scores: dict[str, np.ndarray], classes: Sequence[str], patients: Sequence[str], resamples: int
) -> dict[str, Any]:
    """Each figure's mean over the cases for each class, and then over the classes.

    Args:
        scores: ``dice``, and perhaps ``hd95``, as ``(cases, classes)`` with NaN where it is not defined.
    """
    weights = np.array([np.ones(len(patients)), *resampled_weights(patients, resamples)])
    metrics: dict[str, Any] = {"cases": len(patients)}
    per_class: dict[str, dict[str, Any]] = {name: {} for name in classes}
    for name, values in scores.items():
        counted = ~np.isnan(values)
        with np.errstate(invalid="ignore"):
            means = weights @ np.nan_to_num(values) / (weights @ counted)
            overall = np.nansum(means, axis=1) / (~np.isnan(means)).sum(1)
        metrics |= _entries(name, overall, support(patients, counted.any(1)))
        for k, part in enumerate(per_class.values()):
            part |= {"cases": int(counted[:, k].sum())} | _entries(
                name, means[:, k], support(patients, counted[:, k]), False
            )
    return metrics | {"per_class": per_class}


def _entries(name: str, values: np.ndarray, patients: int, is_overall: bool = True) -> dict[str, Any]:
    """The first value is the cohort's own, and the others are its resamples'."""
    # The interval for patients who all score alike is one for shares, which a distance is not.
    has_interval = name == "dice" or len(np.unique(values[~np.isnan(values)].round(6))) > 1
    return figure(name, values[0], values[1:], patients * has_interval, compared=is_overall and name == "dice")
