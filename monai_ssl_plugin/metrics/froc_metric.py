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
from monai_ssl_plugin.metrics.froc import ScanOutcome, froc, judge_scan


class FROCMetric(Metric):
    """LUNA16's FROC, accumulated over scans and ranks.

    Takes what MONAI's detectors give and take: for each scan a dictionary with ``(N, 6)`` corner boxes. They must be
    in millimeters, or in voxels of equal sides. A target may also have ``excluded`` boxes.

    Example:
        >>> metric = FROCMetric()
        >>> metric([{"box": [[0, 0, 0, 4, 4, 4]], "label_scores": [0.9]}], [{"box": [[1, 1, 1, 5, 5, 5]]}])
        >>> metric.aggregate()
        1.0
    """

    def __init__(self, box_key: str = "box", score_key: str = "label_scores", excluded_key: str = "excluded") -> None:
        self.box_key, self.score_key, self.excluded_key = box_key, score_key, excluded_key
        self.reset()

    def reset(self) -> None:
        self._outcomes: list[ScanOutcome] = []

    def __call__(self, y_pred: Sequence[Mapping[str, Any]], y: Sequence[Mapping[str, Any]]) -> None:
        for predicted, true in zip(y_pred, y, strict=True):
            marks = _marks(predicted[self.box_key], _array(predicted[self.score_key]))
            self._outcomes.append(
                judge_scan(marks, _marks(true[self.box_key]), _marks(true.get(self.excluded_key, ())))
            )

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


def _marks(boxes: Any, scores: np.ndarray | None = None) -> Marks:
    return Marks.of(*centers_and_sizes(_array(boxes).reshape(-1, 6)), scores=scores)
