"""Corner boxes, ``(low..., high...)``, in which voxel ``i`` spans ``[i, i + 1)``."""

from typing import NamedTuple

import numpy as np
import torch

# Lesions don't overlap, so boxes that do are one finding.
NMS_IOU = 0.02
NMS_BLOCK = 256
PAIRS_AT_ONCE = 2**19


class BoxLimits(NamedTuple):
    """What a plan knows about the boxes that can be right."""

    longest: float | None = None
    """Of a side, in voxels."""
    overlap: float = NMS_IOU
    """Two boxes of one class with a higher IoU are one finding."""
    class_overlap: float = NMS_IOU
    """The same for boxes of two classes."""


ANY_BOXES = BoxLimits()


def centers_and_sizes[Array: (np.ndarray, torch.Tensor)](boxes: Array) -> tuple[Array, Array]:
    dims = boxes.shape[-1] // 2
    return (boxes[..., :dims] + boxes[..., dims:]) / 2, boxes[..., dims:] - boxes[..., :dims]


def corner_boxes(centers: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    return np.concatenate([centers - sizes / 2, centers + sizes / 2], axis=-1)


def nms[Array: (np.ndarray, torch.Tensor)](boxes: Array, scores: Array, threshold: float) -> Array:
    """Greedy non-maximum suppression: the indices that MONAI's ``non_max_suppression`` returns.

    Args:
        boxes: ``(N, 4)`` or ``(N, 6)`` corner boxes.
        scores: ``(N,)``.
        threshold: a box is dropped if its IoU with a better, kept box is above this.

    Example:
        >>> nms(torch.tensor([[0, 0, 4, 4], [0, 0, 4, 5], [9, 9, 12, 12]]), torch.tensor([0.5, 0.9, 0.1]), 0.5)
        tensor([1, 2])
    """
    if len(boxes) != len(scores):
        raise ValueError(f"got {len(boxes)} boxes and {len(scores)} scores")
    order = torch.as_tensor(scores).detach().cpu().argsort(descending=True, stable=True).numpy()
    corners = np.ascontiguousarray(torch.as_tensor(boxes).detach().float().cpu().numpy()[order].T)
    waiting, kept = np.arange(len(order)), [order[:0]]
    while len(waiting):
        # The best few boxes settle among themselves, then their survivors thin out all the rest at once.
        # Where most survive, the boxes lie far apart, and more can settle at a time.
        block, waiting = np.split(waiting, [max(NMS_BLOCK, 2 * len(kept[-1]))])
        better, worse, _ = overlapping_pairs(corners[:, block], corners[:, block], threshold)
        clashes = np.flatnonzero(better < worse)
        clashes = clashes[np.argsort(better[clashes], kind="stable")]
        rows, starts = np.unique(better[clashes], return_index=True)
        alive = np.ones(len(block), bool)
        for row, beaten in zip(rows, np.split(worse[clashes], starts)[1:], strict=True):
            if alive[row]:
                alive[beaten] = False
        kept.append(order[block[alive]])
        waiting = np.delete(waiting, overlapping_pairs(corners[:, block[alive]], corners[:, waiting], threshold)[1])
    indices = np.concatenate(kept)
    return indices if isinstance(boxes, np.ndarray) else torch.from_numpy(indices).to(boxes.device)


def overlapping_pairs(first: np.ndarray, second: np.ndarray, threshold: float) -> tuple[np.ndarray, ...]:
    """Of ``(2 * dims, N)`` and ``(2 * dims, M)`` boxes: both indices and the IoU of each pair above the threshold."""
    dims = len(first) // 2
    first, second = np.ascontiguousarray(first), np.ascontiguousarray(second)
    if first.shape[1] > 1 and first.shape[1] * second.shape[1] > PAIRS_AT_ONCE:
        # Halve the first boxes in space. Each half meets only the boxes that touch its hull.
        parts = []
        for half in np.array_split(first[np.ptp(first[:dims], axis=1).argmax()].argsort(), 2):
            hull = np.r_[np.fmin.reduce(first[:dims, half], 1), np.fmax.reduce(first[dims:, half], 1)]
            near = np.flatnonzero(_touching(hull[:, None], second))
            rows, columns, iou = overlapping_pairs(first.take(half, 1), second.take(near, 1), threshold)
            parts.append((half[rows], near[columns], iou))
        return tuple(map(np.concatenate, zip(*parts, strict=True)))
    rows, columns = np.divmod(np.flatnonzero(_touching(first, second)), max(second.shape[1], 1))
    a, b = first.take(rows, 1), second.take(columns, 1)
    low, high = np.maximum(a[:dims], b[:dims]), np.minimum(a[dims:], b[dims:])
    shared = (high - low).prod(0)
    union = (a[dims:] - a[:dims]).prod(0) + (b[dims:] - b[:dims]).prod(0) - shared
    iou = shared / (union + np.finfo(np.float32).eps)
    above = iou > threshold
    return rows[above], columns[above], iou[above]


def _touching(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    dims = len(first) // 2
    touch = np.ones((first.shape[1], second.shape[1]), bool)
    for axis in range(dims):
        touch &= first[axis, :, None] < second[axis + dims]
        touch &= first[axis + dims, :, None] > second[axis]
    return touch
