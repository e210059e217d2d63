"""Turning a 2D image into a square array in [0, 1]."""

from collections.abc import Iterable

import numpy as np
import torch
import torch.nn.functional as F

from monai_ssl_plugin.errors import InputError

ValueRange = tuple[float, float]
# Of the brightest value. Lossy compression leaves a gray image's channels less far apart.
COLOR_ABOVE = 0.03


def color_share(pixels: np.ndarray) -> float:
    """The share of the pixels that have a color. A gray image that was saved as RGB has none."""
    colors = _thinned(pixels)[:3].astype(np.float32)
    return float((np.ptp(colors, axis=0) > COLOR_ABOVE * np.abs(colors).max()).mean())


def value_range(images: Iterable[np.ndarray]) -> ValueRange | None:
    """The range that a data set's images of more than 8 bits use. Their type doesn't say: many have only 12."""
    ranges = [_own_range(pixels) for pixels in images if pixels.dtype != np.uint8]
    return (min(low for low, _ in ranges), max(high for _, high in ranges)) if ranges else None


def square_picture(pixels: np.ndarray, depth: int, size: int, usual: ValueRange | None = None) -> np.ndarray:
    """``(depth, size, size)`` from ``(channels, height, width)``. Gray and color are converted to each other."""
    if pixels.ndim != 3:
        raise InputError("it has a stack of images, where a 2D image is needed")
    if len(pixels) != depth and depth not in (1, 3):
        raise InputError(f"it has {len(pixels)} channels, where {depth} are expected")
    picture = torch.from_numpy(np.ascontiguousarray(pixels, None if pixels.dtype == np.uint8 else np.float32))
    low, high = 0.0, 255.0
    if pixels.dtype != np.uint8:
        # An image that reaches beyond the usual range widens it, and so is not clipped to white.
        own = _own_range(pixels)
        low, high = min(own[0], (usual or own)[0]), max(own[1], (usual or own)[1])
    resized = F.interpolate(picture[None], (size, size), mode="bilinear", antialias=True)[0].float()
    resized = ((resized - low) / (high - low or 1)).clamp(0, 1)
    if len(resized) != depth:
        resized = resized[:3] if len(resized) == 4 else resized
        resized = resized if len(resized) == depth else resized.mean(0).expand(depth, -1, -1)
    return resized.half().numpy()


def _own_range(pixels: np.ndarray) -> ValueRange:
    return float(_thinned(pixels).min()), float(_thinned(pixels).max())


def _thinned(pixels: np.ndarray) -> np.ndarray:
    step = max(1, min(pixels.shape[1:]) // 256)
    return pixels[:, ::step, ::step]
