"""Whole slides: telling them from plain images, and reading tiles of tissue without loading the slide."""

import struct
from collections.abc import Iterator
from contextlib import contextmanager
from math import ceil
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from PIL import Image

from monai_ssl_plugin.errors import InputError, require_extra

SUFFIXES = (".svs", ".ndpi", ".mrxs", ".scn", ".bif", ".svslide")
THUMBNAIL_PIXELS = 4096**2
PROBES_PER_SIDE = 40
MIN_SATURATION = 18
MIN_TISSUE_SHARE = 0.5
# A resolution outside this range is an image writer's default, such as 72 dpi, and not a scanner's.
PLAUSIBLE_MPP = (0.05, 20.0)


def is_slide(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES or tiled_pixels(path) > 0


def tiled_pixels(path: Path) -> int:
    """The size of a tiled TIFF, and 0 for any other file."""
    if path.suffix.lower() not in (".tif", ".tiff"):
        return 0
    try:
        with tifffile.TiffFile(path) as file:
            page = file.pages.first
            return page.imagewidth * page.imagelength * page.is_tiled
    except OSError, ValueError, IndexError, struct.error:  # the reader of pictures will say why
        return 0


def slide_files(path: Path) -> list[Path]:
    return [path, *sorted(path.with_suffix("").glob("*"))] if path.suffix.lower() == ".mrxs" else [path]


@contextmanager
def _opened(path: Path) -> Iterator[tuple[Any, Any]]:
    openslide = require_extra("openslide", "slides")
    from monai.data import WSIReader  # this package is otherwise free of torch

    reader = WSIReader("openslide")
    try:
        with reader.read(str(path)) as slide:
            yield reader, slide
    except openslide.OpenSlideError as error:
        raise InputError(f"{path.name} is unreadable or cut short ({error})") from error


def slide_shape(path: Path) -> tuple[int, int]:
    with _opened(path) as (reader, slide):
        return reader.get_size(slide, 0)


def tissue_tiles(path: Path, count: int, size: int, mpp: float, assumed_mpp: float | None = None) -> list[np.ndarray]:
    """Up to ``count`` tiles, ``(3, about size, about size)``, each ``size * mpp`` microns wide, spread over the tissue.

    Args:
        assumed_mpp: microns per pixel for a slide that doesn't state its own.
    """
    with _opened(path) as (reader, slide):
        shape = np.array(reader.get_size(slide, 0))
        side = round(size * mpp / _microns_per_pixel(reader, slide, path, assumed_mpp))
        if side > shape.min():
            raise InputError(f"{path.name} is smaller than one tile of {size * mpp:g} microns. Lower tile_mpp")
        corners, shares = _tissue_shares(reader, slide, shape, side)
        if shares.max() < 0.02:
            raise InputError(f"no tissue was found in {path.name}")
        corners = corners[shares >= min(MIN_TISSUE_SHARE, shares.max() / 2)]
        level = slide.get_best_level_for_downsample(side / size * 1.01)
        length = max(1, round(side / reader.get_downsample_ratio(slide, level)))
        chosen = corners[np.unique(((np.arange(count) + 0.5) * len(corners) / count).astype(int))]
        return [reader.get_data(slide, tuple(corner), (length, length), level)[0] for corner in chosen.tolist()]


def _microns_per_pixel(reader: Any, slide: Any, path: Path, assumed: float | None) -> float:
    try:
        stated = float(np.mean(reader.get_mpp(slide, 0)))
    except ValueError:
        stated = 0.0
    if PLAUSIBLE_MPP[0] <= stated <= PLAUSIBLE_MPP[1]:
        return stated
    if assumed is None:
        raise InputError(f"{path.name} doesn't state its microns per pixel. Give them: --slide_mpp 0.5")
    return assumed


def _tissue_shares(reader: Any, slide: Any, shape: np.ndarray, side: int) -> tuple[np.ndarray, np.ndarray]:
    """The corners of a grid of tiles, and how much of each is stained."""
    cells, level = shape // side, reader.get_level_count(slide) - 1
    ratio = reader.get_downsample_ratio(slide, level)
    if np.prod(shape / ratio) <= THUMBNAIL_PIXELS:
        stained = _stained(reader.get_data(slide, level=level)[0])
        height, width = np.minimum(cells * side / ratio, stained.shape)
        covered = (0, 0, width, height)
        shares = Image.fromarray(stained.astype(np.float32)).resize(cells[::-1].tolist(), Image.Resampling.BOX, covered)
        return np.argwhere(np.ones(cells)) * side, np.asarray(shares).ravel()
    # With no small level, the thumbnail is a sparse grid of small probes.
    step = ceil(cells.max() / PROBES_PER_SIDE)
    corners = np.argwhere(np.ones(-(-cells // step))) * side * step
    probes = (reader.get_data(slide, tuple(corner), (8, 8), level)[0] for corner in (corners + side // 2).tolist())
    return corners, np.array([_stained(probe).mean() for probe in probes])


def _stained(pixels: np.ndarray) -> np.ndarray:
    """Glass is white, and what was not scanned is black. Neither has a color."""
    return np.ptp(pixels, axis=0) > MIN_SATURATION
