"""The ways in which two scanners show one tissue differently."""

import torch
from monai.transforms import RandomizableTrait, Transform

from monai_ssl_plugin.transforms.intensity import RandBatchIntensity
from monai_ssl_plugin.transforms.warp import smooth_field

FIELD_CELLS = 2


class RandBatchShading(Transform, RandomizableTrait):
    """Gamma, a wavy tone curve and a smooth gain field for images in [0, 1], and then ``RandBatchIntensity``.

    Args:
        strength: 1 changes gamma by a factor of up to 1.65, tones by up to 0.1, and the gain by about 20%.
    """

    def __init__(self, strength: float = 1.0) -> None:
        self.strength = strength
        self.intensity = RandBatchIntensity(contrast=0.2 * strength, brightness=0.06, noise=0.04)

    def __call__(self, images: torch.Tensor) -> torch.Tensor:
        """Augment ``(batch, channels, *spatial)`` images, in 2D or 3D."""
        count, channels, *shape = images.shape
        draws = torch.empty(4, count, channels, *[1] * len(shape), device=images.device)
        gamma, slow, fast, gain = draws.uniform_(-self.strength, self.strength)
        images = images.clamp(1e-6, 1) ** (0.5 * gamma).exp()
        images = images + 0.07 * slow * (2 * torch.pi * images).sin() + 0.04 * fast * (4 * torch.pi * images).sin()
        field = smooth_field(count, channels, shape, FIELD_CELLS, images.device)
        return self.intensity(images * (0.3 * gain * field).exp())
