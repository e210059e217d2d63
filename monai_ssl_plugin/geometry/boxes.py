"""Corner boxes, ``(low..., high...)``, in which voxel ``i`` spans ``[i, i + 1)``."""

from typing import TypeVar

import numpy as np
import torch

Array = TypeVar("Array", np.ndarray, torch.Tensor)

NMS_BLOCK = 256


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
        block, waiting = waiting[:NMS_BLOCK], waiting[NMS_BLOCK:]
        alive = np.ones(len(block), bool)
        clashes = np.triu(_overlap_above(corners[:, block], corners[:, block], threshold), 1)
        for row in np.flatnonzero(clashes.any(1)):
            if alive[row]:
                alive &= ~clashes[row]
        kept.append(order[block[alive]])
        waiting = waiting[~_overlap_above(corners[:, block[alive]], corners[:, waiting], threshold).any(0)]
    indices = np.concatenate(kept)
    return indices if isinstance(boxes, np.ndarray) else torch.from_numpy(indices).to(boxes.device)


def _overlap_above(first: np.ndarray, second: np.ndarray, threshold: float) -> np.ndarray:
    """``IoU > threshold`` for ``(2 * dims, N)`` and ``(2 * dims, M)`` boxes, computed only where they touch."""
    dims = len(first) // 2
    first, second = np.ascontiguousarray(first), np.ascontiguousarray(second)
    touch = np.ones((first.shape[1], second.shape[1]), bool)
    for axis in range(dims):
        touch &= first[axis, :, None] < second[axis + dims]
        touch &= first[axis + dims, :, None] > second[axis]
    rows, columns = np.divmod(np.flatnonzero(touch), max(second.shape[1], 1))
    a, b = first[:, rows], second[:, columns]
    shared = (np.minimum(a[dims:], b[dims:]) - np.maximum(a[:dims], b[:dims])).prod(0)
    union = (a[dims:] - a[:dims]).prod(0) + (b[dims:] - b[:dims]).prod(0) - shared
    touch[rows, columns] = shared / (union + np.finfo(np.float32).eps) > threshold
    return touch
