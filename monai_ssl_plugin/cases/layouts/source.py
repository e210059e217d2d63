"""What a layout's reader is given, and what readers share."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path, PureWindowsPath

from monai_ssl_plugin.cases.case import Case, Frame, Job
from monai_ssl_plugin.cases.dicom import series_identity
from monai_ssl_plugin.cases.images import find_images, image_name, is_image
from monai_ssl_plugin.errors import InputError
from monai_ssl_plugin.progress import log

SPLIT_NAMES = {"train": "train", "training": "train", "test": "test", "testing": "test"}
SPLIT_NAMES |= dict.fromkeys(("val", "valid", "validation"), "val")
UNLABELED_FOLDERS = ("unlabeled", "unlabelled")
CHANNEL_FOLDERS = ("imagesTr", "imagesTs")


@dataclass
class Source:
    path: Path
    """``dataset_dir``: a folder, or one file."""
    job: Job
    labels: bool = True
    """False in inference, which reads no label."""
    frame: Frame = "LPS"
    lesion_classes: Sequence[str] | None = None
    """If given, lesions of other classes are background."""
    problems: list[str] = field(default_factory=list)

    @property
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
        return any(part.casefold() in UNLABELED_FOLDERS for part in case.path.relative_to(self.folder).parts)

    @contextmanager
    def noting(self, case: str) -> Iterator[None]:
        """Note a case's problem and go on, so that one pass finds them all."""
        try:
            yield
        except InputError as error:
            self.problems.append(f"case '{case}': {error}" if case else str(error))


def plain_images(path: Path, root: Path) -> list[Case]:
    """Unlabeled cases, named after their files; or after their paths from ``root``, where names repeat."""
    paths = find_images(path) if path.is_dir() else [path] * is_image(path)
    if not paths:
        raise InputError(f"{path} holds no image")
    if path.name in CHANNEL_FOLDERS and all(re.search(r"_\d{4}$", image_name(image)) for image in paths):
        return _joined_channels(paths)
    counts = Counter(map(image_name, paths))
    cases = [
        Case(name if counts[name := image_name(image)] == 1 else image.relative_to(root).as_posix(), {"image": image})
        for image in paths
    ]
    patients = {case: series_identity(case.path)[1] for case in cases if case.path.is_dir()}
    # Some anonymizers give all patients one id.
    if len(set(patients.values())) > 1:
        for case, patient in patients.items():
            case.patient = patient or case.id
    return cases


def leave_out(count: int, folder: Path) -> None:
    """Images that a data set gives no label may be its hidden test set, so training takes them only when asked."""
    if count:
        log.warning(f"{count} images have no label and are left out. To train on them: --unlabeled_dir {folder}")


def _joined_channels(paths: list[Path]) -> list[Case]:
    """nnU-Net's and nnDetection's names: ``case_0000`` is the first channel of ``case``."""
    cases: dict[str, Case] = {}
    for path in paths:
        name, _, channel = image_name(path).rpartition("_")
        cases.setdefault(name, Case(name, {})).images[channel] = path
    return list(cases.values())
