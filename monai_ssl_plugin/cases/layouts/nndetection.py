"""An nnDetection task: ``raw_splitted`` with instance masks, and its ``splits_final``."""

from pathlib import Path

from monai_ssl_plugin.cases.case import Case
from monai_ssl_plugin.cases.layouts.image_folders import plain_images
from monai_ssl_plugin.cases.layouts.source import Source, leave_out
from monai_ssl_plugin.cases.masks import MaskLegend
from monai_ssl_plugin.errors import InputError
from monai_ssl_plugin.formats.documents import expecting, read_document
from monai_ssl_plugin.formats.images import find_images, image_name


def read(source: Source) -> list[Case] | None:
    raw = source.path / "raw_splitted"
    if not raw.is_dir():
        return None
    train, test = (
        plain_images(f, f) if f.is_dir() and any(f.iterdir()) else [] for f in (raw / "imagesTr", raw / "imagesTs")
    )
    if not source.labels:
        return train + test
    classes = _classes(source.path)
    for cases, folder in ((train, raw / "labelsTr"), (test, raw / "labelsTs")):
        masks = {image_name(path): path for path in find_images(folder)} if folder.is_dir() else {}
        for case in cases:
            with source.noting(case.id):
                _add_labels(case, masks.pop(case.id, None), folder / f"{case.id}.json", classes)
        source.problems += [f"case '{name}': {folder.name} has its mask, but there is no image" for name in masks]
    for case in test:
        case.split = "test"
    leave_out(sum(not case.labeled for case in test), raw / "imagesTs")
    _add_folds(train, source)
    return train + [case for case in test if case.labeled]


def _classes(task: Path) -> dict[int, str]:
    path = next((path for end in ("json", "yaml", "yml") if (path := task / f"dataset.{end}").exists()), None)
    if path is None:
        raise InputError(f"the nnDetection task {task} has no dataset.json or dataset.yaml")
    with expecting(path, "an nnDetection data set's description"):
        return {int(index): str(name) for index, name in read_document(path)["labels"].items()}


def _add_labels(case: Case, mask: Path | None, path: Path, classes: dict[int, str]) -> None:
    if mask is None and not path.exists():
        return
    if mask is None:
        raise InputError(f"{path.name} has no mask beside it")
    with expecting(path, "a list of instances with the task's classes"):
        instances = {int(value): classes[int(index)] for value, index in read_document(path)["instances"].items()}
    names = [(name, (value,)) for value, name in sorted(instances.items())]
    case.labeled, case.mask = True, mask
    case.legend = MaskLegend(names, instances=True, classes=tuple(name for _, name in sorted(classes.items())))


def _add_folds(cases: list[Case], source: Source) -> None:
    """Fold 0 is val, as in nnDetection, unless the run names another ``fold``."""
    paths = [
        source.path / folder / f"splits_final.{end}" for folder in ("preprocessed", ".") for end in ("json", "pkl")
    ]
    if path := next((path for path in paths if path.exists()), None):
        with expecting(path, "a list of train and val splits"):
            folds = {
                str(name): k for k, split in reversed(list(enumerate(read_document(path)))) for name in split["val"]
            }
        for case in cases:
            case.fold = folds.get(case.id)
            case.split = "val" if case.fold == 0 else "train"
