"""PNG, through libpng. Pillow keeps only 8 bits of a color, and refuses a file with long metadata."""

import struct
import zlib

import numpy as np
lazy import imagecodecs
lazy from PIL import ExifTags, Image

MAGIC = b"\x89PNG\r\n\x1a\n"
PIXEL_CHUNKS = (b"IHDR", b"PLTE", b"IDAT", b"IEND")
HAS_COLOR = 2


class Png:
    def __init__(self, content: bytes) -> None:
        length, name, width, height, _, kind, checksum = struct.unpack_from(">I4sIIBB3xI", content, len(MAGIC))
        if (length, name, checksum) != (13, b"IHDR", zlib.crc32(content[12:29])):
            raise ValueError("its header is damaged")
        self.shape, self.channels, self.orientation = (height, width), 3 if kind & HAS_COLOR else 1, 1
        self.frames, self._chunks, start = 1, [], len(MAGIC)
        while name != b"IEND" and start + 12 <= len(content):
            length, name = struct.unpack_from(">I4s", content, start)
            chunk = memoryview(content)[start : start + length + 12]
            start += length + 12
            if name in PIXEL_CHUNKS:
                self._chunks.append(chunk)
            elif name == b"acTL":
                self.frames = int.from_bytes(chunk[8:12])
            elif name == b"eXIf":
                exif = Image.Exif()
                exif.load(bytes(chunk[8:-4]))
                self.orientation = exif.get(ExifTags.Base.Orientation, 1)

    def pixels(self) -> np.ndarray:
        """``(height, width, channels)``, without transparency."""
        return np.atleast_3d(imagecodecs.png_decode(b"".join([MAGIC, *self._chunks])))[..., : self.channels]
