"""Images that a program holds. They are written to a scratch file, so that they are read exactly as files are."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import SimpleITK as sitk
import tifffile

from monai_ssl_plugin.errors import InputError

MAX_COLORS = 4


def as_file(image: Any, stem: Path, spacing: Sequence[float] | None = None) -> Path:
    """
    Args:
        image: a path, a SimpleITK image, a picture as Pillow gives it, or a ``(z, y, x)`` volume.
        stem: the scratch file, without its extension.
        spacing: ``(x, y, z)`` in millimeters, for a volume that is an array.
    """
    if isinstance(image, str | os.PathLike):
        return Path(image)
    if not isinstance(image, sitk.Image):
        pixels = np.asarray(image.convert("RGBA") if getattr(image, "mode", "") in ("P", "CMYK") else image)
        if pixels.dtype.kind not in "buif":
            raise InputError(f"an image must be a path, a SimpleITK image or an array, got {type(image).__name__}")
        pixels = pixels * np.uint8(255) if pixels.dtype == bool else pixels
        is_picture = pixels.ndim == 2 or (pixels.ndim == 3 and pixels.shape[-1] <= MAX_COLORS)
        if is_picture and (spacing is None or len(spacing) == 2 or pixels.ndim == 2):
            return _write_picture(pixels, stem.with_name(f"{stem.name}.tif"))
        image = _as_volume(pixels, spacing)
    if image.GetDimension() == 2:
        return as_file(sitk.GetArrayViewFromImage(image), stem)
    sitk.WriteImage(image, path := stem.with_name(f"{stem.name}.mha"))
    return path


def _write_picture(pixels: np.ndarray, path: Path) -> Path:
    is_color = pixels.ndim == 3 and pixels.shape[-1] >= 3
    if pixels.dtype.kind in "iu" and pixels.itemsize == 8:  # what NumPy's arithmetic makes of any picture
        pixels = pixels.astype(np.uint8 if 0 <= pixels.min() <= pixels.max() < 256 else np.float32)
    gray = pixels[..., 0] if pixels.ndim == 3 else pixels
    tifffile.imwrite(path, pixels if is_color else gray, photometric="rgb" if is_color else "minisblack")
    return path


def _as_volume(voxels: np.ndarray, spacing: Sequence[float] | None) -> sitk.Image:
    if voxels.ndim != 3:
        raise InputError(f"an array must be a picture or a (z, y, x) volume, got the shape {voxels.shape}")
    if spacing is None or len(spacing) != 3 or min(spacing) <= 0:
        raise InputError(f"a volume of shape {voxels.shape} needs spacing=(x, y, z) in millimeters, got {spacing}")
    image = sitk.GetImageFromArray(voxels.astype(np.float32) if voxels.dtype == np.float16 else voxels)
    image.SetSpacing([float(step) for step in spacing])
    return image
