"""Reading 2D images, through Pillow."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps

from monai_ssl_plugin.errors import InputError

SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff", ".webp")
GRAY_MODES = ("1", "L", "LA", "I", "F", "I;16", "I;16B", "I;16L")


@contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    try:
        with Image.open(path) as image:
            yield image
    except Image.DecompressionBombError as error:
        raise InputError(f"{path.name} is above the limit of {2 * (Image.MAX_IMAGE_PIXELS or 0):,} pixels") from error
    except (OSError, SyntaxError) as error:
        raise InputError(f"{path.name} is unreadable or cut short ({str(error)[:160]})") from error


def picture_header(path: Path) -> tuple[tuple[int, int], int]:
    """The shape, upright, and the count of channels."""
    with _opened(path) as image:
        # A PNG would be decoded whole to look for its EXIF data.
        lies_on_side = "exif" in image.info and image.getexif().get(ExifTags.Base.Orientation, 1) > 4
        return image.size if lies_on_side else (image.height, image.width), 1 if image.mode in GRAY_MODES else 3


def read_picture(path: Path) -> np.ndarray:
    """``(1 or 3, height, width)``, with the file's own depth."""
    with _opened(path) as image:
        ImageOps.exif_transpose(image, in_place=True)
        if image.mode not in GRAY_MODES:
            return np.moveaxis(np.array(image.convert("RGB")), -1, 0)
        pixels = np.array(image.convert("L") if image.mode in ("1", "LA") else image)[None]
        return np.nan_to_num(pixels.astype(pixels.dtype.newbyteorder("=")))
