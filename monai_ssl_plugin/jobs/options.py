"""The keys that jobs share. A key's type, default and meaning stand here or in its job's options, and nowhere else."""

import re
from enum import Enum, auto
from math import ceil
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

type Presets = dict[str, dict[str, Any]]


class Tag(Enum):
    PATH = auto()
    """Taken as typed, and never written into a config."""
    MACHINE = auto()
    """Chosen anew by each command, and never written into a config."""
    FREE = auto()
    """May differ when a run is resumed, since it doesn't change what is learned, or is checked through the data."""
    COHORT = auto()
    """Says something about the author's own data, so a packed bundle leaves it out."""


def listed(separators: str = ",") -> BeforeValidator:
    """A list may be typed as ``a,b``."""

    def split(value: Any) -> Any:
        if isinstance(value, str | int):
            value = re.split(f"[{separators}]", str(value).strip("[]"))
        return value and [text for part in value if (text := str(part).strip())]

    return BeforeValidator(split)


Share = Annotated[float, Field(ge=0, le=1)]
Views = Annotated[int, Field(ge=1, le=48)]
Location = Annotated[Path | None, Tag.PATH, Tag.FREE]


class Options(BaseModel):
    """What evaluation and inference take."""

    model_config = ConfigDict(allow_inf_nan=False, use_attribute_docstrings=True, defer_build=True)

    bundle_root: Annotated[Path, Tag.PATH, Tag.FREE] = Path()
    """The trained run that evaluation and inference use. A config sets it to its own bundle."""
    dataset_dir: Location = None
    """The data. Left out: a small generated set."""
    output_dir: Annotated[Path, Tag.PATH, Tag.FREE]
    """The folder for the run, or for the results."""
    cache_dir: Location = None
    """Decoded images, keyed by content and plan. Runs may share it. Training's default is `RUN/cache`."""
    device: Annotated[Any, Tag.MACHINE, Tag.FREE] = "auto"
    """`cpu`, or an accelerator such as `cuda:1`, `mps` or `xpu`. `auto` takes the one that torch finds."""
    amp: Annotated[bool | Literal["auto"], Tag.MACHINE, Tag.FREE] = "auto"
    """Run the network in bf16. `auto` does where the device has it. Losses and boxes stay fp32."""
    num_workers: Annotated[NonNegativeInt | Literal["auto"], Tag.MACHINE, Tag.FREE] = "auto"
    """Processes that load training batches, and threads that load cases to predict. `auto` is 0 on a CPU."""
    test_views: Annotated[Views, Tag.FREE] = 4
    """How many symmetries or flips a prediction averages. A trained run keeps the count that it was scored with."""
    unusual_above: Annotated[PositiveFloat, Tag.FREE] = 1
    """A new case is unusual beyond this multiple of the distance that the training data's own cases keep to."""

    @classmethod
    def tagged(cls, *tags: Tag) -> set[str]:
        return {key for key, field in cls.model_fields.items() if any(tag in field.metadata for tag in tags)}


class TrainingOptions(Options):
    """A key without a default has a value in each of the job's sizes."""

    SIZES: ClassVar[Presets]
    METHODS: ClassVar[Presets]
    """Where each method departs from the size and the defaults."""

    method: str = "auto"
    """The recipe: `auto` is the best that we have measured, `paper` the paper's, `supervised` the matched baseline."""
    size: str = "auto"
    """`tiny` (for tests), `small` (for a CPU), `medium` (for a GPU) or `paper`. `auto` goes by the device."""
    epochs: PositiveInt
    """More of them extend a finished run."""
    steps_per_epoch: PositiveInt
    """Optimizer steps."""
    batch_size: Annotated[int, Field(ge=2)]
    """For each process. `medium` lowers it on a GPU with little free memory."""
    learning_rate: PositiveFloat
    """AdamW's peak, on a cosine schedule."""
    weight_decay: NonNegativeFloat = 0.01
    """AdamW's."""
    ema_decay: Share = 0.99
    """Of the weight average, which is the teacher and also the delivered model."""
    seed: NonNegativeInt = 0
    """Of the weights, the batches and the augmentation."""
    split_seed: Annotated[NonNegativeInt | None, Tag.COHORT] = None
    """Of the split and the hidden labels. Left out: `seed`."""
    fold: Annotated[NonNegativeInt | None, Tag.COHORT] = None
    """Hold out this fold of the labeled patients as test; or as val, if the data has a test split."""
    folds: Annotated[int, Field(ge=2), Tag.COHORT] = 5
    """How many folds there are, unless the data set has its own."""
    splits_from: Location = None
    """A table of `id` and `split`, such as a run's `eval/splits.csv`. It overrules the data's splits and `fold`."""
    plan_from: Location = None
    """A run whose plan is used, in place of a new one."""
    start_from: Annotated[Path | None, Tag.PATH] = None
    """A run, a packed `.zip` or a state dict to take weights from. Other classes get a new head."""
    pretrained: bool | Path = Field(default=False, union_mode="left_to_right")
    """`true`, `false`, or a file of weights for a machine with no network."""
    modality: Annotated[Literal["auto", "CT", "MR"], Tag.COHORT] = "auto"
    """`CT` or `MR`, for a volume's intensity window."""
    compile: Annotated[bool, Tag.FREE] = False
    """`torch.compile` the network."""
    cuda_graphs: Annotated[bool | Literal["auto"], Tag.MACHINE, Tag.FREE] = False
    """Replay the network's training passes on one CUDA GPU. `auto` does unless a part of the config is swapped."""
    tensorboard: Annotated[bool, Tag.FREE] = False
    """Also log to `RUN/eval/tensorboard`. Needs the `tensorboard` extra."""

    @property
    def can_replay(self) -> bool:
        """Whether the network's passes are the same work in every step, as a CUDA graph needs."""
        return not self.compile

    @property
    def data_seed(self) -> int:
        return self.seed if self.split_seed is None else self.split_seed

    @property
    def unlabeled_per_batch(self) -> int:
        return 0

    @property
    def fractions(self) -> tuple[float, float]:
        """Of the labeled and the unlabeled training patients."""
        return 1, 1

    @model_validator(mode="after")
    def _no_download_to_overwrite(self) -> Self:
        self.pretrained = False if self.start_from else self.pretrained
        return self


class PoolOptions(Options):
    unlabeled_dir: Location = None
    """More images with no label: a folder, or a `cases.csv`."""


class SemiSupervisedOptions(PoolOptions, TrainingOptions):
    unlabeled_share: Annotated[float, Field(ge=0, lt=1)]
    """Of each batch."""
    warmup: Share = 0
    """The share of the run that is supervised before the unlabeled cases join."""
    labeled_fraction: Annotated[float, Field(gt=0, le=1), Tag.COHORT] = 1
    """Use the labels of only this share of the training patients, for an experiment."""
    unlabeled_fraction: Annotated[Share, Tag.COHORT] = 1
    """Use only this share of the unlabeled patients."""

    @property
    def unlabeled_per_batch(self) -> int:
        return min(ceil(self.unlabeled_share * self.batch_size), self.batch_size - 1)

    @property
    def fractions(self) -> tuple[float, float]:
        return self.labeled_fraction, self.unlabeled_fraction


class SymmetryOptions(TrainingOptions):
    symmetries: Literal["auto", "all", "none"] = "auto"
    """Which turns and mirrorings keep the labels. `auto` works it out from the labeled cases."""


class ImageOptions(TrainingOptions):
    backbone: str
    """A network of timm's."""
    image_size: Annotated[int, Field(ge=16)]
    """Pixels a side."""
    dropout: Share = 0.2
    """Before the head."""
    flips: bool | None = None
    """Whether a mirrored image has the same label. Left out: planned from the data."""
    class_weight_power: Share = 0.5
    """A class weighs its inverse frequency to this power."""
