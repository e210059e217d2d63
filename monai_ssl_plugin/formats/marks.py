"""Lesions and detections, as boxes in the patient."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from monai_ssl_plugin.formats.grid import Grid, turned_sizes
from monai_ssl_plugin.formats.regions import Region

Frame = Literal["LPS", "RAS", "voxel"]
DEFAULT_LABEL = "lesion"


@dataclass(frozen=True, eq=False)
class Marks:
    """The lesions or detections of one scan, in LPS millimeters."""

    centers: np.ndarray
    sizes: np.ndarray
    labels: np.ndarray
    scores: np.ndarray
    axes: np.ndarray
    """``(N, 3, 3)``: the directions of the three sizes, as columns. So a box in an oblique scan keeps its shape."""
    region: Region | None = None
    """If given, the boxes only cover this region, which is what they stand for."""

    @classmethod
    def of(cls, centers: Any = (), sizes: Any = (), labels: Any = None, scores: Any = None, axes: Any = None) -> Marks:
        centers, sizes = (np.asarray(values, float).reshape(-1, 3) for values in (centers, sizes))
        labels = np.array([DEFAULT_LABEL] * len(centers) if labels is None else labels, object)
        scores = np.ones(len(centers)) if scores is None else np.asarray(scores, float)
        return cls(
            centers, sizes, labels, scores, np.broadcast_to(np.eye(3) if axes is None else axes, (len(centers), 3, 3))
        )

    @classmethod
    def in_grid(cls, boxes: np.ndarray, grid: Grid, labels: Any = None, scores: Any = None) -> Marks:
        """From corner boxes in the grid's voxels."""
        centers, sizes = grid.to_world((boxes[:, :3] + boxes[:, 3:]) / 2), (boxes[:, 3:] - boxes[:, :3]) * grid.spacing
        return cls.of(centers, sizes[:, ::-1], labels, scores, (grid.affine[:3, :3] / grid.spacing)[:, ::-1])

    def __len__(self) -> int:
        return len(self.centers)

    def __getitem__(self, which: Any) -> Marks:
        centers, sizes, axes = self.centers[which], self.sizes[which], self.axes[which]
        return Marks(centers, sizes, self.labels[which], self.scores[which], axes, self.region)

    @property
    def lps_sizes(self) -> np.ndarray:
        return turned_sizes(self.sizes, self.axes)

    def boxes(self, grid: Grid) -> np.ndarray:
        """Corner boxes in the grid's voxels."""
        centers, sizes = (
            grid.to_voxels(self.centers),
            turned_sizes(self.sizes, np.linalg.inv(grid.affine[:3, :3]) @ self.axes),
        )
        return np.c_[centers - sizes / 2, centers + sizes / 2]

    def within(self, others: Marks) -> np.ndarray:
        """``(len(self), len(others))``: is this center nearer to the other's than its radius, half its longest side?

        Where the others cover a region: is it in the other's box, and in the region itself?
        """
        if region := others.region:
            boxes, voxels = others.boxes(region.grid).round(), region.grid.to_voxels(self.centers)[:, None]
            return ((voxels >= boxes[:, :3]) & (voxels < boxes[:, 3:])).all(-1) & region.contains(self.centers)[:, None]
        return np.linalg.norm(self.centers[:, None] - others.centers, axis=-1) < others.sizes.max(1, initial=0) / 2


NO_MARKS = Marks.of()
