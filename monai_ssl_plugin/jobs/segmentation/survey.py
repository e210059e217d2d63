"""What the plan needs to know of one labeled case."""

from dataclasses import dataclass

import numpy as np

from monai_ssl_plugin.cases.case import Case
from monai_ssl_plugin.cases.label_maps import IGNORED, voxel_grid
from monai_ssl_plugin.data.volume_prep import voxel_sample
from monai_ssl_plugin.geometry.label_maps import box_of, class_boxes, largest_part, surface
from monai_ssl_plugin.geometry.symmetry import Symmetry
from monai_ssl_plugin.jobs.segmentation.classes import MaskClasses
from monai_ssl_plugin.jobs.segmentation.plan import read_voxels, turned

POINTS = 500


@dataclass
class Structure:
    """One output's voxels in one case. Lengths are in millimeters, along the turned axes."""

    volume: float
    largest_share: float
    extent: np.ndarray
    """Of its largest part."""
    thickness: float
    """Within a slice: twice the area over the outline."""
    exposure: float
    """The share of its surface that touches the background."""
    brightness: float
    """In the first channel, in deviations of the scan."""
    points: np.ndarray
    """A sample, from the image's center."""


@dataclass
class Survey:
    structures: dict[int, Structure]
    largest_share: float
    """Of all outputs together."""
    whole: list[np.ndarray]
    """A sample of each channel."""
    near: list[np.ndarray]
    """Likewise, in the box around all structures."""

    @classmethod
    def of(cls, case: Case, classes: MaskClasses, channels: list[str], turn: Symmetry) -> Survey:
        voxels, labels = read_voxels(case, channels), classes.truth(case)
        labels[labels == IGNORED] = 0
        box, spacing = box_of(labels), voxel_grid(case).spacing[list(turn.order)]
        whole, near = ([voxel_sample(channel[part]) for channel in voxels] for part in (..., box))
        brightness = {
            output: float(voxels[0][own][labels[own] == output].mean() / (whole[0].std() or 1))
            for output, own in class_boxes(labels).items()
        }
        labels = turned(labels, turn)
        structures = {
            output: _structure(labels, output, own, spacing, brightness[output])
            for output, own in class_boxes(labels).items()
        }
        foreground = labels[box_of(labels)] > 0
        return cls(structures, largest_part(foreground).sum() / foreground.sum() if structures else 1, whole, near)


def _structure(labels: np.ndarray, output: int, box: tuple, spacing: np.ndarray, brightness: float) -> Structure:
    box = tuple(slice(max(side.start - 1, 0), side.stop + 1) for side in box)
    inside, count = labels[box] == output, np.count_nonzero(labels[box] == output)
    largest = largest_part(inside)
    outline = sum(
        np.count_nonzero(np.diff(inside, axis=axis, prepend=False, append=False)) / spacing[axis] for axis in (1, 2)
    )
    # Thick slices would make every voxel a surface, so surfaces are taken within a slice.
    exposed, faces = (
        sum(np.count_nonzero(surface(plane) & own) for plane, own in zip(region, inside, strict=True))
        for region in (labels[box] > 0, inside)
    )
    picks = np.flatnonzero(inside)[:: max(1, count // POINTS)]
    points = np.transpose(np.unravel_index(picks, inside.shape)) + [side.start + 0.5 for side in box]
    return Structure(
        volume=count * float(spacing.prod()),
        largest_share=np.count_nonzero(largest) / count,
        extent=np.array([side.stop - side.start for side in box_of(largest)]) * spacing,
        thickness=2 * count / outline,
        exposure=exposed / faces,
        brightness=brightness,
        points=(points - np.divide(labels.shape, 2)) * spacing,
    )
