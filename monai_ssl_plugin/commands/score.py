"""``monai-ssl score``."""

import json
from argparse import Namespace
from pathlib import Path

from monai_ssl_plugin.errors import InputError, refuse
from monai_ssl_plugin.formats.annotations import read_marks
from monai_ssl_plugin.formats.marks import DEFAULT_LABEL, NO_MARKS, Marks
from monai_ssl_plugin.formats.tables import Table, column_key
from monai_ssl_plugin.metrics.bootstrap import without_draws
from monai_ssl_plugin.metrics.froc import luna16_marks
from monai_ssl_plugin.metrics.lesions import Scan, classes_in, lesion_metrics
from monai_ssl_plugin.progress import log

ID_COLUMNS = ("seriesuid", "id")


def main(arguments: Namespace) -> None:
    problems: list[str] = []
    marks = read_marks(arguments.predictions, "detections", problems)
    lesions = read_marks(arguments.annotations, "lesions", problems)
    excluded = read_marks(arguments.excluded, "excluded", problems) if arguments.excluded else {}
    refuse(problems)
    ids = _scan_list(arguments.scans) if arguments.scans else sorted(marks.keys() | lesions.keys())
    _check_ids(set(ids), marks, lesions, arguments)
    scans = [
        Scan(luna16_marks(marks.get(name, NO_MARKS)), lesions.get(name, NO_MARKS), excluded.get(name, NO_MARKS))
        for name in ids
    ]
    # LUNA16's own annotations have no classes, whatever a detector calls its findings.
    has_classes = classes_in(lesions.values()) != [DEFAULT_LABEL]
    metrics = lesion_metrics(scans, classes_in(marks.values()) if has_classes else [DEFAULT_LABEL], boxes=False)
    if unknown := metrics.get("unknown_classes"):
        log.warning(f"No prediction has these classes, so their lesions count as missed: {', '.join(unknown)}.")
    metrics.pop("curve")
    print(json.dumps(without_draws(metrics), indent=2))


def _check_ids(scored: set[str], marks: dict[str, Marks], lesions: dict[str, Marks], arguments: Namespace) -> None:
    """An id that is written in two ways would lose a scan's lesions or its false positives."""
    for path, table in ((arguments.annotations, lesions), (arguments.predictions, marks)):
        others = {name.casefold(): name for name in scored - table.keys()}
        for name in sorted(table.keys() - scored):
            if twin := others.get(name.casefold()):
                raise InputError(f"{path.name} has the scan '{name}', where {arguments.scans.name} has '{twin}'")
    listed = scored if arguments.scans or not marks else marks.keys()
    if not listed & lesions.keys():
        raise InputError(
            f"none of the {len(listed)} scans has a row in {arguments.annotations.name}. Do the ids match?"
        )
    if marks and not scored & marks.keys():
        raise InputError(
            f"none of the {len(scored)} scans has a row in {arguments.predictions.name}. Do the ids match?"
        )
    if not arguments.scans and (absent := len(lesions.keys() - marks.keys())):
        log.warning(f"{absent} annotated scans have no prediction, and count as missed. To score fewer, give --scans.")


def _scan_list(path: Path) -> list[str]:
    """LUNA16's list has no header row. Others do."""
    has_header = any(column_key(cell) in ID_COLUMNS for row in Table(path, None).rows[:5] for cell in row.cells)
    table = Table(path, "|".join(ID_COLUMNS) if has_header else None)
    return sorted({row["seriesuid"] or row["id"] for row in table.rows})
