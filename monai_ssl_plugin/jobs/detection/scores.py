"""Detection's scores for one split."""

from collections.abc import Sequence
from typing import Any

from monai_ssl_plugin.cases.case import Case
from monai_ssl_plugin.formats.marks import Marks
from monai_ssl_plugin.metrics.lesions import Scan, lesion_metrics


def score(cases: Sequence[Case], found: Sequence[Marks], classes: Sequence[str], resamples: int) -> dict[str, Any]:
    scans = [Scan(marks, case.lesions, case.excluded) for marks, case in zip(found, cases, strict=True)]
    return lesion_metrics(scans, classes, [case.patient for case in cases], resamples)


def key_score(metrics: dict[str, Any]) -> float | None:
    """Each class weighs the same, so that the chosen checkpoint doesn't give up a rare one."""
    parts = metrics.get("per_class", {"": metrics}).values()
    scores = [part["cpm"] for part in parts if part["cpm"] is not None]
    return sum(scores) / len(scores) if scores else None


def headline(metrics: dict[str, Any]) -> dict[str, tuple[float | None, list[float] | None]]:
    figures = {"CPM": (metrics["cpm"], metrics.get("cpm_interval"))}
    for name, part in metrics.get("per_class", {}).items():
        figures[f"CPM, {name}" + " (not a class of the model)" * (name in metrics["unknown_classes"])] = (
            part["cpm"],
            None,
        )
    if "cpm_any_class" in metrics:
        figures["CPM with classes ignored"] = metrics["cpm_any_class"], None
    return figures
