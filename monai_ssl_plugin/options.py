"""The top-level keys of the configs, checked and in their true types. The configs hold the defaults."""

import os
import re
from math import ceil
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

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
)

from monai_ssl_plugin.cases.annotations import Frame
from monai_ssl_plugin.data.volume_prep import Modality
from monai_ssl_plugin.inferers.precision import has_fast_bf16

Share = Annotated[float, Field(ge=0, le=1)]


class Options(BaseModel):
    """What evaluation and inference take."""

    model_config = ConfigDict(arbitrary_types_allowed=True, allow_inf_nan=False)

    bundle_root: Path
    dataset_dir: Path | None
    output_dir: Path
    cache_dir: Path | None = None
    device: torch.device
    amp: bool
    num_workers: NonNegativeInt
    frame: Frame = "LPS"
    test_views: Annotated[int, Field(ge=1, le=48)] = 1
    slide_mpp: PositiveFloat | None = None
    exports: list[Literal["slicer", "nndetection", "nndetection_task"]] = []

    @field_validator("device", mode="before")
    @classmethod
    def _choose_device(cls, name: Any) -> torch.device:
        try:
            device = torch.device(("cuda" if torch.cuda.is_available() else "cpu") if name == "auto" else name)
        except (RuntimeError, TypeError):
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

    @field_validator("exports", mode="before")
    @classmethod
    def _listed(cls, value: Any) -> Any:
        return value.strip("[]").replace(" ", "").split(",") if isinstance(value, str) else value


class TrainingOptions(Options):
    MAY_CHANGE: ClassVar[set[str]] = {
        *Options.model_fields,
        "unlabeled_dir",
        "epochs",
        "learning_rate",
        "compile",
        "tensorboard",
    }
    """These may differ when a run is resumed."""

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
    unlabeled_dir: Path | None = None
    labeled_fraction: Annotated[float, Field(gt=0, le=1)] = 1.0
    modality: Modality
    compile: bool
    tensorboard: bool


class SemiSupervisedOptions(TrainingOptions):
    unlabeled_share: Annotated[float, Field(ge=0, lt=1)]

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
    warmup: Share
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
    cmb_weight: NonNegativeFloat
    fmc_weight: NonNegativeFloat
    rotation_interval: PositiveInt

    @field_validator("grades", "missing_rates", mode="before")
    @classmethod
    def _parts(cls, value: Any) -> Any:
        return (
            [str(part).strip() for part in (re.split("[/,]", value) if isinstance(value, str) else value)]
            if value
            else None
        )
