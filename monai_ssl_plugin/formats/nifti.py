"""NIfTI-1 and NIfTI-2, through nibabel. ITK turns NaN into 0, and makes up the voxels of a file that is cut short."""

import gzip
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.recfunctions import structured_to_unstructured
lazy import imagecodecs
lazy import nibabel

from monai_ssl_plugin.errors import InputError
from monai_ssl_plugin.formats.grid import Grid
from monai_ssl_plugin.formats.guards import check_size

SUFFIXES = (".nii.gz", ".nii")
GZIP_MAGIC = b"\x1f\x8b"
RAS_TO_LPS = np.array([[-1.0], [-1.0], [1.0]])
# By the code of the spatial unit: meters and microns.
MILLIMETERS = {1: 1000.0, 3: 0.001}
SCANNER_CODE = 1
MAX_TRAILING_BYTES = 2**24


def header(path: Path) -> tuple[Grid, int]:
    return _layout(path, _fields(path))


def read(path: Path) -> tuple[Grid, np.ndarray]:
    fields = _fields(path)
    grid, _ = _layout(path, fields)
    dtype, count = fields.get_data_dtype(), prod(fields.get_data_shape())
    start = max(fields.get_data_offset(), fields.single_vox_offset)
    end = start + count * dtype.itemsize
    content = np.fromfile(path, np.uint8)
    if content[:2].tobytes() == GZIP_MAGIC:
        # Three times as fast as the gzip module, which nibabel would use.
        unpacked = imagecodecs.gzip_decode(content, out=np.empty(end + MAX_TRAILING_BYTES, np.uint8))
        content = np.frombuffer(unpacked, np.uint8)
    if len(content) < end:
        raise EOFError(f"{len(content):,} of {end:,} bytes")
    voxels = content[start:end].view(dtype)
    if dtype.names:
        return grid, structured_to_unstructured(voxels).T.reshape(-1, *grid.shape)
    slope, intercept = fields.get_slope_inter()
    if slope is not None and (slope, intercept) != (1, 0):
        voxels = voxels.astype(np.float64 if dtype.kind == "f" and dtype.itemsize == 8 else np.float32)
        voxels *= slope
        voxels += intercept
    return grid, voxels.astype(voxels.dtype.newbyteorder("="), copy=False).reshape(-1, *grid.shape)


def _fields(path: Path) -> Any:
    with path.open("rb") as file:
        stream = gzip.GzipFile(fileobj=file) if file.peek(2).startswith(GZIP_MAGIC) else file
        start = stream.read(nibabel.Nifti2Header.sizeof_hdr)
    for kind in (nibabel.Nifti1Header, nibabel.Nifti2Header):
        if kind.may_contain_header(start):
            return kind(start[: kind.sizeof_hdr], check=False)
    raise ValueError("it has no NIfTI header")


def _layout(path: Path, fields: Any) -> tuple[Grid, int]:
    size, dtype = (*fields.get_data_shape(), 1, 1), fields.get_data_dtype()
    if dtype.kind == "c":
        raise InputError(f"{path.name} holds complex numbers. Save their magnitude")
    channels = prod(size[3:]) * len(dtype.names or [None])
    check_size(path, size[2::-1], channels)
    placement = _placement(fields) * MILLIMETERS.get(int(fields["xyzt_units"]) % 8, 1.0)
    return Grid.of_centers(size[2::-1], placement[:, :3], placement[:, 3]), channels


def _placement(fields: Any) -> np.ndarray:
    """From voxel indices to LPS. Of sform and qform, it is the one that ITK takes, and so the one annotators saw."""
    spacing = np.abs(fields["pixdim"][1:4])
    spacing[~(spacing > 0)] = 1
    fields["pixdim"][:4] = -1 if fields["pixdim"][0] < 0 else 1, *spacing
    sform = fields.get_sform()[:3]
    if fields["qform_code"] > 0 and not (fields["sform_code"] == SCANNER_CODE and _is_square(sform[:, :3])):
        return RAS_TO_LPS * fields.get_qform()[:3]
    if fields["sform_code"] <= 0:
        return np.c_[np.diag(spacing), np.zeros(3)]
    if not sform[:, 2].any():  # a 2D image needs no third axis
        sform[:, 2] = np.cross(*sform[:, :2].T)
    return RAS_TO_LPS * sform


def _is_square(axes: np.ndarray) -> bool:
    products = axes.T @ axes
    lengths = np.sqrt(np.diag(products))
    return bool((np.abs(products - np.diag(np.diag(products))) < 1e-4 * np.outer(lengths, lengths)).all())
