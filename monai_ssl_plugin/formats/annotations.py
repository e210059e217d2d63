"""Tables of lesions and detections, in LUNA16's form."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Literal

import numpy as np

from monai_ssl_plugin.errors import InputError
from monai_ssl_plugin.files import write_csv
from monai_ssl_plugin.formats.grid import Grid
from monai_ssl_plugin.formats.marks import DEFAULT_LABEL, Frame, Marks
from monai_ssl_plugin.formats.tables import Row, Table

Kind = Literal["lesions", "excluded", "detections"]
FRAMES: tuple[Frame, ...] = ("LPS", "RAS", "voxel")
CENTER, SIZE = ("coordX", "coordY", "coordZ"), ("sizeX", "sizeY", "sizeZ")
UNKNOWN_DIAMETER = 10.0


def read_marks(path: Path, kind: Kind, problems: list[str], skip: Collection[str] = ()) -> dict[str, Marks]:
    """The marks of each scan, with their numbers as written. Rows of the scans in ``skip`` are not looked at."""
    table = Table(path, "seriesuid|coordx|coordy|coordz|diametermm|size[xyz]|probability")
    table.require("seriesuid", *CENTER)
    if kind == "detections":
        table.require("probability")
    elif "diameter_mm" not in table:
        table.require(*(SIZE if any(name in table for name in SIZE) else ["diameter_mm"]))
    has_classes = kind == "lesions" and any(row["label"] for row in table.rows if row["seriesuid"] not in skip)
    found = defaultdict(list)
    for row in table.rows:
        if (scan := row["seriesuid"]) in skip:
            continue
        try:
            if has_classes and not row["label"]:
                raise InputError(f"{row.place}: the label is empty, though other rows have one")
            score = row.number("probability") if kind == "detections" else 1.0
            center = [row.number(name) for name in CENTER]
            found[scan].append((center, _size(row, kind), row["label"] or DEFAULT_LABEL, score))
        except InputError as error:
            problems.append(f"case '{scan}': {error}")
    return {scan: Marks.of(*zip(*rows, strict=True)) for scan, rows in found.items()}


def _size(row: Row, kind: Kind) -> list[float]:
    if kind == "detections":
        return [0.0] * 3
    has_sides = row["sizeX"] or "diameter_mm" not in row.table
    size = [row.number(name) for name in SIZE] if has_sides else [row.number("diameter_mm")] * 3
    if kind == "excluded" and min(size) < 0:
        return [UNKNOWN_DIAMETER] * 3
    if min(size) <= 0 and kind == "lesions":
        raise InputError(f"{row.place}: a lesion's size must be above 0, got {min(size):g}")
    return size


def to_lps(centers: np.ndarray, frame: Frame, grid: Grid) -> np.ndarray:
    if frame == "voxel":
        return grid.to_world(centers[:, ::-1] + 0.5)
    return centers * [-1, -1, 1] if frame == "RAS" else centers


def write_detections(path: Path, scans: Iterable[tuple[str, Marks]]) -> None:
    rows = (
        [scan, *center, round(float(score), 6), label, *size]
        for scan, marks in scans
        for center, score, label, size in zip(
            marks.centers.round(3).tolist(), marks.scores, marks.labels, marks.lps_sizes.round(3).tolist(), strict=True
        )
    )
    write_csv(path, ["seriesuid", *CENTER, "probability", "label", *SIZE], rows)
