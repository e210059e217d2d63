"""Intensity augmentation of a whole batch, on its device."""

import torch
from monai.transforms import RandomizableTrait, Transform


class RandBatchIntensity(Transform, RandomizableTrait):
    """Blur, contrast, brightness and noise, drawn for each image from torch's random state.

    Args:
        blur: the largest weight of each neighbor in a three-voxel kernel. 0.25 is about a Gaussian of 0.7 voxels.
        contrast: the largest relative change of contrast.
        brightness: the largest shift, for images in [0, 1].
        noise: the largest standard deviation of Gaussian noise.
        color: the largest relative change of each channel on its own.
    """

    def __init__(
        self,
        blur: float = 0.2,
        contrast: float = 0.1,
        brightness: float = 0.04,
        noise: float = 0.03,
        color: float = 0.0,
    ) -> None:
        self.blur, self.contrast, self.brightness, self.noise, self.color = blur, contrast, brightness, noise, color

    def __call__(self, images: torch.Tensor) -> torch.Tensor:
        """Augment ``(batch, channels, *spatial)`` images."""

        def uniform(low: float, high: float) -> torch.Tensor:
            return images.new_empty(len(images), *[1] * (images.ndim - 1)).uniform_(low, high)

        for axis in range(2, images.ndim) if self.blur else ():
            # Half of the draws are negative, and leave that axis sharp.
            flow = images.diff(dim=axis).mul_(uniform(-self.blur, self.blur).clamp(min=0))
            images = images.clone()
            images.narrow(axis, 0, flow.shape[axis]).add_(flow)
            images.narrow(axis, 1, flow.shape[axis]).sub_(flow)
        gain = uniform(-self.contrast, self.contrast)
        shift = uniform(-self.brightness, self.brightness) - gain / 2
        images = torch.addcmul(shift, images, 1 + gain)
        if self.color:
            images *= torch.cat([uniform(1 - self.color, 1 + self.color) for _ in range(images.shape[1])], dim=1)
        return images.addcmul_(torch.randn_like(images), uniform(0, self.noise)) if self.noise else images
