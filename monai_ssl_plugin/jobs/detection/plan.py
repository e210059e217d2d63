"""What detection works out from the training data: spacing, intensity windows and anchors."""

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np
from pydantic import BaseModel

from monai_ssl_plugin.cases.case import Case, class_names
from monai_ssl_plugin.data.volume_prep import Modality, Window, fit_windows, read_channels, upright_volume
from monai_ssl_plugin.errors import InputError
from monai_ssl_plugin.formats.grid import Grid
from monai_ssl_plugin.formats.marks import Marks
from monai_ssl_plugin.formats.volumes import MAX_VOXELS
from monai_ssl_plugin.geometry.anchors import AnchorGrid

SMALL_LESION_VOXELS = 4.0
MAX_ANCHORS_PER_CELL = 4


class DetectionPlan(BaseModel):
    """Also the decoder of scans: see ``CaseDataset``."""

    channels: list[str]
    classes: list[str]
    windows: list[Window]
    spacing: float
    """Millimeters per voxel, the same along all axes, so that every cube symmetry is a true one."""
    patch_size: int
    strides: list[int]
    anchor_sizes: list[list[int]]
    """In voxels, for each level."""

    def anchor_grid(self) -> AnchorGrid:
        return AnchorGrid(self.strides, self.anchor_sizes)

    def grid(self, case: Case) -> Grid:
        return case.grid.upright().resampled(self.spacing)

    def boxes(self, case: Case, marks: Marks) -> np.ndarray:
        """The marks as corner boxes in the decoded scan."""
        return marks.boxes(self.grid(case))

    def decode(self, case: Case) -> np.ndarray:
        if prod(shape := self.grid(case).shape) > MAX_VOXELS:
            raise InputError(f"at {self.spacing} mm it would have {shape[::-1]} voxels. Is its spacing in millimeters?")
        return upright_volume(read_channels(case, self.channels), self.windows, case.grid, shape)

    def cache_key(self, case: Case) -> Any:
        return [case.digests, list(case.images), self.model_dump(include={"channels", "windows", "spacing"})]


def plan_detection(
    cases: Sequence[Case],
    patch_size: int,
    levels: int,
    anchors_per_cell: int,
    spacing: float | None = None,
    modality: Modality = "auto",
) -> DetectionPlan:
    """Plan from the labeled training cases."""
    with_lesions = [case for case in cases if len(case.lesions)]
    if not with_lesions:
        raise InputError("no labeled training case has a lesion")
    strides = [2 ** (level + 1) for level in range(levels)]
    if patch_size % strides[-1]:
        raise InputError(f"patch_size must be a multiple of the largest stride, {strides[-1]}, got {patch_size}")
    diameters = np.concatenate([case.lesions.sizes.prod(1) ** (1 / 3) for case in with_lesions])
    spacing = spacing or _spacing(np.array([case.grid.spacing for case in cases]), diameters, patch_size)
    # The ladder starts at 4 voxels and reaches past the largest lesion seen, since few labels show few sizes.
    while (
        anchors_per_cell < MAX_ANCHORS_PER_CELL
        and (1 + anchors_per_cell) * strides[-1] < 1.5 * diameters.max() / spacing
    ):
        anchors_per_cell += 1
    channels = list(with_lesions[0].images)
    declared = [name for case in cases if case.legend for name in case.legend.classes]
    return DetectionPlan(
        channels=channels,
        classes=list(dict.fromkeys([*declared, *class_names(cases)])),
        windows=fit_windows(with_lesions, channels, modality),
        spacing=spacing,
        patch_size=patch_size,
        strides=strides,
        anchor_sizes=[[stride * (2 + k) for k in range(anchors_per_cell)] for stride in strides],
    )


def _spacing(spacings: np.ndarray, diameters: np.ndarray, patch_size: int) -> float:
    """The median voxel's volume; finer if small lesions need it, coarser if a typical one wouldn't fit a patch."""
    typical = np.median(np.sort(spacings, axis=1), axis=0)
    spacing = max(min(typical.prod() ** (1 / 3), np.percentile(diameters, 10) / SMALL_LESION_VOXELS), typical[0])
    return float(f"{max(spacing, np.median(diameters) / (0.4 * patch_size)):.2g}")
