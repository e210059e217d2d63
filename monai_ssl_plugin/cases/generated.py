"""Small generated data sets, for demos and tests. They say nothing about real accuracy."""

from pathlib import Path

import numpy as np
from PIL import Image
from scipy.ndimage import gaussian_filter

from monai_ssl_plugin.cases.annotations import CENTER
from monai_ssl_plugin.cases.case import MODALITIES
from monai_ssl_plugin.cases.grid import Grid
from monai_ssl_plugin.cases.volumes import write_volume
from monai_ssl_plugin.files import write_csv


def _roles(labeled: int, unlabeled: int, val: int, test: int) -> list[tuple[str, bool]]:
    return (
        [("train", True)] * labeled + [("train", False)] * unlabeled + [("val", True)] * val + [("test", True)] * test
    )


def generate_detection(folder: Path) -> None:
    """CT-like scans with balls to find, among rods that look like them in any one slice."""
    (folder / "images").mkdir(parents=True, exist_ok=True)
    rng, cases, lesions = np.random.default_rng(0), [], []
    for number, (split, labeled) in enumerate(_roles(6, 12, 4, 8)):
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


def _spots(rng: np.random.Generator, kind: int, tint: tuple[float, float, float]) -> Image.Image:
    """A noisy picture whose spots are larger and fewer for a higher ``kind``."""
    pattern = gaussian_filter(rng.normal(size=(48, 48)), 0.8 * 2**kind, mode="wrap")
    pixels = (0.35 + 0.45 * (pattern > pattern.std() / 2))[..., None] * tint + rng.normal(0, 0.05, (48, 48, 3))
    return Image.fromarray((pixels.clip(0, 1) * 255).astype(np.uint8))


def generate_classification(folder: Path) -> None:
    (folder / "images").mkdir(parents=True, exist_ok=True)
    rng, cases = np.random.default_rng(0), []
    for number, (split, labeled) in enumerate(_roles(18, 48, 15, 24)):
        image = f"images/generated_{number:03d}.png"
        _spots(rng, number % 3, (1, 0.8, 0.7)).save(folder / image)
        cases.append([image, split, ("fine", "medium", "coarse")[number % 3] if labeled else ""])
    write_csv(folder / "cases.csv", ["image", "split", "label"], cases)


def generate_grading(folder: Path) -> None:
    """Of five training cases, one lacks radiology and one lacks pathology."""
    (folder / "images").mkdir(parents=True, exist_ok=True)
    rng, cases = np.random.default_rng(0), []
    for number, (split, _) in enumerate(_roles(45, 0, 15, 24)):
        name, paths = f"generated_{number:02d}", []
        for side, tint in enumerate([(1, 1, 1), (0.9, 0.5, 0.9)]):
            paths.append("" if split == "train" and number % 5 == side else f"images/{name}_{MODALITIES[side]}.png")
            if paths[-1]:
                _spots(rng, number % 3, tint).save(folder / paths[-1])
        cases.append([name, *paths, split, f"G{number % 3 + 1}"])
    write_csv(folder / "cases.csv", ["id", *MODALITIES, "split", "label"], cases)


GENERATORS = {"detection": generate_detection, "classification": generate_classification, "grading": generate_grading}
