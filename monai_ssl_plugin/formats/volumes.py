"""3D images of any format, on grids whose axes are at right angles."""

import os
import re
from pathlib import Path
from types import ModuleType

import numpy as np
lazy import SimpleITK as sitk

from monai_ssl_plugin.formats import dicom, itk, nifti
from monai_ssl_plugin.formats.dicom_files import is_dicom
from monai_ssl_plugin.formats.grid import Grid, regridded
from monai_ssl_plugin.formats.guards import MAX_VOXELS as MAX_VOXELS
from monai_ssl_plugin.formats.guards import check_size, filled, reading

SUFFIXES = (*nifti.SUFFIXES, ".mhd", ".mha", ".nrrd", ".nhdr", ".dcm")
DATA_FILE = re.compile(rb"^(?:ElementDataFile\s*=|data ?file\s*:)\s*(.+?)\s*$", re.MULTILINE)


def volume_files(path: Path) -> list[Path]:
    """Every file that holds a part of the volume."""
    if path.is_dir():
        return sorted(file for file in path.iterdir() if file.is_file())
    if path.suffix.lower() in (".mhd", ".nhdr"):
        names = [os.fsdecode(name) for name in DATA_FILE.findall(path.read_bytes())]
        return [path, *(path.parent / name for name in names if name.upper() != "LOCAL")]
    return [path]


def volume_header(path: Path) -> tuple[Grid, int]:
    """The grid and the count of channels, without decoding the voxels."""
    with reading(path):
        stored, channels = _format(path).header(path)
        return _squared(path, stored, channels), channels


def read_volume(path: Path) -> np.ndarray:
    """``(channels, *grid.shape)``, in the file's own type. Voxels that are not finite take the lowest value."""
    with reading(path):
        stored, voxels = _format(path).read(path)
        grid, voxels = _squared(path, stored, len(voxels)), filled(voxels)
    if grid.shape == stored.shape:
        return voxels
    # The nearest voxel makes up no value, so it is right for masks too.
    return np.stack([regridded(channel, stored, grid, 0) for channel in voxels])


def _format(path: Path) -> ModuleType:
    if path.is_dir() or is_dicom(path):
        return dicom
    return nifti if path.name.lower().endswith(nifti.SUFFIXES) else itk


def _squared(path: Path, stored: Grid, channels: int) -> Grid:
    """A tilted gantry shears a scan. ITK can't write such a grid, and the network would see a ball as an egg."""
    grid = stored.squared()
    check_size(path, grid.shape, channels)
    return grid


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
