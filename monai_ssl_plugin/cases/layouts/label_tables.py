"""Images beside a published table of labels: ISIC's one-hot ground truth, or NIH's Data_Entry.

A table with no labels may still give patients and splits, to those images or to class folders.
"""

import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from monai_ssl_plugin.cases.case import Case
from monai_ssl_plugin.cases.layouts import class_folders
from monai_ssl_plugin.cases.layouts.case_table import set_labels
from monai_ssl_plugin.cases.layouts.columns import Roles
from monai_ssl_plugin.cases.layouts.image_folders import plain_images
from monai_ssl_plugin.cases.layouts.source import SPLIT_NAMES, Source, leave_out
from monai_ssl_plugin.errors import InputError
from monai_ssl_plugin.formats.images import image_name
from monai_ssl_plugin.formats.labels import read_labels
from monai_ssl_plugin.formats.tables import SUFFIXES, NoHeaderError, Row, Table, as_flag, column_key
from monai_ssl_plugin.progress import log

SAMPLE_ROWS = 50
NAME_COLUMNS = ("image", "image_id", "image_name", "isic_id", "Image Index")
FINDINGS = "Finding Labels"
COLUMNS = "|".join(map(column_key, (*NAME_COLUMNS, "patient_id", "patient", "lesion_id", FINDINGS)))


def read(source: Source) -> list[Case] | None:
    if not source.labels:
        return None
    tables = {
        Roles(table, [*NAME_COLUMNS, FINDINGS]): name for table in _tables(source) if (name := _name_column(table))
    }
    labeling = {roles: classes for roles in tables if (classes := _classes(roles)) or FINDINGS in roles.table}
    if not labeling:
        cases = class_folders.read(source) if tables else None
        if cases:
            _add_roles(cases, tables, {}, source)
        return cases
    images = plain_images(source.folder, source.folder)
    by_name: dict[str, list[Case]] = {}
    for case in images:
        by_name.setdefault(image_name(case.path), []).append(case)
    cases = []
    for roles, classes in labeling.items():
        words = re.split(r"[^a-z]+", roles.table.path.stem.casefold())
        split = next((SPLIT_NAMES[word] for word in words if word in SPLIT_NAMES), None) if len(labeling) > 1 else None
        cases += _labeled_cases(roles, tables[roles], classes, by_name, split, source)
    listed = {case.path for case in cases}
    others = [case for case in images if case.path not in listed]
    pool = [case for case in others if source.is_unlabeled(case)]
    leave_out(len(others) - len(pool), source.folder)
    if (source.folder / "test_list.txt").exists():
        test = {image_name(Path(name)) for name in Table(source.folder / "test_list.txt", None).values("id")}
        for case in cases:
            case.split = "test" if case.id in test else None if case.split == "test" else case.split
    _add_roles(cases + pool, tables, labeling, source)
    return cases + pool


def _tables(source: Source) -> Iterator[Table]:
    nested = sorted(source.path.glob("*GroundTruth/*.csv"))
    for path in source.files(*SUFFIXES) + nested:
        try:
            yield Table(path, COLUMNS)
        except NoHeaderError:
            continue


def _name_column(table: Table) -> str | None:
    return next((name for name in NAME_COLUMNS if name in table), None)


def _classes(roles: Roles) -> list[str]:
    """The columns of a one-hot table: those with mostly 0 and 1, if most columns are such."""

    def is_class(name: str) -> bool:
        filled = (row[name] for row in roles.table.rows if row[name])
        flags = [as_flag(text) is not None for text in islice(filled, SAMPLE_ROWS)]
        return sum(flags) > len(flags) * 0.6

    # ISIC's test tables have columns such as score_weight.
    others = [name for name in roles.others if not re.fullmatch(f"{COLUMNS}|.*weight", column_key(name))]
    classes = list(filter(is_class, others))
    return classes if len(classes) > max(1, len(others) / 2) else []


def _labeled_cases(
    roles: Roles, column: str, classes: list[str], images: dict[str, list[Case]], split: str | None, source: Source
) -> list[Case]:
    table, cases = roles.table, []
    findings = read_labels(table.values(FINDINGS), table.path.name, "No Finding")
    for row in table.rows:
        name = image_name(Path(row[column].replace("\\", "/")))
        try:
            if not name:
                raise InputError(f"{row.place}: '{column}' is empty")
            if len(matches := images.get(name, [])) != 1:
                raise InputError(f"{row.place}: {len(matches) or 'no'} images have this name in {source.folder}")
            cases.append(Case(name, matches[0].images, split=split))
            set_labels(cases[-1], _one_hot(row, classes) if classes else findings[row[FINDINGS]], row, roles)
        except InputError as error:
            source.note(name, error)
    used = {name for case in cases for name in case.labels}
    if unused := [name for name in classes if name not in used]:
        log.warning(f"{table.path.name} gives no image the class {', '.join(unused)}.")
    return cases


def _one_hot(row: Row, classes: list[str]) -> tuple[str, ...] | None:
    return tuple(name for name in classes if row.flag(name)) if any(row[name] for name in classes) else None


def _add_roles(cases: list[Case], tables: dict[Roles, str], classes: dict[Roles, list[str]], source: Source) -> None:
    """Patients and splits may be in a table of their own, as ISIC's lesion groups are."""
    by_id = {case.id: case for case in cases}
    # A patient from any table overrides a lesion or an exam from another.
    for roles in sorted(tables, key=lambda roles: roles.patient is not None):
        roles.refuse_doubtful()
        for row, patient in zip(roles.table.rows, roles.patients(), strict=True):
            text = row[tables[roles]].replace("\\", "/")
            if case := by_id.get(text) or by_id.get(image_name(Path(text))):
                case.patient = patient or case.patient
                try:
                    case.split = roles.split_of(row) or case.split
                except InputError as error:
                    source.note(case.id, error)
        roles.list_unused(classes.get(roles, ()))
