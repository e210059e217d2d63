"""Any supported image: its name, its header and its pixels."""

import hashlib
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from monai_ssl_plugin.errors import InputError
from monai_ssl_plugin.formats import arrays, pictures, slides, volumes
from monai_ssl_plugin.formats.dicom import is_dicom
from monai_ssl_plugin.formats.grid import Grid
from monai_ssl_plugin.formats.header import Header

SUFFIXES = volumes.SUFFIXES + pictures.SUFFIXES + slides.SUFFIXES


def image_name(path: Path) -> str:
    """The file's name without its extension. The dots in a name such as a series UID stay."""
    return next((path.name[: -len(end)] for end in SUFFIXES if path.name.lower().endswith(end)), path.name)


def is_image(path: Path) -> bool:
    return path.name.lower().endswith(SUFFIXES) and not path.name.startswith(".")


def find_images(folder: Path) -> list[Path]:
    """The images in a folder and below it. A folder of DICOM slices is one image."""
    entries = sorted(path for path in folder.iterdir() if not path.name.startswith((".", "__MACOSX")))
    found = [path for path in entries if is_image(path) and not path.is_dir()]
    others = [path for path in entries if not is_image(path) or path.suffix.lower() == ".dcm"]
    if sum(map(is_dicom, others[:8])) > 1:
        found = [folder, *(path for path in found if path.suffix.lower() != ".dcm")]
    return found + [image for path in entries if path.is_dir() for image in find_images(path)]


def tile_files(path: Path) -> list[Path]:
    """The 2D images of a folder that is not a DICOM series."""
    files = sorted(path.iterdir()) if path.is_dir() else []
    tiles = [file for file in files if is_image(file) and file.name.lower().endswith(pictures.SUFFIXES)]
    return tiles if len(tiles) * 2 > len(files) or not any(map(is_dicom, files)) else []


def digest(files: Iterable[Path]) -> str:
    total = hashlib.sha256()
    for path in files:
        try:
            with path.open("rb") as file:
                total.update(hashlib.file_digest(file, "sha256").digest())
        except OSError as error:
            raise InputError(f"{path} can't be read: {error.strerror}") from error
    return total.hexdigest()[:32]


def read_header(path: Path) -> Header:
    if arrays.is_array_row(path):
        row = arrays.read_row(path)
        grid = Grid(row.shape[1:], np.eye(4)[:, [2, 1, 0, 3]]) if row.ndim == 4 else None
        return Header(grid, row.shape[1:], len(row), hashlib.sha256(row.tobytes()).hexdigest()[:32])
    if not path.exists():
        raise InputError(f"{path} does not exist")
    if tiles := tile_files(path):
        return Header(None, *pictures.picture_header(tiles[0]), digest(tiles))
    if slides.is_slide(path) and not _is_picture(path):
        return Header(None, slides.slide_shape(path), 3, digest(slides.slide_files(path)))
    if _is_picture(path):
        return Header(None, *pictures.picture_header(path), digest([path]))
    grid, channels = volumes.volume_header(path)
    content = digest(volumes.volume_files(path))
    if grid.shape[0] == 1:
        return Header(None, grid.shape[1:], channels, content)
    return Header(grid, grid.shape, channels, content)


def read_image(path: Path) -> np.ndarray:
    """``(channels, *header.shape)``."""
    if arrays.is_array_row(path):
        return arrays.read_row(path)
    if _is_picture(path):
        return pictures.read_picture(path)
    if tile_files(path) or slides.is_slide(path):
        raise InputError(
            f"{path.name} is a slide or a folder of tiles, which only the pathology column of grading takes"
        )
    voxels = volumes.read_volume(path)
    return voxels[:, 0] if voxels.shape[1] == 1 else voxels


def _is_picture(path: Path) -> bool:
    """A tiled TIFF is a slide to grading, and if it is small it can be read as a picture too."""
    return path.name.lower().endswith(pictures.SUFFIXES) and slides.tiled_pixels(path) <= slides.THUMBNAIL_PIXELS
