"""Tables of lesions and detections, in LUNA16's form."""

from array import array
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Literal

import numpy as np

from monai_ssl_plugin.errors import InputError
from monai_ssl_plugin.formats.grid import Grid
from monai_ssl_plugin.formats.labels import read_classes
from monai_ssl_plugin.formats.marks import DEFAULT_LABEL, Frame, Marks
from monai_ssl_plugin.formats.tables import Row, Table

Kind = Literal["lesions", "excluded", "detections"]
FRAMES: tuple[Frame, ...] = ("LPS", "RAS", "voxel")
CENTER, SIZE = ("coordX", "coordY", "coordZ"), ("sizeX", "sizeY", "sizeZ")
COLUMNS = ("seriesuid", *CENTER, *SIZE, "diameter_mm", "label")
UNKNOWN_DIAMETER = 10.0


def read_marks(path: Path, kind: Kind, problems: list[str]) -> dict[str, Marks]:
    """The marks of each scan, with their numbers as written."""
    return to_marks(rows_by_scan(marks_table(path, kind), problems), kind, problems)


def marks_table(path: Path, kind: Kind) -> Table:
    table = Table(path, "seriesuid|coordx|coordy|coordz|diametermm|size[xyz]|probability")
    table.require("seriesuid", *CENTER)
    if kind == "detections":
        table.require("probability")
    elif "diameter_mm" not in table:
        table.require(*(SIZE if any(name in table for name in SIZE) else ["diameter_mm"]))
    return table


def rows_by_scan(table: Table, problems: list[str]) -> dict[str, list[Row]]:
    scans = defaultdict(list)
    for scan, row in zip(table.values("seriesuid"), table.rows, strict=True):
        scans[scan].append(row)
    problems += [f"{row.place}: seriesuid is empty. Name the scan on every row" for row in scans.pop("", [])]
    return dict(scans)


def to_marks(scans: Mapping[str, list[Row]], kind: Kind, problems: list[str]) -> dict[str, Marks]:
    """A row with a problem is noted and left out."""
    if not scans:
        return {}
    typed = {row["label"] for rows in scans.values() for row in rows}
    name = next(iter(scans.values()))[0].table.path.name
    classes = read_classes(sorted(typed), name) if kind == "lesions" else {label: label for label in typed}
    has_classes = kind == "lesions" and any(classes.values())
    labels: list[str] = []
    numbers, spans = array("d"), {}
    for scan, rows in scans.items():
        start = len(labels)
        for row in rows:
            try:
                if not (label := classes[row["label"]]) and has_classes:
                    cause = f"'{row['label']}' is no class" if row["label"] else "is empty"
                    raise InputError(f"{row.place}: the label {cause}, though other rows have one")
                score = row.number("probability") if kind == "detections" else 1.0
                numbers.extend([*map(row.number, CENTER), *_size(row, kind), score])
                labels.append(label or DEFAULT_LABEL)
            except InputError as error:
                problems.append(f"case '{scan}': {error}")
        if len(labels) > start:
            spans[scan] = slice(start, len(labels))
    # Slicing one set of arrays is several times as fast as building a set for each scan.
    columns = np.array(numbers, float).reshape(-1, 7)
    marks = Marks.of(columns[:, :3], columns[:, 3:6], labels, columns[:, 6])
    return {scan: marks[span] for scan, span in spans.items()}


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
        return grid.stored_to_world(centers[:, ::-1] + 0.5)
    return centers * [-1, -1, 1] if frame == "RAS" else centers
