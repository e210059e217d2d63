"""Our own layout: cases.csv, and annotations.csv for detection."""

from collections.abc import Sequence
from pathlib import Path

from monai_ssl_plugin.cases.annotations import Kind, read_marks
from monai_ssl_plugin.cases.case import MODALITIES, NO_MARKS, Case, Marks
from monai_ssl_plugin.cases.images import image_name
from monai_ssl_plugin.cases.layouts.source import Source
from monai_ssl_plugin.cases.tables import Row, Table, find_table
from monai_ssl_plugin.errors import InputError, nearest_name

COLUMNS = "id|image|label|image.+|patient|split|labell?ed|radiology|pathology|mask"
SPLIT_NAMES = {"": None, "train": "train", "training": "train", "test": "test", "testing": "test"}
SPLIT_NAMES |= dict.fromkeys(("val", "valid", "validation"), "val")
YES_OR_NO = dict.fromkeys(("yes", "y", "true", "1"), True) | dict.fromkeys(("no", "n", "false", "0"), False)
NO_FINDING = "-"


def read(source: Source) -> list[Case] | None:
    if not (path := find_table(source.path, "cases") if source.path.is_dir() else None):
        return None
    table = Table(path, COLUMNS)
    channels = _image_columns(table, source)
    if source.labels and source.job != "detection":
        table.require("label")
    for near_miss in ("patient_id", "patient id", "subject", "subject_id"):
        if near_miss in table and "patient" not in table:
            raise InputError(f"{path.name} has '{near_miss}'. Name it 'patient', so that no patient is in two splits")
    cases = []
    for row in table.rows:
        with source.noting(row["id"]):
            cases.append(_case(row, channels, source))
    if source.labels and source.job == "detection":
        annotated = add_annotations(cases, source, also_known=[row["id"] for row in table.rows])
        if not _labeled_column(table) and (bare := [case.id for case in cases if case.id not in annotated]):
            raise InputError(f"{path.name} needs a column 'labeled' (yes or no): is '{bare[0]}' healthy or unlabeled?")
    return cases


def add_annotations(cases: list[Case], source: Source, also_known: Sequence[str] | None = None) -> set[str]:
    """Give labeled cases their rows of the annotation tables. Returns the ids that have a lesion.

    Args:
        also_known: if given, an id that is neither in it nor among the cases is a problem.
    """
    unlabeled = {case.id for case in cases if not case.labeled}

    def marks(stem: str, kind: Kind) -> dict[str, Marks] | None:
        folders = [source.folder, *(path for path in source.folder.iterdir() if path.name == "CSVFILES")]
        folders += source.folder.glob("evaluationScript/annotations")
        path = next(filter(None, (find_table(folder, stem) for folder in folders)), None)
        return read_marks(path, kind, source.problems, skip=unlabeled) if path else None

    lesions, excluded = marks("annotations", "lesions"), marks("annotations_excluded", "excluded") or {}
    if lesions is None:
        raise InputError(f"{source.folder} has no annotations.csv")
    if also_known is not None:
        known = {*also_known, *(case.id for case in cases)}
        for count, name in enumerate(name for name in lesions if name not in known):
            hint = nearest_name(name, sorted(known)) if count < 3 else ""
            source.problems.append(f"case '{name}': it is in annotations.csv, but not in cases.csv.{hint}")
    for case in cases:
        case.lesions, case.excluded = lesions.get(case.id, NO_MARKS), excluded.get(case.id, NO_MARKS)
    return set(lesions)


def parse_labels(text: str, no_finding: str = NO_FINDING) -> tuple[str, ...]:
    return tuple(dict.fromkeys(name for part in text.split("|") if (name := part.strip()) not in ("", no_finding)))


def _image_columns(table: Table, source: Source) -> dict[str, str]:
    """The column of each channel or modality."""
    if source.job == "grading":
        if not any(name in table for name in MODALITIES):
            table.require(*MODALITIES)
        return {name: name for name in MODALITIES}
    named = {name[6:].casefold(): name for name in table.columns if name.casefold().startswith(("image_", "image "))}
    if "image" in table or not named:
        table.require("image")
        return {"image": "image"}
    return dict(sorted(named.items()))


def _labeled_column(table: Table) -> str | None:
    return next((name for name in ("labeled", "labelled") if name in table), None)


def _case(row: Row, channels: dict[str, str], source: Source) -> Case:
    images: dict[str, Path] = {name: source.resolve(row[column]) for name, column in channels.items() if row[column]}
    if source.job == "grading" and not images:
        raise InputError(f"{row.place} has neither radiology nor pathology")
    if source.job != "grading" and len(images) < len(channels):
        raise InputError(f"{row.place}: '{next(c for name, c in channels.items() if name not in images)}' is empty")
    case = Case(row["id"] or image_name(next(iter(images.values()))), images, row["patient"])
    case.mask = source.resolve(row["mask"]) if row["mask"] and source.job == "grading" else None
    if not source.labels:
        return case
    if row["split"].casefold() not in SPLIT_NAMES:
        raise InputError(f"{row.place}: split must be train, val, test or empty, got '{row['split']}'")
    case.split = SPLIT_NAMES[row["split"].casefold()]
    if source.job != "detection":
        case.labeled, case.labels = bool(row["label"]), parse_labels(row["label"])
    elif column := _labeled_column(row.table):
        if row[column].casefold() not in YES_OR_NO:
            raise InputError(f"{row.place}: labeled must be yes or no, got '{row[column]}'")
        case.labeled = YES_OR_NO[row[column].casefold()]
    else:
        case.labeled = True
    return case
