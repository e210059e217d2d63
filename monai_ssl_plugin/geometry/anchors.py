"""Cubic anchors on a feature pyramid: their targets, their boxes, and how they move under a symmetry.

A detector's output is ``(batch, classes + 6, anchors)``: a logit for each class, then the center's offset in anchor
sizes and the log of the size ratio. Anchors are ordered by level, size, then position.
"""

from collections.abc import Sequence
from math import prod
from typing import NamedTuple

import torch

from monai_ssl_plugin.geometry.boxes import centers_and_sizes
from monai_ssl_plugin.geometry.symmetry import Symmetry

IGNORED = -1
PADDING = -2
MAX_LOG_RATIO = 2.5


class AnchorTargets(NamedTuple):
    scores: torch.Tensor
    """``(batch, classes, anchors)`` in [0, 1], or ``IGNORED``."""
    share: torch.Tensor
    """``(batch, 1, anchors)``: one over the count of its lesion's positive anchors, and 0 for the other anchors."""
    deltas: torch.Tensor
    """``(batch, 6, anchors)``, meaningful where ``share`` is not 0."""


class AnchorGrid:
    """Anchors centered in the cells of each level.

    Args:
        strides: voxels per cell, for each level.
        sizes: the anchors' edge lengths in voxels, for each level.
        positive_iou, negative_iou: an anchor between the two is ignored. A lesion's best anchors are always positive.
    """

    def __init__(
        self,
        strides: Sequence[int],
        sizes: Sequence[Sequence[float]],
        positive_iou: float = 0.3,
        negative_iou: float = 0.1,
    ) -> None:
        self.strides, self.sizes = list(strides), [list(level) for level in sizes]
        self.positive_iou, self.negative_iou = positive_iou, negative_iou
        self._last: tuple[tuple, torch.Tensor] | None = None

    def cells(self, shape: Sequence[int]) -> list[tuple[int, ...]]:
        """The shape of each level's map."""
        if any(length % stride for length in shape for stride in self.strides):
            raise ValueError(f"every stride in {self.strides} must divide the patch's shape, got {tuple(shape)}")
        return [tuple(length // stride for length in shape) for stride in self.strides]

    def anchors(self, shape: Sequence[int], device: torch.device) -> torch.Tensor:
        """``(4, anchors)``: each anchor's center and size."""
        key = (tuple(shape), device)
        if self._last is None or self._last[0] != key:
            levels = []
            for cells, stride, sizes in zip(self.cells(shape), self.strides, self.sizes, strict=True):
                axes = [(torch.arange(count) + 0.5) * stride for count in cells]
                size, *center = torch.meshgrid(torch.tensor(sizes).float(), *axes, indexing="ij")
                levels.append(torch.stack([*center, size]).flatten(1))
            self._last = key, torch.cat(levels, dim=1).to(device)
        return self._last[1]

    def turn(self, values: torch.Tensor, shape: Sequence[int], symmetry: Symmetry) -> torch.Tensor:
        """Move ``(..., anchors)`` values as a patch of ``shape`` moves under the symmetry."""
        maps = [(len(sizes), *cells) for sizes, cells in zip(self.sizes, self.cells(shape), strict=True)]
        levels = zip(values.split([prod(level) for level in maps], dim=-1), maps, strict=True)
        return torch.cat([symmetry.image(part.unflatten(-1, level)).flatten(-4) for part, level in levels], dim=-1)

    def turn_output(self, output: torch.Tensor, shape: Sequence[int], symmetry: Symmetry) -> torch.Tensor:
        """As ``turn``, for a detector's output, whose box channels trade places and signs too."""
        moved = self.turn(output, shape, symmetry)
        offsets = [
            moved[:, axis - 6] * (-1 if f else 1) for axis, f in zip(symmetry.order, symmetry.flips, strict=True)
        ]
        moved[:, -6:] = torch.stack(offsets + [moved[:, axis - 3] for axis in symmetry.order], dim=1)
        return moved

    @staticmethod
    def decode(deltas: torch.Tensor, anchors: torch.Tensor) -> torch.Tensor:
        """``(N, 6)`` corner boxes from ``(6, N)`` deltas and their ``(4, N)`` anchors."""
        center = anchors[:3] + deltas[:3] * anchors[3]
        half = deltas[3:].clamp(-MAX_LOG_RATIO, MAX_LOG_RATIO).exp() * anchors[3] / 2
        return torch.cat([center - half, center + half]).T

    def targets(self, boxes: torch.Tensor, labels: torch.Tensor, shape: Sequence[int], classes: int) -> AnchorTargets:
        """Match a batch of boxes to the anchors.

        Args:
            boxes: ``(batch, M, 6)``, with M at least 1. One whose center is outside the patch is ignored.
            labels: ``(batch, M)``: a class, ``IGNORED`` for a region that is neither lesion nor background, or
                ``PADDING`` for no box.
        """
        boxes, anchors = boxes.float(), self.anchors(shape, boxes.device)
        centers, sizes = centers_and_sizes(boxes)
        inside = ((centers >= 0) & (centers <= boxes.new_tensor(shape))).all(-1)
        is_lesion = (labels >= 0) & inside
        shared = self._intersections(boxes * (labels != PADDING)[..., None], shape)
        volumes = anchors[3] ** 3
        iou = shared / (sizes.prod(-1, keepdim=True) + volumes - shared)

        # Without the margin, rounding would break ties between equal anchors, and differently after a symmetry.
        needed = (iou.amax(-1, keepdim=True) * 0.999).clamp(1e-9, self.positive_iou)
        needed = needed.masked_fill(~is_lesion[..., None], 2)
        best, match = torch.where(iou >= needed, iou, 0).max(1)
        positive = best > 0
        covered = (shared * ~is_lesion[..., None]).amax(1) > volumes / 2
        ignored = ((iou.amax(1) > self.negative_iou) | covered) & ~positive

        is_class = labels.gather(1, match)[:, None] == torch.arange(classes, device=boxes.device)[:, None]
        scores = (is_class & positive[:, None]).float().masked_fill(ignored[:, None], IGNORED)
        counts = torch.zeros_like(labels, dtype=torch.float).scatter_add(1, match, positive.float())
        share = positive / counts.gather(1, match).clamp(min=1)
        wanted = torch.cat([centers, sizes.clamp(min=1e-3).log()], -1).mT.gather(2, match[:, None].expand(-1, 6, -1))
        wanted[:, :3].sub_(anchors[:3]).div_(anchors[3])
        wanted[:, 3:].sub_(anchors[3].log())
        return AnchorTargets(scores, share[:, None], wanted)

    def _intersections(self, boxes: torch.Tensor, shape: Sequence[int]) -> torch.Tensor:
        """``(batch, M, anchors)`` shared volumes. On a grid they are the outer product of three overlaps."""
        levels = []
        for cells, stride, sizes in zip(self.cells(shape), self.strides, self.sizes, strict=True):
            half, overlaps = boxes.new_tensor(sizes)[:, None] / 2, []
            for axis, count in enumerate(cells):
                center = (torch.arange(count, device=boxes.device) + 0.5) * stride
                low, high = boxes[..., axis, None, None], boxes[..., axis + 3, None, None]
                overlaps.append((torch.minimum(high, center + half) - torch.maximum(low, center - half)).clamp(min=0))
            x, y, z = overlaps
            levels.append((x[..., :, None, None] * y[..., None, :, None] * z[..., None, None, :]).flatten(2))
        return torch.cat(levels, dim=-1)
