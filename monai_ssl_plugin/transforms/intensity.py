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

        def uniform(low: float, high: float, channels: int = 1) -> torch.Tensor:
            return images.new_empty(len(images), channels, *[1] * (images.ndim - 2)).uniform_(low, high)

        gain = uniform(-self.contrast, self.contrast)
        shift = uniform(-self.brightness, self.brightness) - gain / 2
        color = uniform(1 - self.color, 1 + self.color, images.shape[1]) if self.color else 1
        images = (images * ((1 + gain) * color)).add_(shift * color).contiguous()
        # One buffer serves all steps: for large patches, new memory costs more than the arithmetic.
        scratch = torch.empty_like(images)
        for axis in range(2, images.ndim) if self.blur else ():
            before, after, flow = (
                part.narrow(axis, start, images.shape[axis] - 1)
                for part, start in ((images, 0), (images, 1), (scratch, 0))
            )
            # Half of the draws are negative, and leave that axis sharp.
            torch.sub(after, before, out=flow).mul_(uniform(-self.blur, self.blur).clamp(min=0))
            before.add_(flow)
            after.sub_(flow)
        return images.addcmul_(scratch.normal_(), uniform(0, self.noise)) if self.noise else images
