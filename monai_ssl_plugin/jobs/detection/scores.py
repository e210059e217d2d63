"""Detection's scores for one split."""

from collections.abc import Sequence
from typing import Any

from monai_ssl_plugin.cases.case import Case
from monai_ssl_plugin.formats.marks import Marks
from monai_ssl_plugin.metrics.froc import froc, judge_scan


def score(cases: Sequence[Case], found: Sequence[Marks], classes: Sequence[str], resamples: int) -> dict[str, Any]:
    scans = list(zip(found, cases, strict=True))
    outcomes = [judge_scan(marks, case.lesions, case.excluded) for marks, case in scans]
    metrics = froc(outcomes, [case.patient for case in cases], resamples)
    if len(classes) > 1:
        metrics["per_class"] = {}
        for name in classes:
            outcomes = [
                judge_scan(m[m.labels == name], c.lesions[c.lesions.labels == name], c.excluded) for m, c in scans
            ]
            metrics["per_class"][name] = froc(outcomes, resamples=0)
    return metrics


def key_score(metrics: dict[str, Any]) -> float | None:
    parts = metrics.get("per_class", {"": metrics}).values()
    scores = [part["cpm"] for part in parts if part["cpm"] is not None]
    return sum(scores) / len(scores) if scores else None


def headline(metrics: dict[str, Any]) -> dict[str, tuple[float | None, list[float] | None]]:
    classes = {f"CPM, {name}": (part["cpm"], None) for name, part in metrics.get("per_class", {}).items()}
    return {"CPM": (metrics["cpm"], metrics.get("cpm_interval")), **classes}
