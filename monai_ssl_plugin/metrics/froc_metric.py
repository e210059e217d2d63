"""LUNA16's CPM as a MONAI metric."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from monai.metrics import Metric
from monai.utils import convert_to_numpy

from monai_ssl_plugin import distributed
from monai_ssl_plugin.formats.marks import Marks
from monai_ssl_plugin.geometry.boxes import centers_and_sizes
from monai_ssl_plugin.metrics.bootstrap import without_draws
from monai_ssl_plugin.metrics.froc import ScanOutcome, froc, judge_scan, luna16_marks


class FROCMetric(Metric):
    """LUNA16's FROC, accumulated over scans and ranks.

    Takes what MONAI's detectors give and take: for each scan a dictionary with ``(N, 6)`` corner boxes. They must be
    in millimeters, or in voxels of equal sides. A target may also have ``excluded`` boxes. If both have a ``label``
    for each box, a hit needs the right one. As in LUNA16, only a scan's best 100 boxes count.

    Example:
        >>> metric = FROCMetric()
        >>> metric([{"box": [[0, 0, 0, 4, 4, 4]], "label_scores": [0.9]}], [{"box": [[1, 1, 1, 5, 5, 5]]}])
        >>> metric.aggregate()
        1.0
    """

    def __init__(
        self,
        box_key: str = "box",
        score_key: str = "label_scores",
        excluded_key: str = "excluded",
        label_key: str = "label",
    ) -> None:
        self.box_key, self.score_key, self.excluded_key, self.label_key = box_key, score_key, excluded_key, label_key
        self.reset()

    def reset(self) -> None:
        self._outcomes: list[ScanOutcome] = []

    def __call__(self, y_pred: Sequence[Mapping[str, Any]], y: Sequence[Mapping[str, Any]]) -> None:
        for predicted, true in zip(y_pred, y, strict=True):
            marks = _marks(predicted[self.box_key], predicted.get(self.label_key), _array(predicted[self.score_key]))
            lesions = _marks(true[self.box_key], true.get(self.label_key))
            excluded = _marks(true.get(self.excluded_key, ()))
            by_class = self.label_key in predicted and self.label_key in true
            self._outcomes.append(judge_scan(luna16_marks(marks), lesions, excluded, by_class))

    def aggregate(self) -> float:
        """The CPM, or NaN if there was no lesion."""
        cpm = self.details(resamples=0)["cpm"]
        return float("nan") if cpm is None else cpm

    def details(self, resamples: int = 1000) -> dict[str, Any]:
        """The CPM with its bootstrap interval, the seven sensitivities and the counts."""
        outcomes = [outcome for part in distributed.gather(self._outcomes) for outcome in part]
        return without_draws(froc(outcomes, resamples=resamples))


def _array(values: Any) -> np.ndarray:
    return np.asarray(convert_to_numpy(values.float() if hasattr(values, "float") else values), float)


def _marks(boxes: Any, labels: Any = None, scores: np.ndarray | None = None) -> Marks:
    labels = None if labels is None else np.ravel(convert_to_numpy(labels))
    return Marks.of(*centers_and_sizes(_array(boxes).reshape(-1, 6)), labels, scores)
