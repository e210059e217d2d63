"""The shapes of lesions that come from masks, as far as their boxes in a turned patch depend on them."""

from itertools import product
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from monai_ssl_plugin.cases.case import Case
from monai_ssl_plugin.formats.grid import Grid, turned_sizes
from monai_ssl_plugin.formats.masks import Segment, read_mask

# No direction is more than 18 degrees from one of these, so a ball's box is at most 5% short.
DIRECTIONS = np.array([steps for steps in product(range(-2, 3), repeat=3) if np.gcd.reduce(steps) == 1])


class Outlines(NamedTuple):
    points: np.ndarray
    """``(lesions, directions, 3)``: the center of each lesion's outermost voxel in each direction."""
    voxel: np.ndarray
    """The edges of one of the mask's voxels, as columns."""

    def boxes(self, which: np.ndarray, origin: np.ndarray, to_patch: np.ndarray) -> np.ndarray:
        points = (self.points[which] - origin) @ to_patch.T
        half = turned_sizes(np.ones(3), to_patch @ self.voxel) / 2
        return np.c_[points.min(1) - half, points.max(1) + half]


def read_outlines(case: Case, grid: Grid) -> Outlines | None:
    """Of the case's lesions, in the grid's voxels. None if they don't come from a mask."""
    if not (case.mask and case.mask_header and case.legend and len(case.lesions)):
        return None
    mask = read_mask(case.mask, case.mask_header, case.legend.channels)
    assert mask.grid is not None
    parts = [part for _, part in case.legend.lesions(mask)]
    # The case may have kept only some classes. Its lesions are the parts that have their boxes.
    kept = KDTree([part.box for part in parts]).query(case.lesions.boxes(mask.grid))[1]
    points = np.array([_outermost(parts[index], mask.grid.spacing) for index in kept])
    voxel = np.linalg.inv(grid.affine[:3, :3]) @ mask.grid.affine[:3, :3]
    return Outlines(grid.to_voxels(mask.grid.to_world(points)).astype(np.float32), voxel)


def _outermost(part: Segment, spacing: np.ndarray) -> np.ndarray:
    # Only the two ends of a row of voxels can be outermost.
    rows, inside = np.nonzero(part.inside.any(2)), part.inside
    first, last = inside.argmax(2)[rows], inside.shape[2] - 1 - inside[..., ::-1].argmax(2)[rows]
    ends = np.r_[np.c_[*rows, first], np.c_[*rows, last]]
    return ends[((ends * spacing) @ DIRECTIONS.T).argmax(0)] + part.start + 0.5
