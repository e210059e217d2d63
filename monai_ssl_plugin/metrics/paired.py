"""The difference between two recipes, each trained with the same seeds and scored on the same patients."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
lazy from scipy.stats import t as student

from monai_ssl_plugin.metrics.bootstrap import TAIL


class Score(NamedTuple):
    """One run's figure, and its values on the bootstrap's resamples, which are the same for every run.

    With too few patients for an interval, there are no draws.
    """

    value: float
    draws: np.ndarray


class Estimate(NamedTuple):
    mean: float
    interval: list[float] | None


def estimate(runs: Sequence[Score], lowest: float = 0.0) -> Estimate:
    """The mean over seeds, with a 95% interval from the variance over patients plus that over seeds.

    Args:
        lowest: the least that the figure can be. The most is 1.
    """
    values = np.array([run.value for run in runs])
    mean = float(values.mean())
    if any(np.isnan(run.draws).all() for run in runs):
        return Estimate(mean, None)
    patients = np.nanvar(np.mean([run.draws for run in runs], axis=0))
    seeds = values.var(ddof=1) / len(values) if len(values) > 1 else 0
    # Satterthwaite's degrees of freedom: few seeds widen the interval as far as their variance matters.
    freedom = (len(values) - 1) * ((patients + seeds) / seeds) ** 2 if seeds > 0 else np.inf
    half = float(student.ppf(1 - TAIL, freedom) * np.sqrt(patients + seeds))
    # No spread at all, as when every patient is right, is no proof of certainty.
    return Estimate(mean, None if np.isclose(half, 0) else [max(mean - half, lowest), min(mean + half, 1.0)])


def paired_difference(runs: Sequence[Score], baseline: Sequence[Score]) -> Estimate:
    """Over the seeds that both have."""
    differences = [
        Score(a.value - b.value, a.draws - b.draws if len(a.draws) == len(b.draws) else np.empty(0))
        for a, b in zip(runs, baseline, strict=False)
    ]
    return estimate(differences, lowest=-1.0)


def gap_closed(runs: Sequence[Score], baseline: Sequence[Score], upper: Sequence[Score]) -> float | None:
    """The share of the way from the baseline to the upper bound, over the seeds that all three have.

    None unless the upper bound is better than the baseline on those seeds: a share of noise says nothing.
    """
    if not (seeds := min(map(len, (runs, baseline, upper)))):
        return None
    gain, gap = (paired_difference(part, baseline[:seeds]) for part in (runs, upper))
    return gain.mean / gap.mean if verdict(gap) == "better" else None


def verdict(difference: Estimate) -> str:
    low, high = difference.interval or (0, 0)
    return "better" if low > 0 else "worse" if high < 0 else "no evidence"
