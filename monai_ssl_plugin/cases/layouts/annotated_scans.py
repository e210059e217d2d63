"""Scans with an annotations.csv. With no cases.csv, they are a LUNA16 download, or any folders of scans."""

import re
from collections import Counter
from collections.abc import Collection, Iterable
from pathlib import Path

from monai_ssl_plugin.cases.case import Case
from monai_ssl_plugin.cases.layouts.columns import Roles
from monai_ssl_plugin.cases.layouts.image_folders import plain_images
from monai_ssl_plugin.cases.layouts.markup_files import SCENE_IMAGES
from monai_ssl_plugin.cases.layouts.slicer import has_saved_markups
from monai_ssl_plugin.cases.layouts.source import UNLABELED_FOLDERS, Source
from monai_ssl_plugin.errors import InputError, nearest_name
from monai_ssl_plugin.formats.annotations import COLUMNS, marks_table, rows_by_scan, to_marks
from monai_ssl_plugin.formats.dicom import series_identity
from monai_ssl_plugin.formats.images import image_name
from monai_ssl_plugin.formats.marks import NO_MARKS
from monai_ssl_plugin.formats.tables import Row, Table, find_table
from monai_ssl_plugin.progress import log

TABLE_FOLDERS = (".", "CSVFILES", "evaluationScript/annotations")
LUNA16_SUBSETS = 10
MAX_HINTS = 3


def read(source: Source) -> list[Case] | None:
    if not source.path.is_dir():
        return None
    folders = sorted(path for path in source.path.iterdir() if path.is_dir())
    subsets = [path for path in folders if re.fullmatch(r"subset\d+", path.name)]
    if not subsets and not has_annotations(source):
        return None
    if subsets:
        # LUNA16 keeps lung masks beside its subsets, under the scans' own names.
        pools = [path for path in folders if path.name.casefold() in UNLABELED_FOLDERS]
        cases = [case for folder in subsets + pools for case in plain_images(folder, source.path)]
    else:
        cases = plain_images(source.path, source.path)
        cases = [case for case in cases if case.path.relative_to(source.path).parts[:1] != ("masks",)]
    cases = [case for case in cases if not case.path.name.endswith(SCENE_IMAGES)]
    if source.labels:
        for case in cases:
            top = source.path.joinpath(*case.path.relative_to(source.path).parts[:1])
            case.labeled = not source.is_unlabeled(case)
            case.fold = int(top.name.removeprefix("subset")) if top in subsets else None
        # A part of LUNA16 comes with the tables of the whole.
        is_part = bool(subsets) and len({case.fold for case in cases} - {None}) < LUNA16_SUBSETS
        bare = add_annotations(cases, source, is_part=is_part)
        # Every scan of LUNA16 has been read.
        source.undecided += bare if source.unannotated or not subsets else []
    return cases


def has_annotations(source: Source) -> bool:
    return _table_path(source, "annotations") is not None


def add_annotations(
    cases: list[Case], source: Source, other_ids: Iterable[str] = (), is_part: bool = False
) -> list[Case]:
    """Give labeled cases their rows. Returns those that have none.

    Args:
        other_ids: of the cases that were left out for a problem of their own.
        is_part: the tables also cover scans that the data set lacks.
    """
    if not (path := _table_path(source, "annotations")):
        if has_saved_markups(source, cases):
            source.undecided += [case for case in cases if case.labeled]
        else:
            source.problems.append(f"{source.folder} has no annotations.csv")
        return []
    table, known = marks_table(path, "lesions"), {*other_ids, *(case.id for case in cases)}
    rows = _rows_by_case(table, cases, known, is_part, source)
    if is_part and table.rows and not rows:
        source.problems.append(f"no scan has a row in {path.name}. Do the ids match?")
    roles = Roles(table, COLUMNS)
    _add_roles(cases, rows, roles, source)
    labeled = [case for case in cases if case.labeled]
    lesions = to_marks({case.id: rows[case.id] for case in labeled if case.id in rows}, "lesions", source.problems)
    excluded = {}
    if path := _table_path(source, "annotations_excluded"):
        found = _rows_by_case(marks_table(path, "excluded"), cases, known, True, source)
        excluded = to_marks({c.id: found[c.id] for c in labeled if c.id in found}, "excluded", source.problems)
    for case in labeled:
        case.lesions, case.excluded = lesions.get(case.id, NO_MARKS), excluded.get(case.id, NO_MARKS)
        case.frame = source.frame
    return [case for case in labeled if case.id not in rows]


def _table_path(source: Source, stem: str) -> Path | None:
    return next(filter(None, (find_table(source.folder / folder, stem) for folder in TABLE_FOLDERS)), None)


def _rows_by_case(
    table: Table, cases: list[Case], known: set[str], is_part: bool, source: Source
) -> dict[str, list[Row]]:
    """The rows of each id. A row may name its scan by the DICOM series UID instead."""
    rows = rows_by_scan(table, source.problems)
    if rows.keys() <= known:
        return rows
    uids = {case.id: series_identity(case.path)[0] for case in cases if case.path.is_dir()}
    for name, uid in uids.items():
        if uid in rows and uid not in known:
            rows[name] = rows.get(name, []) + rows[uid]
    known = known | set(uids.values())
    strangers = [name for name in rows if name not in known]
    _report_strangers(strangers, table.path.name, known, is_part, source)
    return {name: found for name, found in rows.items() if name in known}


def _report_strangers(names: list[str], file: str, known: Collection[str], is_part: bool, source: Source) -> None:
    """An id that is a scan's in another spelling is a problem even where absent scans are expected."""
    spellings = {_loosely(name): name for name in known} if names else {}
    absent = []
    for count, name in enumerate(names):
        if twin := spellings.get(_loosely(name)):
            source.note(name, f"it is in {file}, but no case has this id. Did you mean '{twin}'?")
        elif is_part:
            absent.append(name)
        else:
            hint = nearest_name(name, sorted(known)) if count < MAX_HINTS else ""
            source.note(name, f"it is in {file}, but no case has this id.{hint}")
    if absent:
        log.warning(f"{file} has rows for {len(absent)} scans that are not in the data set, such as '{absent[0]}'.")


def _loosely(name: str) -> str:
    """An id without its folder, extension, letter case, kinds of separator, and what spreadsheets do to numbers."""
    name = image_name(Path(name.replace("\\", "/"))).casefold()
    name = re.sub(r"^(\d+)\.0$", r"\1", name)
    return " ".join(part.lstrip("0") or "0" for part in re.findall(r"\d+|[^\W\d_]+", name))


def _add_roles(cases: list[Case], rows: dict[str, list[Row]], roles: Roles, source: Source) -> None:
    """Patients and splits that annotations.csv gives, for the cases that have none yet."""
    roles.group = roles.labeled = None  # here they would be about a lesion, and not its scan
    roles.refuse_doubtful()
    roles.list_unused()
    if roles.split:
        for case in cases:
            with source.noting(case.id):
                splits = {case.split, *map(roles.split_of, rows.get(case.id, []))} - {None}
                if len(splits) > 1:
                    raise InputError(f"{roles.table.path.name} puts it in a second split")
                case.split = next(iter(splits), None)
    if roles.patient and all(case.patient == case.id for case in cases):
        patients = {row.line: name for row, name in zip(roles.table.rows, roles.patients(), strict=True)}
        for case in cases:
            case.patient = patients[rows[case.id][0].line] or case.id if case.id in rows else case.id
        nameless = [case.id for case in cases if case.id not in rows]
        if nameless and max(Counter(case.patient for case in cases).values()) > 1:
            source.problems.append(
                f"{roles.table.path.name} has '{roles.patient}', but no row to say whose scan '{nameless[0]}' is."
                " Give every scan's patient in a cases.csv"
            )
