"""Classification's keys, sizes and methods."""

from typing import Annotated

from pydantic import Field, NonNegativeFloat, PositiveFloat

from monai_ssl_plugin.jobs.class_options import DecisionOptions
from monai_ssl_plugin.jobs.options import ImageOptions, Location, Presets, SemiSupervisedOptions, Share, Tag, Views

# fmt: off
_CONVNEXT = "convnext_tiny.fb_in22k"
_DINO = dict(
    unlabeled_share=0.33, learning_rate=0.001, pretrained=True, backbone="vit_small_patch14_dinov2.lvd142m", dropout=0,
    second_teacher=_CONVNEXT, consistency_weight=10,
)
SIZES: Presets = {
    "tiny": dict(
        epochs=4, steps_per_epoch=15, batch_size=16, unlabeled_share=0.5, learning_rate=0.003, backbone="test_resnet",
        image_size=48, width_3d=0.125, volume_size=16,
    ),
    "small": dict(
        _DINO, epochs=5, steps_per_epoch=100, batch_size=32, image_size=98, test_views=2, width_3d=0.25, volume_size=32,
    ),
    "medium": dict(
        _DINO, epochs=10, steps_per_epoch=100, batch_size=64, image_size=224, teacher_views=4, width_3d=1,
        volume_size=64,
    ),
    "paper": dict(
        epochs=100, steps_per_epoch=120, batch_size=48, unlabeled_share=0.75, learning_rate=0.0001, pretrained=True,
        backbone="densenet121.ra_in1k", image_size=224, backbone_3d="DenseNet121", width_3d=1, volume_size=64,
        class_weight_power=1, second_teacher=_CONVNEXT,
    ),
}
_PSEUDO_LABELS = dict(
    consistency_weight=0, spatial_weight=0, temporal_weight=0, pseudo_label_weight=1, weak_teacher_view=True,
)
_STSC = dict(pooled_relations=True, temporal_per_row=True, temporal_start=0.25)
METHODS: Presets = {
    "auto": dict(_PSEUDO_LABELS, distill=True, draw_by_class=True, pseudo_label_weight=3, unlabeled_share=0.75),
    "fixmatch": dict(_PSEUDO_LABELS, warmup=0.25),
    "paper": _STSC,
    "src": dict(_STSC, temporal_weight=0),
    "mean_teacher": dict(_STSC, spatial_weight=0, temporal_weight=0),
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
    distill: bool = False
    """Before the first epoch, two teachers learn from the labeled cases and give the others their pseudo-labels."""
    teacher_share: PositiveFloat = 0.4
    """Each teacher's steps, as a share of the run's."""
    second_teacher: str | None = None
    """A ConvNet of timm's. For volumes, or with no weights for it, both teachers are copies of the run's network."""
    second_teacher_weights: Location = None
    """A file of weights for it. Left out: they are downloaded if `pretrained` is true."""
    second_teacher_rate: PositiveFloat = 0.0002
    """Its learning rate."""
    teacher_views: Views = 1
    """How many flips each teacher averages when it labels a case."""
    temperature: PositiveFloat = 0.5
    """Below 1, it sharpens the teachers' labels."""
    teacher_margin: Share = 0.01
    """The first teacher is delivered in place of the student if its val AUC is higher by more than this."""
    score_teachers: Annotated[bool, Tag.FREE] = False
    """Write the scores of the teachers' ensemble to `RUN/eval/teachers.json`. `compare` does."""
    draw_by_class: bool = False
    """Class weights say how often a case is drawn, and not how much its loss counts."""
    pooled_relations: bool = False
    """The relation terms compare pooled features, or a ViT's class token, and not whole feature maps."""
    temporal_per_row: bool = False
    """The temporal term has the spatial term's scale. Otherwise it is smaller by the batch size."""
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
