"""Our own layout: cases.csv."""

from collections.abc import Callable, Sequence
from pathlib import Path

from monai_ssl_plugin.cases.case import Case
from monai_ssl_plugin.cases.layouts.columns import Roles
from monai_ssl_plugin.cases.layouts.source import Source
from monai_ssl_plugin.errors import InputError
from monai_ssl_plugin.formats.images import image_name
from monai_ssl_plugin.formats.labels import read_labels
from monai_ssl_plugin.formats.tables import SUFFIXES, Row, Table, find_table

COLUMNS = "id|image|label|image.+|patient|split|labell?ed|radiology|pathology|mask"
NO_FINDING = "-"
Entries = list[tuple[Case, Row]]


def find_cases(path: Path) -> Table | None:
    """In a folder, or given by its own path."""
    is_named = path.stem.casefold() == "cases" and path.suffix.lower() in SUFFIXES
    found = find_table(path, "cases") if path.is_dir() else path if is_named else None
    return None if found is None else Table(found, COLUMNS)


def read(
    table: Table,
    source: Source,
    channels: dict[str, str],
    label_columns: Sequence[str],
    add_labels: Callable[[Entries, Roles, Source], None],
    one_is_enough: bool = False,
    masks: bool = False,
) -> list[Case]:
    """
    Args:
        channels: the column of each of a case's images.
        one_is_enough: a case may lack some of them.
        masks: the ``mask`` column is an input, which prediction needs too.
    """
    roles = Roles(table, ["id", *channels.values(), *label_columns])
    entries: Entries = []
    for row, patient in zip(table.rows, roles.patients(strict=source.labels), strict=True):
        try:
            case = _case(row, patient, channels, source, one_is_enough)
            case.mask = source.resolve(row["mask"]) if masks and row["mask"] else None
            case.split = roles.split_of(row) if source.labels else None
            entries.append((case, row))
        except InputError as error:
            source.note(row["id"], error)
    if source.labels:
        roles.refuse_doubtful()
        roles.list_unused()
        add_labels(entries, roles, source)
    return [case for case, _ in entries]


def set_labels(case: Case, labels: tuple[str, ...] | None, row: Row, roles: Roles) -> None:
    """Give a case its row's classes, unless the ``labeled`` column says no."""
    labeled = roles.is_labeled(row) if roles.labeled and row[roles.labeled] else None
    if labeled and labels is None:
        raise InputError(f"{row.place}: {roles.labeled} is '{row[roles.labeled or '']}', but there is no label")
    if labels is not None and labeled is not False:
        case.labeled, case.labels = True, labels


def channel_columns(table: Table) -> dict[str, str]:
    named = {name[6:].casefold(): name for name in table.columns if name.casefold().startswith(("image_", "image "))}
    if "image" in table or not named:
        table.require("image")
        return {"image": "image"}
    return dict(sorted(named.items()))


def _case(row: Row, patient: str, channels: dict[str, str], source: Source, one_is_enough: bool) -> Case:
    images = {name: source.resolve(text) for name, column in channels.items() if (text := row[column])}
    if one_is_enough and not images:
        raise InputError(f"{row.place} has neither {' nor '.join(channels)}")
    if not one_is_enough and len(images) < len(channels):
        raise InputError(f"{row.place}: '{next(c for name, c in channels.items() if name not in images)}' is empty")
    return Case(row["id"] or image_name(next(iter(images.values()))), images, patient)


def add_classes(entries: Entries, roles: Roles, source: Source) -> None:
    roles.table.require("label")
    labels = read_labels(roles.table.values("label"), roles.table.path.name, NO_FINDING)
    for case, row in entries:
        try:
            set_labels(case, labels[row["label"]], row, roles)
        except InputError as error:
            source.note(case.id, error)
