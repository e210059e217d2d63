"""Lesions from a mask, and a mask from lesions."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from monai_ssl_plugin.errors import InputError
from monai_ssl_plugin.formats.grid import Grid
from monai_ssl_plugin.formats.marks import DEFAULT_LABEL, NO_MARKS, Marks
from monai_ssl_plugin.formats.masks import MAX_SEGMENTS, Mask, Segment, union
from monai_ssl_plugin.formats.regions import Region, covering_boxes

MAX_IGNORED_BOXES = 32
SLICER_DEFAULT_NAME = re.compile(r"(Segment([ _]\d+)*)?")


@dataclass(frozen=True)
class MaskLegend:
    """What a mask's values mean."""

    names: Sequence[tuple[str, tuple[int, ...]]] | None = None
    """Each class with its values, which classes may share. Without it, a segment's name or value is its class."""
    instances: bool = False
    """Each value is one lesion. Otherwise each connected part of a class is one."""
    classes: tuple[str, ...] = ()
    """The data set's own order of its classes, which exported predictions keep."""
    ignore: int | None = None
    """The value of the voxels that are neither lesion nor background."""

    @classmethod
    def described(cls, description: dict[str, Any]) -> MaskLegend:
        """From a ``dataset.json``. The Decathlon and nnU-Net 1 name each value; nnU-Net 2 gives each name its own."""
        labels = description.get("labels", {})
        if not labels:
            return cls()
        by_value = all(key.isdecimal() for key in labels)
        names, ignore = [], None
        for name, given in [(str(name), key) for key, name in labels.items()] if by_value else labels.items():
            values = tuple(sorted({int(value) for value in (given if isinstance(given, list) else [given])} - {0}))
            if name == "ignore":
                (ignore,) = values
            elif values:
                names.append((name, values))
        return cls(sorted(names, key=lambda pair: pair[1][0]), ignore=ignore)

    @property
    def values(self) -> set[int]:
        """Those that it explains, with the background."""
        return {0, self.ignore or 0, *(value for _, values in self.names or () for value in values)}

    @property
    def channels(self) -> int | None:
        """Of a one-hot mask that has a background channel, if the legend tells."""
        return None if self.names is None else max(self.values) + 1

    def lesions(self, mask: Mask) -> list[tuple[str, Segment]]:
        """Each lesion's class and voxels."""
        lesions: list[tuple[str, Segment]] = []
        for name, segment in self._classes(mask):
            lesions += [(name, part) for part in ([segment] if self.instances else segment.parts())]
            if len(lesions) > MAX_SEGMENTS:
                raise InputError(f"its mask has more than the limit of {MAX_SEGMENTS:,} lesions. Is it a mask?")
        return lesions

    def marks(self, mask: Mask) -> tuple[Marks, Marks]:
        """The lesions, and the ignored region."""
        assert mask.grid is not None
        lesions = self.lesions(mask)
        boxes = np.array([part.box for _, part in lesions], float).reshape(-1, 6)
        marks = Marks.in_grid(boxes, mask.grid, [name for name, _ in lesions])
        ignored = [segment for segment in self.valued(mask) if segment.value == self.ignore]
        if not ignored:
            return marks, NO_MARKS
        whole, inside = union(ignored), np.zeros(mask.grid.shape, bool)
        inside[whole.slices] = whole.inside
        if any(_is_cross_section(part, inside) for _, part in lesions):
            raise InputError("a lesion is drawn on one slice between ignored ones, so its box is unknown")
        return marks, replace(Marks.in_grid(_cover(whole), mask.grid), region=Region.of(inside, mask.grid))

    def _classes(self, mask: Mask) -> Iterator[tuple[str, Segment]]:
        if self.names is None:
            yield from ((_own_class(segment), segment) for segment in mask.segments)
            return
        by_value: dict[int, list[Segment]] = {}
        for segment in self.valued(mask):
            by_value.setdefault(segment.value, []).append(segment)
        if unknown := by_value.keys() - self.values:
            raise InputError(f"its mask has the value {min(unknown)}, which the data set doesn't name")
        for name, values in self.names:
            members = [segment for value in values for segment in by_value.get(value, ())]
            yield from ((name, s) for s in ([union(members)] if len(values) > 1 and members else members))

    def valued(self, mask: Mask) -> list[Segment]:
        """Slicer hands out values in the order of drawing, and anew in each layer, so a segment's name comes first."""
        if self.names is None or self.instances or not mask.from_slicer:
            return mask.segments
        known = {name.casefold(): values[0] for name, values in self.names if len(values) == 1}
        known |= {"ignore": self.ignore} if self.ignore else {}
        named = {s: known[s.name.casefold()] for s in mask.segments if s.name and s.name.casefold() in known}
        keeps_values = mask.layers == 1 and all(segment.value == value for segment, value in named.items())
        for segment in mask.segments:
            if segment in named or keeps_values:
                continue
            if len(self.values) > 2 or _own_class(segment) != DEFAULT_LABEL:
                raise InputError(f"its mask's segment '{segment.name or segment.value}' is not a label of the data set")
            named[segment] = max(self.values)
        return [replace(segment, value=named.get(segment, segment.value)) for segment in mask.segments]


def _own_class(segment: Segment) -> str:
    if segment.name is None:
        return str(segment.value)
    return DEFAULT_LABEL if SLICER_DEFAULT_NAME.fullmatch(segment.name) else segment.name


def _is_cross_section(lesion: Segment, ignored: np.ndarray) -> bool:
    """Is it one voxel thick, with only ignored voxels on both its faces?"""
    for axis, step in enumerate(np.eye(3, dtype=int)):
        if lesion.inside.shape[axis] == 1 < lesion.inside.size and 0 < lesion.start[axis] < ignored.shape[axis] - 1:
            faces = [replace(lesion, start=lesion.start + shift).slices for shift in (-step, step)]
            if all(ignored[face][lesion.inside].all() for face in faces):
                return True
    return False


def _cover(region: Segment) -> np.ndarray:
    """Training takes boxes, and each costs time in every patch that it touches."""
    parts = region.parts()
    volumes = np.array([part.inside.size for part in parts])
    limits = np.ceil(MAX_IGNORED_BOXES * volumes / volumes.sum()).astype(int)
    boxes = [covering_boxes(p.inside, limit) + np.tile(p.start, 2) for p, limit in zip(parts, limits, strict=True)]
    return np.concatenate(boxes).astype(float)


def _ellipsoid(shape: np.ndarray) -> np.ndarray:
    offsets = [(np.abs(np.arange(n) + 0.5 - n / 2) - 0.5).clip(0) / (n / 2) for n in shape]
    return np.asarray(sum(offset**2 for offset in np.ix_(*offsets))) < 1


def instance_mask(lesions: Marks, grid: Grid, drawn: Sequence[Segment] = ()) -> tuple[np.ndarray, Marks]:
    """A mask whose values count from 1 with no gap, and the lesion of each value.

    A lesion has the shape in ``drawn`` that has its box, or else is the ellipsoid that touches all the box's sides.
    Small ones lie on top, and one that others hide wholly gets no value.
    """
    mask = np.zeros(grid.shape, np.uint16)
    boxes, shapes = np.rint(lesions.boxes(grid)).astype(int), {tuple(s.box): s.inside for s in drawn}
    kept = np.zeros(len(lesions), bool)
    for k in np.argsort(lesions.sizes.prod(1), kind="stable"):
        low = boxes[k, :3].clip(0, np.subtract(grid.shape, 1))
        high = boxes[k, 3:].clip(low + 1, grid.shape)
        inside = shapes[box] if (box := (*low, *high)) in shapes else _ellipsoid(high - low)
        view = mask[tuple(map(slice, low, high))]
        free = inside & (view == 0)
        view[free], kept[k] = k + 1, free.any()
    return (mask if kept.all() else np.r_[0, kept.cumsum()].astype(np.uint16)[mask]), lesions[kept]
