"""Our own layout: cases.csv, and annotations.csv for detection."""

from pathlib import Path

from monai_ssl_plugin.cases.case import MODALITIES, Case
from monai_ssl_plugin.cases.layouts.annotated_scans import add_annotations, has_annotations
from monai_ssl_plugin.cases.layouts.columns import Roles
from monai_ssl_plugin.cases.layouts.source import Source
from monai_ssl_plugin.cases.masks import MaskLegend
from monai_ssl_plugin.errors import InputError
from monai_ssl_plugin.formats.images import image_name
from monai_ssl_plugin.formats.labels import read_labels
from monai_ssl_plugin.formats.tables import SUFFIXES, Row, Table, find_table

COLUMNS = "id|image|label|image.+|patient|split|labell?ed|radiology|pathology|mask"
NO_FINDING = "-"
Entries = list[tuple[Case, Row]]


def read(source: Source) -> list[Case] | None:
    if not (path := find_table(source.path, "cases") if source.path.is_dir() else _named_cases(source)):
        return None
    table = Table(path, COLUMNS)
    channels = _image_columns(table, source)
    if source.job == "detection":
        label_columns, add_labels = [] if has_annotations(source) else ["mask"], _add_lesions
    else:
        label_columns, add_labels = ["label", "mask"] if source.job == "grading" else ["label"], _add_classes
    roles = Roles(table, ["id", *channels.values(), *label_columns])
    entries: Entries = []
    for row, patient in zip(table.rows, roles.patients(strict=source.labels), strict=True):
        try:
            case = _case(row, patient, channels, source)
            case.split = roles.split_of(row) if source.labels else None
            entries.append((case, row))
        except InputError as error:
            source.note(row["id"], error)
    if source.labels:
        roles.refuse_doubtful()
        roles.list_unused()
        add_labels(entries, roles, source)
    return [case for case, _ in entries]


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


def set_labels(case: Case, labels: tuple[str, ...] | None, row: Row, roles: Roles) -> None:
    """Give a case its row's classes, unless the ``labeled`` column says no."""
    labeled = roles.is_labeled(row) if roles.labeled and row[roles.labeled] else None
    if labeled and labels is None:
        raise InputError(f"{row.place}: {roles.labeled} is '{row[roles.labeled or '']}', but there is no label")
    if labels is not None and labeled is not False:
        case.labeled, case.labels = True, labels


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


def _case(row: Row, patient: str, channels: dict[str, str], source: Source) -> Case:
    images = {name: source.resolve(text) for name, column in channels.items() if (text := row[column])}
    if source.job == "grading" and not images:
        raise InputError(f"{row.place} has neither radiology nor pathology")
    if source.job != "grading" and len(images) < len(channels):
        raise InputError(f"{row.place}: '{next(c for name, c in channels.items() if name not in images)}' is empty")
    mask = source.resolve(row["mask"]) if source.job == "grading" and row["mask"] else None
    return Case(row["id"] or image_name(next(iter(images.values()))), images, patient, mask=mask)


def _add_classes(entries: Entries, roles: Roles, source: Source) -> None:
    roles.table.require("label")
    labels = read_labels(roles.table.values("label"), roles.table.path.name, NO_FINDING)
    for case, row in entries:
        try:
            set_labels(case, labels[row["label"]], row, roles)
        except InputError as error:
            source.note(case.id, error)


def _add_lesions(entries: Entries, roles: Roles, source: Source) -> None:
    """Detection's labels: annotations.csv, or else the ``mask`` column."""
    for case, row in entries:
        try:
            case.labeled = roles.is_labeled(row) if roles.labeled else True
        except InputError as error:
            source.note(case.id, error)
    cases = [case for case, _ in entries]
    if "mask" in roles.table and not has_annotations(source):
        for case, row in entries:
            if case.labeled and row["mask"]:
                case.mask, case.legend = source.resolve(row["mask"]), MaskLegend()
            elif not roles.labeled:
                case.labeled = False
                source.undecided.append(case)
    else:
        bare = add_annotations(cases, source, other_ids=roles.table.values("id"))
        source.undecided += [] if roles.labeled else bare
