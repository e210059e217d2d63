"""Geometric augmentation of a whole batch, on its device."""

from math import radians

import torch
import torch.nn.functional as F
from monai.transforms import RandomizableTrait, Transform

from monai_ssl_plugin.geometry.tensors import sent


class RandBatchAffine(Transform, RandomizableTrait):
    """Rotation, zoom, shift and flips in one resampling, drawn for each image from torch's random state.

    Args:
        degrees: the largest rotation in each plane.
        zoom: the largest factor by which an image is enlarged or shrunk.
        shift: the largest shift, as a share of the side.
        flips: mirror each axis half of the time.
    """

    def __init__(self, degrees: float = 20.0, zoom: float = 1.2, shift: float = 0.08, flips: bool = False) -> None:
        self.degrees, self.zoom, self.shift, self.flips = degrees, zoom, shift, flips

    def __call__(self, images: torch.Tensor) -> torch.Tensor:
        """Augment ``(batch, channels, *spatial)`` images, in 2D or 3D."""
        dims = images.ndim - 2

        # The matrices are made on the host, since `matrix_exp` would make it wait for a device.
        def uniform(*shape: int) -> torch.Tensor:
            return torch.empty(len(images), *shape).uniform_(-1, 1)

        angles = uniform(dims, dims).triu(1) * radians(self.degrees)
        linear = torch.linalg.matrix_exp(angles - angles.mT) * self.zoom ** uniform(1, 1)
        if self.flips:
            linear = linear * torch.where(uniform(1, dims) < 0, -1, 1)
        matrices = torch.cat([linear, uniform(dims, 1) * 2 * self.shift], dim=2)
        grid = F.affine_grid(sent(matrices, images.device, images.dtype), list(images.shape), align_corners=False)
        return F.grid_sample(images, grid, padding_mode="reflection", align_corners=False)
