"""A mask file as its segments, whether it holds a label map, one channel per class, or Slicer's layers."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
lazy import nibabel
lazy from scipy import ndimage

from monai_ssl_plugin.errors import InputError
from monai_ssl_plugin.formats import pictures
from monai_ssl_plugin.formats.drawings import read_drawing
from monai_ssl_plugin.formats.grid import Grid
from monai_ssl_plugin.formats.header import Header
from monai_ssl_plugin.formats.images import read_image
from monai_ssl_plugin.formats.segmentations import SlicerSegment, slicer_segments
from monai_ssl_plugin.formats.volumes import volume_header

MAX_MASK_VALUE = 2**16
MAX_SEGMENTS = 10_000
BINARY_VALUES = (1, 255)
# Stored numbers that reach this high are a writer's quantization of fractions, and not labels.
MAX_UNSCALED_VALUE = 99
# Of the voxels that the other channels leave, a class fills at most this share, and the background at least that.
CLASS_FILLS, BACKGROUND_FILLS = 0.5, 0.9


@dataclass(frozen=True, eq=False)
class Segment:
    """Some voxels of a mask, cropped to their box. A 2D mask is one slice."""

    value: int
    start: np.ndarray
    inside: np.ndarray
    name: str | None = None
    """What Slicer calls it."""

    @property
    def box(self) -> np.ndarray:
        return np.r_[self.start, self.start + self.inside.shape]

    @property
    def slices(self) -> tuple[slice, ...]:
        return tuple(map(slice, self.start, self.start + self.inside.shape))

    def parts(self) -> list[Segment]:
        """Its connected parts. Voxels that share a corner are connected."""
        numbers = ndimage.label(self.inside, np.ones((3,) * self.inside.ndim))[0]
        return [replace(self, start=self.start + part.start, inside=part.inside) for part in _by_value(numbers)]


@dataclass(frozen=True, eq=False)
class Mask:
    segments: list[Segment]
    grid: Grid | None
    """Its own: Slicer may crop a segmentation, or draw it on finer voxels than the scan's. None if it is 2D."""
    from_slicer: bool = False
    layers: int = 1


def read_mask(path: Path, header: Header, values: int | None = None) -> Mask:
    """
    Args:
        values: how many the data set has, with the background, if that is known.
    """
    listed = slicer_segments(path)
    is_picture = header.grid is None and path.name.lower().endswith(pictures.SUFFIXES)
    voxels = _whole_numbers(read_drawing(path) if is_picture else read_image(path), path)
    if listed is None:
        return Mask(list(_of_channels(voxels if header.grid else voxels[:, None], values)), header.grid)
    grid = volume_header(path)[0]  # a segmentation that is cropped to one slice is still 3D
    # Slicer saves a segmentation with nothing drawn as a single voxel.
    layers = list(voxels.reshape(-1, *grid.shape)) if max(grid.shape) > 1 else []
    return Mask(list(_of_layers(layers, listed)), grid, True, len(voxels))


def union(segments: Sequence[Segment]) -> Segment:
    boxes = np.array([segment.box for segment in segments])
    start = boxes[:, :3].min(0)
    inside = np.zeros(boxes[:, 3:].max(0) - start, bool)
    for segment in segments:
        inside[replace(segment, start=segment.start - start).slices] |= segment.inside
    return replace(segments[0], start=start, inside=inside)


def _by_value(voxels: np.ndarray) -> Iterator[Segment]:
    found = [(value, box) for value, box in enumerate(ndimage.find_objects(voxels), 1) if box]
    if len(found) > MAX_SEGMENTS:
        raise InputError(f"its mask has more than the limit of {MAX_SEGMENTS:,} lesions. Is it a mask?")
    for value, box in found:
        yield Segment(value, np.array([side.start for side in box]), voxels[box] == value)


def _of_channels(voxels: np.ndarray, values: int | None) -> Iterator[Segment]:
    top = voxels.max()
    if len(voxels) == 3 and top > 1 and (voxels[1:] == voxels[0]).all():
        voxels = voxels[:1]  # gray, saved as color
    segments = [(k, segment) for k, channel in enumerate(voxels) for segment in _by_value(channel)]
    if len(voxels) == 1 or top not in BINARY_VALUES or any(segment.value != top for _, segment in segments):
        yield from (segment for _, segment in segments)
        return
    by_count = {} if values is None else {values: 0, values - 1: None}
    background = by_count[len(voxels)] if len(voxels) in by_count else _background_channel(voxels)
    for k, segment in segments:
        if k != background:
            yield replace(segment, value=k if background == 0 else k + 1)


def _background_channel(voxels: np.ndarray) -> int | None:
    """The first or the last channel, if it fills what the others leave and shares no voxel with them."""
    corners = voxels[np.ix_(range(len(voxels)), *[[0, -1]] * (voxels.ndim - 1))]
    k = 0 if np.count_nonzero(corners[0]) >= np.count_nonzero(corners[-1]) else len(voxels) - 1
    others = (voxels[:-1] if k else voxels[1:]).any(0)
    filled = np.count_nonzero(voxels[k]) / max(others.size - np.count_nonzero(others), 1)
    if filled <= CLASS_FILLS or voxels[k][others].any():
        return None
    if filled < BACKGROUND_FILLS:
        raise InputError(f"channel {k} of its mask could be a class or the background. Save the mask as a label map")
    return k


def _of_layers(layers: Sequence[np.ndarray], listed: list[SlicerSegment]) -> Iterator[Segment]:
    names = {(segment.layer, segment.value): segment.name for segment in listed}
    for k, layer in enumerate(layers):
        if (k, None) in names:
            yield from (replace(found, value=k + 1, name=names[k, None]) for found in _by_value(layer.clip(max=1)))
        else:
            yield from (replace(found, name=names.get((k, found.value))) for found in _by_value(layer))


def _whole_numbers(voxels: np.ndarray, path: Path) -> np.ndarray:
    is_nifti, is_float = path.name.lower().endswith((".nii", ".nii.gz")), voxels.dtype.kind == "f"
    if is_nifti and is_float and voxels.min() > 0:
        # SPM's background is NaN, which an image's reader fills with the lowest value.
        blank = np.isnan(_nifti_array(path)).T
        voxels = np.where(blank.reshape(voxels.shape), 0, voxels) if blank.size == voxels.size else voxels
    labels = _rounded(voxels)
    if labels is None and is_nifti:
        # Some editors store the labels as they are, under a copy of the scan's slope and intercept.
        scale = _nifti_array(path)
        stored = _rounded((voxels - scale.inter) / scale.slope)
        labels = stored if stored is not None and stored.max() <= MAX_UNSCALED_VALUE else None
    if labels is None or (is_float and labels.min() > 0):
        raise InputError(
            f"its mask must hold whole numbers from 0, but has values from {voxels.min():g} to {voxels.max():g}"
        )
    return labels


def _nifti_array(path: Path) -> Any:
    try:
        return nibabel.load(path).dataobj  # type: ignore[attr-defined]
    except (nibabel.filebasedimages.ImageFileError, nibabel.spatialimages.HeaderDataError) as error:
        raise InputError(f"{path.name} has a faulty header ({error})") from error


def _rounded(voxels: np.ndarray) -> np.ndarray | None:
    """A scale factor leaves a label off by up to half a step of the stored type, which may have only 8 bits."""
    top = float(voxels.max())
    slack = min(abs(top) / 500 + 1e-4, 0.25)
    if not -slack <= voxels.min() <= top <= MAX_MASK_VALUE:
        return None
    if voxels.dtype.kind != "f":
        return voxels.view(np.uint8) if voxels.dtype == bool else voxels
    labels = np.rint(voxels).astype(np.min_scalar_type(round(top)))
    return labels if np.abs(voxels - labels).max() <= slack else None
