"""Segmentation's plan: how a case becomes the network's input, and how a prediction gets back onto its image."""

from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np
import torch

from monai_ssl_plugin.cases.case import Case
from monai_ssl_plugin.cases.label_maps import voxel_grid
from monai_ssl_plugin.data.volume_prep import Window, channel_order, read_channels, resize
from monai_ssl_plugin.errors import InputError
from monai_ssl_plugin.formats.images import read_image
from monai_ssl_plugin.formats.volumes import MAX_VOXELS
from monai_ssl_plugin.geometry.label_maps import keep_largest, nearest_resized
from monai_ssl_plugin.geometry.symmetry import Symmetry
from monai_ssl_plugin.geometry.top_two import TopTwo
from monai_ssl_plugin.jobs.segmentation.classes import MaskClasses
lazy from monai_ssl_plugin.transforms.warp import block_shape

SLICES_PER_PATCH = 4
# A scan's own slices are taken if they are this much thicker than its pixels.
CLEARLY_THICKER = 1.5


class SegmentationPlan(MaskClasses):
    """Also the decoder of images: see ``CaseDataset``. A decoded case is ``(channels, Z, Y, X)``, a picture too."""

    channels: list[str]
    windows: list[Window]
    takes_pictures: bool
    spacing: list[float]
    """Along each of the network's axes. A 2D network's slices stay as far apart as they are."""
    slice_axis: int
    """The upright axis that comes first, for a 2D network and a scan whose voxels are cubes."""
    patch: list[int]
    widths: list[int]
    kernels: list[list[int]]
    strides: list[list[int]]
    symmetries: list[int]
    symmetry_reason: str
    degrees: float
    connected: list[list[int]]
    """Groups of outputs that, in turn, keep only their largest connected part."""

    @property
    def stride(self) -> list[int]:
        return np.prod(self.strides, axis=0).tolist()

    @property
    def block(self) -> list[int]:
        return block_shape(self.patch)

    def patches(self, count: int) -> int:
        """What ``batch_size``, or a part of it, comes to."""
        return count * (SLICES_PER_PATCH if len(self.patch) == 2 else 1)

    def turn(self, case: Case) -> Symmetry:
        return slices_first(case, self.slice_axis) if len(self.patch) == 2 else upright(case)

    def extent(self, case: Case) -> np.ndarray:
        """Of the decoded case."""
        return voxel_grid(case).extent[list(self.turn(case).order)]

    def shape(self, case: Case) -> tuple[int, ...]:
        voxels = self.extent(case)[-len(self.spacing) :] / self.spacing
        sides = np.rint(voxels).clip(min=1).astype(int).tolist()
        return (self.turn(case).shape(voxel_grid(case).shape)[0], *sides)[-3:]

    def decode(self, case: Case) -> np.ndarray:
        if prod(shape := self.shape(case)) > MAX_VOXELS:
            raise InputError(f"resampled, it would have {shape[::-1]} voxels. Is its spacing in millimeters?")
        turn, channels = self.turn(case), self.read(case)
        stored = turn.inverse.shape(shape)
        resized = [resize(window.apply(channels.pop(0))[None], stored).half() for window in self.windows]
        return turn.image(torch.cat(resized)).numpy()

    def read(self, case: Case) -> list[np.ndarray]:
        """The case's channels as the windows expect them, on its own grid."""
        if (case.header.grid is None) != self.takes_pictures:
            kinds = ("a volume", "2D pictures") if self.takes_pictures else ("2D", "volumes")
            raise InputError("it is {}, but the model takes {}".format(*kinds))
        channels = read_voxels(case, self.channels)
        if self.takes_pictures and len(self.channels) == 1 and {len(channels), len(self.windows)} == {1, 3}:
            return channels * 3 if len(channels) == 1 else [np.mean(channels, axis=0, dtype=np.float32)]
        if len(channels) != len(self.windows):
            raise InputError(f"it has {len(channels)} channels, where {len(self.windows)} are expected")
        return channels

    def cache_key(self, case: Case) -> Any:
        kept = {"channels", "windows", "takes_pictures", "spacing", "slice_axis"}
        return [type(self).__name__, case.digests, list(case.images), self.model_dump(include=kept)]

    def as_decoded(self, case: Case, labels: np.ndarray) -> np.ndarray:
        """From the axes of the case's file, at any size, to its decoded grid."""
        return turned(nearest_resized(labels, self.turn(case).inverse.shape(self.shape(case))), self.turn(case))

    def restored(self, case: Case, prediction: np.ndarray) -> np.ndarray:
        """A prediction's outputs on the image's own grid."""
        turn = self.turn(case)
        labels = TopTwo.unpack(prediction).labels(turn.shape(voxel_grid(case).shape))
        return keep_largest(turned(labels, turn.inverse), self.connected)


@dataclass
class MaskDecoder:
    """For ``CaseDataset``: masks as outputs, on the decoded grid for training, or on the image's own for scoring."""

    plan: SegmentationPlan
    is_own_grid: bool = False

    def decode(self, case: Case) -> np.ndarray:
        truth = self.plan.truth(case)
        return truth if self.is_own_grid else self.plan.as_decoded(case, truth)

    def cache_key(self, case: Case) -> Any:
        assert case.mask_header and case.legend
        meaning = [case.legend.names, case.legend.ignore, list(self.plan.outputs_of(case).items())]
        return [self.plan.cache_key(case), case.mask_header.digest, meaning, self.is_own_grid]


def read_voxels(case: Case, names: list[str]) -> list[np.ndarray]:
    """Each channel as ``(Z, Y, X)``."""
    if case.header.grid is not None:
        return read_channels(case, names)
    if any(header.shape != case.header.shape for header in case.headers.values()):
        raise InputError("its images differ in size")
    return [pixels[None] for name in channel_order(case, names) for pixels in read_image(case.images[name])]


def upright(case: Case) -> Symmetry:
    return Symmetry(*voxel_grid(case).upright_turn())


def slices_first(case: Case, usual_axis: int) -> Symmetry:
    """Upright, but with the axis across the slices first. Oblique scans differ in which one that is."""
    turn = upright(case)
    steps = voxel_grid(case).spacing[list(turn.order)]
    first = int(steps.argmax()) if steps.max() >= CLEARLY_THICKER * np.median(steps) else usual_axis
    axes = [first, *(axis for axis in range(3) if axis != first)]
    return Symmetry(tuple(turn.order[axis] for axis in axes), tuple(turn.flips[axis] for axis in axes))


def turned(labels: np.ndarray, turn: Symmetry) -> np.ndarray:
    return turn.image(torch.from_numpy(labels)).numpy()
