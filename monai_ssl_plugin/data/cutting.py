"""Cutting a turned and zoomed patch from a volume, on the volume's device. Outside the volume it is 0.

Position ``p`` of the patch is ``origin + to_scan @ p`` in the scan, where voxel ``i`` spans ``[i, i + 1)``. All that
decides a shape is worked out on the host from those two, so the host never waits for the device.
"""

from collections.abc import Sequence
from itertools import product

import numpy as np
import torch
import torch.nn.functional as F

from monai_ssl_plugin.geometry.symmetry import Symmetry
from monai_ssl_plugin.geometry.tensors import sent

# The side of the tiles that a patch is resampled in. A processor wants a tile and its source in its cache, and an
# accelerator wants few launches. Larger tiles would make fp32 positions coarser than a hundredth of a voxel.
CPU_TILE, ACCELERATOR_TILE = 48, 96
# Keeps a rounded position inside its tile's region.
SLACK = 0.05


def needed_block(origin: np.ndarray, to_scan: np.ndarray, shape: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
    """The corners of a block that holds every voxel that the patch reads. It may reach beyond the scan."""
    reach, margin = to_scan * shape, 0 if _is_crop(origin, to_scan) else 2
    low, high = origin + reach.clip(max=0).sum(1), origin + reach.clip(min=0).sum(1)
    return np.floor(low).astype(int) - margin, np.ceil(high).astype(int) + margin


def cut_into(
    patch: torch.Tensor,
    voxels: torch.Tensor,
    origin: np.ndarray,
    to_scan: np.ndarray,
    corner: np.ndarray | int = 0,
    nearest: bool = False,
) -> torch.Tensor:
    """Fill a float32 ``(channels, X, Y, Z)`` patch, by trilinear interpolation, and return it.

    Args:
        voxels: ``(channels, ...)`` of any type, on the patch's device: the scan, or a block of it.
        corner: where that block starts in the scan. The result is exactly the whole scan's.
        nearest: take the nearest voxel, as masks need.
    """
    if _is_crop(origin, to_scan):
        low, high = needed_block(origin, to_scan, patch.shape[1:])
        turn = Symmetry(tuple(np.abs(to_scan).argmax(0).tolist()), tuple((to_scan.sum(0) < 0).tolist()))
        return patch.copy_(turn.image(_region(voxels, low - corner, high - low)))
    shape = np.array(patch.shape[1:])
    counts = -(-shape // (CPU_TILE if patch.is_cpu else ACCELERATOR_TILE))
    tile = _Tile(to_scan, -(-shape // counts), patch.device, nearest)
    for position in product(*map(range, counts)):
        start = np.minimum(position * tile.shape, shape - tile.shape)
        part = patch[:, *map(slice, start, start + tile.shape)]
        tile.fill(part, voxels, origin + to_scan @ (start + 0.5) - 0.5, corner)
    return patch


class _Tile:
    """Trilinear interpolation as a bilinear one in two neighboring planes, and a blend of the two.

    The region's planes are laid end to end as the rows of one picture, whose second channel is the same picture a plane
    further on. The result is that of the 3D ``grid_sample``, which takes a CPU four times as long.
    """

    def __init__(self, to_scan: np.ndarray, shape: np.ndarray, device: torch.device, nearest: bool) -> None:
        reach = to_scan * (shape - 1)
        self.shape, self.nearest, self.back = shape, nearest, reach.clip(max=0).sum(1)
        self.extent = (np.abs(reach).sum(1) + 2 * SLACK).astype(int) + 3
        planes, rows, columns = self.extent.tolist()
        self.picture = (2, (planes - 1) * rows, columns), (rows * columns, columns, 1)
        # Positions are a plane, a column and a row, the last two from -1 to 1 as grid_sample wants them.
        self.order, self.scale = [0, 2, 1], np.array([1, 2 / columns, 2 / self.picture[0][1]])
        steps = (to_scan[self.order] * self.scale[:, None])[..., None] * np.arange(shape.max())
        steps = sent(steps.astype(np.float32), device)
        x, y, z = (steps[:, axis, :length] for axis, length in enumerate(shape))
        self.offsets = (x[:, :, None] + (y[:, :, None] + z[:, None]).flatten(1)[:, None]).flatten(1)
        # grid_sample gives each of a CPU's threads one item of its batch.
        threads = torch.get_num_threads() if device.type == "cpu" else 1
        self.parts = max(count for count in range(1, threads + 1) if shape[0] % count == 0)

    def fill(self, tile: torch.Tensor, voxels: torch.Tensor, first: np.ndarray, corner: np.ndarray | int) -> None:
        """``first`` is the position of the tile's first voxel, in indices of the scan."""
        low = np.floor(first + self.back - SLACK).astype(int)
        if (low - corner >= voxels.shape[1:]).any() or (low - corner + self.extent <= 0).any():
            tile.zero_()
            return
        shift = ((first - low)[self.order] + [0, 0.5, 0.5]) * self.scale - [0, 1, 1]
        positions = self.offsets + sent(shift.astype(np.float32)[:, None], tile.device)
        plane = positions[0].floor()
        between = positions[0].sub_(plane).view(self.parts, -1, *tile.shape[2:])
        positions[2].add_(plane.mul_(self.extent[1] * self.scale[2]))
        grid, (size, strides) = positions[1:].T.view(self.parts, 1, -1, 2), self.picture
        mode, between = ("nearest", between.round_()) if self.nearest else ("bilinear", between)
        for channel, source in zip(tile, _region(voxels, low - corner, self.extent).float(), strict=True):
            picture = source.as_strided((self.parts, *size), (0, *strides))
            near, far = F.grid_sample(picture, grid, mode, align_corners=False).unbind(1)
            torch.lerp(near.view_as(between), far.view_as(between), between, out=channel.view_as(between))


def _is_crop(origin: np.ndarray, to_scan: np.ndarray) -> bool:
    """Whether the patch's voxels are the scan's own, only permuted and flipped."""
    return np.count_nonzero(to_scan) == 3 == np.count_nonzero(np.abs(to_scan) == 1) and not (origin % 1).any()


def _region(voxels: torch.Tensor, low: np.ndarray, shape: np.ndarray) -> torch.Tensor:
    """A contiguous block of the voxels, with 0 outside them."""
    start, stop = (np.minimum(np.maximum(corner, 0), voxels.shape[1:]) for corner in (low, low + shape))
    inside = voxels[:, *map(slice, start, stop)]
    if (stop - start == shape).all():
        return inside.contiguous()
    region = voxels.new_zeros(len(voxels), *shape)
    if inside.numel():
        region[:, *map(slice, start - low, stop - low)] = inside
    return region
