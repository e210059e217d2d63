"""``python -m benchmarks.scale [NAME ...]``: processor time and peak memory of whole commands as their input grows."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from monai_ssl_plugin.files import write_csv
from monai_ssl_plugin.formats.grid import Grid
from monai_ssl_plugin.formats.volumes import write_volume
from monai_ssl_plugin.jobs.registry import find_job

Commands = Iterator[tuple[str, list[Any]]]
TRAIN = [
    "monai.bundle",
    "run",
    f"--config_file={find_job('focalmix').folder}/configs/train.yaml",
    "--size=small",
    "--epochs=2",
]
TRAIN += ["--steps_per_epoch=10"]


def _write_scan(path: Path, size: tuple[int, int, int], number: int = 0, dtype: Any = np.int16) -> None:
    plane = np.random.default_rng(number).integers(-1000, 200, size[:2]).astype(dtype)
    write_volume(path, np.repeat(plane[None], size[2], 0), Grid(size[::-1], np.diag([0.7, 0.7, 1, 1])[:, [2, 1, 0, 3]]))


def _write_scans(folder: Path, count: int, labeled: int) -> None:
    for k in range(count):
        _write_scan(folder / f"{k}.nii.gz", (128, 128, 64), k)
    write_csv(folder / "cases.csv", ["image", "labeled"], ([f"{k}.nii.gz", int(k < labeled)] for k in range(count)))
    columns = ["seriesuid", "coordX", "coordY", "coordZ", "diameter_mm"]
    write_csv(folder / "annotations.csv", columns, ([k, 40, 40, 30, 8] for k in range(labeled)))


def _write_pictures(folder: Path, count: int, labeled: int) -> None:
    rng, rows = np.random.default_rng(0), [[f"images/{k}.png", k % 7 if k < labeled else ""] for k in range(count)]
    (folder / "images").mkdir()
    for name, _ in rows:
        Image.fromarray(rng.integers(255, size=(32, 32), dtype=np.uint8)).save(folder / f"{name}", compress_level=1)
    write_csv(folder / "cases.csv", ["image", "label"], rows)


def check_rows(folder: Path) -> Commands:
    _write_pictures(folder, 200_000, 200_000)
    yield "check, 200,000 images of 32x32", ["monai_ssl_plugin", "check", "."]


def many_pictures(folder: Path) -> Commands:
    _write_pictures(folder, 20_000, 200)
    train = ["monai.bundle", "run", f"--config_file={find_job('stsc').folder}/configs/train.yaml", "--size=tiny"]
    train += ["--dataset_dir=.", "--output_dir=run"]
    yield "imports alone", ["monai_ssl_plugin.api"]
    yield "up to the first step, 20,000 images of 32x32", [*train, "--run=$@train#trainer and None"]
    yield "train on them", [*train, "--epochs=1", "--steps_per_epoch=1"]
    yield "predict them", ["monai.bundle", "run", "--config_file=run/configs/inference.json", "--dataset_dir=."]


def check_scans(folder: Path) -> Commands:
    for count in (100, 1000):
        _write_scans(folder, count, count)
        yield f"check, {count:,} scans of 128x128x64", ["monai_ssl_plugin", "check", "."]


def growing_pool(folder: Path) -> Commands:
    for count in (50, 500):
        _write_scans(folder, count + 6, 6)
        yield (
            f"train, {count} unlabeled scans",
            [*TRAIN, "--dataset_dir=.", f"--output_dir=run{count}", "--scout_views=1"],
        )


def long_scan(folder: Path) -> Commands:
    yield "train, generated scans", [*TRAIN, "--output_dir=run"]
    for dtype in (np.int16, np.float32):
        _write_scan(folder / "long.nii", (512, 512, 1000), dtype=dtype)
        inference = ["monai.bundle", "run", "--config_file=run/configs/inference.json", "--dataset_dir=long.nii"]
        yield f"predict 512x512x1000, {np.dtype(dtype).name}", [*inference, "--test_views=2"]


def main() -> None:
    print("| command | processor, s | peak, MB |\n|---|---|---|")
    for work in (check_rows, many_pictures, check_scans, growing_pool, long_scan):
        if sys.argv[1:] and not any(name in work.__name__ for name in sys.argv[1:]):
            continue
        with tempfile.TemporaryDirectory() as folder:
            for title, words in work(Path(folder)):
                process = subprocess.Popen(
                    [sys.executable, "-m", *words], cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
                )
                _, status, usage = os.wait4(process.pid, 0)
                if status:
                    raise SystemExit(f"{title} failed")
                print(f"| {title} | {usage.ru_utime + usage.ru_stime:.1f} | {usage.ru_maxrss / 1024:.0f} |", flush=True)


if __name__ == "__main__":
    main()
