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
# The side of the part of a tile that is kept. A larger one wastes less time on margins, and takes more memory.
KEPT_SIZE = 160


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
        tile_size: the longest side of a tile, in voxels. By default, 160 and the margins.
        margin: context around the part of a tile that is kept. By default, as far as the network sees, so that tiles
            give the whole scan's result. Less saves memory with a deep network, and changes scores near the seams.
        max_detections: fainter detections than ``keep_above`` fill a scan's rows up to this count.
        keep_above: every detection with at least this score is kept.
    """

    def __init__(
        self,
        anchors: AnchorGrid,
        views: int = 4,
        tile_size: int | None = None,
        margin: int | None = None,
        max_detections: int = 100,
        amp: bool = False,
        keep_above: float = 0.1,
    ) -> None:
        self.anchors, self.views, self.max_detections, self.keep_above = anchors, views, max_detections, keep_above
        # Tiles start on multiples of the largest stride, so that all of them see the same anchors.
        self.stride = max(anchors.strides)
        self.tile_size, self.margin, self.forward = tile_size, margin, AutocastInferer(amp)

    @torch.no_grad()
    def __call__(self, inputs: torch.Tensor, network: Callable, *args: Any, **kwargs: Any) -> list[torch.Tensor]:
        return [self._detect(scan, network) for scan in inputs]

    def _detect(self, scan: torch.Tensor, network: Callable) -> torch.Tensor:
        tiles = product(*(list(self._spans(scan, axis, network)) for axis in range(3)))
        found = torch.cat([self._detect_in_tile(scan, spans, network) for spans in tiles])
        found = _one_box_a_finding(found)
        return found[: max(self.max_detections, int((found[:, 6] >= self.keep_above).sum()))]

    def _detect_in_tile(self, scan: torch.Tensor, spans: Sequence[tuple[int, ...]], network: Callable) -> torch.Tensor:
        start, keep_from, keep_to, stop = zip(*spans, strict=True)
        tile = scan[:, start[0] : stop[0], start[1] : stop[1], start[2] : stop[2]].float()
        tile = F.pad(tile, [amount for length in tile.shape[:0:-1] for amount in (0, -length % self.stride)])
        output = self._predict(tile, network)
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

    def _spans(self, scan: torch.Tensor, axis: int, network: Callable) -> Iterator[tuple[int, int, int, int]]:
        """Along one axis: where each tile starts, the part of it that is kept, and where it stops."""
        length = self._rounded_up(scan.shape[1 + axis])
        if length <= (self.tile_size or KEPT_SIZE):
            yield 0, 0, length, length
            return
        margin = self._rounded_up(self._reach(scan, axis, network) if self.margin is None else self.margin)
        kept = max(self._rounded_up(self.tile_size - 2 * margin if self.tile_size else KEPT_SIZE), self.stride)
        inner = length - 2 * margin
        count = ceil(inner / kept)
        cuts = [0, *(margin + self._rounded_up(inner * k / count) for k in range(1, count)), length]
        for low, high in pairwise(cuts):
            yield max(low - margin, 0), low, high, min(high + margin, length)

    def _reach(self, scan: torch.Tensor, axis: int, network: Callable) -> float:
        """How far the network sees along an axis of the scan, under any of the views.

        A NaN spreads to every output that depends on it, so this is read from a thin rod with NaN in its middle. That
        serves any network. One that normalizes over the whole image sees all of it, and gets one tile.
        """
        half, shape = self._rounded_up(scan.shape[1 + axis] / 2), [self.stride] * 3
        shape[axis] += 2 * half
        rod = scan.new_zeros(len(scan), *shape, dtype=torch.float32)
        rod.narrow(1 + axis, half, self.stride).fill_(torch.nan)
        centers = self.anchors.anchors(shape, rod.device)[axis, self._predict(rod, network).isnan().any(0)]
        return max([self.stride, *((centers - shape[axis] / 2).abs() - self.stride / 2).tolist()])

    def _predict(self, tile: torch.Tensor, network: Callable) -> torch.Tensor:
        views = spread_symmetries(self.views, 3)
        return predict_turned(tile[None], lambda images: self.forward(images, network), self.anchors, views)[0]

    def _rounded_up(self, length: float) -> int:
        return ceil(length / self.stride) * self.stride
