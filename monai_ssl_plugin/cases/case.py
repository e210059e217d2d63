"""The one record that every reader produces."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from monai_ssl_plugin.formats.grid import Grid
from monai_ssl_plugin.formats.header import Header
from monai_ssl_plugin.formats.marks import NO_MARKS, Frame, Marks

if TYPE_CHECKING:
    from monai_ssl_plugin.cases.masks import MaskLegend

SPLITS = ("train", "val", "test")
"""From the most exposed to a model to the least."""
MODALITIES = ("radiology", "pathology")


@dataclass(eq=False, slots=True)
class Case:
    id: str
    images: dict[str, Path]
    """By channel name, or by modality for grading."""
    patient: str = ""
    split: str | None = None
    fold: int | None = None
    labeled: bool = False
    is_scored: bool = True
    """False if its labels are a model's own unchanged export: it trains, and is never held out."""
    labels: tuple[str, ...] = ()
    """Its classes, or those in its mask. Empty for a labeled case with no finding."""
    lesions: Marks = NO_MARKS
    excluded: Marks = NO_MARKS
    """Findings that count neither as lesions nor as background."""
    frame: Frame = "LPS"
    """Of ``lesions`` and ``excluded``, until the case has been checked. Then it is LPS."""
    mask: Path | None = None
    legend: MaskLegend | None = None
    """If given, the lesions or the classes are read from the mask when the case is checked."""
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
        return [c for c in self if c.split == split and c.labeled and (c.is_scored or split == "train")]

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
