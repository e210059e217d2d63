"""Intensity augmentation of a whole batch, on its device."""

from functools import cache

import numpy as np
import torch
from monai.transforms import RandomizableTrait, Transform

from monai_ssl_plugin.geometry.tensors import empty, sent

# Blur and noise take so many at a time, which then stay in a processor's cache.
VOXELS_AT_ONCE = 2**22
MANY_VOXELS = 2**21


class RandBatchIntensity(Transform, RandomizableTrait):
    """Blur, contrast, brightness and noise, drawn for each image from torch's random state.

    Args:
        blur: the largest weight of each neighbor in a three-voxel kernel. 0.25 is about a Gaussian of 0.7 voxels.
        contrast: the largest relative change of contrast.
        brightness: the largest shift, for images in [0, 1].
        noise: the largest standard deviation of Gaussian noise.
        color: the largest relative change of each channel on its own.
        prob: the chance of an image to get blur and noise, which are the costly steps.
    """

    def __init__(
        self,
        blur: float = 0.2,
        contrast: float = 0.1,
        brightness: float = 0.04,
        noise: float = 0.03,
        color: float = 0.0,
        prob: float = 1.0,
    ) -> None:
        self.blur, self.contrast, self.brightness, self.noise, self.color = blur, contrast, brightness, noise, color
        self.prob = prob

    def __call__(self, images: torch.Tensor) -> torch.Tensor:
        """Augment ``(batch, channels, *spatial)`` images."""
        images = images if images.is_floating_point() else images.float()
        gain = _uniform(images, self.contrast)
        shift = _uniform(images, self.brightness) - gain / 2
        color = 1 + _uniform(images, self.color, images.shape[1]) if self.color else 1
        factor, shift = (sent(v * color, images.device, images.dtype) for v in (1 + gain, shift))
        images = torch.mul(images, factor, out=empty(images.shape, images.device, images.dtype)).add_(shift)
        if self.prob < 1:
            parts = [image[None] for image in images if torch.rand(()) < self.prob]
        else:
            parts = list(images.split(max(1, VOXELS_AT_ONCE // images.shape[1:].numel())))
        # One buffer serves all steps: for large patches, new memory costs more than the arithmetic.
        scratch = empty(parts[0].shape if parts else [0], images.device, images.dtype)
        for part in parts:
            self._degrade(part, scratch[: len(part)])
        return images

    def _degrade(self, images: torch.Tensor, scratch: torch.Tensor) -> None:
        for axis in range(2, images.ndim) if self.blur else ():
            # Half of the draws are negative, and leave that axis sharp.
            if (weights := _uniform(images, self.blur).clamp(min=0)).any():
                length = images.shape[axis] - 1
                before, after = images.narrow(axis, 0, length), images.narrow(axis, 1, length)
                flow = torch.sub(after, before, out=scratch.narrow(axis, 0, length))
                before.add_(flow.mul_(sent(weights, images.device, images.dtype)))
                after.sub_(flow)
        if self.noise:
            noise = _fill_normal(scratch)
            images.addcmul_(noise, sent(_uniform(images, self.noise, low=0), images.device, images.dtype))


def _uniform(images: torch.Tensor, high: float, channels: int = 1, low: float | None = None) -> torch.Tensor:
    """A value for each image, on the host, from ``-high`` unless ``low`` is given."""
    values = torch.empty(len(images), channels, *[1] * (images.ndim - 2))
    return values.uniform_(-high if low is None else low, high)


def _fill_normal(values: torch.Tensor) -> torch.Tensor:
    """A CPU's ``normal_`` is one thread drawing 32 bits a voxel. Picking among quantiles is three times as fast."""
    if not values.is_cpu or values.numel() < MANY_VOXELS:
        return values.normal_()
    bits, quantiles = np.random.PCG64(int(torch.randint(2**62, ()))), _quantiles(values.dtype)
    for part in values.view(-1).split(2**18):
        picks = torch.from_numpy(bits.random_raw(len(part) // 4 + 1).view(np.uint16)[: len(part)])
        torch.index_select(quantiles, 0, picks.int(), out=part)
    return values


@cache
def _quantiles(dtype: torch.dtype) -> torch.Tensor:
    """65,536 equally likely values of a standard normal distribution."""
    return torch.special.ndtri((torch.arange(2**16, dtype=torch.float64) + 0.5) / 2**16).to(dtype)
