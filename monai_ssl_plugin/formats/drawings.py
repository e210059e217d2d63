"""A mask that was saved as a picture, by a tool that cared how it looks."""

from pathlib import Path

import numpy as np
lazy from PIL import Image

from monai_ssl_plugin.errors import InputError
from monai_ssl_plugin.formats.guards import reading
from monai_ssl_plugin.formats.images import read_image

# Black and white with soft edges, or with JPEG's ringing, has more grays than this, and few pixels far from both.
MANY_GRAYS, NEAR, FAR_SHARE = 16, 32, 0.05
JPEG_MAGIC = b"\xff\xd8"


def read_drawing(path: Path) -> np.ndarray:
    """``(1, height, width)`` labels: a palette's indices, grays, or 1, 2 and 3 for pure red, green and blue."""
    with reading(path), path.open("rb") as file:
        start = file.read(26)
        # The last of these bytes is a PNG's color type.
        if start.startswith(b"\x89PNG") and start[-1] == 3:
            with Image.open(file) as picture:
                return np.array(picture)[None]
    pixels, is_lossy = read_image(path), start.startswith(JPEG_MAGIC)
    if len(pixels) == 3 and np.ptp(pixels, axis=0).max() > NEAR * is_lossy:
        if is_lossy or not np.isin(pixels, (0, 255)).all() or np.count_nonzero(pixels, axis=0).max() > 1:
            raise InputError("its mask is in color. Save it with a palette, or with one gray value for each class")
        return (pixels.argmax(0).astype(np.uint8) + 1)[None] * pixels.any(0)
    pixels = pixels[:1] if len(pixels) == 3 else pixels
    if pixels.dtype == np.uint8 and (is_lossy or len(np.unique(pixels)) > MANY_GRAYS):
        is_black_and_white = np.mean((pixels > NEAR) & (pixels < 255 - NEAR)) < FAR_SHARE
        if is_black_and_white and (pixels.max() >= 255 - NEAR or not pixels.any()):
            return (pixels > 127) * np.uint8(255)
        if is_lossy:
            raise InputError("its mask is a JPEG with several grays, which JPEG blurs. Save it as a PNG")
    return pixels
