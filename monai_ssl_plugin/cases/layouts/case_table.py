"""Our own layout: cases.csv, and annotations.csv for detection."""

from pathlib import Path

from monai_ssl_plugin.cases.case import MODALITIES, Case
from monai_ssl_plugin.cases.layouts.annotated_scans import add_annotations, has_annotations
from monai_ssl_plugin.cases.layouts.source import SPLIT_NAMES, Source
from monai_ssl_plugin.cases.masks import MaskLegend
from monai_ssl_plugin.errors import InputError
from monai_ssl_plugin.formats.images import image_name
from monai_ssl_plugin.formats.tables import SUFFIXES, Row, Table, find_table

COLUMNS = "id|image|label|image.+|patient|split|labell?ed|radiology|pathology|mask"
NO_FINDING = "-"


def read(source: Source) -> list[Case] | None:
    if not (path := find_table(source.path, "cases") if source.path.is_dir() else _named_cases(source)):
        return None
    table = Table(path, COLUMNS)
    channels = _image_columns(table, source)
    if source.labels and source.job != "detection":
        table.require("label")
    for near_miss in ("patient_id", "patient id", "subject", "subject_id"):
        if near_miss in table and "patient" not in table:
            raise InputError(f"{path.name} has '{near_miss}'. Name it 'patient', so that no patient is in two splits")
    cases, masked = [], "mask" in table and not has_annotations(source)
    for row in table.rows:
        with source.noting(row["id"]):
            cases.append(_case(row, channels, masked, source))
    if source.labels and source.job == "detection" and not masked:
        annotated = add_annotations(cases, source, known={row["id"] for row in table.rows})
        if not _labeled_column(table) and (bare := [case.id for case in cases if case.id not in annotated]):
            raise InputError(f"{path.name} needs a column 'labeled' (yes or no): is '{bare[0]}' healthy or unlabeled?")
    return cases


def by_modality(images: list[Case], source: Source) -> list[Case]:
    """Patients to predict, from the folders ``radiology/`` and ``pathology/``, where their files have one name."""
    patients: dict[str, Case] = {}
    for image in images:
        modality, *inner = image.path.relative_to(source.folder).parts or [""]
        if modality not in MODALITIES or not inner:
            raise InputError(f"{source.path} needs a cases.csv, or its images in the folders radiology/ and pathology/")
        path = source.folder / modality / inner[0]
        patients.setdefault(image_name(path), Case(image_name(path), {})).images[modality] = path
    for case in patients.values():
        case.images = {name: case.images[name] for name in MODALITIES if name in case.images}
    return list(patients.values())


def parse_labels(text: str, no_finding: str = NO_FINDING) -> tuple[str, ...]:
    return tuple(dict.fromkeys(name for part in text.split("|") if (name := part.strip()) not in ("", no_finding)))


def _named_cases(source: Source) -> Path | None:
    return next((path for path in source.files(*SUFFIXES) if path.stem.casefold() == "cases"), None)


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


def _case(row: Row, channels: dict[str, str], masked: bool, source: Source) -> Case:
    images: dict[str, Path] = {name: source.resolve(row[column]) for name, column in channels.items() if row[column]}
    if source.job == "grading" and not images:
        raise InputError(f"{row.place} has neither radiology nor pathology")
    if source.job != "grading" and len(images) < len(channels):
        raise InputError(f"{row.place}: '{next(c for name, c in channels.items() if name not in images)}' is empty")
    case = Case(row["id"] or image_name(next(iter(images.values()))), images, row["patient"])
    case.mask = source.resolve(row["mask"]) if row["mask"] and source.job == "grading" else None
    if not source.labels:
        return case
    case.split = SPLIT_NAMES.get(row["split"].casefold())
    if row["split"] and not case.split:
        raise InputError(f"{row.place}: split must be train, val, test or empty, got '{row['split']}'")
    if source.job != "detection":
        case.labeled, case.labels = bool(row["label"]), parse_labels(row["label"])
        return case
    column = _labeled_column(row.table)
    case.labeled = row.flag(column) if column else bool(row["mask"]) or not masked
    if case.labeled and masked and row["mask"]:
        case.mask, case.legend = source.resolve(row["mask"]), MaskLegend()
    return case
