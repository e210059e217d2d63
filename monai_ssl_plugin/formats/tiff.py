"""TIFF stacks and TIFFs of more than 8 bits, through tifffile. Pillow reads one page, and 8 bits of a color."""

import io
from math import prod
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
lazy import tifffile

from monai_ssl_plugin.errors import InputError
from monai_ssl_plugin.formats.grid import Grid
from monai_ssl_plugin.formats.guards import check_size

MAGICS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
MILLIMETERS = {"m": 1e3, "cm": 10.0, "mm": 1.0, "nm": 1e-6, "inch": 25.4}
MILLIMETERS |= dict.fromkeys(("um", "µm", "\\u00B5m", "micron", "microns"), 1e-3)
WHITE_IS_ZERO, BLACK_IS_ZERO, RGB = 0, 1, 2
ORIENTATION_TAG = 274


class Tiff:
    def __init__(self, path: Path, content: bytes) -> None:
        self._file = tifffile.TiffFile(io.BytesIO(content))
        first, self._page = self._file.series[0], self._file.series[0].keyframe
        # A stack that was written page by page has a series for each. Smaller pages are thumbnails.
        self._parts = [part for part in self._file.series if part.shape == first.shape]
        others = [part for part in self._file.series if part.shape != first.shape and not part.keyframe.is_reduced]
        if not self._page.is_tiled and any(part.size > first.size / 2 for part in others):
            raise InputError(f"{path.name} has pages of different sizes. Save each image as its own file")
        _check_whole(self._file, self._parts)
        self._axes, sizes = "I" + first.axes, (len(self._parts), *first.shape)
        # Slices lie along Z, or else along the innermost axis that is not a channel. All others are channels.
        stacked = [at for at, axis in enumerate(self._axes) if axis not in "CSYX" and (sizes[at] > 1 or at == 0)]
        self._depth_axis = self._axes.index("Z") if "Z" in self._axes else stacked[-1]
        self.frames, self.shape = sizes[self._depth_axis], (self._page.imagelength, self._page.imagewidth)
        self._planes = prod(sizes) // (self.frames * prod(self.shape) * self._page.samplesperpixel)
        self._samples = self._page.samplesperpixel
        if any(self._page.extrasamples):  # transparency
            self._samples -= len(self._page.extrasamples)
        if self._page.photometric == RGB:
            self._samples = 3
        self.channels = self._planes * self._samples
        check_size(path, (self.frames, *self.shape), self.channels)
        self.orientation = int(self._page.tags.valueof(ORIENTATION_TAG, 1))
        has_bands = self._page.photometric == BLACK_IS_ZERO and self._samples > 1
        self.is_plain = self.frames == self._planes == 1 and self._page.bitspersample <= 8 and not has_bands
        """One page of at most 8 bits, which may be in any of the color spaces that Pillow converts."""

    def pixels(self) -> np.ndarray:
        """``(channels, frames, height, width)``. A palette's indices stay, since in a stack they are its values."""
        pixels, axes = np.stack([part.asarray(maxworkers=1) for part in self._parts]), self._axes
        if "S" in axes:
            pixels = pixels.take(range(self._samples), axes.index("S"))
        pixels = np.moveaxis(pixels, (self._depth_axis, axes.index("Y"), axes.index("X")), (-3, -2, -1))
        pixels = pixels.astype(np.uint8) if pixels.dtype == bool else pixels
        # ImageJ writes this for an inverted display, and leaves the values alone.
        if self._page.photometric == WHITE_IS_ZERO and pixels.dtype.kind == "u" and self.frames == 1:
            pixels = (1 << self._page.bitspersample) - 1 - pixels
        return pixels.reshape(self.channels, self.frames, *self.shape)

    def grid(self) -> Grid:
        return Grid.of_centers((self.frames, *self.shape), np.diag(self._spacing()), np.zeros(3))

    def _spacing(self) -> list[float]:
        """Along x, y and z. Only OME and ImageJ state the step between pages; without it, voxels are 1 mm cubes."""
        if self._file.is_ome:
            stated = next(ElementTree.fromstring(self._file.ome_metadata or "").iterfind(".//{*}Pixels")).attrib
            if all(f"PhysicalSize{axis}" in stated for axis in "XYZ"):
                units = (MILLIMETERS.get(stated.get(f"PhysicalSize{axis}Unit", "um"), 1.0) for axis in "XYZ")
                return [float(stated[f"PhysicalSize{axis}"]) * unit for axis, unit in zip("XYZ", units, strict=True)]
        if imagej := self._file.imagej_metadata:
            steps = [*(1 / (density or 1) for density in self._page.resolution), abs(imagej.get("spacing") or 1)]
            return [step * MILLIMETERS.get(imagej.get("unit", ""), 1.0) for step in steps]
        return [1.0] * 3


def _check_whole(file: Any, parts: list[Any]) -> None:
    """tifffile reads what is left of a stack that is cut short, and fills pages that are missing with zeros."""
    last, layout = file.pages[-1], file.tiff
    file.filehandle.seek(file.pages.next_page_offset)
    points_on = any(file.filehandle.read(layout.offsetsize))
    claimed = (file.imagej_metadata or {}).get("images", 0) * last.size
    if points_on or claimed > sum(part.size for part in parts) or any(None in list(part) for part in parts):
        raise EOFError("pages are missing")
