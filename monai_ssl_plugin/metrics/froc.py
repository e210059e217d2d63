"""LUNA16's FROC analysis and its competition performance metric (CPM)."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from monai_ssl_plugin.formats.marks import NO_MARKS, Marks
from monai_ssl_plugin.metrics.bootstrap import figure, interval, resampled_weights, support

RATES = (0.125, 0.25, 0.5, 1.0, 2.0, 4.0, 8.0)
CURVE_RATES = np.geomspace(RATES[0], RATES[-1], 49)
MAX_MARKS = 100


class ScanOutcome(NamedTuple):
    lesion_scores: np.ndarray
    """For each lesion, the best score of a mark that hits it, or minus infinity."""
    false_marks: Marks


def luna16_marks(marks: Marks) -> Marks:
    """LUNA16 reads only the marks of a scan that score above its 101st."""
    return marks[marks.scores > np.sort(marks.scores)[-MAX_MARKS - 1]] if len(marks) > MAX_MARKS else marks


def hit_table(marks: Marks, lesions: Marks, by_class: bool) -> np.ndarray:
    """``(marks, lesions)``."""
    return marks.within(lesions) & (not by_class or marks.labels[:, None] == lesions.labels)


def judge_scan(marks: Marks, lesions: Marks, excluded: Marks = NO_MARKS, by_class: bool = False) -> ScanOutcome:
    """Further hits on a lesion count for nothing, and neither do marks on an excluded finding.

    Args:
        by_class: a hit needs its lesion's label too.
    """
    is_hit = hit_table(marks, lesions, by_class)
    best = np.where(is_hit, marks.scores[:, None], -np.inf).max(0, initial=-np.inf)
    return ScanOutcome(best, marks[~is_hit.any(1) & ~marks.within(excluded).any(1)])


def froc(
    outcomes: Sequence[ScanOutcome], patients: Sequence[Any] | None = None, resamples: int = 1000
) -> dict[str, Any]:
    """The CPM, the sensitivities at ``RATES`` false positives per scan, and 95% intervals.

    The bootstrap draws patients, or scans if ``patients`` is None. With no lesion at all, ``cpm`` is None.
    """
    lesions = np.array([len(outcome.lesion_scores) for outcome in outcomes], int)
    found = [outcome.lesion_scores[np.isfinite(outcome.lesion_scores)] for outcome in outcomes]
    groups = found + [outcome.false_marks.scores for outcome in outcomes]
    hits = sum(map(len, found))
    counts = {
        "scans": len(outcomes),
        "lesions": int(lesions.sum()),
        "hits": hits,
        "misses": int(lesions.sum()) - hits,
        "false_positives": sum(map(len, groups)) - hits,
    }
    if not lesions.sum():
        return {"cpm": None, "sensitivities": None, **counts}

    scores = np.concatenate(groups)
    order = np.argsort(-scores, kind="stable")
    scans = np.repeat(np.tile(np.arange(len(outcomes)), 2), [len(group) for group in groups])[order]
    is_hit = order < hits
    last_of_tie = np.flatnonzero(np.diff(scores[order], append=-np.inf))

    def curve(weights: np.ndarray) -> np.ndarray:
        mark_weights = weights[scans]
        true = np.cumsum(mark_weights * is_hit)[last_of_tie]
        false = np.cumsum(mark_weights)[last_of_tie] - true
        return np.interp(CURVE_RATES.round(9), np.r_[0, false / weights.sum()], np.r_[0, true / (weights @ lesions)])

    def at_rates(curves: np.ndarray) -> np.ndarray:
        return curves[..., :: (len(CURVE_RATES) - 1) // (len(RATES) - 1)]

    whole, patients = curve(np.ones(len(outcomes), int)), patients or range(len(outcomes))
    draws = np.array([curve(w) for w in resampled_weights(patients, resamples) if w @ lesions]).reshape(-1, len(whole))
    with_lesions = support(patients, lesions > 0)
    result = figure("cpm", at_rates(whole).mean(), at_rates(draws).mean(1), with_lesions, compared=True)
    result |= {"sensitivities": at_rates(whole).tolist(), **counts}
    if len(draws):
        low, high = interval(draws, with_lesions) or (None, None)
        result["curve"] = {"sensitivity": whole.round(4).tolist(), "low": low, "high": high}
    return result
