"""Any supported image: its name, its header and its pixels."""

import hashlib
import os
import re
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from monai_ssl_plugin.errors import InputError
from monai_ssl_plugin.formats import arrays, dicom, features, pictures, slides, volumes
from monai_ssl_plugin.formats.dicom_files import is_dicom
from monai_ssl_plugin.formats.grid import Grid
from monai_ssl_plugin.formats.guards import reading
from monai_ssl_plugin.formats.header import Header

SUFFIXES = volumes.SUFFIXES + pictures.SUFFIXES + slides.SUFFIXES
ENDING = re.compile(rf"(?:{'|'.join(map(re.escape, SUFFIXES + features.SUFFIXES))})\Z", re.IGNORECASE)


def image_name(path: Path) -> str:
    """The file's name without its extension. The dots in a name such as a series UID stay."""
    return ENDING.sub("", path.name)


def is_image(path: Path) -> bool:
    return path.name.lower().endswith(SUFFIXES) and not path.name.startswith(".")


def find_images(folder: Path) -> list[Path]:
    """The images in a folder and below it. A folder of DICOM slices is one image."""
    with os.scandir(folder) as listing:
        entries = [entry for entry in listing if not entry.name.startswith((".", "__MACOSX"))]
    found: list[Path] = []
    others: list[Path] = []
    folders = []
    for entry in sorted(entries, key=_name_order):
        name, path = entry.name.lower(), folder / entry.name
        if entry.is_dir():
            folders.append(path)
        else:
            (found if name.endswith(SUFFIXES) and not name.endswith(".dcm") else others).append(path)
    if scans := dicom.dicom_images(folder, others):
        found = [folder, *found] if scans == [folder] else sorted(found + scans, key=_name_order)
    return found + [image for path in folders for image in find_images(path)]


def _name_order(entry: Path | os.DirEntry) -> str:
    """As paths sort, which is slow."""
    return os.path.normcase(entry.name)


def tile_files(path: Path) -> list[Path]:
    """The 2D images of a folder that is not a DICOM series."""
    files = sorted(path.iterdir()) if path.is_dir() else []
    tiles = [file for file in files if is_image(file) and file.name.lower().endswith(pictures.SUFFIXES)]
    return tiles if len(tiles) * 2 > len(files) or not any(map(is_dicom, files)) else []


def digest(files: Iterable[Path]) -> str:
    return _joined(map(_file_hash, files))


def _joined(hashes: Iterable[bytes]) -> str:
    return hashlib.sha256(b"".join(hashes)).hexdigest()[:32]


def _file_hash(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").digest()
    except OSError as error:
        raise InputError(f"{path} can't be read: {error.strerror}") from error


def read_header(path: Path, may_be_features: bool = False) -> Header:
    if features.is_features(path):
        if not may_be_features:
            raise InputError(f"{path.name} is no image. Only the pathology column of grading takes a file of features")
        count, channels = features.features_shape(path)
        return Header(None, (count,), channels, digest([path]))
    if arrays.is_array_row(path):
        row = arrays.read_row(path)
        grid = Grid(row.shape[1:], np.eye(4)[:, [2, 1, 0, 3]]) if row.ndim == 4 else None
        return Header(grid, row.shape[1:], len(row), hashlib.sha256(row.tobytes()).hexdigest()[:32])
    if (content := _picture_content(path)) is not None:
        return Header(*pictures.picture_header(path, content), _joined([hashlib.sha256(content).digest()]))
    if tiles := tile_files(path):
        first = read_header(tiles[0])
        return Header(None, first.shape[-2:], first.channels, digest(tiles))
    if slides.is_slide(path):
        return Header(None, slides.slide_shape(path), 3, digest(slides.slide_files(path)))
    grid, channels = volumes.volume_header(path)
    files = digest(volumes.volume_files(path))
    if grid.shape[0] == 1:
        return Header(None, grid.shape[1:], channels, files)
    return Header(grid, grid.shape, channels, files)


def read_image(path: Path) -> np.ndarray:
    """``(channels, *header.shape)``."""
    if features.is_features(path):
        return features.read_features(path).T
    if arrays.is_array_row(path):
        return arrays.read_row(path)
    if (content := _picture_content(path)) is not None:
        return pictures.read_picture(path, content)
    if tile_files(path) or slides.is_slide(path):
        raise InputError(
            f"{path.name} is a slide or a folder of tiles, which only the pathology column of grading takes"
        )
    voxels = volumes.read_volume(path)
    return voxels[:, 0] if voxels.shape[1] == 1 else voxels


def _picture_content(path: Path) -> bytes | None:
    """None for any other image. A tiled TIFF is a slide to grading, and if it is small it is a picture too."""
    if path.name.lower().endswith(pictures.SUFFIXES) and os.path.isfile(path):
        with reading(path):
            return path.read_bytes() if slides.tiled_pixels(path) <= slides.THUMBNAIL_PIXELS else None
    if not path.exists():
        raise InputError(f"{path} does not exist")
    return None
