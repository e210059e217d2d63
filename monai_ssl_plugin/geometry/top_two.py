"""A segmentation as each voxel's two likeliest classes: three bytes a voxel, however many classes there are."""

from collections.abc import Iterator, Sequence
from math import prod
from typing import NamedTuple

import numpy as np
import torch
lazy import imagecodecs

from monai_ssl_plugin.geometry.label_maps import Box, class_boxes

WHOLE = 255
VOXELS_AT_ONCE = 2**22
SHAPE_BYTES = 12


class TopTwo(NamedTuple):
    """``(Z, Y, X)`` arrays of 8 bits."""

    best: np.ndarray
    second: np.ndarray
    doubt: np.ndarray
    """The second class's share of the two, out of ``WHOLE``."""

    @classmethod
    def unpack(cls, packed: np.ndarray) -> TopTwo:
        shape = np.frombuffer(packed[:SHAPE_BYTES].tobytes(), np.int32).tolist()
        planes = np.empty(3 * prod(shape), np.uint8)
        imagecodecs.zstd_decode(packed[SHAPE_BYTES:], out=planes)
        return cls(*planes.reshape(3, *shape))

    def shares(self, index: int, box: Box) -> np.ndarray:
        """A class's share of each voxel, out of ``WHOLE``."""
        doubt = self.doubt[box]
        return (self.best[box] == index) * (WHOLE - doubt) + (self.second[box] == index) * doubt

    def labels(self, shape: Sequence[int]) -> np.ndarray:
        """The best class on another grid of the same extent. Shares are interpolated, so that edges stay smooth."""
        if tuple(shape) == self.best.shape:
            return self.best
        labels, tops = np.zeros(shape, np.uint8), np.zeros(shape, np.uint8)
        factors = np.divide(shape, self.best.shape)
        for index, box in class_boxes(self.best).items():
            low = np.maximum(([side.start for side in box] - np.ones(3)) * factors, 0).astype(int)
            high = np.minimum(np.ceil(([side.stop for side in box] + np.ones(3)) * factors), shape).astype(int)
            for slab in _slabs(high - low):
                part = slice(low[0] + slab.start, low[0] + slab.stop), *map(slice, low[1:], high[1:])
                own, background = self._interpolated([index, 0], part, factors)
                wins = (own > background) & (own > tops[part])
                labels[part][wins], tops[part][wins] = index, own[wins]
        return labels

    def _interpolated(self, indices: Sequence[int], part: Box, factors: np.ndarray) -> np.ndarray:
        places = [
            ((torch.arange(side.start, side.stop) + 0.5) / float(factor) - 0.5).clamp(0, length - 1)
            for side, factor, length in zip(part, factors, self.best.shape, strict=True)
        ]
        source = tuple(slice(int(place[0]), int(place[-1].ceil()) + 1) for place in places)
        shares = torch.from_numpy(np.stack([self.shares(index, source) for index in indices])).float()
        for axis in reversed(range(3)):
            place = places[axis] - source[axis].start
            near, far = (shares.index_select(axis + 1, end.long()) for end in (place.floor(), place.ceil()))
            shares = near.lerp_(far, place.frac().view(-1, *[1] * (2 - axis)))
        return shares.numpy()


def top_two(probabilities: torch.Tensor) -> torch.Tensor:
    """``TopTwo``'s three planes, from ``(..., classes)``."""
    first, best = probabilities.max(-1, keepdim=True)
    other, second = probabilities.scatter(-1, best, -1).max(-1, keepdim=True)
    doubt = (other / (first + other) * WHOLE).round_().byte()
    # A second class with no share is always 0, so that the background packs into nearly nothing.
    return torch.stack([best.byte(), second.byte() * (doubt > 0), doubt])[..., 0]


def pack(planes: np.ndarray) -> np.ndarray:
    """The planes as compressed bytes, so that a cohort's predictions fit in memory."""
    content = imagecodecs.zstd_encode(np.ascontiguousarray(planes), level=1)
    return np.concatenate([np.array(planes.shape[1:], np.int32).view(np.uint8), np.frombuffer(content, np.uint8)])


def averaged(predictions: Sequence[np.ndarray], classes: int) -> np.ndarray:
    """The mean of packed predictions on one grid. One is unpacked at a time, and kept in packed slabs."""
    members = []
    for packed in predictions:
        member = TopTwo.unpack(packed)
        shape, slabs = member.best.shape, list(_slabs(member.best.shape, classes))
        members.append([pack(np.stack([plane[slab] for plane in member])) for slab in slabs])
    planes = np.empty((3, *shape), np.uint8)
    for slab, parts in zip(slabs, zip(*members, strict=True), strict=True):
        total = torch.zeros(*planes[0, slab].shape, classes)
        for part in parts:
            best, second, doubt = (torch.from_numpy(plane)[..., None] for plane in TopTwo.unpack(part))
            total.scatter_add_(-1, best.long(), WHOLE - doubt.float()).scatter_add_(-1, second.long(), doubt.float())
        planes[:, slab] = top_two(total).numpy()
    return pack(planes)


def _slabs(shape: Sequence[int] | np.ndarray, channels: int = 1) -> Iterator[slice]:
    step = max(1, VOXELS_AT_ONCE // (channels * int(shape[1] * shape[2])))
    return (slice(start, min(start + step, shape[0])) for start in range(0, shape[0], step))
