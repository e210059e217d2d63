"""A pydicom plugin that decodes compressed frames with imagecodecs. pydicom's own need packages without wheels."""

from typing import Any

import imagecodecs
from pydicom import uid
from pydicom.pixels import get_decoder

PLUGIN = "monai_ssl_plugin"
JPEG = (uid.JPEGBaseline8Bit, uid.JPEGExtended12Bit, uid.JPEGLossless, uid.JPEGLosslessSV1)
JPEG_LS = (uid.JPEGLSLossless, uid.JPEGLSNearLossless)
JPEG_2000 = (uid.JPEG2000Lossless, uid.JPEG2000, uid.HTJ2KLossless, uid.HTJ2KLosslessRPCL, uid.HTJ2K)
SYNTAXES = (*JPEG, *JPEG_LS, *JPEG_2000, uid.RLELossless)
END_OF_IMAGE = b"\xff\xd9"


def is_available(syntax: str) -> bool:
    return syntax in SYNTAXES


def decode_frame(content: bytes, runner: Any) -> bytes:
    """The stored samples. pydicom then sees to their sign and their color space."""
    runner.set_option("planar_configuration", int(runner.transfer_syntax == uid.RLELossless))
    if runner.transfer_syntax == uid.RLELossless:
        return bytes(imagecodecs.dicomrle_decode(content, runner.pixel_dtype))
    if runner.transfer_syntax in JPEG_2000:
        pixels = imagecodecs.jpeg2k_decode(content)
    elif runner.transfer_syntax in JPEG_LS:
        pixels = imagecodecs.jpegls_decode(content)
    elif END_OF_IMAGE not in content:  # libjpeg would fill the rest with gray
        raise EOFError("a frame has no end")
    else:
        # One color space on both sides leaves the samples unconverted.
        space = "RGB" if runner.samples_per_pixel == 3 else None
        pixels = imagecodecs.jpeg8_decode(content, colorspace=space, outcolorspace=space)
    runner.set_option("bits_allocated", 8 * pixels.itemsize)
    return pixels.tobytes()


for _syntax in SYNTAXES:
    get_decoder(_syntax).add_plugin(PLUGIN, (__name__, decode_frame.__name__))
