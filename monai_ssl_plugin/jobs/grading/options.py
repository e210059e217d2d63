"""Grading's keys, sizes and methods."""

from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from monai_ssl_plugin.jobs.class_options import DecisionOptions
from monai_ssl_plugin.jobs.options import ImageOptions, Presets, SemiSupervisedOptions, Share, Tag, listed

# fmt: off
_CONVNEXT = dict(
    learning_rate=0.0002, pretrained=True, backbone="convnext_tiny.fb_in22k", frozen_stages=2, frozen_share=0.35,
    memory_items=64, rotation_interval=8,
)
SIZES: Presets = {
    "tiny": dict(
        epochs=3, steps_per_epoch=15, batch_size=8, learning_rate=0.002, backbone="test_resnet", image_size=48,
        tile_mpp=2.0, tiles=4, tiles_per_step=2, memory_items=16, rotation_interval=4,
    ),
    "small": dict(
        _CONVNEXT, epochs=4, steps_per_epoch=100, batch_size=32, image_size=96,
        tile_mpp=2.0, tiles=16, tiles_per_step=2,
    ),
    "medium": dict(
        _CONVNEXT, epochs=10, steps_per_epoch=100, batch_size=32, image_size=224,
        tile_mpp=1.0, tiles=32, tiles_per_step=4,
    ),
    "paper": dict(
        epochs=50, steps_per_epoch=100, batch_size=8, learning_rate=0.0001, pretrained=True,
        backbone="swin_tiny_patch4_window7_224.ms_in1k", image_size=224,
        tile_mpp=0.5, tiles=32, tiles_per_step=4, memory_items=512, rotation_interval=1,
    ),
}
METHODS: Presets = {
    "auto": dict(rg_magnitude=True, unlabeled_share=0.75, warmup=0.5),
    "paper": dict(mh_complete=True, rg_direction=True, rg_magnitude=True, pool_logits=False),
    "supervised": dict(paths="separate"),
    "complete_only": dict(paths="plain", complete_only=True, pool_logits=False),
    "modality_dropout": dict(paths="plain", modality_dropout=0.5),
}
# fmt: on

Rates = tuple[NonNegativeFloat, NonNegativeFloat, NonNegativeFloat]


class GradingPredictionOptions(DecisionOptions):
    slide_mpp: Annotated[PositiveFloat | None, Tag.COHORT] = None
    """Microns per pixel, for slides that don't state their own."""


class GradingOptions(GradingPredictionOptions, SemiSupervisedOptions, ImageOptions):
    SIZES, METHODS = SIZES, METHODS

    unlabeled_share: Annotated[float, Field(ge=0, lt=1)] = 0
    """Of each batch."""
    guess_temperature: PositiveFloat = 0.5
    """Below 1, the teacher's probabilities for unlabeled patients are sharpened."""
    grades: Annotated[list[str] | None, listed()] = None
    """The labels from lowest to highest, for the weighted kappa. Numbers, numerals and `low,high` need no key."""
    missing_rates: Annotated[Rates | None, listed("/,"), Tag.COHORT] = None
    """Hide training images until complete, radiology-only and pathology-only cases have these shares: `40/30/30`."""
    tiles: PositiveInt
    """The most slices or tiles that are kept of each modality."""
    tiles_per_step: PositiveInt
    """How many of them a training step draws."""
    tile_mpp: PositiveFloat
    """Microns per pixel of a slide's tiles."""
    fusion: Literal["maps", "embeddings"] = "maps"
    """The modalities meet as feature `maps` before the backbone's last stage, or as `embeddings` after all of it."""
    frozen_share: Share = 0
    """With `embeddings`: the share of a pretrained backbone's layers, counted from the input, that is not trained."""
    shared_share: Share = 1
    """With `embeddings`: the share of the layers, counted from the output, that both modalities train together."""
    backbone_rate: PositiveFloat = 1
    """With `embeddings`: the factor on the learning rate of a pretrained backbone."""
    patch_dropout: Annotated[float, Field(ge=0, lt=1)] = 0
    """With `embeddings`: the share of each image's patches that a ViT skips in training."""
    frozen_stages: NonNegativeInt = 0
    """With `maps`: of a pretrained backbone, counted from the input. With any, depthwise filters are frozen too."""
    paths: Literal["mgiml", "separate", "plain"] = "mgiml"
    """What a case trains: MGIML's three paths, a `separate` network for each modality, or the case as it comes."""
    complete_only: bool = False
    """Train only on cases with both modalities."""
    modality_dropout: Share = 0
    """The chance that a complete case loses a modality in a step."""
    pool_logits: bool = True
    """Grade a complete case by the mean logits of its paths."""
    teaching_weight: NonNegativeFloat = 0
    """Of the loss by which a complete case's paths together teach its one-sided ones."""
    mh_complete: bool = False
    """Memories stand in for a missing modality. Otherwise zeros do."""
    guard_memory: bool = True
    """The memories' losses don't reach the encoders, and a read-out passes a gate that starts closed."""
    memory_items: PositiveInt
    """For each class and modality."""
    cmb_weight: NonNegativeFloat = 0.5
    """Of the loss that keeps each class's memory apart."""
    fmc_weight: NonNegativeFloat = 0.1
    """Of the loss that aligns attention within and across modalities."""
    rg_direction: bool = False
    """Rotate the two branches' gradients."""
    rg_magnitude: bool = False
    """Weigh the two branches by their confidence."""
    rotation_interval: PositiveInt
    """The rotation's block is trained on every such step."""
    rotation_degrees: Annotated[float, Field(gt=0, lt=90)] = 45
    """The largest angle by which a gradient is turned."""

    @property
    def unlabeled_per_batch(self) -> int:
        """Each of the three kinds of labeled patient keeps a place, or the batches' shapes would vary."""
        return min(super().unlabeled_per_batch, max(self.batch_size - 3, 1))

    @property
    def can_replay(self) -> bool:
        return super().can_replay and not self.rg_direction

    @property
    def fine_tunes(self) -> bool:
        """Whether the backbone starts with trained weights."""
        return bool(self.pretrained or self.start_from)

    @model_validator(mode="after")
    def _second_derivatives(self) -> Self:
        if self.compile and self.rg_direction:
            raise ValueError("rg_direction needs second derivatives, which torch.compile lacks. Turn one of them off")
        return self
