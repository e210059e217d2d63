"""PNG, JPEG, TIFF and the like: 2D images, and stacks of them. The content tells the format, since names lie."""

import io
from pathlib import Path

import numpy as np
lazy from PIL import ExifTags, Image

from monai_ssl_plugin.errors import InputError
from monai_ssl_plugin.formats import png, tiff
from monai_ssl_plugin.formats.grid import Grid
from monai_ssl_plugin.formats.guards import filled, reading

TIFF_SUFFIXES = (".tif", ".tiff")
SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", *TIFF_SUFFIXES, ".webp")
GRAY_MODES = ("1", "L", "LA", "I", "F", "I;16", "I;16B", "I;16L")
MAX_PIXELS = 178_956_970
# For each EXIF orientation: whether rows and columns swap, and then the axes to reverse.
TURNS = {2: (False, (-1,)), 3: (False, (-2, -1)), 4: (False, (-2,))}
TURNS |= {5: (True, ()), 6: (True, (-1,)), 7: (True, (-2, -1)), 8: (True, (-2,))}


def picture_header(path: Path, content: bytes) -> tuple[Grid | None, tuple[int, ...], int]:
    """The grid of a stack, the shape, upright, and the count of channels."""
    with reading(path):
        picture = _open(path, content)
        if isinstance(picture, tiff.Tiff) and picture.frames > 1:
            return (grid := picture.grid()), grid.shape, picture.channels
        swaps, _ = TURNS.get(picture.orientation, (False, ()))
        return None, picture.shape[::-1] if swaps else picture.shape, picture.channels


def read_picture(path: Path, content: bytes) -> np.ndarray:
    """``(channels, *shape)``, with the file's own depth."""
    with reading(path):
        picture = _open(path, content)
        pixels = filled(picture.pixels())
        if picture.frames > 1:
            return pixels
        pixels = pixels[:, 0] if isinstance(picture, tiff.Tiff) else pixels.transpose(2, 0, 1)
        swaps, reversed_axes = TURNS.get(picture.orientation, (False, ()))
        pixels = pixels.swapaxes(1, 2) if swaps else pixels
        return np.flip(pixels, reversed_axes).copy() if reversed_axes else pixels


class _Pillow:
    def __init__(self, content: bytes) -> None:
        self._image = image = Image.open(io.BytesIO(content))
        self.shape, self.channels = (image.height, image.width), 1 if image.mode in GRAY_MODES else 3
        # A camera's further frames are previews.
        self.frames = getattr(image, "n_frames", 1) if image.format not in ("MPO", "TIFF") else 1
        # Pillow turns a TIFF upright by itself.
        has_metadata = image.format != "TIFF" and ("exif" in image.info or "xmp" in image.info)
        self.orientation = image.getexif().get(ExifTags.Base.Orientation, 1) if has_metadata else 1

    def pixels(self) -> np.ndarray:
        """``(height, width, channels)``."""
        image = self._image
        mode = "RGB" if self.channels == 3 else "L" if image.mode in ("1", "LA") else image.mode
        pixels = np.atleast_3d(np.array(image if mode == image.mode else image.convert(mode)))
        return pixels.astype(pixels.dtype.newbyteorder("="), copy=False)


def _open(path: Path, content: bytes) -> png.Png | tiff.Tiff | _Pillow:
    too_large = f"{path.name} is above the limit of {MAX_PIXELS:,} pixels"
    picture: png.Png | tiff.Tiff | _Pillow
    if content.startswith(png.MAGIC):
        picture = png.Png(content)
    elif content.startswith(tiff.MAGICS) and not (stack := tiff.Tiff(path, content)).is_plain:
        picture = stack
    else:
        try:
            picture = _Pillow(content)
        except Image.DecompressionBombError as error:
            raise InputError(too_large) from error
    if picture.shape[0] * picture.shape[1] > MAX_PIXELS:
        raise InputError(too_large)
    if picture.frames > 1 and not isinstance(picture, tiff.Tiff):
        raise InputError(f"{path.name} is an animation of {picture.frames} frames. Save one, or all as a TIFF stack")
    return picture
