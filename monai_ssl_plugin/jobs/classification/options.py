"""Classification's keys, sizes and methods."""

from typing import Annotated

from pydantic import Field, NonNegativeFloat, PositiveFloat

from monai_ssl_plugin.jobs.class_options import DecisionOptions
from monai_ssl_plugin.jobs.options import ImageOptions, SemiSupervisedOptions, Share

# fmt: off
_DINO = dict(
    unlabeled_share=0.33, learning_rate=0.001, pretrained=True, backbone="vit_small_patch14_dinov2.lvd142m", dropout=0,
    consistency_weight=10, spatial_weight=10, temporal_weight=10,
)
SIZES = {
    "tiny": dict(
        epochs=4, steps_per_epoch=15, batch_size=16, unlabeled_share=0.5, learning_rate=0.003, backbone="test_resnet",
        image_size=48, width_3d=0.125, volume_size=16,
    ),
    "small": dict(
        _DINO, epochs=5, steps_per_epoch=100, batch_size=32, image_size=98, test_views=2, width_3d=0.25, volume_size=32,
    ),
    "medium": dict(_DINO, epochs=10, steps_per_epoch=100, batch_size=64, image_size=224, width_3d=1, volume_size=64),
    "paper": dict(
        epochs=100, steps_per_epoch=120, batch_size=48, unlabeled_share=0.75, learning_rate=0.0001, pretrained=True,
        backbone="densenet121.ra_in1k", image_size=224, backbone_3d="DenseNet121", width_3d=1, volume_size=64,
        class_weight_power=1,
    ),
}
_PSEUDO_LABELS = dict(
    consistency_weight=0, spatial_weight=0, temporal_weight=0, pseudo_label_weight=1, weak_teacher_view=True,
)
METHODS = {
    "auto": dict(_PSEUDO_LABELS, confidence=0, soft_labels=True, best_teacher=True, warmup=0.4, unlabeled_share=0.75),
    "fixmatch": dict(_PSEUDO_LABELS, warmup=0.25),
    # As published, these compare whole images, so no patch is dropped.
    "paper": dict(patch_dropout=0),
    "src": dict(temporal_weight=0, patch_dropout=0),
    "mean_teacher": dict(spatial_weight=0, temporal_weight=0, patch_dropout=0),
    "supervised": dict(unlabeled_share=0),
}
# fmt: on


class ClassificationOptions(DecisionOptions, SemiSupervisedOptions, ImageOptions):
    SIZES, METHODS = SIZES, METHODS

    backbone_3d: str = "resnet10"
    """For volumes: one of MONAI's `resnet*`, `DenseNet*` or `SE*`. These have no pretrained weights."""
    width_3d: PositiveFloat
    """A factor on a 3D ResNet's channels."""
    volume_size: Annotated[int, Field(ge=8)]
    """Voxels a side."""
    consistency_weight: NonNegativeFloat = 1
    """Of the agreement between the student's and the teacher's probabilities."""
    spatial_weight: NonNegativeFloat = 1
    """Of the agreement between their relation matrices."""
    temporal_weight: NonNegativeFloat = 1
    """Of the stability of relations from one step to the next."""
    pseudo_label_weight: NonNegativeFloat = 0
    """Of the cross-entropy on the teacher's labels."""
    confidence: Share = 0.8
    """The probability that a pseudo-label needs."""
    soft_labels: bool = False
    """Pseudo-labels are the teacher's probabilities."""
    best_teacher: bool = False
    """The teacher is the best model on val so far, and not the weight average."""
    weak_teacher_view: bool = False
    """The teacher's images are only flipped."""
    ramp: Share = 0.3
    """The share of the run over which the terms' weights rise."""
    temporal_start: Share = 0.5
    """The share of the run after which the temporal term starts."""
    vit_rate: PositiveFloat = 0.03
    """The factor on the learning rate of a pretrained ViT's blocks."""
    vit_head_rate: PositiveFloat = 0.3
    """The factor for its head."""
    vit_frozen: Share = 0.5
    """The share of its blocks, counted from the input, that is not trained."""
    patch_dropout: Annotated[float, Field(ge=0, lt=1)] = 0.5
    """The share of each image's patches that a ViT skips in training."""
