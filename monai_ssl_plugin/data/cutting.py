"""Cutting a cube from a memory-mapped scan, reading only the part that is needed. Outside the scan it is 0.

Voxel position ``p`` of the patch is ``origin + to_scan @ p`` in the scan.
"""

from itertools import product

import numpy as np
import torch
import torch.nn.functional as F

from monai_ssl_plugin.geometry.symmetry import Symmetry

# A block and the region that it reads stay in the processor's cache.
BLOCK = 48


def crop_patch(voxels: np.ndarray, origin: np.ndarray, to_scan: np.ndarray, size: int) -> torch.Tensor:
    """For a whole ``origin`` and a ``to_scan`` that only permutes and flips."""
    low = (origin + to_scan.sum(1).clip(max=0) * size).astype(int)
    start, stop = low.clip(0, voxels.shape[1:]), (low + size).clip(0, voxels.shape[1:])
    region = np.zeros((len(voxels), size, size, size), voxels.dtype)
    if (stop > start).all():
        region[:, *map(slice, start - low, stop - low)] = voxels[:, *map(slice, start, stop)]
    symmetry = Symmetry(tuple(np.abs(to_scan).argmax(0).tolist()), tuple((to_scan.sum(0) < 0).tolist()))
    return symmetry.image(torch.from_numpy(region)).float()


def cut_patch(voxels: np.ndarray, origin: np.ndarray, to_scan: np.ndarray, size: int) -> torch.Tensor:
    """For any ``to_scan``, by trilinear interpolation."""
    count = -(-size // BLOCK)
    side, shape = -(-size // count), np.array(voxels.shape[1:])
    reach, patch = to_scan * side, torch.zeros(len(voxels), *[count * side] * 3)
    # The offsets within a block, with the last axis first, as grid_sample wants them.
    x, y, z = torch.from_numpy((np.arange(side) + 0.5)[:, None] * to_scan.T[:, None, ::-1]).float()
    offsets = ((x[:, None] + y).repeat(1, 1, side) + z.flatten()).view(side * side, -1)
    # grid_sample gives each thread one item of the batch.
    parts = max(n for n in range(1, min(torch.get_num_threads(), side) + 1) if side % n == 0)
    for corner in np.array(list(product(range(0, size, side), repeat=3))):
        start = origin + to_scan @ corner
        low = np.floor(start + reach.clip(max=0).sum(1) - 1).astype(int).clip(0, shape)
        high = np.ceil(start + reach.clip(min=0).sum(1) + 1).astype(int).clip(0, shape)
        if (high > low).all():
            region = torch.from_numpy(np.array(voxels[:, *map(slice, low, high)])).float()
            factors = 2 / (high - low)
            scale, shift = torch.from_numpy(np.tile([factors[::-1], ((start - low) * factors - 1)[::-1]], side)).float()
            grid = torch.addcmul(shift, offsets, scale).view(parts, -1, side, side, 3)
            block = F.grid_sample(region.expand(parts, -1, -1, -1, -1), grid, align_corners=False)
            patch[:, *map(slice, corner, corner + side)] = block.transpose(0, 1).flatten(1, 2)
    return patch[:, :size, :size, :size]
