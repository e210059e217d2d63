"""Turning a case's volumes into one upright array in [0, 1]."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
import torch
import torch.nn.functional as F
from pydantic import BaseModel

from monai_ssl_plugin.cases.case import Case
from monai_ssl_plugin.data.sampling import read_some
from monai_ssl_plugin.errors import InputError
from monai_ssl_plugin.formats.grid import Grid, regridded
from monai_ssl_plugin.formats.images import read_image
from monai_ssl_plugin.geometry.boxes import centers_and_sizes, corner_boxes
from monai_ssl_plugin.geometry.symmetry import Symmetry

Modality = Literal["auto", "CT", "MR"]
SAMPLE_VOXELS = 200_000
AIR_HU = -1024.0
# Only CT has many voxels this far below zero: air and lung are, and MR is not negative.
CT_BELOW = -200.0


class Window(BaseModel):
    """One channel's values that become 0 and 1: Hounsfield units for CT, the scan's own z-scores for MR."""

    modality: Literal["CT", "MR"]
    low: float
    high: float

    @classmethod
    def fit(cls, whole: Sequence[np.ndarray], near: Sequence[np.ndarray] = (), modality: Modality = "auto") -> Window:
        """
        Args:
            whole: a sample of each scan's voxels.
            near: each scan's voxels in and around its lesions. The window covers these, if there are any.
        """
        if modality == "auto":
            modality = "CT" if np.median([np.percentile(values, 1) for values in whole]) < CT_BELOW else "MR"
        chosen = near if sum(map(len, near)) else whole
        if modality == "CT":
            values = np.concatenate(chosen).clip(min=AIR_HU)
        else:
            values = np.concatenate(
                [(v - mean) / sd for v, (mean, sd) in zip(chosen, map(_moments, whole), strict=True)]
            )
        low, high = np.percentile(values, [0.5, 99.5]).tolist()
        # A few labeled scans don't show the whole range.
        margin = (high - low) * 0.15 or 1.0
        low = max(low - margin, AIR_HU) if modality == "CT" else low - margin
        return cls(modality=modality, low=round(low, 2), high=round(high + margin, 2))

    def apply(self, voxels: np.ndarray) -> torch.Tensor:
        mean, sd = (0.0, 1.0) if self.modality == "CT" else _moments(voxel_sample(voxels))
        scaled = torch.from_numpy(voxels.astype(np.float32))
        return scaled.sub_(mean + self.low * sd).div_((self.high - self.low) * sd).clamp_(0, 1)


def voxel_sample(voxels: np.ndarray) -> np.ndarray:
    step = max(1, round((voxels.size / SAMPLE_VOXELS) ** (1 / 3)))
    return voxels[::step, ::step, ::step].astype(np.float32).ravel()


def _moments(values: np.ndarray) -> tuple[float, float]:
    """The mean and deviation, without padding."""
    tissue = values[values > values.min()]
    if len(tissue) < len(values) / 10 or np.ptp(tissue) == 0:
        tissue = values
    return float(tissue.mean()), float(tissue.std()) or 1.0


def channel_order(case: Case, names: Sequence[str]) -> Sequence[str]:
    """The case's images in the plan's order. A single image may have any name."""
    if len(names) == len(case.images) == 1:
        return list(case.images)
    if sorted(names) != sorted(case.images):
        raise InputError(f"the model takes the images {', '.join(names)}, but the case has {', '.join(case.images)}")
    return names


def read_channels(case: Case, names: Sequence[str]) -> list[np.ndarray]:
    """Each channel on the grid of the case's first image."""
    channels = []
    for name in channel_order(case, names):
        if (grid := case.headers[name].grid) is None:
            raise InputError(f"{case.images[name].name} is 2D, where a 3D image is needed")
        channels += [_on_grid(voxels, grid, case.grid) for voxels in read_image(case.images[name])]
    return channels


def _on_grid(voxels: np.ndarray, grid: Grid, wanted: Grid) -> np.ndarray:
    if grid.matches(wanted):
        return voxels
    if not grid.contains(wanted.to_world(np.array(wanted.shape) / 2)):
        raise InputError("its channels lie in different places. Register them first")
    return regridded(voxels, grid, wanted, 1, np.float32)


def resize(images: torch.Tensor, shape: Sequence[int]) -> torch.Tensor:
    """Resample ``(channels, X, Y, Z)`` over the same extent. Shrinking averages, so that nothing small is skipped."""
    if tuple(shape) == images.shape[1:]:
        return images
    factors = [max(1, old // new) for old, new in zip(images.shape[1:], shape, strict=True)]
    fine = F.interpolate(images[None], [n * f for n, f in zip(shape, factors, strict=True)], mode="trilinear")
    return (F.avg_pool3d(fine, factors) if max(factors) > 1 else fine)[0]


def upright_volume(
    channels: Sequence[np.ndarray], windows: Sequence[Window], grid: Grid, shape: Sequence[int]
) -> np.ndarray:
    """``(channels, *shape)`` over the extent of ``grid.upright()``."""
    if len(channels) != len(windows):
        raise InputError(f"it has {len(channels)} channels, where {len(windows)} are expected")
    turn = Symmetry(*grid.upright_turn())
    stored_shape = turn.inverse.shape(tuple(shape))
    resized = [resize(window.apply(c)[None], stored_shape).half() for c, window in zip(channels, windows, strict=True)]
    return turn.image(torch.cat(resized)).numpy()


def fit_windows(cases: Sequence[Case], names: Sequence[str], modality: Modality) -> list[Window]:
    """A window for each channel, from a few of the cases."""

    def sample(case: Case) -> list[tuple[np.ndarray, np.ndarray]]:
        centers, sizes = centers_and_sizes(case.lesions.boxes(case.grid))
        boxes = corner_boxes(centers, sizes * 2 + 2)
        regions = [tuple(slice(box[k], box[k + 3]) for k in range(3)) for box in boxes.round().clip(0).astype(int)]
        return [
            (voxel_sample(voxels), np.concatenate([[], *(voxel_sample(voxels[region]) for region in regions)]))
            for voxels in read_channels(case, names)
        ]

    # A case with another count of channels is reported when it is decoded.
    by_channel = zip(*read_some(cases, sample), strict=False)
    return [Window.fit([whole for whole, _ in scans], [near for _, near in scans], modality) for scans in by_channel]
