"""Where a volume's voxels lie in the patient."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import permutations, product

import numpy as np
lazy from scipy.ndimage import affine_transform


@dataclass(frozen=True, eq=False)
class Grid:
    """A volume's shape, and the affine from voxel coordinates to LPS millimeters.

    Axes are in the array's order. Voxel ``i`` spans ``[i, i + 1)``, so its center is at ``i + 0.5``.
    """

    shape: tuple[int, ...]
    affine: np.ndarray
    sheared: Grid | None = None
    """The file's own grid, if this one is its ``squared``."""
    slice_depths: np.ndarray | None = None
    """Where the file's own slices, which may be unevenly spread, lie along the first axis, as indices."""

    @classmethod
    def of_centers(cls, shape: Sequence[int], axes: np.ndarray, origin: np.ndarray) -> Grid:
        """As files give it: the steps along x, y and z are the columns of ``axes``, from the first voxel's center."""
        affine = np.eye(4)
        affine[:3, :3], affine[:3, 3] = axes[:, ::-1], origin - axes.sum(1) / 2
        if not (np.isfinite(affine).all() and np.linalg.det(axes)):
            raise ValueError("its spacing, direction or origin is not valid")
        return cls(tuple(shape), affine)

    @property
    def spacing(self) -> np.ndarray:
        return np.linalg.norm(self.affine[:3, :3], axis=0)

    @property
    def extent(self) -> np.ndarray:
        return self.spacing * self.shape

    def to_world(self, points: np.ndarray) -> np.ndarray:
        return points @ self.affine[:3, :3].T + self.affine[:3, 3]

    def stored_to_world(self, points: np.ndarray) -> np.ndarray:
        """As ``to_world``, for points that count the file's own voxels, which a reader may have moved."""
        if self.sheared is not None:
            return self.sheared.stored_to_world(points)
        if self.slice_depths is not None:
            numbers = np.arange(len(self.slice_depths))
            points = points + np.interp(points[..., :1] - 0.5, numbers, self.slice_depths - numbers) * [1, 0, 0]
        return self.to_world(points)

    def to_voxels(self, points: np.ndarray) -> np.ndarray:
        return (points - self.affine[:3, 3]) @ np.linalg.inv(self.affine[:3, :3]).T

    def contains(self, points: np.ndarray) -> np.ndarray:
        """Which LPS points are in the volume, give or take the half voxel by which conventions differ."""
        voxels = self.to_voxels(points)
        return ((voxels >= -0.5) & (voxels <= np.array(self.shape) + 0.5)).all(-1)

    def matches(self, other: Grid) -> bool:
        corners = np.vstack([np.zeros(3), np.diag(self.shape)])
        return self.shape == other.shape and np.allclose(other.to_voxels(self.to_world(corners)), corners, atol=0.1)

    def squared(self) -> Grid:
        """The grid with axes at right angles that has the same slice planes, and holds all of this one's voxels."""
        sheared = self.affine[:3, 2::-1]
        rotation, triangle = np.linalg.qr(sheared)
        axes = rotation * np.diag(triangle)
        shear = np.linalg.solve(axes, sheared)[::-1, ::-1]
        if np.allclose(shear, np.eye(3), rtol=0, atol=1e-6):
            return self
        corners = np.rint(np.array(list(product(*((0, n - 1) for n in self.shape)))) @ shear.T).astype(int)
        shape = tuple((np.ptp(corners, axis=0) + 1).tolist())
        origin = self.to_world(np.full(3, 0.5)) + axes @ corners.min(0)[::-1]
        return replace(Grid.of_centers(shape, axes, origin), sheared=self)

    def upright_turn(self) -> tuple[tuple[int, ...], tuple[bool, ...]]:
        """The order and flips that bring the axes nearest to superior, posterior, left."""
        direction = (self.affine[:3, :3] / self.spacing)[::-1]
        order = max(permutations(range(3)), key=lambda axes: np.abs(direction[range(3), axes]).sum())
        return order, tuple(bool(cosine < 0) for cosine in direction[range(3), order])

    def upright(self) -> Grid:
        order, flips = self.upright_turn()
        shape = tuple(self.shape[axis] for axis in order)
        affine = self.affine[:, [*order, 3]]
        affine[:, 3] += affine[:, :3] @ np.multiply(shape, flips)
        affine[:, :3] *= np.where(flips, -1, 1)
        return Grid(shape, affine)

    def resampled(self, spacing: float) -> Grid:
        """The same extent, in the whole number of voxels that comes nearest to ``spacing``."""
        shape = np.maximum(np.rint(self.extent / spacing), 1).astype(int)
        return Grid(tuple(shape.tolist()), self.affine * [*np.divide(self.shape, shape), 1])


def regridded(voxels: np.ndarray, grid: Grid, wanted: Grid, order: int, dtype: type | None = None) -> np.ndarray:
    """One channel on another grid: nearest voxels with ``order`` 0, linear with 1. Padding takes the lowest value."""
    matrix = np.linalg.inv(grid.affine) @ wanted.affine
    offset = matrix[:3, 3] + matrix[:3, :3].sum(1) / 2 - 0.5
    return affine_transform(voxels, matrix[:3, :3], offset, wanted.shape, dtype, order, "grid-constant", voxels.min())


def turned_sizes(sizes: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """The extents of ellipsoids after a linear map. Unlike a box's, a ball's don't grow when it turns."""
    turned = matrix * sizes[..., None, :]
    return np.linalg.norm(turned, axis=-1)
