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
        images = (images * ((1 + gain) * color)).add_(shift * color).contiguous()
        chosen = [images] if self.prob >= 1 else [image[None] for image in images if torch.rand(()) < self.prob]
        for part in chosen:
            self._degrade(part)
        return images

    def _degrade(self, images: torch.Tensor) -> None:
        # One buffer serves all steps: for large patches, new memory costs more than the arithmetic.
        scratch = torch.empty_like(images)
        for axis in range(2, images.ndim) if self.blur else ():
            length = images.shape[axis] - 1
            before, after = images.narrow(axis, 0, length), images.narrow(axis, 1, length)
            flow = torch.sub(after, before, out=scratch.narrow(axis, 0, length))
            # Half of the draws are negative, and leave that axis sharp.
            before.add_(flow.mul_(_uniform(images, self.blur).clamp(min=0)))
            after.sub_(flow)
        if self.noise:
            images.addcmul_(scratch.normal_(), _uniform(images, self.noise, low=0))


def _uniform(images: torch.Tensor, high: float, channels: int = 1, low: float | None = None) -> torch.Tensor:
    """A value for each image, from ``-high`` unless ``low`` is given."""
    values = images.new_empty(len(images), channels, *[1] * (images.ndim - 2))
    return values.uniform_(-high if low is None else low, high)
