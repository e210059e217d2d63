"""A small generated data set, for demos and tests. It says nothing about real accuracy."""

from pathlib import Path

import numpy as np

from monai_ssl_plugin.cases.generated import roles, spotted_picture
from monai_ssl_plugin.files import write_csv


def generate_classification(folder: Path) -> None:
    (folder / "images").mkdir(parents=True, exist_ok=True)
    rng, cases = np.random.default_rng(0), []
    for number, (split, labeled) in enumerate(roles(18, 48, 15, 24)):
        image = f"images/generated_{number:03d}.png"
        spotted_picture(rng, number % 3, (1, 0.8, 0.7)).save(folder / image)
        cases.append([image, split, ("fine", "medium", "coarse")[number % 3] if labeled else ""])
    write_csv(folder / "cases.csv", ["image", "split", "label"], cases)
