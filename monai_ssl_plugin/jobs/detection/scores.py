"""Detection's scores for one split."""

from collections.abc import Sequence
from typing import Any

from monai_ssl_plugin.cases.case import Case
from monai_ssl_plugin.formats.marks import Marks
from monai_ssl_plugin.metrics.lesions import Scan, lesion_metrics

TITLES = {"cpm": "CPM", "map_10": "mAP at IoU 0.1", "map_50": "mAP at IoU 0.5"}
GLOSSARY = {
    "CPM": "The share of lesions found, averaged over limits of 1/8 to 8 false positives a scan. 1 is perfect.",
    "FROC": "The share of lesions found, against the false positives a scan that it takes to find them.",
    "False positive": "A detection that is on no lesion.",
    "Sensitivity": "The share of the true lesions that were found.",
    "IoU": "The volume that two boxes share, divided by the volume that they cover. 1 is an exact fit.",
    "mAP": "Mean average precision: how well boxes that reach the given IoU rank above all others. 1 is perfect.",
    "Score": "How sure the model is of a detection, from 0 to 1. It ranks detections, and is not a probability.",
}


def score(cases: Sequence[Case], found: Sequence[Marks], classes: Sequence[str], resamples: int) -> dict[str, Any]:
    scans = [Scan(marks, case.lesions, case.excluded) for marks, case in zip(found, cases, strict=True)]
    return lesion_metrics(scans, classes, [case.patient for case in cases], resamples)


def key_score(metrics: dict[str, Any]) -> float | None:
    """Finding lesions and boxing them count the same, and so does each class, so that a rare one isn't given up."""
    parts = metrics.get("per_class", {"": metrics}).values()
    # Average precision alone stops rising once all boxes reach its IoU.
    scores = [part["cpm"] / 2 + (part["map_50"] + part["mean_iou"]) / 4 for part in parts if part["cpm"] is not None]
    return sum(scores) / len(scores) if scores else None


def headline(metrics: dict[str, Any]) -> dict[str, tuple[float | None, list[float] | None]]:
    parts = {"": metrics}
    for name, part in metrics.get("per_class", {}).items():
        parts[f", {name}" + " (not a class of the model)" * (name in metrics["unknown_classes"])] = part
    figures = {
        title + suffix: (part[key], part.get(f"{key}_interval"))
        for suffix, part in parts.items()
        for key, title in TITLES.items()
    }
    if "cpm_any_class" in metrics:
        figures["CPM with classes ignored"] = metrics["cpm_any_class"], None
    return figures
