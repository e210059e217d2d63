"""Reading 3D images, through SimpleITK."""

import gzip
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
import SimpleITK as sitk

from monai_ssl_plugin.errors import InputError
from monai_ssl_plugin.formats.dicom import series_files
from monai_ssl_plugin.formats.grid import Grid

SUFFIXES = (".nii.gz", ".nii", ".mhd", ".mha", ".nrrd", ".nhdr", ".dcm")
MAX_VOXELS = 2**31
DATA_FILE = re.compile(rb"^(?:ElementDataFile\s*=|data ?file\s*:)\s*(.+?)\s*$", re.MULTILINE)


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (RuntimeError, OSError, EOFError, zlib.error) as error:
        cause = re.sub(r"^.*?\(0x\w+\): |^sitk::ERROR: ", "", str(error).strip().splitlines()[-1])
        raise InputError(f"{path.name} is unreadable or cut short ({cause[:160]})") from error


def volume_files(path: Path) -> list[Path]:
    """Every file that holds a part of the volume."""
    if path.is_dir():
        return sorted(file for file in path.iterdir() if file.is_file())
    if path.suffix.lower() in (".mhd", ".nhdr"):
        names = [name.decode() for name in DATA_FILE.findall(path.read_bytes())]
        return [path, *(path.parent / name for name in names if name.upper() != "LOCAL")]
    return [path]


def volume_header(path: Path) -> tuple[Grid, int]:
    """The grid and the count of channels, without decoding the voxels."""
    with _reading(path):
        files = series_files(path) if path.is_dir() else [path]
        first = _information(files[0])
        grid = _grid(first)
        if len(files) > 1:
            affine = grid.affine.copy()
            step = np.subtract(_information(files[-1]).GetOrigin(), first.GetOrigin()) / (len(files) - 1)
            affine[:3, 3] += (affine[:3, 0] - step) / 2
            affine[:3, 0] = step
            grid = Grid((len(files), *grid.shape[1:]), affine)
    channels = first.GetNumberOfComponents() * prod(first.GetSize()[3:])
    if prod(grid.shape) * channels > MAX_VOXELS:
        raise InputError(f"{path.name} has {grid.shape[::-1]} voxels, above the limit of {MAX_VOXELS:,} in all")
    return grid, channels


def read_volume(path: Path) -> np.ndarray:
    """``(channels, *grid.shape)``, in the file's own type. Voxels that are not finite take the lowest value."""
    with _reading(path):
        if path.is_dir():
            image = sitk.ReadImage([str(file) for file in series_files(path)])
        else:
            _check_nifti_length(path)
            image = sitk.ReadImage(str(path))
    voxels = sitk.GetArrayFromImage(image)
    if image.GetNumberOfComponentsPerPixel() > 1:
        voxels = np.moveaxis(voxels, -1, 0)
    voxels = voxels.reshape(-1, *(*image.GetSize(), 1)[2::-1])
    if voxels.dtype.kind == "f" and not (finite := np.isfinite(voxels)).all():
        voxels[~finite] = voxels[finite].min() if finite.any() else 0
    return voxels


def itk_geometry(grid: Grid) -> tuple[tuple[float, ...], ...]:
    """The origin, spacing and direction, as ITK has them."""
    parts = grid.to_world(np.full(3, 0.5)), grid.spacing[::-1], (grid.affine[:3, :3] / grid.spacing)[:, ::-1].ravel()
    return tuple(tuple(part.tolist()) for part in parts)


def write_volume(path: Path, voxels: np.ndarray, grid: Grid) -> None:
    image, (origin, spacing, direction) = sitk.GetImageFromArray(voxels), itk_geometry(grid)
    image.SetOrigin(origin)
    image.SetSpacing(spacing)
    image.SetDirection(direction)
    path.parent.mkdir(parents=True, exist_ok=True)
    sitk.WriteImage(image, str(path))


def _information(path: Path) -> sitk.ImageFileReader:
    reader = sitk.ImageFileReader()
    reader.SetFileName(str(path))
    reader.ReadImageInformation()
    return reader


def _grid(header: Any) -> Grid:
    dims = header.GetDimension()
    kept = min(dims, 3)
    axes, origin = np.eye(3), np.zeros(3)
    axes[:kept, :kept] = (np.reshape(header.GetDirection(), (dims, dims)) * header.GetSpacing())[:kept, :kept]
    origin[:kept] = header.GetOrigin()[:kept]
    affine = np.eye(4)
    affine[:3, :3], affine[:3, 3] = axes[:, ::-1], origin - axes.sum(1) / 2
    return Grid((*header.GetSize(), 1)[2::-1], affine)


def _check_nifti_length(path: Path) -> None:
    """ITK reads a NIfTI file that is cut short without an error, and makes up the missing voxels."""
    name = path.name.lower()
    if not name.endswith((".nii", ".nii.gz")):
        return
    header = _information(path)
    expected = float(header.GetMetaData("vox_offset"))
    expected += prod(header.GetSize()) * header.GetNumberOfComponents() * (int(header.GetMetaData("bitpix")) // 8)
    if header.GetMetaData("datatype") in ("128", "2304"):  # for colors, bitpix covers all the components
        expected /= header.GetNumberOfComponents()
    if name.endswith(".nii"):
        length = path.stat().st_size
    elif int.from_bytes(_last_bytes(path), "little") == expected % 2**32:
        return  # a gzip stream ends with its length
    else:
        with gzip.open(path) as stream:
            length = stream.seek(0, 2)
    if length < expected:
        raise EOFError(f"{length:,} of {expected:,.0f} bytes")


def _last_bytes(path: Path) -> bytes:
    with path.open("rb") as file:
        file.seek(-4, 2)
        return file.read()
