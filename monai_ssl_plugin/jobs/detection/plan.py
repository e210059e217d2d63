"""What detection works out from the training data: spacing, intensity windows, anchors, symmetries and box limits."""

from collections.abc import Sequence
from math import prod
from typing import Any, Literal

import numpy as np
from pydantic import BaseModel

from monai_ssl_plugin.cases.case import Case, class_names
from monai_ssl_plugin.data.volume_prep import Modality, Window, fit_windows, read_channels, upright_volume
from monai_ssl_plugin.errors import InputError
from monai_ssl_plugin.formats.grid import Grid
from monai_ssl_plugin.formats.marks import Marks
from monai_ssl_plugin.formats.volumes import MAX_VOXELS
from monai_ssl_plugin.geometry.anchors import AnchorGrid
from monai_ssl_plugin.geometry.boxes import ANY_BOXES, NMS_IOU, BoxLimits, overlapping_pairs
from monai_ssl_plugin.geometry.symmetry import symmetries as cube_symmetries
from monai_ssl_plugin.jobs.symmetry_plan import SymmetryPlan, plan_symmetries

SMALL_LESION_VOXELS = 4.0
MAX_ANCHORS_PER_CELL = 4
THICK_SLICE_RATIO = 3
ROUND_ASPECT = 1.25
# Few labels show few sizes and few neighbors, so the limits leave room beyond what they show.
SIZE_ROOM, OVERLAP_ROOM = 3, 0.1
# Structures that touch have boxes that overlap a little. One lesion under two names overlaps much more.
CLASS_OVERLAP = 0.25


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
    symmetries: list[int] | None = None
    """The indices of the cube symmetries that keep the labels, unless all do."""
    symmetry_reason: str = ""
    round_lesions: bool = True
    """Whether a lesion's box alone tells its box after a free rotation."""
    longest_side: float | None = ANY_BOXES.longest
    overlap: float = ANY_BOXES.overlap
    class_overlap: float = ANY_BOXES.class_overlap

    def anchor_grid(self) -> AnchorGrid:
        limits = BoxLimits(self.longest_side, self.overlap, self.class_overlap)
        return AnchorGrid(self.strides, self.anchor_sizes, symmetries=self.symmetries, limits=limits)

    def in_words(self) -> dict[str, str]:
        sizes = [size * self.spacing for level in self.anchor_sizes for size in level]
        units = {"CT": "HU", "MR": "standard deviations from the scan's mean"}
        words = {
            "Images": ", ".join(self.channels),
            "Classes": ", ".join(self.classes),
            "Voxel size": f"{self.spacing:g} mm in all directions",
            "Intensities": "; ".join(
                f"{w.modality}, {w.low:g} to {w.high:g} {units[w.modality]}" for w in self.windows
            ),
            "Training patches": f"cubes of {self.patch_size * self.spacing:.0f} mm",
            "Lesion sizes looked for": f"about {min(sizes):.0f} to {max(sizes):.0f} mm",
            "Longest side of a box": self.longest_side and f"{self.longest_side * self.spacing:.0f} mm",
            "Turns and mirrorings": self.symmetry_reason,
        }
        return {title: text for title, text in words.items() if text}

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
    symmetries: Literal["auto", "all", "none"] = "auto",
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
    sides = np.concatenate([case.lesions.sizes for case in with_lesions])
    allowed, limits = _symmetries(symmetries, cases), _limits(with_lesions, sides.max() / spacing)
    return DetectionPlan(
        channels=channels,
        classes=list(dict.fromkeys([*declared, *class_names(cases)])),
        windows=fit_windows(with_lesions, channels, modality),
        spacing=spacing,
        patch_size=patch_size,
        strides=strides,
        anchor_sizes=[[stride * (2 + k) for k in range(anchors_per_cell)] for stride in strides],
        symmetries=allowed.indices if len(allowed.indices) < len(cube_symmetries(3)) else None,
        symmetry_reason=allowed.reason,
        round_lesions=bool(np.median(sides.max(1) / sides.min(1)) < ROUND_ASPECT),
        longest_side=limits.longest,
        overlap=limits.overlap,
        class_overlap=limits.class_overlap,
    )


def _symmetries(choice: Literal["auto", "all", "none"], cases: Sequence[Case]) -> SymmetryPlan:
    positions, spacings = [], []
    for case in cases:
        grid, lesions = case.grid.upright(), case.lesions
        centers = (grid.to_voxels(lesions.centers) - np.divide(grid.shape, 2)) * grid.spacing
        positions.append({name: centers[lesions.labels == name] for name in set(lesions.labels)})
        spacings.append(grid.spacing / grid.spacing.min())
    thick = np.flatnonzero((np.array(spacings) >= THICK_SLICE_RATIO).all(0))
    return plan_symmetries(choice, positions, 3, thick.tolist())


def _limits(cases: Sequence[Case], longest: float) -> BoxLimits:
    """Suppression must spare the lesions that the labels show side by side, or one inside another."""
    ious, is_alike = [], []
    for case in cases:
        boxes, labels = case.lesions.boxes(case.grid).T, case.lesions.labels
        first, second, iou = overlapping_pairs(boxes, boxes, 0)
        ious += iou[first < second].tolist()
        is_alike += (labels[first] == labels[second])[first < second].tolist()

    def spared(among: np.ndarray, least: float) -> float:
        # A percentile, since a lesion may have been annotated twice.
        seen = np.array(ious)[among]
        return max(least, round(min(float(np.percentile(seen, 90)) + OVERLAP_ROOM, 0.9), 2)) if len(seen) else least

    alike = np.array(is_alike, bool)
    # Rare contacts would cost more in double marks than they gain.
    overlap = spared(alike, NMS_IOU) if alike.sum() > sum(len(case.lesions) for case in cases) / 100 else NMS_IOU
    class_overlap = max(overlap, spared(~alike, CLASS_OVERLAP)) if len(class_names(cases)) > 1 else overlap
    return BoxLimits(round(float(longest) * SIZE_ROOM, 1), overlap, class_overlap)


def _spacing(spacings: np.ndarray, diameters: np.ndarray, patch_size: int) -> float:
    """The median voxel's volume; finer if small lesions need it, coarser if a typical one wouldn't fit a patch."""
    typical = np.median(np.sort(spacings, axis=1), axis=0)
    spacing = max(min(typical.prod() ** (1 / 3), np.percentile(diameters, 10) / SMALL_LESION_VOXELS), typical[0])
    return float(f"{max(spacing, np.median(diameters) / (0.4 * patch_size)):.2g}")
