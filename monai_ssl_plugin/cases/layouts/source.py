"""What a layout's reader is given, and what readers share."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path, PureWindowsPath
from typing import Literal

from monai_ssl_plugin.cases.case import Case
from monai_ssl_plugin.errors import InputError
from monai_ssl_plugin.formats.marks import Frame
from monai_ssl_plugin.progress import log

SPLIT_NAMES = {"train": "train", "training": "train", "test": "test", "testing": "test"}
SPLIT_NAMES |= dict.fromkeys(("val", "valid", "validation"), "val")
UNLABELED_FOLDERS = ("unlabeled", "unlabelled")


@dataclass
class Source:
    path: Path
    """``dataset_dir``: a folder, or one file."""
    labels: bool = True
    """False in inference, which reads no label."""
    frame: Frame = "LPS"
    lesion_classes: Sequence[str] | None = None
    """If given, lesions of other classes are background."""
    unannotated: Literal["healthy", "unlabeled"] | None = None
    """What a scan with no annotation is, where the data set doesn't say."""
    problems: list[str] = field(default_factory=list)
    undecided: list[Case] = field(default_factory=list)
    """The scans that ``unannotated`` is about. Without that key, those that a reader left labeled are refused."""
    exports_are_labels: bool = False
    """Set by the Slicer layout, where detections that were put beside their scan replace no annotation."""

    @cached_property
    def folder(self) -> Path:
        return self.path if self.path.is_dir() else self.path.parent

    def files(self, *suffixes: str) -> list[Path]:
        """The source itself, if it is such a file, or else those in its folder."""
        paths = sorted(self.path.iterdir()) if self.path.is_dir() else [self.path]
        return [p for p in paths if p.suffix.lower() in suffixes and not p.name.startswith((".", "~$"))]

    def resolve(self, text: str) -> Path:
        """A path as a table gives it, perhaps with Windows separators."""
        return self.folder / (PureWindowsPath(text).as_posix() if "\\" in text else text)

    def is_unlabeled(self, case: Case) -> bool:
        inner = case.path.relative_to(self.folder).parts if case.path.is_relative_to(self.folder) else ()
        return any(part.casefold() in UNLABELED_FOLDERS for part in inner)

    def note(self, case: str, problem: object) -> None:
        self.problems.append(f"case '{case}': {problem}" if case else str(problem))

    @contextmanager
    def noting(self, case: str) -> Iterator[None]:
        """Note a case's problem and go on, so that one pass finds them all."""
        try:
            yield
        except InputError as error:
            self.note(case, error)


def leave_out(count: int, folder: Path) -> None:
    """Images that a data set gives no label may be its hidden test set, so training takes them only when asked."""
    if count:
        log.warning(f"{count} images have no label and are left out. To train on them: --unlabeled_dir {folder}")
