"""Turning, zooming and bending a batch of images together with their masks, on their device."""

from collections.abc import Iterator, Sequence
from math import ceil, log, prod, radians

import numpy as np
import torch
import torch.nn.functional as F
from monai.transforms import RandomizableTrait

from monai_ssl_plugin.geometry.symmetry import symmetries as all_symmetries
from monai_ssl_plugin.geometry.tensors import sent

BEND_CELLS = 4
BLOCK_FACTORS = {2: 1.75, 3: 1.5}


def block_shape(patch: Sequence[int]) -> list[int]:
    """The block around a patch that ``RandBatchWarp`` reads. The patch's voxels lie on the block's."""
    return [side + 2 * ceil(side * (BLOCK_FACTORS[len(patch)] - 1) / 2) for side in patch]


def smooth_field(count: int, channels: int, shape: Sequence[int], cells: int, device: torch.device) -> torch.Tensor:
    """Gaussian noise at the corners of ``cells`` cells a side, interpolated to ``shape``."""
    knots = torch.randn(count, channels, *[cells + 1] * len(shape), device=device)
    return F.interpolate(knots, list(shape), mode="bilinear" if len(shape) == 2 else "trilinear", align_corners=True)


class RandBatchWarp(RandomizableTrait):
    """A symmetry, a rotation, a zoom and an elastic bend in one resampling, drawn from torch's random state.

    Args:
        shape: of the patch that is taken from the middle of each block, in 2D or 3D.
        classes: with the background. A mask's values from this count on are ignored.
        spacing: of the voxels, so that a rotation is rigid in the patient.
        symmetries: the indices of ``CubeSymmetry`` to choose from.
        degrees: the largest rotation in each plane.
        zoom: the largest factor by which a patch is enlarged or shrunk.
        bend: the largest standard deviation of the elastic shifts, as a share of the patch's side.
        prob: the chance of a patch to get more than a symmetry. The others stay as sharp as a scan is.

    Example:
        >>> images, targets = RandBatchWarp([8, 8], 3)(torch.rand(2, 1, 14, 14), torch.ones(2, 1, 14, 14))
        >>> tuple(images.shape), tuple(targets.shape)
        ((2, 1, 8, 8), (2, 3, 8, 8))
    """

    def __init__(
        self,
        shape: Sequence[int],
        classes: int,
        spacing: Sequence[float] | None = None,
        symmetries: Sequence[int] = (0,),
        degrees: float = 20.0,
        zoom: float = 1.3,
        bend: float = 0.04,
        prob: float = 0.85,
    ) -> None:
        self.shape, self.classes, dims = list(shape), classes, len(shape)
        self.degrees, self.zoom, self.bend, self.prob = degrees, zoom, bend, prob
        steps = np.ones(dims) if spacing is None else np.array(spacing)
        turns = [all_symmetries(dims)[index].affine(tuple(shape))[:-1, :-1] for index in symmetries]
        offsets = (np.indices(shape).reshape(dims, -1).T - (np.array(shape) - 1) / 2) * steps
        self._constants = [torch.tensor(np.array(part), dtype=torch.float32) for part in (turns, offsets.T, steps)]
        self._side = float(np.prod(steps * shape) ** (1 / dims))

    def __call__(self, images: torch.Tensor, masks: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """
        Args:
            images: ``(batch, channels, *block)``.
            masks: ``(batch, 1, *block)`` class indices.

        Returns:
            The patches, and each class's share of each voxel, ``(batch, classes, *shape)``. The shares sum to 0 where
            the mask is ignored, and outside the block.
        """
        count, channels, *block = images.shape
        voxels = F.pad(images, [1, 1] * len(block)).flatten(2)
        labels = F.pad(masks.long().clamp(max=self.classes), [1, 1] * len(block), value=self.classes).flatten(2)
        patches, shares = (images.new_zeros(count, depth, prod(self.shape)) for depth in (channels, self.classes + 1))
        # Each neighbor adds its weight to its own class, so the time doesn't grow with the count of classes.
        for index, weight in _neighbors(self._offsets(count, images.device), [side + 2 for side in block]):
            patches.addcmul_(voxels.gather(2, index.expand(-1, channels, -1)), weight)
            shares.scatter_add_(1, labels.gather(2, index), weight)
        return patches.unflatten(2, self.shape), shares[:, :-1].unflatten(2, self.shape)

    def _offsets(self, count: int, device: torch.device) -> torch.Tensor:
        """``(count, dims, voxels)``: where each voxel of a patch lies, in voxels from its block's middle."""
        self._constants = turns, offsets, steps = [sent(part, device) for part in self._constants]
        dims = len(self.shape)
        is_warped = torch.rand(count, 1, 1, device=device) < self.prob
        draws = torch.empty(count, dims, dims + 3, device=device).uniform_(-1, 1) * is_warped
        angles, stretches, zooms, bends = draws.split([dims, 1, 1, 1], 2)
        scales = ((zooms[:, :1] + 0.4 * stretches) * log(self.zoom)).exp()
        turn = turns[torch.randint(len(turns), (count,), device=device)]
        points = (turn @ _rotation(angles.triu(1) * radians(self.degrees)) * scales) @ offsets
        shifts = smooth_field(count, dims, self.shape, BEND_CELLS, device).flatten(2)
        return points.addcmul_(shifts, bends[:, :1] * (self.bend * self._side)).div_(steps[:, None])


def _neighbors(offsets: torch.Tensor, block: Sequence[int]) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
    """The flat indices and weights of linear interpolation. A position beyond the block reads its border."""
    first, weights = offsets.new_zeros((), dtype=torch.long), {0: offsets.new_ones(())}
    for offset, side in zip(offsets.split(1, 1), block, strict=True):
        position = (offset + (side - 1) / 2).clamp_(0, side - 1)
        low = position.floor().clamp_(max=side - 2)
        first, far = first * side + low.long(), position.sub_(low)
        weights = {
            step * side + k: weight * share
            for step, weight in weights.items()
            for k, share in enumerate((1 - far, far))
        }
    for step, weight in weights.items():
        yield first + step, weight


def _rotation(upper: torch.Tensor) -> torch.Tensor:
    """Rodrigues' formula, which holds in 2D too. ``matrix_exp`` would make the host wait."""
    skew, angle = upper - upper.mT, upper.square().sum((1, 2), keepdim=True).sqrt() / torch.pi
    return (
        torch.eye(upper.shape[1], device=upper.device) + angle.sinc() * skew + (angle / 2).sinc() ** 2 / 2 * skew @ skew
    )
