"""Intensity augmentation of a whole batch, on its device."""

import torch
from monai.transforms import RandomizableTrait, Transform

# Blur and noise take so many at a time, which then stay in a processor's cache.
VOXELS_AT_ONCE = 2**22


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
        gain = _uniform(images, self.contrast)
        shift = _uniform(images, self.brightness) - gain / 2
        color = 1 + _uniform(images, self.color, images.shape[1]) if self.color else 1
        factor, shift = _sent((1 + gain) * color, images), _sent(shift * color, images)
        images = (images * factor).add_(shift).contiguous()
        if self.prob < 1:
            parts = [image[None] for image in images if torch.rand(()) < self.prob]
        else:
            parts = list(images.split(max(1, VOXELS_AT_ONCE // images.shape[1:].numel())))
        # One buffer serves all steps: for large patches, new memory costs more than the arithmetic.
        scratch = torch.empty_like(parts[0] if parts else images[:0])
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
                before.add_(flow.mul_(_sent(weights, images)))
                after.sub_(flow)
        if self.noise:
            images.addcmul_(scratch.normal_(), _sent(_uniform(images, self.noise, low=0), images))


def _uniform(images: torch.Tensor, high: float, channels: int = 1, low: float | None = None) -> torch.Tensor:
    """A value for each image, on the host, from ``-high`` unless ``low`` is given."""
    values = torch.empty(len(images), channels, *[1] * (images.ndim - 2))
    return values.uniform_(-high if low is None else low, high)


def _sent(values: torch.Tensor, images: torch.Tensor) -> torch.Tensor:
    return values.to(images.device, images.dtype, non_blocking=True)
