"""The top-level keys of the configs, checked and in their true types. The configs hold the defaults."""

import os
import re
from math import ceil
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

import torch
from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationInfo,
    field_validator,
    model_validator,
)

from monai_ssl_plugin.data.volume_prep import Modality
from monai_ssl_plugin.formats.marks import Frame
from monai_ssl_plugin.inferers.precision import has_fast_bf16

Share = Annotated[float, Field(ge=0, le=1)]


class Options(BaseModel):
    """What evaluation and inference take."""

    model_config = ConfigDict(arbitrary_types_allowed=True, allow_inf_nan=False)

    bundle_root: Path
    dataset_dir: Path | None
    output_dir: Path
    cache_dir: Path | None = None
    unlabeled_dir: Path | None = None
    device: torch.device
    amp: bool
    num_workers: NonNegativeInt
    frame: Frame = "LPS"
    test_views: Annotated[int, Field(ge=1, le=48)] = 1
    slide_mpp: PositiveFloat | None = None
    exports: list[Literal["slicer", "nndetection", "nndetection_task"]] = []
    lesion_classes: list[str] | None = None
    unannotated: Literal["healthy", "unlabeled"] | None = None
    select_above: Share = 0.8
    show_above: Share = 0.5

    @field_validator("device", mode="before")
    @classmethod
    def _choose_device(cls, name: Any) -> torch.device:
        try:
            device = torch.device(("cuda" if torch.cuda.is_available() else "cpu") if name == "auto" else name)
        except RuntimeError, TypeError:
            raise ValueError("should be auto, cpu, cuda or cuda:N") from None
        if device.type == "cuda" and device.index is None:
            device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)))
        if device.type == "cuda" and device.index >= torch.cuda.device_count():
            raise ValueError(f"needs a GPU, and torch sees {torch.cuda.device_count()}")
        return device

    @field_validator("amp", "num_workers", mode="before")
    @classmethod
    def _fit_device(cls, value: Any, info: ValidationInfo) -> Any:
        device = info.data.get("device", torch.device("cpu"))
        if value != "auto":
            return value
        if info.field_name == "amp":
            return has_fast_bf16(device)
        # On a CPU, workers would only take cores from the network.
        return (
            0 if device.type == "cpu" else min(8, (os.cpu_count() or 1) // int(os.environ.get("LOCAL_WORLD_SIZE", 1)))
        )

    @field_validator("exports", "lesion_classes", "grades", "missing_rates", mode="before", check_fields=False)
    @classmethod
    def _listed(cls, value: Any, info: ValidationInfo) -> Any:
        """A list may be typed as ``a,b``, and rates as ``40/30/30``."""
        if isinstance(value, str | int):
            value = re.split("[/,]" if info.field_name == "missing_rates" else ",", str(value).strip("[]"))
        return value and [text for part in value if (text := str(part).strip())]


class TrainingOptions(Options):
    MAY_CHANGE: ClassVar[set[str]] = {
        *(Options.model_fields.keys() - {"lesion_classes"}),
        "epochs",
        "learning_rate",
        "compile",
        "tensorboard",
    }
    """These may differ when a run is resumed."""

    presets: dict[str, Any] = Field(default={}, exclude=True)
    """Not a key: what the config's presets gave for the null keys."""
    method: str
    size: str
    seed: NonNegativeInt
    epochs: PositiveInt
    steps_per_epoch: PositiveInt
    batch_size: Annotated[int, Field(ge=2)]
    learning_rate: PositiveFloat
    weight_decay: NonNegativeFloat
    ema_decay: Share
    pretrained: bool | Path = Field(union_mode="left_to_right")
    start_from: Path | None
    fold: NonNegativeInt | None
    folds: Annotated[int, Field(ge=2)]
    labeled_fraction: Annotated[float, Field(gt=0, le=1)] = 1.0
    unlabeled_fraction: Share = 1.0
    split_seed: NonNegativeInt | None
    modality: Modality
    compile: bool
    tensorboard: bool

    @property
    def data_seed(self) -> int:
        return self.seed if self.split_seed is None else self.split_seed

    @model_validator(mode="after")
    def _no_download_to_overwrite(self) -> Self:
        self.pretrained = False if self.start_from else self.pretrained
        return self


class SemiSupervisedOptions(TrainingOptions):
    unlabeled_share: Annotated[float, Field(ge=0, lt=1)]
    warmup: Share

    @property
    def unlabeled_per_batch(self) -> int:
        return min(ceil(self.unlabeled_share * self.batch_size), self.batch_size - 1)


class DetectionOptions(SemiSupervisedOptions):
    spacing: PositiveFloat | None
    patch_size: PositiveInt
    anchors_per_cell: PositiveInt
    widths: list[PositiveInt]
    blocks: list[NonNegativeInt]
    pyramid_width: PositiveInt
    rotate: bool
    zoom: Annotated[float, Field(ge=1)]
    hard_negatives: bool
    lesion_weight: NonNegativeFloat
    guess_views: Annotated[int, Field(ge=1, le=48)]
    temperature: PositiveFloat
    soft_targets: bool
    guess_floor: Share
    averaged_teacher: bool
    unlabeled_patches: Literal["random", "candidates", "pseudo_labels"]
    image_mixup: bool
    object_mixup: bool
    lesion_factor: PositiveFloat
    scout_rounds: PositiveInt
    scout_views: Annotated[int, Field(ge=1, le=48)]
    scout_megavoxels: PositiveFloat


class ImageOptions(TrainingOptions):
    backbone: str
    image_size: Annotated[int, Field(ge=16)]
    dropout: Share
    flips: bool | None
    class_weight_power: Share


class ClassificationOptions(SemiSupervisedOptions, ImageOptions):
    backbone_3d: str
    width_3d: PositiveFloat
    volume_size: Annotated[int, Field(ge=8)]
    consistency_weight: NonNegativeFloat
    spatial_weight: NonNegativeFloat
    temporal_weight: NonNegativeFloat
    pseudo_label_weight: NonNegativeFloat
    confidence: Share
    ramp: Share
    temporal_start: Share
    weak_teacher_view: bool
    vit_rate: PositiveFloat
    vit_frozen: Share
    vit_head_rate: PositiveFloat = 1.0
    patch_dropout: Annotated[float, Field(ge=0, lt=1)] = 0.0
    soft_labels: bool = False
    best_teacher: bool = False


class GradingOptions(ImageOptions):
    tiles: PositiveInt
    tiles_per_step: PositiveInt
    tile_mpp: PositiveFloat
    grades: list[str] | None
    missing_rates: tuple[NonNegativeFloat, NonNegativeFloat, NonNegativeFloat] | None
    paths: Literal["mgiml", "separate", "plain"]
    complete_only: bool
    modality_dropout: Share
    mh_complete: bool
    rg_direction: bool
    rg_magnitude: bool
    memory_items: PositiveInt
    pool_logits: bool = False
    frozen_stages: NonNegativeInt = 0
    cmb_weight: NonNegativeFloat
    fmc_weight: NonNegativeFloat
    rotation_interval: PositiveInt

    @model_validator(mode="after")
    def _second_derivatives(self) -> Self:
        if self.compile and self.rg_direction:
            raise ValueError("rg_direction needs second derivatives, which torch.compile lacks. Turn one of them off")
        return self
