"""Detection in whole scans, a tile at a time."""

from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise, product
from math import ceil
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from monai.inferers import Inferer

from monai_ssl_plugin.geometry.anchors import AnchorGrid
from monai_ssl_plugin.geometry.boxes import centers_and_sizes
from monai_ssl_plugin.geometry.fusion import one_box_a_finding
from monai_ssl_plugin.geometry.symmetry import Symmetry, spread_symmetries, symmetries
from monai_ssl_plugin.geometry.tensors import sent
from monai_ssl_plugin.inferers.heap import reused_memory
from monai_ssl_plugin.inferers.precision import AutocastInferer

CANDIDATES_PER_TILE = 2000
# The side of the part of a tile that is kept. A larger one wastes less time on margins, and takes more memory.
KEPT_SIZE = 160
# A deep network can see across a whole scan, though little that is so far away moves its scores.
MAX_MARGIN = 48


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


class TiledDetector(Inferer):
    """For each scan, ``(N, 8)`` rows of a corner box in voxels, a score and a class, best first.

    Only boxes are kept from a tile, so memory doesn't grow with the scan.

    Args:
        anchors: the network's anchors.
        views: how many cube symmetries are averaged.
        tile_size: the longest side of a tile, in voxels. By default, 160 and the margins.
        margin: context around the part of a tile that is kept. By default, as far as the network sees, up to 48
            voxels. If it sees no further, tiles give exactly the whole scan's result.
        max_detections: fainter detections than ``keep_above`` fill a scan's rows up to this count.
        keep_above: every detection with at least this score is kept.
        vote: average each box with the suppressed ones that are like it.
        min_size: a scan that is shorter is centered in zeros, as it was in the training patches.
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
        vote: bool = False,
        min_size: int = 0,
    ) -> None:
        self.vote, self.min_size = vote, min_size
        self.anchors, self.views, self.max_detections, self.keep_above = anchors, views, max_detections, keep_above
        # Tiles start on multiples of the largest stride, so that all of them see the same anchors.
        self.stride = max(anchors.strides)
        self.tile_size, self.margin, self.forward = tile_size, margin, AutocastInferer(amp)

    @torch.no_grad()
    def __call__(self, inputs: torch.Tensor, network: Callable, *args: Any, **kwargs: Any) -> list[torch.Tensor]:
        with reused_memory(inputs.device):
            return [self._detect(scan, network) for scan in inputs]

    def _detect(self, scan: torch.Tensor, network: Callable) -> torch.Tensor:
        tiles = product(*(list(self._spans(scan, axis, network)) for axis in range(3)))
        found = np.concatenate([self._detect_in_tile(scan, spans, network) for spans in tiles])
        found = one_box_a_finding(found, self.anchors.limits, self.vote)
        count = max(self.max_detections, int((found[:, 6] >= self.keep_above).sum()))
        return sent(found[:count], scan.device)

    def _detect_in_tile(self, scan: torch.Tensor, spans: Sequence[tuple[int, ...]], network: Callable) -> np.ndarray:
        start, _, _, stop = zip(*spans, strict=True)
        tile = scan[:, *map(slice, np.clip(start, 0, None), stop)].float()
        padding = np.c_[np.negative(start), np.subtract(stop, scan.shape[1:])].clip(min=0)
        tile = F.pad(tile, padding[::-1].ravel().tolist())
        output = self._predict(tile, network)
        scores = output[:-6].amax(0)
        for level, stride in zip(self.anchors.maps(scores, tile.shape[1:]), self.anchors.strides, strict=True):
            for axis, (first, keep_from, keep_to, _) in enumerate(spans, 1):
                planes = level.movedim(axis, 0)
                planes[: (keep_from - first) // stride].zero_()
                planes[(keep_to - first) // stride :].zero_()
        count = max(CANDIDATES_PER_TILE, int((scores >= self.keep_above).sum()))
        scores, best = scores.topk(min(count, len(scores)))
        scores, best, output = scores.cpu(), best.cpu(), output[:, best].cpu()
        anchors = self.anchors.anchors_at(best.numpy(), tile.shape[1:])
        boxes = self.anchors.decode(output[-6:], anchors) + torch.tensor(start * 2)
        centers = centers_and_sizes(boxes)[0]
        in_scan = ((centers >= 0) & (centers <= torch.tensor(scan.shape[1:]))).all(1)
        found = torch.column_stack([boxes, scores, output[:-6].argmax(0)])[in_scan & (scores > 0)].numpy()
        # A crowded tile is thinned at once, so that memory follows the findings and not the anchors.
        return one_box_a_finding(found, self.anchors.limits, self.vote) if count > CANDIDATES_PER_TILE else found

    def _spans(self, scan: torch.Tensor, axis: int, network: Callable) -> Iterator[tuple[int, int, int, int]]:
        """Along one axis: where each tile starts, the part of it that is kept, and where it stops."""
        length = self._rounded_up(max(scan.shape[1 + axis], self.min_size))
        start = -max((self.min_size - scan.shape[1 + axis]) // 2, 0)
        if start or length <= (self.tile_size or KEPT_SIZE):
            yield start, start, start + length, start + length
            return
        margin = self._rounded_up(self._reach(scan, axis, network) if self.margin is None else self.margin)
        kept = max(self._rounded_up(self.tile_size - 2 * margin if self.tile_size else KEPT_SIZE), self.stride)
        inner = length - 2 * margin
        count = ceil(inner / kept)
        cuts = [0, *(margin + self._rounded_up(inner * k / count) for k in range(1, count)), length]
        for low, high in pairwise(cuts):
            yield max(low - margin, 0), low, high, min(high + margin, length)

    def _reach(self, scan: torch.Tensor, axis: int, network: Callable) -> float:
        """How far the network sees along an axis of the scan, under any of the views, up to ``MAX_MARGIN``.

        A NaN spreads to every output that depends on it, so this is read from a thin rod with NaN in its middle. That
        serves any network.
        """
        half, shape = self._rounded_up(MAX_MARGIN), [self.stride] * 3
        shape[axis] += 2 * half
        rod = scan.new_zeros(len(scan), *shape, dtype=torch.float32)
        rod.narrow(1 + axis, half, self.stride).fill_(torch.nan)
        centers = self.anchors.anchors(shape, rod.device)[axis, self._predict(rod, network).isnan().any(0)]
        return max([self.stride, *((centers - shape[axis] / 2).abs() - self.stride / 2).tolist()])

    def _predict(self, tile: torch.Tensor, network: Callable) -> torch.Tensor:
        views = spread_symmetries(self.views, 3, self.anchors.symmetries)
        return predict_turned(tile[None], lambda images: self.forward(images, network), self.anchors, views)[0]

    def _rounded_up(self, length: float) -> int:
        return ceil(length / self.stride) * self.stride
