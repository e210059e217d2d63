"""The average precision of boxes, as COCO and nnDetection define it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from monai_ssl_plugin.formats.grid import turned_sizes
from monai_ssl_plugin.formats.marks import Marks

IOUS = {"map_10": 0.1, "map_50": 0.5}
RECALLS = np.linspace(0, 1, 101)
MAX_MARKS = 100


class Matches(NamedTuple):
    """Of one class in one scan."""

    scores: np.ndarray
    is_hit: np.ndarray
    lesions: int


def box_ious(marks: Marks, lesions: Marks) -> np.ndarray:
    """``(marks, lesions)``, along the marks' axes. Those are the scan's own, if a detector made the marks."""
    to_axes = np.linalg.inv(marks.axes[0]) if len(marks) else np.eye(3)
    own, other = marks.sizes[:, None], turned_sizes(lesions.sizes, to_axes @ lesions.axes)
    apart = np.abs((marks.centers[:, None] - lesions.centers) @ to_axes.T)
    shared = np.minimum((own + other) / 2 - apart, np.minimum(own, other)).clip(min=0).prod(-1)
    return shared / (own.prod(-1) + other.prod(-1) - shared).clip(min=np.finfo(float).tiny)


def match_boxes(marks: Marks, lesions: Marks, excluded: Marks, iou: float) -> Matches:
    """Best first, a mark takes the free lesion that it overlaps most. A miss on an excluded finding is left out."""
    marks = marks[np.argsort(-marks.scores, kind="stable")[:MAX_MARKS]]
    ious, is_hit = box_ious(marks, lesions), np.zeros(len(marks), bool)
    for mark in np.flatnonzero((ious >= iou).any(1)):
        if ious[mark].max() >= iou:
            is_hit[mark], ious[:, ious[mark].argmax()] = True, 0
    counted = is_hit | ~marks.within(excluded).any(1)
    return Matches(marks.scores[counted], is_hit[counted], len(lesions))


def average_precisions(matches: Sequence[Matches], weights: np.ndarray) -> np.ndarray:
    """For each row of ``(N, scans)`` weights: the mean, over ``RECALLS``, of the best precision from that recall on.

    NaN where no scan with a weight has a lesion.
    """
    order = np.argsort(-np.concatenate([scan.scores for scan in matches]), kind="stable")
    scans = np.repeat(np.arange(len(matches)), [len(scan.scores) for scan in matches])[order]
    hits = np.flatnonzero(np.concatenate([scan.is_hit for scan in matches])[order])
    scans, totals = scans[: hits.max(initial=0) + 1], weights @ [scan.lesions for scan in matches]
    values = np.full(len(weights), np.nan)
    for row in np.flatnonzero(totals):
        true, marked = weights[row, scans[hits]].cumsum(), weights[row, scans].cumsum()[hits]
        best = np.maximum.accumulate(np.r_[true / marked.clip(min=1), 0][::-1])[::-1]
        # The references round recalls to fp32, which decides the side of a threshold that they meet exactly.
        values[row] = best[np.searchsorted((true / totals[row]).astype(np.float32), RECALLS)].mean()
    return values
