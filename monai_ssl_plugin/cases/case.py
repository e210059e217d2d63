"""The one record that every reader produces."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from monai_ssl_plugin.cases.grid import Grid, turned_sizes

if TYPE_CHECKING:
    from monai_ssl_plugin.cases.masks import MaskLegend

Job = Literal["detection", "classification", "grading"]
Frame = Literal["LPS", "RAS", "voxel"]
SPLITS = ("train", "val", "test")
MODALITIES = ("radiology", "pathology")
DEFAULT_LABEL = "lesion"


@dataclass(frozen=True, eq=False)
class Marks:
    """The lesions or detections of one scan, in LPS millimeters."""

    centers: np.ndarray
    sizes: np.ndarray
    labels: np.ndarray
    scores: np.ndarray
    axes: np.ndarray
    """``(N, 3, 3)``: the directions of the three sizes, as columns. So a box in an oblique scan keeps its shape."""

    @classmethod
    def of(
        cls, centers: Any = (), sizes: Any = (), labels: Any = None, scores: Any = None, axes: Any = None
    ) -> "Marks":
        centers, sizes = (np.asarray(values, float).reshape(-1, 3) for values in (centers, sizes))
        labels = np.array([DEFAULT_LABEL] * len(centers) if labels is None else labels, object)
        scores = np.ones(len(centers)) if scores is None else np.asarray(scores, float)
        return cls(
            centers, sizes, labels, scores, np.broadcast_to(np.eye(3) if axes is None else axes, (len(centers), 3, 3))
        )

    @classmethod
    def in_grid(cls, boxes: np.ndarray, grid: Grid, labels: Any = None, scores: Any = None) -> "Marks":
        """From corner boxes in the grid's voxels."""
        centers, sizes = grid.to_world((boxes[:, :3] + boxes[:, 3:]) / 2), (boxes[:, 3:] - boxes[:, :3]) * grid.spacing
        return cls.of(centers, sizes[:, ::-1], labels, scores, (grid.affine[:3, :3] / grid.spacing)[:, ::-1])

    def __len__(self) -> int:
        return len(self.centers)

    def __getitem__(self, which: Any) -> "Marks":
        return Marks(self.centers[which], self.sizes[which], self.labels[which], self.scores[which], self.axes[which])

    @property
    def lps_sizes(self) -> np.ndarray:
        return turned_sizes(self.sizes, self.axes)

    def boxes(self, grid: Grid) -> np.ndarray:
        """Corner boxes in the grid's voxels."""
        centers, sizes = (
            grid.to_voxels(self.centers),
            turned_sizes(self.sizes, np.linalg.inv(grid.affine[:3, :3]) @ self.axes),
        )
        return np.c_[centers - sizes / 2, centers + sizes / 2]

    def within(self, others: "Marks") -> np.ndarray:
        """``(len(self), len(others))``: is this center nearer to the other's than its radius, half its longest side?"""
        return np.linalg.norm(self.centers[:, None] - others.centers, axis=-1) < others.sizes.max(1, initial=0) / 2


NO_MARKS = Marks.of()


@dataclass(frozen=True)
class Header:
    """What a file says of itself before it is decoded."""

    grid: Grid | None
    """None for a 2D image."""
    shape: tuple[int, ...]
    channels: int
    digest: str
    """A hash of the content."""


@dataclass(eq=False, slots=True)
class Case:
    id: str
    images: dict[str, Path]
    """By channel name, or by modality for grading."""
    patient: str = ""
    split: str | None = None
    fold: int | None = None
    labeled: bool = False
    labels: tuple[str, ...] = ()
    """Its classes. Empty for a labeled case with no finding."""
    lesions: Marks = NO_MARKS
    excluded: Marks = NO_MARKS
    """Findings that count neither as lesions nor as background."""
    frame: Frame = "LPS"
    """Of ``lesions`` and ``excluded``, until the case has been checked. Then it is LPS."""
    mask: Path | None = None
    legend: "MaskLegend | None" = None
    """If given, the lesions are read from the mask when the case is checked."""
    mask_header: Header | None = None
    headers: dict[str, Header] = field(default_factory=dict)
    """By the names in ``images``, once the case has been checked."""

    def __post_init__(self) -> None:
        self.patient = self.patient or self.id

    @property
    def path(self) -> Path:
        return next(iter(self.images.values()))

    @property
    def header(self) -> Header:
        return next(iter(self.headers.values()))

    @property
    def grid(self) -> Grid:
        assert self.header.grid is not None
        return self.header.grid

    @property
    def digests(self) -> list[str]:
        return [header.digest for header in self.headers.values()]

    @property
    def classes(self) -> set[str]:
        return {*self.labels, *self.lesions.labels}

    def hide_labels(self) -> None:
        self.labeled, self.labels, self.lesions, self.excluded = False, (), NO_MARKS, NO_MARKS
        self.mask = self.legend = None


class Cohort(list[Case]):
    """Cases with their splits."""

    def labeled(self, split: str = "train") -> list[Case]:
        return [case for case in self if case.split == split and case.labeled]

    def unlabeled(self) -> list[Case]:
        return [case for case in self if case.split == "train" and not case.labeled]

    def summary(self) -> str:
        train, val, test = (len(self.labeled(split)) for split in SPLITS)
        return f"{train} labeled and {len(self.unlabeled())} unlabeled training cases, {val} val, {test} test"


def untrained_classes(cohort: Cohort) -> list[str]:
    """A sentence about the classes that only val or test has, if there are any."""
    untrained = sorted(set(class_names(cohort)) - set(class_names(cohort.labeled())))
    return [f"No labeled training case has the class {', '.join(untrained)}."] if untrained else []


def class_names(cases: Iterable[Case]) -> list[str]:
    """Sorted by value if all are numbers, as grades are, and as text otherwise."""
    names = sorted({name for case in cases for name in case.classes})
    return sorted(names, key=int) if are_numbers(names) else names


def are_numbers(names: Sequence[str]) -> bool:
    return all(name.isdecimal() for name in names)
