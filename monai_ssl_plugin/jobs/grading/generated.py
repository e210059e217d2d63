"""Generated data sets, for demos and tests. They say nothing about real accuracy."""

from pathlib import Path

import numpy as np
from PIL import Image
from scipy.ndimage import gaussian_filter

from monai_ssl_plugin.cases.case import MODALITIES
from monai_ssl_plugin.cases.generated import roles, spotted_picture
from monai_ssl_plugin.files import write_csv

SIDE = 64


def generate_grading(folder: Path) -> None:
    """Of five training cases, one lacks radiology and one lacks pathology."""
    (folder / "images").mkdir(parents=True, exist_ok=True)
    rng, cases = np.random.default_rng(0), []
    for number, (split, labeled) in enumerate(roles(45, 15, 15, 24)):
        name, paths = f"generated_{number:02d}", []
        for side, tint in enumerate([(1, 1, 1), (0.9, 0.5, 0.9)]):
            paths.append("" if split == "train" and number % 5 == side else f"images/{name}_{MODALITIES[side]}.png")
            if paths[-1]:
                spotted_picture(rng, number % 3, tint).save(folder / paths[-1])
        cases.append([name, *paths, split, f"G{number % 3 + 1}" * labeled])
    write_csv(folder / "cases.csv", ["id", *MODALITIES, "split", "label"], cases)


def generate_complementary(folder: str | Path, train: int = 300, val: int = 300, test: int = 1000) -> None:
    """Complete patients whose grade needs both modalities.

    A patient has two traits with a correlation of 0.5, and the grade is the third in which their sum falls. Radiology
    shows the first as a lesion's size, and pathology the second as the coarseness of spots. The lesion's own texture
    is a faint trace of the second.
    """
    folder = Path(folder)
    (folder / "images").mkdir(parents=True, exist_ok=True)
    rng, cases = np.random.default_rng(0), []
    for number, (split, _) in enumerate(roles(train, 0, val, test)):
        size, grain = rng.multivariate_normal([0, 0], [[1, 0.5], [0.5, 1]]).clip(-2.5, 2.5)
        distance = np.hypot(*(np.indices((SIDE, SIDE)) - rng.normal(SIDE / 2, 3, (2, 1, 1))))
        lesion = 0.3 + (distance < 17 * 1.2**size) * (0.3 + 0.1 * _spots(rng, grain))
        tissue = (0.35 + 0.45 * _spots(rng, grain))[..., None] * (0.9, 0.5, 0.9)
        paths = [f"images/generated_{number:04d}_{modality}.png" for modality in MODALITIES]
        for path, pixels in zip(paths, (lesion, tissue), strict=True):
            noisy = (pixels + rng.normal(0, 0.06, pixels.shape)).clip(0, 1)
            Image.fromarray((noisy * 255).astype(np.uint8)).save(folder / path)
        cases.append([f"generated_{number:04d}", *paths, split, f"G{np.digitize(size + grain, [-0.75, 0.75]) + 1}"])
    write_csv(folder / "cases.csv", ["id", *MODALITIES, "split", "label"], cases)


def _spots(rng: np.random.Generator, grain: float) -> np.ndarray:
    pattern = gaussian_filter(rng.normal(size=(SIDE, SIDE)), 1.6 * 1.4**grain, mode="wrap")
    return pattern > pattern.std() / 2
