"""A small generated data set, for demos and tests. It says nothing about real accuracy."""

from pathlib import Path

import numpy as np

from monai_ssl_plugin.cases.case import MODALITIES
from monai_ssl_plugin.cases.generated import roles, spotted_picture
from monai_ssl_plugin.files import write_csv


def generate_grading(folder: Path) -> None:
    """Of five training cases, one lacks radiology and one lacks pathology."""
    (folder / "images").mkdir(parents=True, exist_ok=True)
    rng, cases = np.random.default_rng(0), []
    for number, (split, _) in enumerate(roles(45, 0, 15, 24)):
        name, paths = f"generated_{number:02d}", []
        for side, tint in enumerate([(1, 1, 1), (0.9, 0.5, 0.9)]):
            paths.append("" if split == "train" and number % 5 == side else f"images/{name}_{MODALITIES[side]}.png")
            if paths[-1]:
                spotted_picture(rng, number % 3, tint).save(folder / paths[-1])
        cases.append([name, *paths, split, f"G{number % 3 + 1}"])
    write_csv(folder / "cases.csv", ["id", *MODALITIES, "split", "label"], cases)
