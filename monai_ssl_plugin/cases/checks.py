"""What can be known to be wrong with a case from its files' headers."""

from collections import Counter
from dataclasses import replace

import numpy as np

from monai_ssl_plugin.cases.case import Case
from monai_ssl_plugin.errors import InputError
from monai_ssl_plugin.formats.annotations import FRAMES, to_lps
from monai_ssl_plugin.formats.header import Header
from monai_ssl_plugin.formats.images import read_header
from monai_ssl_plugin.formats.marks import Marks
from monai_ssl_plugin.formats.masks import read_mask


def read_headers(case: Case) -> None:
    case.headers = {name: read_header(path) for name, path in case.images.items()}


def read_lesions(case: Case) -> None:
    """Read a scan's headers, and bring its lesions into LPS. Once all cases have had it, call ``settle_classes``."""
    read_headers(case)
    if any(header.grid is None for header in case.headers.values()):
        raise InputError("detection needs a 3D scan, but this image is 2D")
    if not (case.mask and case.legend):
        _place_annotations(case)
        return
    case.mask_header = read_header(case.mask)
    mask = read_mask(case.mask, case.mask_header, case.legend.channels)
    # Slicer places a segmentation in the patient. Any other mask has its scan's voxels, in whatever order.
    if not mask.from_slicer and not (mask.grid and mask.grid.upright().matches(case.grid.upright())):
        check_mask(case.mask_header, case.header)
    lesions, case.excluded = case.legend.marks(mask)
    if not case.grid.contains(lesions.centers).all():
        raise InputError("its mask has a segment outside its image")
    case.lesions = lesions


def repeated_ids(cases: list[Case]) -> list[str]:
    counts = Counter(case.id for case in cases)
    return [f"case '{name}': {count} cases have this id" for name, count in counts.items() if count > 1]


def similar_classes(cases: list[Case]) -> list[str]:
    """Classes that differ only in letter case are nearly always one class, typed twice."""
    spellings: dict[str, dict[str, str]] = {}
    for case in cases:
        for name in case.classes:
            spellings.setdefault(name.casefold(), {}).setdefault(name, f"'{name}' (case '{case.id}')")
    return [f"one class is spelled {' and '.join(names.values())}" for names in spellings.values() if len(names) > 1]


def describe(failures: dict[str, str]) -> list[str]:
    return [f"case '{name}': {cause}" for name, cause in failures.items()]


def check_mask(mask: Header, image: Header) -> None:
    if mask.shape != image.shape:
        raise InputError(f"its mask has {mask.shape[::-1]} voxels, but its image has {image.shape[::-1]}")
    if mask.grid and image.grid and not mask.grid.matches(image.grid):
        raise InputError("its mask and its image differ in origin, spacing or direction")


def _place_annotations(case: Case) -> None:
    grid, written, frame = case.grid, case.lesions.centers, case.frame
    if not ((case.lesions.sizes > 0) & (case.lesions.sizes < 2 * grid.extent.max())).all():
        raise InputError("a lesion's size must be above 0 and fit its scan. Give centers and sizes, in millimeters")
    inside = grid.contains(to_lps(written, frame, grid))
    if not inside.all():
        fitting = [other for other in FRAMES if grid.contains(to_lps(written, other, grid)).all()]
        hint = f" It would fit with --frame {fitting[0]}." if fitting else ""
        point = ", ".join(f"{value:g}" for value in written[np.argmin(inside)])
        raise InputError(f"the lesion at ({point}) is outside its scan, read as {frame}.{hint}")

    def placed(marks: Marks) -> Marks:
        return replace(marks, centers=to_lps(marks.centers, frame, grid)) if len(marks) else marks

    case.lesions, case.excluded, case.frame = placed(case.lesions), placed(case.excluded), "LPS"
