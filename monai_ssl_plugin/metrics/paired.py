"""The difference between two recipes, each trained with the same seeds and scored on the same patients."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.stats import t as student


class Score(NamedTuple):
    """One run's figure, and its values on the bootstrap's resamples, which are the same for every run."""

    value: float
    draws: np.ndarray


class Estimate(NamedTuple):
    mean: float
    interval: list[float]


def estimate(runs: Sequence[Score]) -> Estimate:
    """The mean over seeds, with a 95% interval from the variance over patients plus that over seeds."""
    values = np.array([run.value for run in runs])
    patients = np.nanvar(np.mean([run.draws for run in runs], axis=0))
    seeds = values.var(ddof=1) / len(values) if len(values) > 1 else 0
    # Satterthwaite's degrees of freedom: few seeds widen the interval as far as their variance matters.
    freedom = (len(values) - 1) * ((patients + seeds) / seeds) ** 2 if seeds > 0 else np.inf
    half = student.ppf(0.975, freedom) * np.sqrt(patients + seeds)
    return Estimate(float(values.mean()), [float(values.mean() - half), float(values.mean() + half)])


def paired_difference(runs: Sequence[Score], baseline: Sequence[Score]) -> Estimate:
    """Over the seeds that both have."""
    return estimate([Score(a.value - b.value, a.draws - b.draws) for a, b in zip(runs, baseline, strict=False)])


def verdict(difference: Estimate) -> str:
    low, high = difference.interval
    return "better" if low > 0 else "worse" if high < 0 else "no evidence"
