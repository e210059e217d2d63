"""Detection in whole scans, a tile at a time."""

from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise, product
from math import ceil
from typing import Any

import torch
import torch.nn.functional as F
from monai.inferers import Inferer

from monai_ssl_plugin.geometry.anchors import AnchorGrid
from monai_ssl_plugin.geometry.boxes import NMS_IOU, centers_and_sizes, nms
from monai_ssl_plugin.geometry.symmetry import Symmetry, spread_symmetries, symmetries
from monai_ssl_plugin.inferers.precision import AutocastInferer

CANDIDATES_PER_TILE = 2000


def predict_turned(
    images: torch.Tensor,
    predict: Callable[[torch.Tensor], torch.Tensor],
    anchors: AnchorGrid,
    views: Sequence[Symmetry],
) -> torch.Tensor:
    """Predict under each symmetry, turn back, and average. Returns probabilities in place of the logits.

    Cubes go through the network in one pass. Other shapes go one view at a time, which also bounds the memory.
    """
    shape = tuple(images.shape[2:])
    together = len(set(shape)) == 1 and len(images) > 1
    total = None
    for group in [views] if together else [[view] for view in views]:
        outputs = predict(torch.cat([view.image(images) for view in group]))
        for view, output in zip(group, outputs.chunk(len(group)), strict=True):
            if view != symmetries(3)[0]:
                output = anchors.turn_output(output, view.shape(shape), view.inverse)
            output[:, :-6].sigmoid_()
            total = output if total is None else total.add_(output)
    assert total is not None
    return total.div_(len(views))


def _one_box_a_finding(rows: torch.Tensor) -> torch.Tensor:
    return rows[nms(rows[:, :6], rows[:, 6], NMS_IOU)]


class TiledDetector(Inferer):
    """For each scan, ``(N, 8)`` rows of a corner box in voxels, a score and a class, best first.

    Only boxes are kept from a tile, so memory doesn't grow with the scan.

    Args:
        anchors: the network's anchors.
        views: how many cube symmetries are averaged.
        tile_size: the longest side of a tile, in voxels.
        margin: context around the part of a tile that is kept.
        max_detections: fainter detections than ``keep_above`` fill a scan's rows up to this count.
        keep_above: every detection with at least this score is kept.
    """

    def __init__(
        self,
        anchors: AnchorGrid,
        views: int = 4,
        tile_size: int = 160,
        margin: int = 16,
        max_detections: int = 100,
        amp: bool = False,
        keep_above: float = 0.1,
    ) -> None:
        self.anchors, self.views, self.max_detections, self.keep_above = anchors, views, max_detections, keep_above
        # Tiles start on multiples of the largest stride, so that all of them see the same anchors.
        self.stride = max(anchors.strides)
        self.margin = self._rounded_up(margin)
        self.tile_size = max(self._rounded_up(tile_size), 2 * self.margin + self.stride)
        self.forward = AutocastInferer(amp)

    @torch.no_grad()
    def __call__(self, inputs: torch.Tensor, network: Callable, *args: Any, **kwargs: Any) -> list[torch.Tensor]:
        return [self._detect(scan, network) for scan in inputs]

    def _detect(self, scan: torch.Tensor, network: Callable) -> torch.Tensor:
        tiles = product(*(list(self._spans(length)) for length in scan.shape[1:]))
        found = torch.cat([self._detect_in_tile(scan, spans, network) for spans in tiles])
        found = _one_box_a_finding(found)
        return found[: max(self.max_detections, int((found[:, 6] >= self.keep_above).sum()))]

    def _detect_in_tile(self, scan: torch.Tensor, spans: Sequence[tuple[int, ...]], network: Callable) -> torch.Tensor:
        start, keep_from, keep_to, stop = zip(*spans, strict=True)
        tile = scan[:, start[0] : stop[0], start[1] : stop[1], start[2] : stop[2]].float()
        tile = F.pad(tile, [amount for length in tile.shape[:0:-1] for amount in (0, -length % self.stride)])
        views = spread_symmetries(self.views, 3)
        output = predict_turned(tile[None], lambda images: self.forward(images, network), self.anchors, views)[0]
        anchors = self.anchors.anchors(tile.shape[1:], tile.device)
        scores = output[:-6].amax(0)
        for axis in range(3):
            outside = (anchors[axis] < keep_from[axis] - start[axis]) | (anchors[axis] >= keep_to[axis] - start[axis])
            scores.masked_fill_(outside, 0)
        count = max(CANDIDATES_PER_TILE, int((scores >= self.keep_above).sum()))
        scores, best = scores.topk(min(count, len(scores)))
        boxes = self.anchors.decode(output[-6:, best], anchors[:, best]) + scores.new_tensor(start * 2)
        centers = centers_and_sizes(boxes)[0]
        in_scan = ((centers >= 0) & (centers <= centers.new_tensor(scan.shape[1:]))).all(1)
        found = torch.cat([boxes, scores[:, None], output[:-6, best].argmax(0)[:, None]], dim=1)[in_scan & (scores > 0)]
        # A crowded tile is thinned at once, so that memory follows the findings and not the anchors.
        return _one_box_a_finding(found) if count > CANDIDATES_PER_TILE else found

    def _spans(self, length: int) -> Iterator[tuple[int, int, int, int]]:
        """Along one axis: where each tile starts, the part of it that is kept, and where it stops."""
        length = self._rounded_up(length)
        inner = length - 2 * self.margin
        count = 1 if length <= self.tile_size else ceil(inner / (self.tile_size - 2 * self.margin))
        cuts = [0, *(self.margin + self._rounded_up(inner * k / count) for k in range(1, count)), length]
        for low, high in pairwise(cuts):
            yield max(low - self.margin, 0), low, high, min(high + self.margin, length)

    def _rounded_up(self, length: float) -> int:
        return ceil(length / self.stride) * self.stride
