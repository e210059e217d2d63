"""MetaImage, NRRD and ITK's other formats, through SimpleITK."""

from math import prod
from pathlib import Path

import numpy as np
lazy import SimpleITK as sitk

from monai_ssl_plugin.formats.grid import Grid
from monai_ssl_plugin.formats.guards import check_size


def header(path: Path) -> tuple[Grid, int]:
    reader = sitk.ImageFileReader()
    reader.SetFileName(str(path))
    reader.ReadImageInformation()
    size, dims = (*reader.GetSize(), 1), reader.GetDimension()
    channels, kept = reader.GetNumberOfComponents() * prod(size[3:]), min(dims, 3)
    check_size(path, size[2::-1], channels)
    axes, origin = np.eye(3), np.zeros(3)
    axes[:kept, :kept] = (np.reshape(reader.GetDirection(), (dims, dims)) * reader.GetSpacing())[:kept, :kept]
    origin[:kept] = reader.GetOrigin()[:kept]
    return Grid.of_centers(size[2::-1], axes, origin), channels


def read(path: Path) -> tuple[Grid, np.ndarray]:
    grid, _ = header(path)
    image = sitk.ReadImage(str(path))
    voxels = sitk.GetArrayFromImage(image)
    if image.GetNumberOfComponentsPerPixel() > 1:
        voxels = np.moveaxis(voxels, -1, 0)
    return grid, voxels.reshape(-1, *grid.shape)
