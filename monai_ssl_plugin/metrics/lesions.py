"""The FROC of detections that have classes."""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from monai_ssl_plugin.formats.marks import DEFAULT_LABEL, Marks
from monai_ssl_plugin.metrics.froc import froc, judge_scan


class Scan(NamedTuple):
    marks: Marks
    lesions: Marks
    excluded: Marks

    def of_class(self, name: str) -> Scan:
        marks, lesions, excluded = self
        return Scan(marks[marks.labels == name], lesions[lesions.labels == name], excluded)


def classes_in(scans: Collection[Marks]) -> list[str]:
    return sorted({label for marks in scans for label in marks.labels})


def classes_count(predicted: Collection[str], annotated: Collection[str]) -> bool:
    """Must a hit have its lesion's class? Not for a model that names none, or has one where the data names none."""
    return not (set(predicted) <= {DEFAULT_LABEL} or (len(predicted) == 1 and set(annotated) <= {DEFAULT_LABEL}))


def lesion_metrics(
    scans: Sequence[Scan], classes: Sequence[str], patients: Sequence[str] | None = None, resamples: int = 1000
) -> dict[str, Any]:
    """As ``froc``, where a mark of the wrong class is a false positive and leaves its lesion missed.

    Args:
        classes: the model's. Lesions of any other class are missed, unless ``classes_count`` says no.
    """
    annotated = classes_in([scan.lesions for scan in scans])
    by_class, unknown = classes_count(classes, annotated), [name for name in annotated if name not in classes]
    metrics = froc([judge_scan(*scan, by_class=by_class) for scan in scans], patients, resamples)
    if by_class and len(names := [*classes, *unknown]) > 1:
        metrics["cpm_any_class"] = froc([judge_scan(*scan) for scan in scans], resamples=0)["cpm"]
        metrics["unknown_classes"] = unknown
        metrics["per_class"] = {
            name: froc([judge_scan(*scan.of_class(name)) for scan in scans], resamples=0) for name in names
        }
    return metrics
