"""``monai-ssl score``."""

import json
from argparse import Namespace
from pathlib import Path

from monai_ssl_plugin.errors import InputError, refuse
from monai_ssl_plugin.formats.annotations import read_marks
from monai_ssl_plugin.formats.marks import NO_MARKS
from monai_ssl_plugin.formats.tables import Table, column_key
from monai_ssl_plugin.metrics.bootstrap import without_draws
from monai_ssl_plugin.metrics.froc import froc, judge_scan
from monai_ssl_plugin.progress import log

ID_COLUMNS = ("seriesuid", "id")


def main(arguments: Namespace) -> None:
    problems: list[str] = []
    marks = read_marks(arguments.predictions, "detections", problems)
    lesions = read_marks(arguments.annotations, "lesions", problems)
    excluded = read_marks(arguments.excluded, "excluded", problems) if arguments.excluded else {}
    refuse(problems)
    scans = _scan_list(arguments.scans) if arguments.scans else sorted(marks)
    if not arguments.scans and (absent := len(lesions.keys() - marks.keys())):
        log.warning(f"{absent} annotated scans have no prediction and are not scored. To count them, give --scans.")
    metrics = froc([judge_scan(*(table.get(scan, NO_MARKS) for table in (marks, lesions, excluded))) for scan in scans])
    if metrics["cpm"] is None:
        raise InputError(f"none of the {len(scans)} scans has a row in {arguments.annotations.name}. Do the ids match?")
    metrics.pop("curve")
    print(json.dumps(without_draws(metrics), indent=2))


def _scan_list(path: Path) -> list[str]:
    """LUNA16's list has no header row. Others do."""
    has_header = any(column_key(cell) in ID_COLUMNS for row in Table(path, None).rows[:5] for cell in row.cells)
    table = Table(path, "|".join(ID_COLUMNS) if has_header else None)
    return sorted({row["seriesuid"] or row["id"] for row in table.rows})
