"""Segmentation's keys, sizes and methods."""

from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from monai_ssl_plugin.jobs.options import (
    PoolOptions,
    Presets,
    SemiSupervisedOptions,
    Share,
    SymmetryOptions,
    Tag,
    Views,
    listed,
)

# fmt: off
SIZES: Presets = {
    "tiny": dict(
        epochs=4, steps_per_epoch=40, batch_size=2, unlabeled_share=0.5, learning_rate=0.02, patch_voxels=16**3,
        patch_pixels=32**2, widths=[8, 8, 16], rounds=2, round_megavoxels=1, ema_decay=0.9,
    ),
    "small": dict(
        epochs=12, steps_per_epoch=180, batch_size=4, unlabeled_share=0.75, learning_rate=0.004,
        patch_voxels=32 * 48 * 32, patch_pixels=64**2, widths=[8, 16, 32, 64], rounds=6, round_megavoxels=15,
    ),
    "medium": dict(
        epochs=40, steps_per_epoch=500, batch_size=4, unlabeled_share=0.75, learning_rate=0.002,
        patch_voxels=96**3, patch_pixels=256**2, widths=[24, 48, 96, 192, 256], rounds=10, round_megavoxels=1000,
    ),
    "paper": dict(
        epochs=250, steps_per_epoch=1000, batch_size=4, unlabeled_share=0.5, learning_rate=0.001,
        patch_voxels=128**3, patch_pixels=512**2, widths=[32, 64, 128, 256, 320, 320], rounds=20, round_megavoxels=2000,
    ),
}
MEAN_TEACHER = dict(unlabeled_share=0.5, rounds=0, consistency=1)
METHODS: Presets = {
    "auto": dict(warmup=0.25),
    "mean_teacher": MEAN_TEACHER,
    "paper": MEAN_TEACHER,
    "supervised": dict(unlabeled_share=0),
}
# fmt: on


class SegmentationPredictionOptions(PoolOptions):
    exports: Annotated[list[Literal["slicer", "dicom", "nnunet"]], listed(), Tag.FREE] = ["slicer", "dicom"]
    """What inference writes for other tools. `dicom` is for DICOM scans. `nnunet` is the third choice."""


class SegmentationOptions(SegmentationPredictionOptions, SymmetryOptions, SemiSupervisedOptions):
    SIZES, METHODS = SIZES, METHODS

    spatial_dims: Annotated[int, Field(ge=2, le=3)] | None = None
    """2 for a network of slices, 3 for one of volumes. Left out: 2 for pictures and for thick slices."""
    spacing: PositiveFloat | None = None
    """Millimeters, or a picture's pixels, along the finest axes. Left out: planned from the voxels and the masks."""
    patch_voxels: Annotated[int, Field(ge=8**3)]
    """The most in a 3D patch. The plan gives it its shape."""
    patch_pixels: Annotated[int, Field(ge=8**2)]
    """The most in a 2D patch. A 2D network takes four slices for each of `batch_size`."""
    widths: Annotated[list[PositiveInt], Field(min_length=3)]
    """The 3D network's channels on each level. A 2D network has twice as many."""
    largest_part: bool | None = None
    """Keep only each class's largest connected part. Left out: for the classes that are one piece in all masks."""
    degrees: Annotated[float, Field(ge=0, le=180)] | None = None
    """The largest rotation of a patch in each plane. Left out: planned with the symmetries."""
    zoom: Annotated[float, Field(ge=1)] = 1.3
    """The largest factor by which a patch is enlarged or shrunk."""
    bend: NonNegativeFloat = 0.04
    """The elastic deformation, as a share of a patch's side."""
    shading: NonNegativeFloat = 1.0
    """The strength of the random gamma, tone curve and gain field."""
    rounds: NonNegativeInt
    """How often the teacher segments the unlabeled scans. With 0 there are no pseudo-masks."""
    round_views: Views = 2
    """Under how many symmetries it does so."""
    round_megavoxels: PositiveFloat
    """The most that it reads in a round. A larger pool is read in turns."""
    first_share: Share = 0.4
    """Of the scans that the first round reads, the share whose pseudo-masks are used: the most trusted."""
    last_share: Share = 0.9
    """Likewise in the last round."""
    consistency: NonNegativeFloat = 0
    """The weight of the mean teacher's loss."""

    @model_validator(mode="after")
    def _a_file_is_a_whole_network(self) -> Self:
        if isinstance(self.pretrained, Path):
            self.start_from, self.pretrained = self.pretrained, False
        if self.pretrained:
            raise ValueError("segmentation has no weights to download. Give a run or a file as start_from")
        return self
