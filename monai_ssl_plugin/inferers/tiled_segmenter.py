"""Segmenting a scan of any size in bounded memory."""

from collections.abc import Callable, Sequence
from itertools import product
from math import ceil, prod
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from monai.inferers import Inferer

from monai_ssl_plugin.geometry.symmetry import spread_symmetries
from monai_ssl_plugin.geometry.top_two import pack, top_two
from monai_ssl_plugin.inferers.heap import reused_memory
from monai_ssl_plugin.inferers.precision import AutocastInferer

TILE_SIDES = {2: 512, 3: 112}
# Slices that go through a 2D network at once. On a processor, more of them fall out of its cache.
CPU_PIXELS, ACCELERATOR_PIXELS = 2**15, 2**21
MARGIN_SHARE = 1 / 8


class _Span(NamedTuple):
    """Along one axis: where a tile starts, which may be before the scan does, and what is kept of it."""

    start: int
    length: int
    kept: slice


class TiledSegmenter(Inferer):
    """Gives each ``(channels, Z, Y, X)`` scan's packed ``TopTwo``. A 2D network gets its slices.

    Tiles overlap only by a margin that is thrown away, so nothing is blended, and no class needs a whole-scan map.

    Args:
        patch: the shape that the network was trained on, in 2D or 3D.
        stride: the network's largest along each axis. It divides every tile's side and start.
        symmetries: the indices of those that keep the labels.
        views: how many of them are averaged.
        tile: the longest side of a tile, unless the patch is longer. Lower it to save memory.
    """

    def __init__(
        self,
        patch: Sequence[int],
        stride: Sequence[int],
        symmetries: Sequence[int] = (0,),
        views: int = 1,
        amp: bool = False,
        tile: int | None = None,
    ) -> None:
        self.patch, self.stride, self.symmetries, self.views = patch, stride, symmetries, views
        self.tile, self.forward = tile or TILE_SIDES[len(patch)], AutocastInferer(amp)

    def __call__(self, inputs: torch.Tensor, network: Callable, *args: Any, **kwargs: Any) -> list[torch.Tensor]:
        with reused_memory(inputs.device):
            return [torch.from_numpy(pack(self._planes(scan, network))) for scan in inputs]

    @torch.no_grad()
    def _planes(self, scan: torch.Tensor, network: Callable) -> np.ndarray:
        dims, planes = len(self.patch), torch.empty((3, *scan.shape[1:]), dtype=torch.uint8, device=scan.device)
        # The first axis of both is the batch: a scan's slices, or the one volume.
        images, found = (scan.transpose(0, 1), planes) if dims == 2 else (scan[None], planes[:, None])
        axes = [self._spans(*sizes) for sizes in zip(images.shape[2:], self.patch, self.stride, strict=True)]
        for spans in product(*axes):
            kept = [span.kept for span in spans]
            inner = [slice(span.kept.start - span.start, span.kept.stop - span.start) for span in spans]
            count = max(1, (CPU_PIXELS if scan.is_cpu else ACCELERATOR_PIXELS) // prod(s.length for s in spans))
            for batch, result in zip(images.split(count), found.split(count, 1), strict=True):
                probabilities = self._probabilities(_tile(batch, spans), network)
                result[:, :, *kept] = top_two(probabilities[:, :, *inner].movedim(1, -1))
        return planes.cpu().numpy()

    def _spans(self, length: int, patch: int, stride: int) -> list[_Span]:
        def rounded(value: float) -> int:
            return stride * ceil(value / stride)

        longest, margin = max(rounded(self.tile), patch), ceil(MARGIN_SHARE * patch)
        if length <= longest:
            side = max(rounded(length), patch)
            return [_Span(-((side - length) // 2), side, slice(0, length))]
        overlap = min(rounded(2 * margin), longest - stride)
        count = ceil((length - overlap) / (longest - overlap))
        step = rounded((length - overlap) / count)
        edges = [0, *(k * step + overlap // 2 for k in range(1, count)), length]
        return [_Span(k * step, step + overlap, slice(edges[k], edges[k + 1])) for k in range(count)]

    def _probabilities(self, tiles: torch.Tensor, network: Callable) -> torch.Tensor:
        first, *others = spread_symmetries(self.views, len(self.patch), self.symmetries)
        total = _softmax(self.forward(first.image(tiles), network))
        for turn in others:
            total += turn.inverse.image(_softmax(self.forward(turn.image(tiles), network)))
        return total


def _tile(images: torch.Tensor, spans: Sequence[_Span]) -> torch.Tensor:
    """With 0 outside the scan, as in training."""
    inside = images[:, :, *(slice(max(span.start, 0), span.start + span.length) for span in spans)]
    pads = [
        (before := max(-span.start, 0), span.length - before - length)
        for span, length in zip(spans, inside.shape[2:], strict=True)
    ]
    return F.pad(inside.float(), [side for pair in reversed(pads) for side in pair])


def _softmax(logits: torch.Tensor) -> torch.Tensor:
    # Along a short last axis, a processor's softmax is several times slower than along another.
    return logits.contiguous().softmax(1)
