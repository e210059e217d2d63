"""A small generated data set, for demos and tests. It says nothing about real accuracy."""

from pathlib import Path

import numpy as np
from scipy.ndimage import gaussian_filter

from monai_ssl_plugin.cases.generated import roles
from monai_ssl_plugin.files import write_csv
from monai_ssl_plugin.formats.annotations import CENTER
from monai_ssl_plugin.formats.grid import Grid
from monai_ssl_plugin.formats.volumes import write_volume


def generate_detection(folder: Path) -> None:
    """CT-like scans with balls to find, among rods that look like them in any one slice."""
    (folder / "images").mkdir(parents=True, exist_ok=True)
    rng, cases, lesions = np.random.default_rng(0), [], []
    for number, (split, labeled) in enumerate(roles(6, 12, 4, 15)):
        name, affine = f"generated_{number:02d}", np.eye(4)
        affine[:3] = np.c_[np.diag([1.0, 1.0, 1.25])[:, ::-1], rng.uniform(-200, 100, 3)]
        grid = Grid((32, 48, 48), affine)
        points = grid.to_world(np.moveaxis(np.indices(grid.shape), 0, -1) + 0.5)
        solid = np.zeros(grid.shape, bool)
        for _ in range(4):
            offsets, direction = points - grid.to_world(rng.uniform(0, grid.shape)), rng.normal(size=3)
            solid |= np.linalg.norm(np.cross(offsets, direction / np.linalg.norm(direction)), axis=-1) < rng.uniform(
                1, 2
            )
        for half in range((number + 1) % 3):
            center, diameter = (
                grid.to_world(rng.uniform(6, (26, 42, 18)) + np.array([0, 0, 24 * half])),
                rng.uniform(5, 11),
            )
            solid |= np.linalg.norm(points - center, axis=-1) < diameter / 2
            lesions += [[name, *center.round(2), round(diameter, 2)]] * labeled
        voxels = gaussian_filter(solid * 850.0, 0.6) - 850 + rng.normal(0, 40, grid.shape)
        write_volume(folder / f"images/{name}.mha", voxels.astype(np.int16), grid)
        cases.append([name, f"images/{name}.mha", split, "yes" if labeled else "no"])
    write_csv(folder / "annotations.csv", ["seriesuid", *CENTER, "diameter_mm"], lesions)
    write_csv(folder / "cases.csv", ["id", "image", "split", "labeled"], cases)
