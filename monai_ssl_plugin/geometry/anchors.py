"""Cubic anchors on a feature pyramid: their targets, their boxes, and how they move under a symmetry.

A detector's output is ``(batch, classes + 6, anchors)``: a logit for each class, then the center's offset in anchor
sizes and the log of the size ratio. Anchors are ordered by level, size, then position.
"""

from collections.abc import Sequence
from functools import partial
from math import prod
from typing import Any, NamedTuple

import numpy as np
import torch

from monai_ssl_plugin.geometry.boxes import ANY_BOXES, BoxLimits, centers_and_sizes
from monai_ssl_plugin.geometry.symmetry import Symmetry
from monai_ssl_plugin.geometry.tensors import sent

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
        symmetries: the indices of the cube symmetries that keep the labels. By default, all.
        limits: of the boxes that are decoded and kept.
    """

    def __init__(
        self,
        strides: Sequence[int],
        sizes: Sequence[Sequence[float]],
        positive_iou: float = 0.3,
        negative_iou: float = 0.1,
        symmetries: Sequence[int] | None = None,
        limits: BoxLimits = ANY_BOXES,
    ) -> None:
        self.symmetries, self.limits = symmetries, limits
        self.strides, self.sizes = list(strides), [list(level) for level in sizes]
        self.positive_iou, self.negative_iou = positive_iou, negative_iou
        self._latest: dict[torch.device, tuple[tuple, torch.Tensor]] = {}

    def cells(self, shape: Sequence[int]) -> list[tuple[int, ...]]:
        """The shape of each level's map."""
        if any(length % stride for length in shape for stride in self.strides):
            raise ValueError(f"every stride in {self.strides} must divide the patch's shape, got {tuple(shape)}")
        return [tuple(length // stride for length in shape) for stride in self.strides]

    def anchors(self, shape: Sequence[int], device: torch.device) -> torch.Tensor:
        """``(4, anchors)``: each anchor's center and size."""
        if device not in self._latest or self._latest[device][0] != tuple(shape):
            count = sum(map(prod, self._map_shapes(shape)))
            self._latest[device] = tuple(shape), sent(self.anchors_at(np.arange(count), shape), torch.device(device))
        return self._latest[device][1]

    def anchors_at(self, indices: np.ndarray, shape: Sequence[int]) -> torch.Tensor:
        """Only those columns of ``anchors``, on the host. A whole scan has millions."""
        result, start = np.empty((4, len(indices)), np.float32), 0
        for level, stride, sizes in zip(self._map_shapes(shape), self.strides, self.sizes, strict=True):
            own = (indices >= start) & (indices < start + prod(level))
            size, *cell = np.unravel_index(indices[own] - start, level)
            result[:3, own], result[3, own] = (np.array(cell) + 0.5) * stride, np.take(sizes, size)
            start += prod(level)
        return torch.from_numpy(result)

    def maps(self, values: torch.Tensor, shape: Sequence[int]) -> list[torch.Tensor]:
        """Views of ``(..., anchors)`` values as each level's ``(..., sizes, X, Y, Z)``."""
        levels = self._map_shapes(shape)
        parts = values.split([prod(level) for level in levels], dim=-1)
        return [part.unflatten(-1, level) for part, level in zip(parts, levels, strict=True)]

    def _map_shapes(self, shape: Sequence[int]) -> list[tuple[int, ...]]:
        return [(len(sizes), *cells) for sizes, cells in zip(self.sizes, self.cells(shape), strict=True)]

    def turn(self, values: torch.Tensor, shape: Sequence[int], symmetry: Symmetry) -> torch.Tensor:
        """Move ``(..., anchors)`` values as a patch of ``shape`` moves under the symmetry."""
        return torch.cat([symmetry.image(level).flatten(-4) for level in self.maps(values, shape)], dim=-1)

    def turn_output(self, output: torch.Tensor, shape: Sequence[int], symmetry: Symmetry) -> torch.Tensor:
        """As ``turn``, for a detector's output, whose box channels trade places and signs too."""
        moved = self.turn(output, shape, symmetry)
        offsets = [
            moved[:, axis - 6] * (-1 if f else 1) for axis, f in zip(symmetry.order, symmetry.flips, strict=True)
        ]
        moved[:, -6:] = torch.stack(offsets + [moved[:, axis - 3] for axis in symmetry.order], dim=1)
        return moved

    def decode(self, deltas: torch.Tensor, anchors: torch.Tensor) -> torch.Tensor:
        """``(N, 6)`` corner boxes from ``(6, N)`` deltas and their ``(4, N)`` anchors."""
        center = anchors[:3] + deltas[:3] * anchors[3]
        half = deltas[3:].clamp(-MAX_LOG_RATIO, MAX_LOG_RATIO).exp() * anchors[3] / 2
        half = half.clamp(max=self.limits.longest / 2) if self.limits.longest else half
        return torch.cat([center - half, center + half]).T

    def targets(
        self, boxes: torch.Tensor, labels: torch.Tensor, shape: Sequence[int], classes: int, device: Any = None
    ) -> AnchorTargets:
        """Match a batch of boxes to the anchors. Few anchors touch a box, so this is done on the host, for those only.

        Args:
            boxes: ``(batch, M, 6)``. One whose center is outside the patch is ignored.
            labels: ``(batch, M)``: a class, ``IGNORED`` for a region that is neither lesion nor background, or
                ``PADDING`` for no box.
            device: of the result. By default that of the boxes.
        """
        anchors, device = self.anchors(shape, torch.device("cpu")).numpy(), device or boxes.device
        patch, slot = np.nonzero(labels.cpu().numpy() != PADDING)
        corners, label = boxes.float().cpu().numpy()[patch, slot], labels.cpu().numpy()[patch, slot]
        centers, sizes = centers_and_sizes(corners)
        is_lesion = (label >= 0) & ((centers >= 0) & (centers <= shape)).all(-1)

        box, anchor, shared = self._intersections(corners, shape)
        volumes = anchors[3, anchor] ** 3
        iou, best = shared / (sizes.prod(-1)[box] + volumes - shared), np.zeros(len(corners), np.float32)
        np.maximum.at(best, box, iou)
        # Without the margin, rounding would break ties between equal anchors, and differently after a symmetry.
        positive = iou >= np.where(is_lesion, (best * 0.999).clip(1e-9, self.positive_iou), 2)[box]
        ignored = (iou > self.negative_iou) | (~is_lesion[box] & (shared > volumes / 2))
        # An anchor that is positive for several lesions goes to the one that it fits best.
        pairs = np.flatnonzero(positive)[np.argsort(-iou[positive], kind="stable")]
        pairs = pairs[np.unique(patch[box[pairs]] * anchors.shape[1] + anchor[pairs], return_index=True)[1]]
        lesion, own = box[pairs], anchors[:, anchor[pairs]].T
        wanted = np.c_[(centers[lesion] - own[:, :3]) / own[:, 3:], np.log(sizes[lesion].clip(1e-3) / own[:, 3:])]
        rows = np.c_[np.eye(classes)[label[lesion]], 1 / np.bincount(lesion)[lesion], wanted]

        send = partial(sent, device=torch.device(device))
        # NumPy's zeros cost nothing until they are written.
        layout = len(boxes), classes + 7, anchors.shape[1]
        maps = send(np.zeros(layout, np.float32)) if str(device) == "cpu" else torch.zeros(layout, device=device)
        maps[send(patch[box[ignored]]), :classes, send(anchor[ignored])] = maps.new_full((), IGNORED)
        maps[send(patch[lesion]), :, send(anchor[pairs])] = send(rows.astype(np.float32))
        return AnchorTargets(maps[:, :classes], maps[:, classes : classes + 1], maps[:, classes + 1 :])

    def _intersections(self, boxes: np.ndarray, shape: Sequence[int]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each box and anchor that touch, and their shared volume. The pairs grow one axis at a time."""
        stride, size = np.array(
            [(s, size) for s, sizes in zip(self.strides, self.sizes, strict=True) for size in sizes]
        ).T
        cells = (np.array(shape) / stride[:, None]).astype(int)
        box, kind = np.indices((len(boxes), len(size))).reshape(2, -1)
        half, step = size[kind, None, None] / 2, stride[kind, None, None]
        centers = (np.arange(cells.max()) + 0.5) * step
        overlaps = np.minimum(boxes[box, 3:, None], centers + half) - np.maximum(boxes[box, :3, None], centers - half)
        touching, overlaps = (overlaps > 0) & (centers < np.array(shape)[:, None]), overlaps.astype(np.float32)
        row, position, shared = np.arange(len(box)), np.zeros(len(box), int), np.ones(len(box), np.float32)
        for axis in range(3):
            counts = touching[:, axis].sum(1)[row]
            cell = np.arange(counts.sum()) + np.repeat(
                touching[:, axis].argmax(1)[row] + counts - counts.cumsum(), counts
            )
            position = np.repeat(position * cells[kind[row], axis], counts) + cell
            row = np.repeat(row, counts)
            shared = np.repeat(shared, counts) * overlaps[row, axis, cell]
        starts = cells.prod(1).cumsum() - cells.prod(1)
        return box[row], starts[kind][row] + position, shared
