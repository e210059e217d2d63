"""Where a volume's voxels lie in the patient."""

from dataclasses import dataclass
from itertools import permutations

import numpy as np


@dataclass(frozen=True, eq=False)
class Grid:
    """A volume's shape, and the affine from voxel coordinates to LPS millimeters.

    Axes are in the array's order. Voxel ``i`` spans ``[i, i + 1)``, so its center is at ``i + 0.5``.
    """

    shape: tuple[int, ...]
    affine: np.ndarray

    @property
    def spacing(self) -> np.ndarray:
        return np.linalg.norm(self.affine[:3, :3], axis=0)

    @property
    def extent(self) -> np.ndarray:
        return self.spacing * self.shape

    def to_world(self, points: np.ndarray) -> np.ndarray:
        return points @ self.affine[:3, :3].T + self.affine[:3, 3]

    def to_voxels(self, points: np.ndarray) -> np.ndarray:
        return (points - self.affine[:3, 3]) @ np.linalg.inv(self.affine[:3, :3]).T

    def contains(self, points: np.ndarray) -> np.ndarray:
        """Which LPS points are in the volume, give or take the half voxel by which conventions differ."""
        voxels = self.to_voxels(points)
        return ((voxels >= -0.5) & (voxels <= np.array(self.shape) + 0.5)).all(-1)

    def matches(self, other: Grid) -> bool:
        corners = np.vstack([np.zeros(3), np.diag(self.shape)])
        return self.shape == other.shape and np.allclose(other.to_voxels(self.to_world(corners)), corners, atol=0.1)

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


def turned_sizes(sizes: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """The extents of ellipsoids after a linear map. Unlike a box's, a ball's don't grow when it turns."""
    return np.linalg.norm(matrix * sizes[..., None, :], axis=-1)
