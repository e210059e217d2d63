"""Classification metrics, from scikit-learn. A figure that the data can't define is None, never NaN."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.special import entr
from sklearn import config_context
from sklearn.metrics import auc, cohen_kappa_score, confusion_matrix, multilabel_confusion_matrix, roc_curve

from monai_ssl_plugin.metrics.bootstrap import interval, resampled_weights

NAMES = ("auc", "accuracy", "balanced_accuracy", "sensitivity", "specificity", "f1")
CURVE_RATES = np.linspace(0, 1, 51)


def decide(scores: np.ndarray, thresholds: Sequence[float] | None) -> np.ndarray:
    """``(cases, classes)`` booleans: the best class or, given thresholds, every class that reaches its own."""
    return np.eye(scores.shape[1], dtype=bool)[scores.argmax(1)] if thresholds is None else scores >= thresholds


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
    thresholds: Sequence[float] | None = None,
    ordered: bool = False,
    resamples: int = 0,
) -> dict[str, Any]:
    """Macro and per-class figures, with 95% intervals by patient. Macro figures leave out the classes with no case.

    Args:
        truth, scores: ``(cases, classes)``.
        thresholds: for multi-label data. Without them, accuracy is top-1, and balanced accuracy the mean sensitivity.
        ordered: add the quadratically weighted kappa.
    """
    decided = decide(scores, thresholds)

    def measure(weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """``(classes + 1, figures)`` with the macro row last, and the ROC curves."""
        table, curves = _per_class(truth, scores, decided, weights)
        present = table[(weights @ truth) > 0]
        macro = np.nanmean(present, axis=0) if len(present) else np.full(len(NAMES), np.nan)
        if thresholds is None:
            macro[1:3] = np.average((decided & truth).any(1), weights=weights), macro[3]
        kappa = np.full((len(classes) + 1, 1), np.nan)
        if ordered:
            answers = truth.argmax(1), scores.argmax(1)
            kappa[-1] = cohen_kappa_score(
                *answers, labels=range(len(classes)), weights="quadratic", sample_weight=weights
            )
        return np.c_[np.vstack([table, macro]), kappa], curves

    with warnings.catch_warnings(action="ignore"), config_context(assume_finite=True, skip_parameter_validation=True):
        values, curves = measure(np.ones(len(truth)))
        draws = [measure(weights) for weights in resampled_weights(patients, resamples)]
        bounds, bands = (
            (np.array(interval(np.array(part))) for part in zip(*draws, strict=True)) if draws else (None, None)
        )

    def figures(row: int, names: Sequence[str]) -> dict[str, Any]:
        result: dict[str, Any] = {name: _plain(values[row, k]) for k, name in enumerate(names)}
        if bounds is not None:
            result |= {f"{name}_interval": _plain(bounds[:, row, k]) for k, name in enumerate(names)}
        return result

    metrics: dict[str, Any] = figures(-1, (*NAMES, "kappa") if ordered else NAMES) | {"cases": len(truth)}
    metrics["per_class"] = {
        name: figures(k, NAMES) | {"cases": int(truth[:, k].sum())} for k, name in enumerate(classes)
    }
    for name in ("auc", "balanced_accuracy") if draws else ():
        metrics[f"{name}_draws"] = [_plain(table[-1, NAMES.index(name)].round(5)) for table, _ in draws]
    metrics["missing_classes"] = [name for k, name in enumerate(classes) if not truth[:, k].any()]
    if thresholds is None:
        with warnings.catch_warnings(action="ignore"):
            metrics["confusion"] = confusion_matrix(
                truth.argmax(1), scores.argmax(1), labels=range(len(classes))
            ).tolist()
    if bands is not None:
        for k, part in enumerate(metrics["per_class"].values()):
            part["roc"] = _plain(np.stack([curves[k], *bands[:, k]]).round(3))
    return metrics


def _per_class(
    truth: np.ndarray, scores: np.ndarray, decided: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    # The added column keeps scikit-learn from reading a single class as a binary problem.
    padded = (np.pad(matrix, ((0, 0), (0, 1))) for matrix in (truth, decided))
    tn, fp, fn, tp = multilabel_confusion_matrix(*padded, sample_weight=weights)[:-1].reshape(-1, 4).T.astype(float)
    rocs = [
        roc_curve(present, score, sample_weight=weights)[:2] for present, score in zip(truth.T, scores.T, strict=True)
    ]
    sensitivity, specificity = tp / (tp + fn), tn / (tn + fp)
    areas = [auc(false, true) for false, true in rocs]
    f1 = np.where(tp + fn > 0, 2 * tp / (2 * tp + fp + fn), np.nan)
    table = np.c_[areas, (tp + tn) / weights.sum(), (sensitivity + specificity) / 2, sensitivity, specificity, f1]
    curves = np.array([np.interp(CURVE_RATES, false, true) for false, true in rocs])
    return table, np.where(np.isnan(areas)[:, None], np.nan, curves)


def _plain(values: np.ndarray) -> Any:
    return values.tolist() if np.isfinite(values).all() else None


def entropy(scores: np.ndarray, independent: bool = False) -> float:
    """In bits: of one choice among the scores or, if they are independent, of a yes or no for each."""
    return float(entr(np.r_[scores, 1 - scores] if independent else scores).sum() / np.log(2))
