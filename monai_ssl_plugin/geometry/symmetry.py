"""The symmetries of a cube or a square, each as one permutation of the axes and one flip."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from itertools import permutations, product
from math import prod

import numpy as np
import torch

# torch can't flip these, but it can flip their bits under another name.
SAME_BITS = {torch.uint16: torch.int16, torch.uint32: torch.int32, torch.uint64: torch.int64}
CACHED_VOXELS = 96**3


@dataclass(frozen=True)
class Symmetry:
    """Axis ``k`` of the result is axis ``order[k]`` of the input, reversed if ``flips[k]``."""

    order: tuple[int, ...]
    flips: tuple[bool, ...]

    @property
    def inverse(self) -> Symmetry:
        order = tuple(self.order.index(axis) for axis in range(len(self.order)))
        return Symmetry(order, tuple(self.flips[k] for k in order))

    def shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return tuple(shape[axis] for axis in self.order)

    def image(self, image: torch.Tensor) -> torch.Tensor:
        """Turn the last axes. The result is a contiguous copy."""
        if image.dtype in SAME_BITS:
            return self.image(image.view(SAME_BITS[image.dtype])).view(image.dtype)
        lead = image.ndim - len(self.order)
        turned = image.permute(*range(lead), *(lead + axis for axis in self.order))
        if image.is_cpu and self.order[2:] == (0,) and prod(image.shape[lead:]) > CACHED_VOXELS:
            # Moving the first axis to the end reads memory in long jumps. Two short moves are twice as fast.
            turned = turned.mT.contiguous().mT
        return turned.flip([lead + k for k, flip in enumerate(self.flips) if flip]).contiguous()

    def boxes(self, boxes: torch.Tensor, shape: tuple[int, ...]) -> torch.Tensor:
        """Turn ``(..., 2 * dims)`` corner boxes that lie in an image of ``shape``."""
        lows, highs = [], []
        for axis, flip in zip(self.order, self.flips, strict=True):
            low, high = boxes[..., axis], boxes[..., axis + len(shape)]
            lows.append(shape[axis] - high if flip else low)
            highs.append(shape[axis] - low if flip else high)
        return torch.stack(lows + highs, dim=-1)

    def affine(self, shape: tuple[int, ...]) -> np.ndarray:
        """The matrix from voxel indices of the result to those of the input, which has ``shape``."""
        matrix = np.zeros((len(shape) + 1, len(shape) + 1))
        matrix[-1, -1] = 1
        for k, (axis, flip) in enumerate(zip(self.order, self.flips, strict=True)):
            matrix[axis, k], matrix[axis, -1] = (-1, shape[axis] - 1) if flip else (1, 0)
        return matrix


@cache
def symmetries(dims: int) -> tuple[Symmetry, ...]:
    """All 48 symmetries in 3D, or 8 in 2D. The first is the identity."""
    if dims not in (2, 3):
        raise ValueError(f"expected a channel-first image with 2 or 3 spatial axes, got {dims}")
    flips = list(product((False, True), repeat=dims))
    return tuple(Symmetry(order, flip) for order in permutations(range(dims)) for flip in flips)


def allowed_symmetries(dims: int, indices: Sequence[int] | None = None) -> list[Symmetry]:
    """Those of a plan's indices, or all."""
    return list(symmetries(dims)) if indices is None else [symmetries(dims)[index] for index in indices]


def spread_symmetries(count: int, dims: int, indices: Sequence[int] | None = None) -> list[Symmetry]:
    """The identity and up to ``count - 1`` others of the allowed ones, which differ in both axis order and flips."""
    group = allowed_symmetries(dims, indices)
    # Both steps are coprime with the size of every subgroup, so no symmetry comes twice.
    step = 13 if dims == 3 else 5
    return [group[k * step % len(group)] for k in range(min(count, len(group)))]
