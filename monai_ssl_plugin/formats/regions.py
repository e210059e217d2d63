"""A part of a scan that has any shape."""

from dataclasses import dataclass

import numpy as np

from monai_ssl_plugin.formats.grid import Grid

CELLS_PER_SIDE = (32, 16, 12, 8, 7, 6, 5, 4, 3, 2, 1)


@dataclass(frozen=True, eq=False)
class Region:
    """Kept as runs of voxels, since every case of a data set stays in memory."""

    grid: Grid
    changes: np.ndarray
    """The flat indices at which a run starts or stops."""

    @classmethod
    def of(cls, inside: np.ndarray, grid: Grid) -> Region:
        return cls(grid, np.flatnonzero(np.diff(inside.ravel(), prepend=False)).astype(np.uint32))

    def contains(self, points: np.ndarray) -> np.ndarray:
        """Which LPS points are in it."""
        voxels = np.floor(self.grid.to_voxels(points)).astype(int)
        flat = np.ravel_multi_index(tuple(voxels.T), self.grid.shape, mode="clip").astype(np.uint32)
        is_in_run = np.searchsorted(self.changes, flat, side="right") % 2 == 1
        return is_in_run & ((voxels >= 0) & (voxels < self.grid.shape)).all(-1)


def covering_boxes(inside: np.ndarray, limit: int) -> np.ndarray:
    """At most ``limit`` corner boxes that hold every voxel of a shape, and little else.

    Slabs, boxes and the space around them are covered exactly. Each box is as large as it can be, so they overlap,
    and an anchor deep in the shape lies in one box and not across a seam.
    """
    cuts = []
    for axis in range(3):
        planes = np.moveaxis(inside, axis, 0)
        cuts.append(np.flatnonzero(np.r_[True, (planes[1:] != planes[:-1]).any((1, 2)), True]))
    for count in CELLS_PER_SIDE:
        edges = [np.unique(c[np.linspace(0, len(c) - 1, count + 1).round().astype(int)]) for c in cuts]
        cells = inside
        for axis in range(3):
            cells = np.logical_or.reduceat(cells, edges[axis][:-1], axis)
        boxes: list[list[int]] = []
        left = cells.copy()
        while left.any() and len(boxes) < limit:
            low, high = _grown(cells, np.array(np.unravel_index(left.argmax(), left.shape)))
            left[tuple(map(slice, low, high))] = False
            boxes.append([edges[axis][corner[axis]] for corner in (low, high) for axis in range(3)])
        if not left.any():
            break
    return np.array(boxes)


def _grown(cells: np.ndarray, seed: np.ndarray) -> np.ndarray:
    """The corners of a box of true cells around the seed, of which no side can move out."""
    box, sides = np.array([seed, seed + 1]), list(np.ndindex(2, 3))
    while sides:
        end, axis = sides.pop(0)
        wider = box.copy()
        wider[end, axis] += 1 if end else -1
        if 0 <= wider[end, axis] <= cells.shape[axis] and cells[tuple(map(slice, *wider))].all():
            box = wider
            sides.append((end, axis))
    return box
