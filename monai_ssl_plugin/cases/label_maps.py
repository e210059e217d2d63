"""A case's mask as a class for each voxel of its image."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import count
from typing import NamedTuple

import numpy as np

from monai_ssl_plugin.cases.case import Case, are_numbers
from monai_ssl_plugin.cases.checks import check_mask
from monai_ssl_plugin.cases.masks import MaskLegend
from monai_ssl_plugin.errors import InputError
from monai_ssl_plugin.formats.grid import Grid, regridded
from monai_ssl_plugin.formats.images import read_header
from monai_ssl_plugin.formats.masks import BINARY_VALUES, Mask, Segment, read_mask

IGNORED = 255
MAX_CLASSES = 254
MOST_OUTSIDE = 0.05
PLACED_VOXELS = 1000
# Slicer numbers new segments, and calls the values of a plain label map so.
NUMBERED_SEGMENT = re.compile(r"(?:Segment[ _])?([1-9]\d{0,3})")


class OwnLegend(MaskLegend):
    """The names and values that one mask has, in a data set with no legend. ``settle_legend`` replaces it."""


class _Named(NamedTuple):
    name: str
    value: int


def voxel_grid(case: Case) -> Grid:
    """The image's grid. A picture is one slice of unit pixels, as ITK and Slicer place it."""
    return case.header.grid or Grid.of_centers((1, *case.header.shape), np.eye(3), np.zeros(3))


def read_classes(case: Case) -> None:
    """Check a case's mask against its image, and note its classes. Then call ``settle_legend`` on all cases."""
    assert case.mask and case.legend
    case.mask_header = read_header(case.mask)
    mask = _read(case)
    if len(mask.segments) > MAX_CLASSES:
        raise InputError(f"its mask has {len(mask.segments)} values, above the limit of {MAX_CLASSES}. Is it a mask?")
    _check_place(case, mask)
    if case.legend.names is None:
        case.legend = OwnLegend([(_own_name(segment), (segment.value,)) for segment in mask.segments])
        return
    values = {segment.value for segment in _valued(mask, case.legend)}
    if unknown := values - case.legend.values:
        raise InputError(f"its mask has the value {min(unknown)}, which the data set doesn't name")
    case.labels = tuple(name for name, members in case.legend.names if values.intersection(members))


def settle_legend(cases: Sequence[Case]) -> None:
    """Give one legend to the masks that have none."""
    found = {
        case: [_Named(name, value) for name, (value,) in case.legend.names or ()]
        for case in cases
        if isinstance(case.legend, OwnLegend)
    }
    everywhere = Counter(entry for entries in found.values() for entry in entries if entry.name != "ignore")
    if _are_binary(list(found.values())):
        name = everywhere.most_common(1)[0][0].name
        for case, entries in found.items():
            case.legend = MaskLegend([(name, (int(entries[0].name if entries else name),))])
            case.labels = (name,) * bool(entries)
        return
    values = _common_values(everywhere)
    if len(values) > MAX_CLASSES:
        raise InputError(f"the masks have {len(values)} classes, above the limit of {MAX_CLASSES}")
    has_ignore = any(entry.name == "ignore" for entries in found.values() for entry in entries)
    names = [(name, (value,)) for name, value in sorted(values.items(), key=lambda pair: pair[1])]
    legend = MaskLegend(names, ignore=max(values.values(), default=0) + 1 if has_ignore else None)
    for case, entries in found.items():
        present = {entry.name.casefold() for entry in entries}
        case.legend = legend
        case.labels = tuple(name for name, (value,) in names if present & {name.casefold(), str(value)})


def label_map(case: Case, indices: Mapping[int, int]) -> np.ndarray:
    """``(Z, Y, X)`` on ``voxel_grid(case)``. Where segments overlap, the smaller one lies on top.

    Args:
        indices: what each of the legend's values becomes. Any other is background, and ``ignore`` is ``IGNORED``.
    """
    assert case.legend
    mask, wanted, indices = _read(case), voxel_grid(case), {**indices, case.legend.ignore or 0: IGNORED}
    own = mask.grid or wanted
    # Resampling pads with the lowest value, which a mask that fills its box doesn't have.
    border = int(not own.matches(wanted))
    labels = np.zeros(np.add(own.shape, 2 * border), np.uint8)
    for segment in sorted(_valued(mask, case.legend), key=lambda segment: -np.count_nonzero(segment.inside)):
        if segment.value in indices:
            labels[replace(segment, start=segment.start + border).slices][segment.inside] = indices[segment.value]
    if not border:
        return labels
    affine = own.affine.copy()
    affine[:3, 3] = own.to_world(np.full(3, -border))
    return regridded(labels, Grid(labels.shape, affine), wanted, 0)


def _read(case: Case) -> Mask:
    assert case.mask and case.mask_header and case.legend
    mask = read_mask(case.mask, case.mask_header, case.legend.channels)
    # A 2D image has no place in the patient, so a mask with its pixels is its own.
    return (
        replace(mask, grid=None) if case.header.grid is None and case.mask_header.shape == case.header.shape else mask
    )


def _valued(mask: Mask, legend: MaskLegend) -> list[Segment]:
    values = sorted(legend.values - {0})
    numbered = [(f"{stem}{value}", (value,)) for value in values for stem in ("", "Segment_", "Segment ")]
    return replace(legend, names=[*numbered, *(legend.names or ())]).valued(mask)


def _own_name(segment: Segment) -> str:
    if not segment.name or segment.name == "Segment":
        return str(segment.value)
    if segment.name.casefold() == "ignore":
        return "ignore"
    return match[1] if (match := NUMBERED_SEGMENT.fullmatch(segment.name)) else segment.name


def _check_place(case: Case, mask: Mask) -> None:
    assert case.mask_header
    image = voxel_grid(case)
    if mask.grid is None or (case.header.grid is None and not mask.from_slicer):
        check_mask(case.mask_header, case.header)
        return
    if mask.grid.matches(image) or (mask.from_slicer and not mask.segments):
        return
    is_bare = np.allclose(mask.grid.to_world(np.full(3, 0.5)), 0) and np.allclose(mask.grid.spacing, 1)
    if is_bare and mask.grid.shape == image.shape:
        raise InputError("its mask has its image's voxels, but no origin or spacing. Give it the image's header")
    samples = [np.argwhere(segment.inside) + segment.start + 0.5 for segment in mask.segments]
    for points in samples or [np.divide([mask.grid.shape], 2)]:
        inside = image.contains(mask.grid.to_world(points[:: max(1, len(points) // PLACED_VOXELS)]))
        if 1 - inside.mean() > MOST_OUTSIDE:
            raise InputError("its mask lies outside its image, by their origins and directions")


def _are_binary(masks: list[list[_Named]]) -> bool:
    """Tools differ in whether the one class of a mask is 1 or 255."""
    binary = [str(value) for value in BINARY_VALUES]
    return any(masks) and all(not mask or (len(mask) == 1 and mask[0].name in binary) for mask in masks)


def _common_values(everywhere: Counter[_Named]) -> dict[str, int]:
    """A number is its own value. A name keeps the value that it has most often, if no other took it."""
    numbers = {entry.name: int(entry.name) for entry in everywhere if are_numbers([entry.name])}
    named = [entry for entry, _ in everywhere.most_common() if entry.name not in numbers]
    values: dict[str, int] = {}
    for name, value in named:
        if name.casefold() not in map(str.casefold, values):
            values[name] = next(free for free in count(value) if free not in values.values())
    is_steady = len(named) == len(values) and all(values[name] == value for name, value in named)
    if values and numbers and not (is_steady and set(numbers.values()) == set(values.values())):
        raise InputError(
            f"some masks name their segments ('{min(values)}') and some number them ({min(numbers.values())}). "
            'Say which is which in a dataset.json: {"labels": {"background": 0, "name": 1}}'
        )
    return values or numbers
