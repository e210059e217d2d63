"""Whole slides: telling them from plain images, and reading tiles of tissue without loading the slide."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from math import ceil
from pathlib import Path
from typing import Any

import numpy as np
lazy import tifffile
lazy from PIL import Image

from monai_ssl_plugin.errors import InputError, require_extra
from monai_ssl_plugin.formats.guards import reading
from monai_ssl_plugin.formats.pictures import TIFF_SUFFIXES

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
    if path.name.lower().endswith(TIFF_SUFFIXES):
        # The reader of pictures will say what is wrong with a damaged file.
        with suppress(InputError), reading(path), tifffile.TiffFile(path) as file:
            page = file.pages.first
            return page.imagewidth * page.imagelength * page.is_tiled
    return 0


def slide_files(path: Path) -> list[Path]:
    return [path, *sorted(path.with_suffix("").glob("*"))] if path.suffix.lower() == ".mrxs" else [path]


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    openslide = require_extra("openslide", "slides")
    with reading(path), openslide.OpenSlide(path) as slide:
        yield slide


def _region(slide: Any, corner: Sequence[int], level: int, shape: Sequence[int]) -> np.ndarray:
    """``(3, *shape)``, from a corner's row and column at level 0."""
    return np.moveaxis(np.array(slide.read_region(corner[::-1], level, shape[::-1]).convert("RGB")), -1, 0)


def slide_shape(path: Path) -> tuple[int, int]:
    with _opened(path) as slide:
        return slide.dimensions[::-1]


def tissue_tiles(path: Path, count: int, size: int, mpp: float, assumed_mpp: float | None = None) -> list[np.ndarray]:
    """Up to ``count`` tiles, ``(3, about size, about size)``, each ``size * mpp`` microns wide, spread over the tissue.

    Args:
        assumed_mpp: microns per pixel for a slide that doesn't state its own.
    """
    with _opened(path) as slide:
        shape = np.array(slide.dimensions[::-1])
        side = round(size * mpp / _microns_per_pixel(slide, path, assumed_mpp))
        if side > shape.min():
            raise InputError(f"{path.name} is smaller than one tile of {size * mpp:g} microns. Lower tile_mpp")
        corners, shares = _tissue_shares(slide, shape, side)
        if shares.max() < 0.02:
            raise InputError(f"no tissue was found in {path.name}")
        corners = corners[shares >= min(MIN_TISSUE_SHARE, shares.max() / 2)]
        level = slide.get_best_level_for_downsample(side / size * 1.01)
        length = max(1, round(side / slide.level_downsamples[level]))
        chosen = corners[np.unique(((np.arange(count) + 0.5) * len(corners) / count).astype(int))]
        return [_region(slide, corner, level, (length, length)) for corner in chosen.tolist()]


def _microns_per_pixel(slide: Any, path: Path, assumed: float | None) -> float:
    stated = sum(float(slide.properties.get(f"openslide.mpp-{axis}", 0)) for axis in "xy") / 2
    if PLAUSIBLE_MPP[0] <= stated <= PLAUSIBLE_MPP[1]:
        return stated
    if assumed is None:
        raise InputError(f"{path.name} doesn't state its microns per pixel. Give them: --slide_mpp 0.5")
    return assumed


def _tissue_shares(slide: Any, shape: np.ndarray, side: int) -> tuple[np.ndarray, np.ndarray]:
    """The corners of a grid of tiles, and how much of each is stained."""
    cells, level = shape // side, slide.level_count - 1
    ratio = slide.level_downsamples[level]
    if np.prod(shape / ratio) <= THUMBNAIL_PIXELS:
        stained = _stained(_region(slide, (0, 0), level, slide.level_dimensions[level][::-1]))
        height, width = np.minimum(cells * side / ratio, stained.shape)
        covered = (0, 0, width, height)
        shares = Image.fromarray(stained.astype(np.float32)).resize(cells[::-1].tolist(), Image.Resampling.BOX, covered)
        return np.argwhere(np.ones(cells)) * side, np.asarray(shares).ravel()
    # With no small level, the thumbnail is a sparse grid of small probes.
    step = ceil(cells.max() / PROBES_PER_SIDE)
    corners = np.argwhere(np.ones(-(-cells // step))) * side * step
    probes = (_region(slide, corner, level, (8, 8)) for corner in (corners + side // 2).tolist())
    return corners, np.array([_stained(probe).mean() for probe in probes])


def _stained(pixels: np.ndarray) -> np.ndarray:
    """Glass is white, and what was not scanned is black. Neither has a color."""
    return np.ptp(pixels, axis=0) > MIN_SATURATION
