"""Images beside a published table of labels: ISIC's one-hot ground truth, or NIH's Data_Entry."""

import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from monai_ssl_plugin.cases.case import Case
from monai_ssl_plugin.cases.layouts.case_table import parse_labels
from monai_ssl_plugin.cases.layouts.image_folders import plain_images
from monai_ssl_plugin.cases.layouts.source import SPLIT_NAMES, Source, leave_out
from monai_ssl_plugin.errors import InputError
from monai_ssl_plugin.formats.images import image_name
from monai_ssl_plugin.formats.tables import SUFFIXES, NoHeaderError, Row, Table, as_flag, column_key
from monai_ssl_plugin.progress import log

SAMPLE_ROWS = 50
NAME_COLUMNS = ("image", "image_id", "image_name", "isic_id", "Image Index")
PATIENT_COLUMNS = ("patient_id", "patient", "lesion_id")
COLUMNS = "|".join(map(column_key, (*NAME_COLUMNS, *PATIENT_COLUMNS, "Finding Labels")))


def read(source: Source) -> list[Case] | None:
    if not source.labels:
        return None
    tables = [(table, name) for table in _tables(source) if (name := _first(table, NAME_COLUMNS))]
    labeling = [
        (table, name, classes) for table, name in tables if (classes := _classes(table)) or "Finding Labels" in table
    ]
    if not labeling:
        return None
    images = plain_images(source.folder, source.folder)
    by_name: dict[str, list[Case]] = {}
    for case in images:
        by_name.setdefault(image_name(case.path), []).append(case)
    cases = []
    for table, column, classes in labeling:
        words = re.split(r"[^a-z]+", table.path.stem.casefold())
        split = next((SPLIT_NAMES[word] for word in words if word in SPLIT_NAMES), None) if len(labeling) > 1 else None
        for row in table.rows:
            name = image_name(source.resolve(row[column]))
            with source.noting(name):
                if len(matches := by_name.get(name, [])) != 1:
                    raise InputError(f"{row.place}: {len(matches) or 'no'} images have this name in {source.folder}")
                cases.append(Case(name, matches[0].images, split=split))
                _add_labels(cases[-1], row, classes)
        used = {name for case in cases for name in case.labels}
        if unused := [name for name in classes if name not in used]:
            log.warning(f"{table.path.name} gives no image the class {', '.join(unused)}.")
    _add_patients(cases, tables)
    if (source.folder / "test_list.txt").exists():
        test = {image_name(Path(row["id"])) for row in Table(source.folder / "test_list.txt", None).rows}
        for case in cases:
            case.split = "test" if case.id in test else None
    listed = {case.path for case in cases}
    others = [case for case in images if case.path not in listed]
    pool = [case for case in others if source.is_unlabeled(case)]
    leave_out(len(others) - len(pool), source.folder)
    return cases + pool


def _tables(source: Source) -> Iterator[Table]:
    nested = sorted(source.path.glob("*GroundTruth/*.csv"))
    for path in source.files(*SUFFIXES) + nested:
        try:
            yield Table(path, COLUMNS)
        except NoHeaderError:
            continue


def _first(table: Table, columns: tuple[str, ...]) -> str | None:
    return next((name for name in columns if name in table), None)


def _classes(table: Table) -> list[str]:
    """The columns of a one-hot table: those with mostly 0 and 1, if most columns are such."""

    def is_class(name: str) -> bool:
        flags = [
            as_flag(row[name]) is not None for row in islice((row for row in table.rows if row[name]), SAMPLE_ROWS)
        ]
        return sum(flags) > len(flags) * 0.6

    # ISIC's test tables have columns such as score_weight.
    others = [name for name in table.columns if name and not re.fullmatch(f"{COLUMNS}|.*weight", column_key(name))]
    classes = list(filter(is_class, others))
    return classes if len(classes) > max(1, len(others) / 2) else []


def _add_labels(case: Case, row: Row, classes: list[str]) -> None:
    if not classes:
        case.labeled, case.labels = bool(row["Finding Labels"]), parse_labels(row["Finding Labels"], "No Finding")
    elif any(row[name] for name in classes):
        case.labeled, case.labels = True, tuple(name for name in classes if row.flag(name))


def _add_patients(cases: list[Case], tables: list[tuple[Table, str]]) -> None:
    """ISIC says which images show one lesion in a table of its own."""
    patients = {
        image_name(Path(row[name])): row[column]
        for table, name in tables
        if (column := _first(table, PATIENT_COLUMNS))
        for row in table.rows
    }
    for case in cases:
        case.patient = patients.get(case.id) or case.id
