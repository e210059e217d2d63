"""Classification metrics. A figure that the data can't define is None, never NaN."""

import warnings
from collections.abc import Sequence
from math import ceil
from typing import Any

import numpy as np
from scipy.special import entr
lazy from sklearn.metrics import roc_curve

from monai_ssl_plugin.metrics.bootstrap import defined, figure, interval, resampled_weights, support
from monai_ssl_plugin.metrics.calibration import reliability
from monai_ssl_plugin.metrics.positive_class import positive_class

Thresholds = Sequence[float] | Sequence[Sequence[float]] | np.ndarray

NAMES = ("auc", "accuracy", "balanced_accuracy", "sensitivity", "specificity", "f1")
CURVE_RATES = np.linspace(0, 1, 51)


def decide(scores: np.ndarray, thresholds: Thresholds, multi_label: bool) -> np.ndarray:
    """``(cases, classes)`` booleans: each class that reaches its threshold, or the one with the highest multiple of it.

    Where the probabilities are calibrated and the thresholds are the classes' shares, no rule has a better balanced
    accuracy.
    """
    if multi_label:
        return scores >= np.asarray(thresholds)
    return np.eye(scores.shape[1], dtype=bool)[(scores / np.asarray(thresholds)).argmax(1)]


def sensitivity_cuts(present: np.ndarray, score: np.ndarray) -> list[float]:
    """One class's highest threshold for each sensitivity of 1% to 100%, halfway between two cases' scores.

    Empty if no case has the class.
    """
    if not present.any():
        return []
    found = -(-np.arange(1, 101) * present.sum() // 100)
    last, levels = np.sort(score[present])[-found], np.unique(np.r_[0, score])
    return ((last + levels[(np.searchsorted(levels, last) - 1).clip(min=0)]) / 2).tolist()


def cut_for(cuts: Sequence[float], sensitivity: float) -> float:
    """Of ``sensitivity_cuts``, the highest that reaches it."""
    return cuts[max(ceil(round(100 * sensitivity, 6)), 1) - 1]


def choose_thresholds(truth: np.ndarray, scores: np.ndarray) -> list[float]:
    """For each class, the cut with the best sensitivity plus specificity, halfway between two cases' scores."""
    thresholds = []
    for present, score in zip(truth.T, scores.T, strict=True):
        if present.all() or not present.any():
            thresholds.append(0.5)
            continue
        false, true, cuts = roc_curve(present, score, drop_intermediate=False)
        best = 1 + np.argmax((true - false)[1:])
        thresholds.append(float(cuts[best : best + 2].mean()))
    return thresholds


def class_metrics(
    truth: np.ndarray,
    scores: np.ndarray,
    classes: Sequence[str],
    patients: Sequence[str],
    thresholds: Thresholds | None = None,
    ordered: bool = False,
    resamples: int = 0,
    decided: np.ndarray | None = None,
) -> dict[str, Any]:
    """Overall and per-class figures, with 95% intervals by patient.

    Overall figures are means over the classes that have a case. Of two classes that exclude each other, sensitivity,
    specificity and F1 are those of the ``positive_class``. The calibration error is that of its probability; with
    more classes, of the top probability; and with several labels, of all.

    Args:
        truth, scores: ``(cases, classes)``.
        thresholds: for multi-label data: one for each class, or a row of them for each case. Without them, a case has
            one class, and balanced accuracy is the mean sensitivity.
        ordered: add the quadratically weighted kappa.
        decided: the decisions, if they aren't the top class or the classes that reach their thresholds.
    """
    if decided is None:
        decided = decide(scores, [1] if thresholds is None else thresholds, thresholds is not None)
    positive = classes.index(positive_class(classes)) if thresholds is None and len(classes) == 2 else None

    # The first weighting is the data as it is. scikit-learn would take seconds to check its input for each resample.
    weights = np.array([np.ones(len(truth)), *resampled_weights(patients, resamples)])
    with warnings.catch_warnings(action="ignore"):
        tables, curves = _per_class(truth, scores, decided, weights)
        overall = np.nanmean(np.where((weights @ truth > 0)[..., None], tables, np.nan), axis=1)
        if thresholds is None:
            overall[:, 1], overall[:, 2] = weights @ (decided & truth).any(1) / weights.sum(1), overall[:, 3]
        if positive is not None:
            overall[:, 3:] = tables[:, positive, 3:]
        pairs = truth.argmax(1) * len(classes) + decided.argmax(1)
        confusions = np.array([np.bincount(pairs, row, len(classes) ** 2) for row in weights]).reshape(
            len(weights), len(classes), -1
        )
        tables = np.pad(np.concatenate([tables, overall[:, None]], 1), [(0, 0), (0, 0), (0, 1)], constant_values=np.nan)
        tables[:, -1, -1] = _quadratic_kappa(confusions)
    supports = _supports(truth, patients, positive)

    def figures(row: int, names: Sequence[str], compared: Sequence[str] = ()) -> dict[str, Any]:
        entries: dict[str, Any] = {}
        for k, name in enumerate(names):
            entries |= figure(name, tables[0, row, k], tables[1:, row, k], supports[row, k], name in compared)
        return entries

    metrics = figures(-1, (*NAMES, "kappa") if ordered else NAMES, ("auc", "balanced_accuracy"))
    if thresholds is None:
        judged = np.arange(len(truth)), scores.argmax(1) if positive is None else positive
        metrics |= reliability(scores[judged], truth[judged])
    else:
        metrics |= reliability(scores, truth)
    metrics |= {"cases": len(truth), "per_class": {}}
    for k, name in enumerate(classes):
        part = metrics["per_class"][name] = figures(k, NAMES) | {"cases": int(truth[:, k].sum())}
        if resamples:
            part["roc"] = defined(np.round([curves[0, k], *(interval(curves[1:, k], supports[k, 0]) or ())], 3))
    metrics["missing_classes"] = [name for k, name in enumerate(classes) if not truth[:, k].any()]
    if thresholds is None:
        metrics["confusion"] = confusions[0].astype(int).tolist()
    if positive is not None:
        metrics["positive_class"] = classes[positive]
    return metrics


def _supports(truth: np.ndarray, patients: Sequence[str], positive: int | None) -> np.ndarray:
    """For each figure of each class, then overall and with kappa: the patients in the smallest group it rests on."""
    everyone, rows = support(patients, np.ones(len(truth), bool)), []
    for present in truth.T:
        having, lacking = support(patients, present), support(patients, ~present)
        both = min(having, lacking)
        rows.append([both, everyone, both, having, lacking, having, both])
    table = np.array(rows)
    overall = table[truth.any(0)].min(0, initial=everyone)
    if positive is not None:
        overall[3:6] = table[positive, 3:6]
    return np.vstack([table, overall])


def _per_class(
    truth: np.ndarray, scores: np.ndarray, decided: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """``(weightings, classes, NAMES)``, and the ROC curves at ``CURVE_RATES``."""
    tp, fp, fn, tn = (weights @ (a & b) for a in (decided, ~decided) for b in (truth, ~truth))
    areas, curves = np.empty(tp.shape), np.empty((*tp.shape, len(CURVE_RATES)))
    for k, (present, score) in enumerate(zip(truth.T, scores.T, strict=True)):
        order = np.argsort(-score)
        last_of_tie = np.flatnonzero(np.diff(score[order], append=-np.inf))
        counts = (np.cumsum(weights[:, order] * kind[order], 1)[:, last_of_tie] for kind in (present, ~present))
        true, false = (np.pad(count / count[:, -1:], [(0, 0), (1, 0)]) for count in counts)
        areas[:, k], curves[:, k] = (
            np.trapezoid(true, false),
            [np.interp(CURVE_RATES, *pair) for pair in zip(false, true, strict=True)],
        )
    sensitivity, specificity = tp / (tp + fn), tn / (tn + fp)
    f1 = np.where(tp + fn > 0, 2 * tp / (2 * tp + fp + fn), np.nan)
    accuracy = (tp + tn) / weights.sum(1, keepdims=True)
    table = np.stack([areas, accuracy, (sensitivity + specificity) / 2, sensitivity, specificity, f1], -1)
    return table, np.where(np.isnan(areas)[..., None], np.nan, curves)


def _quadratic_kappa(confusions: np.ndarray) -> np.ndarray:
    steps = np.arange(confusions.shape[1])
    costs = (steps[:, None] - steps) ** 2
    by_chance = confusions.sum(2)[:, :, None] * confusions.sum(1)[:, None] / confusions.sum((1, 2), keepdims=True)
    return 1 - (costs * confusions).sum((1, 2)) / (costs * by_chance).sum((1, 2))


def entropy(scores: np.ndarray, independent: bool = False) -> float:
    """In bits: of one choice among the scores or, if they are independent, of a yes or no for each."""
    return float(entr(np.r_[scores, 1 - scores] if independent else scores).sum() / np.log(2))
