"""The FROC and the average precision of detections that have classes."""

from collections.abc import Collection, Mapping, Sequence
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np

from monai_ssl_plugin.formats.marks import DEFAULT_LABEL, Marks
from monai_ssl_plugin.metrics.average_precision import IOUS, average_precisions, box_ious, match_boxes
from monai_ssl_plugin.metrics.bootstrap import figure, resampled_weights, support
from monai_ssl_plugin.metrics.froc import froc, hit_table, judge_scan


class Scan(NamedTuple):
    marks: Marks
    lesions: Marks
    excluded: Marks

    def of_class(self, name: str) -> Scan:
        marks, lesions, excluded = self
        return Scan(marks[marks.labels == name], lesions[lesions.labels == name], excluded)

    def best_hits(self, by_class: bool) -> list[Marks]:
        """For each lesion, the mark with the highest score that hits it, or none."""
        ranked = self.marks[np.argsort(-self.marks.scores, kind="stable")]
        return [ranked[np.flatnonzero(hits)[:1]] for hits in hit_table(ranked, self.lesions, by_class).T]


def classes_in(scans: Collection[Marks]) -> list[str]:
    return sorted({label for marks in scans for label in marks.labels})


def classes_count(predicted: Collection[str], annotated: Collection[str]) -> bool:
    """Must a hit have its lesion's class? Not for a model that names none, or has one where the data names none."""
    return not (set(predicted) <= {DEFAULT_LABEL} or (len(predicted) == 1 and set(annotated) <= {DEFAULT_LABEL}))


def lesion_metrics(
    scans: Sequence[Scan],
    classes: Sequence[str],
    patients: Sequence[str] | None = None,
    resamples: int = 1000,
    boxes: bool = True,
) -> dict[str, Any]:
    """As ``froc``, where a mark of the wrong class is a false positive and leaves its lesion missed.

    Args:
        classes: the model's. Lesions of any other class are missed, unless ``classes_count`` says no.
        boxes: also give ``map_10``, ``map_50`` and ``mean_iou``, which need the marks' sizes.
    """
    annotated = classes_in([scan.lesions for scan in scans])
    by_class, unknown = classes_count(classes, annotated), [name for name in annotated if name not in classes]
    metrics = froc([judge_scan(*scan, by_class=by_class) for scan in scans], patients, resamples)
    groups = {"": scans}
    if by_class and len(names := [*classes, *unknown]) > 1:
        groups = {name: [scan.of_class(name) for scan in scans] for name in names}
        metrics["cpm_any_class"] = froc([judge_scan(*scan) for scan in scans], resamples=0)["cpm"]
        metrics["unknown_classes"] = unknown
        metrics["per_class"] = {name: froc([judge_scan(*scan) for scan in groups[name]], resamples=0) for name in names}
    if boxes and scans:
        whole, by_name = _box_metrics(groups, patients or range(len(scans)), resamples)
        metrics |= whole
        for name, part in metrics.get("per_class", {}).items():
            part |= by_name[name]
    return metrics


def _box_metrics(
    groups: Mapping[str, Sequence[Scan]], patients: Sequence[Any], resamples: int
) -> tuple[dict[str, Any], dict[str, dict[str, Any]]]:
    """The means over the classes that have a lesion, and each class's own figures."""
    weights = np.array([np.ones(len(patients), int), *resampled_weights(patients, resamples)])
    having = {name: np.array([len(scan.lesions) > 0 for scan in scans]) for name, scans in groups.items()}
    supports = {name: support(patients, among) for name, among in having.items()}
    least = min((supports[name] for name in groups if having[name].any()), default=0)
    whole: dict[str, Any] = {}
    by_name: dict[str, dict[str, Any]] = {name: {} for name in groups}
    for key, iou in IOUS.items():
        values = [average_precisions([match_boxes(*scan, iou) for scan in scans], weights) for scans in groups.values()]
        for name, own in zip(groups, values, strict=True):
            by_name[name] |= figure(key, own[0], own[1:], supports[name])
        means = np.ma.masked_invalid(values).mean(0).filled(np.nan)
        whole |= figure(key, means[0], means[1:], least, compared=bool(np.isfinite(means[0])))
    fits = {name: _mean_iou(scans) for name, scans in groups.items() if having[name].any()}
    for name in groups:
        by_name[name]["mean_iou"] = fits.get(name)
    return whole | {"mean_iou": fmean(fits.values()) if fits else None}, by_name


def _mean_iou(scans: Sequence[Scan]) -> float:
    return fmean(
        box_ious(mark, scan.lesions[[k]]).max(initial=0)
        for scan in scans
        for k, mark in enumerate(scan.best_hits(False))
    )
