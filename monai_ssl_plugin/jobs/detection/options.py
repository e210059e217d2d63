"""Detection's keys, sizes and methods."""

from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from monai_ssl_plugin.formats.marks import Frame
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
        epochs=4, steps_per_epoch=50, batch_size=4, unlabeled_share=0.5, learning_rate=0.01, patch_size=24,
        widths=[8, 16, 32], blocks=[0, 1, 1], pyramid_width=16, scout_rounds=1, scout_megavoxels=20,
        labeled_mixup=False,
    ),
    "small": dict(
        epochs=10, steps_per_epoch=400, batch_size=8, unlabeled_share=0.5, learning_rate=0.003, patch_size=32,
        widths=[16, 32, 64], blocks=[1, 1, 1], pyramid_width=16, scout_rounds=2, scout_megavoxels=250,
    ),
    "medium": dict(
        epochs=40, steps_per_epoch=500, batch_size=16, unlabeled_share=0.5, learning_rate=0.002, patch_size=64,
        widths=[32, 64, 96, 128], blocks=[1, 2, 3, 3], pyramid_width=32, scout_rounds=4, scout_megavoxels=20000,
    ),
    "paper": dict(
        epochs=400, steps_per_epoch=50, batch_size=16, unlabeled_share=0.5, learning_rate=0.001, patch_size=160,
        widths=[32, 64, 96, 128], blocks=[2, 4, 6, 8], pyramid_width=64, scout_rounds=4, scout_megavoxels=20000,
        anchors_per_cell=1,
    ),
}
METHODS: Presets = {
    "auto": dict(unlabeled_patches="pseudo_labels", warmup=0.3, unlabeled_share=0.75, guess_floor=0.6),
    "paper": dict(unlabeled_patches="candidates", warmup=0.4, image_mixup=True, object_mixup=True, scout_views=1,
                  lesion_factor=1.4),
    "supervised": dict(unlabeled_share=0),
}
# fmt: on


class DetectionPredictionOptions(PoolOptions):
    frame: Annotated[Frame, Tag.COHORT] = "LPS"
    """Of annotated centers: `LPS`, `RAS` or `voxel`."""
    lesion_classes: Annotated[list[str] | None, listed()] = None
    """Keep only these classes, as `a,b`. Lesions of the others are background."""
    unannotated: Annotated[Literal["healthy", "unlabeled"] | None, Tag.COHORT] = None
    """`healthy` or `unlabeled`: what a scan with no annotation is, where the data doesn't say."""
    exports: Annotated[list[Literal["slicer", "nndetection", "dicom", "nndetection_task"]], listed(), Tag.FREE] = [
        "slicer",
        "nndetection",
        "dicom",
    ]
    """What inference writes for other tools. `dicom` is for DICOM scans. `nndetection_task` is the fourth choice."""
    show_above: Annotated[Share, Tag.FREE] = 0.5
    """The score that a detection needs to be exported to Slicer, and as DICOM."""
    select_above: Annotated[Share, Tag.FREE] = 0.8
    """The score that a detection needs to put its scan into `selected/`, and to be a label in an exported task."""

    @property
    def keep_above(self) -> float:
        """No detection above this is cut off."""
        return min(0.1, self.show_above, self.select_above)


class DetectionOptions(DetectionPredictionOptions, SemiSupervisedOptions, SymmetryOptions):
    SIZES, METHODS = SIZES, METHODS

    spacing: PositiveFloat | None = None
    """Isotropic millimeters. Left out: planned from the voxels and the lesions."""
    patch_size: PositiveInt
    """Voxels a side."""
    anchors_per_cell: PositiveInt = 2
    """The least count of anchor sizes on each level. The plan adds more for large lesions."""
    widths: list[PositiveInt]
    """The network's channels on each level."""
    blocks: list[NonNegativeInt]
    """Its residual blocks on each level."""
    pyramid_width: PositiveInt
    """The channels of its top-down path and head."""
    rotate: bool = True
    """Turn patches freely, and not only by cube symmetries."""
    zoom: Annotated[float, Field(ge=1)] = 1.5
    """The largest factor by which a patch is enlarged or shrunk. Anatomy with a fixed side gets its root."""
    paste: Share = 0.5
    """The chance of a patch to be offered a lesion from another, where lesions are round and may lie anywhere."""
    hard_negatives: bool = True
    """Place patches on the teacher's false alarms."""
    lesion_weight: NonNegativeFloat = 2.0
    """The weight that each labeled lesion's anchors share. 0 weighs all anchors alike."""
    alpha0: NonNegativeFloat = 0.05
    """The focal loss's weight of background."""
    alpha1: PositiveFloat = 0.95
    """Its weight of a lesion."""
    gamma: NonNegativeFloat = 2.0
    """How strongly it discounts easy anchors."""
    box_weight: NonNegativeFloat = 1.0
    """Of the box loss."""
    guess_views: Views = 4
    """FocalMix's K: the symmetries that a guess averages."""
    temperature: PositiveFloat = 0.7
    """Of the guess's sharpening."""
    soft_targets: bool = True
    """If false, guesses are rounded."""
    guess_floor: Share = 0.5
    """A guess under it is background. A pseudo-label needs it too."""
    averaged_teacher: bool = True
    """Guess with the weight average."""
    unlabeled_patches: Literal["random", "candidates", "pseudo_labels"] = "random"
    """`candidates` places them on the teacher's best detections, and `pseudo_labels` also makes those lesions."""
    image_mixup: bool = False
    """Blend whole patches and their targets."""
    object_mixup: bool = False
    """Blend lesions with each other."""
    labeled_mixup: bool = True
    """Both also blend batches with no unlabeled patch. In a very short warm-up, that leaves a teacher untrained."""
    eta: PositiveFloat = 0.2
    """Both MixUps draw their shares from Beta(eta, eta)."""
    lesion_factor: PositiveFloat = 1.7
    """The most pseudo-labels, as a multiple of the labeled scans' rate. Many labeled lesions lower it."""
    doubt_factor: PositiveFloat = 2.5
    """Down to this multiple, the detections that come next are ignored. Fainter ones are hard negatives."""
    scout_rounds: PositiveInt
    """How often the teacher reads the unlabeled scans."""
    scout_views: Views = 4
    """Under how many symmetries it reads them."""
    scout_megavoxels: PositiveFloat
    """The most that it reads in a round."""

    @model_validator(mode="after")
    def _a_file_is_a_whole_detector(self) -> Self:
        if isinstance(self.pretrained, Path):
            self.start_from, self.pretrained = self.pretrained, False
        return self
