"""Generated MR with masks, for detection: ``python -m benchmarks.lesion_sets crowded|thick DEST``."""

import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.ndimage import gaussian_filter, zoom
from scipy.spatial.transform import Rotation

from monai_ssl_plugin.cases.generated import roles
from monai_ssl_plugin.files import write_csv
from monai_ssl_plugin.formats.grid import Grid
from monai_ssl_plugin.formats.volumes import write_volume

EXTENT = np.array([100, 112, 96])
# Each kind's brightness in the channels. A mimic differs from a lesion in one channel only.
CHANNELS = "t1", "t2", "flair"
WHITE, GRAY, LESION, MIMIC = np.array([[1, 0.6, 0.7], [0.75, 0.85, 0.85], [0.7, 1.05, 1.15], [0.7, 1.05, 0.55]])


class Kind(NamedTuple):
    spacing: tuple[float, float, float]
    lesions: int
    diameters: tuple[float, float]


KINDS = {"crowded": Kind((1, 1, 1), 100, (3, 10)), "thick": Kind((5, 0.5, 0.5), 8, (5, 16))}


def scan(rng: np.random.Generator, kind: Kind) -> tuple[np.ndarray, np.ndarray]:
    """The channels and the mask. Slices are drawn a millimeter apart and averaged, as a scanner would."""
    fine = np.minimum(kind.spacing, 1)
    shape = np.rint(EXTENT / fine).astype(int)
    folds = zoom(gaussian_filter(rng.normal(size=EXTENT // 2), 1.5), shape / (EXTENT // 2), order=1)
    gray = (folds / folds.std() - 0.3).clip(0, 1)
    voxels = WHITE[:, None, None, None] + (GRAY - WHITE)[:, None, None, None] * gray
    filled, placed = np.zeros(shape), np.empty((0, 4))
    while len(placed) < 1.5 * kind.lesions:
        center, diameter = rng.uniform(0.1, 0.9, 3) * EXTENT, np.exp(rng.uniform(*np.log(kind.diameters)))
        if (np.linalg.norm(placed[:, :3] - center, axis=1) < (placed[:, 3] + diameter) * 0.65 + kind.spacing[0]).any():
            continue
        low, high = (np.rint((center + side * diameter) / fine).astype(int).clip(0, shape) for side in (-1, 1))
        region = tuple(map(slice, low, high))
        offsets = (np.moveaxis(np.mgrid[region], 0, -1) + 0.5) * fine - center
        radii = diameter / 2 * np.exp(rng.permutation([-1, 0, 1]) * rng.uniform(0, 0.3))
        depth = (1 - np.linalg.norm(offsets @ Rotation.random(rng=rng).as_matrix() / radii, axis=-1)) * diameter / 2
        share, is_lesion = (depth + 0.5).clip(0, 1), len(placed) < kind.lesions
        look = (LESION if is_lesion else MIMIC)[:, None, None, None]
        voxels[:, *region] += (look - voxels[:, *region]) * share * rng.uniform(0.4, 1)
        filled[region] += share * is_lesion
        placed = np.r_[placed, [[*center, diameter]]]
    slices = -1, round(kind.spacing[0]), *shape[1:]
    voxels = voxels.reshape(len(CHANNELS), *slices).mean(2)
    voxels = (voxels + rng.normal(0, 0.08, voxels.shape)) * rng.uniform(200, 2000, (len(CHANNELS), 1, 1, 1))
    return voxels.clip(min=0).astype(np.int16), (filled.reshape(slices).mean(1) > 0.4).astype(np.uint8)


def write_set(folder: Path, kind: Kind, counts: tuple[int, int, int, int] = (3, 12, 3, 10)) -> None:
    """``counts`` are of labeled, unlabeled, val and test scans."""
    folder.mkdir(parents=True, exist_ok=True)
    rng, rows = np.random.default_rng(0), []
    for number, (split, labeled) in enumerate(roles(*counts)):
        voxels, mask = scan(rng, kind)
        grid = Grid(mask.shape, np.diag([*kind.spacing[::-1], 1.0])[:, [2, 1, 0, 3]])
        names = [f"{number}_{name}.mha" for name in (*CHANNELS, "mask")]
        for name, volume in zip(names, [*voxels, *[mask] * labeled], strict=False):
            write_volume(folder / name, volume, grid)
        rows.append([f"scan_{number}", split, *names[:-1], names[-1] * labeled])
    write_csv(folder / "cases.csv", ["id", "split", *(f"image_{name}" for name in CHANNELS), "mask"], rows)


if __name__ == "__main__":
    write_set(Path(sys.argv[2]), KINDS[sys.argv[1]])
