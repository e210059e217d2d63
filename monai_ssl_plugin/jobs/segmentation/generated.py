"""A small generated data set, for demos and tests. It says nothing about real accuracy."""

from pathlib import Path

import numpy as np
from scipy.ndimage import gaussian_filter

from monai_ssl_plugin.cases.generated import roles
from monai_ssl_plugin.files import write_csv, write_json
from monai_ssl_plugin.formats.grid import Grid
from monai_ssl_plugin.formats.volumes import write_volume


def generate_segmentation(folder: Path) -> None:
    """MR-like scans of a bright cavity in a gray wall, with a small bright ball that is neither."""
    rng, cases = np.random.default_rng(0), []
    for number, (split, labeled) in enumerate(roles(6, 8, 3, 10)):
        name = f"generated_{number:03d}"
        grid = Grid.of_centers((16, 24, 24), np.diag([1.5, 1.5, 2.0]), rng.uniform(-200, 100, 3))
        points = np.moveaxis(np.indices(grid.shape), 0, -1) + 0.5
        center = np.divide(grid.shape, 2) + rng.uniform(-2, 2, 3)
        radius = np.linalg.norm((points - center) * grid.spacing / rng.uniform(9, 13, 3), axis=-1)
        mask = (radius < 1).astype(np.uint8) + (radius < 0.65)
        ball = np.linalg.norm(points - grid.shape * rng.choice([0.12, 0.88], 3), axis=-1) < 2
        tissue = np.where(ball, 400.0, np.array([100.0, 250.0, 400.0])[mask])
        voxels = (gaussian_filter(tissue, 0.5) + rng.normal(0, 20, grid.shape)) * rng.uniform(0.5, 2)
        write_volume(folder / f"images/{name}.nii.gz", voxels.astype(np.int16), grid)
        if labeled:
            write_volume(folder / f"masks/{name}.nii.gz", mask, grid)
        cases.append([name, f"images/{name}.nii.gz", f"masks/{name}.nii.gz" * labeled, split])
    write_json(folder / "dataset.json", {"labels": {"background": 0, "wall": 1, "cavity": 2}})
    write_csv(folder / "cases.csv", ["id", "image", "mask", "split"], cases)
