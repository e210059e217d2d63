"""The first sheet of an Excel workbook, as the text that it shows."""

import re
import zlib
from itertools import islice
from pathlib import Path
from typing import IO, Any
from zipfile import BadZipFile, ZipFile

from monai_ssl_plugin.errors import InputError, require_extra

MERGED_RANGE = re.compile(rb"""mergeCell ref=["']([A-Z]+)(\d+):[A-Z]+(\d+)""")
MAX_TAG_BYTES = 200
Merge = tuple[str, int, int]
"""A merged range's first column, and its first and last row."""


def sheet_rows(path: Path, max_rows: int, max_bytes: int) -> list[list[str]]:
    """Cells that are merged down a column all have the value. ``max_rows`` doesn't count the header."""
    openpyxl = require_extra("openpyxl", "excel")
    too_long = InputError(f"{path.name} has more than the limit of {max_rows:,} rows")
    try:
        # openpyxl takes minutes over a sheet past the limit, and its streaming mode hides merged cells.
        merges: dict[str, list[Merge]] = {}
        with ZipFile(path) as archive:
            parts = [part for part in archive.infolist() if part.filename.endswith(".xml")]
            if sum(part.file_size for part in parts) > max_bytes:
                raise InputError(f"{path.name} unpacks to more than the limit of {max_bytes // 2**20} MB")
            for part in parts:
                with archive.open(part) as file:
                    count, merges[part.filename] = _survey(file)
                if count > max_rows + 1:
                    raise too_long
        book = openpyxl.load_workbook(path, read_only=True, data_only=True)
        try:
            sheet = book.worksheets[0]
            sheet.reset_dimensions()
            rows = [[_shown(cell) for cell in row] for row in islice(sheet.iter_rows(), max_rows + 2)]
        finally:
            book.close()
    except InputError:
        raise
    except (OSError, BadZipFile, zlib.error, LookupError, SyntaxError, ValueError) as error:
        raise InputError(f"{path} can't be read: {error}") from error
    if len(rows) > max_rows + 1:
        raise too_long
    for letters, first, last in merges.get(sheet._worksheet_path, []):
        _fill_down(rows[first - 1 : last], openpyxl.utils.column_index_from_string(letters) - 1)
    return rows


def _survey(file: IO[bytes]) -> tuple[int, list[Merge]]:
    """The number of rows and the merged ranges in a sheet's XML."""
    count, merges, rest = 0, [], b""
    while block := file.read(2**20):
        whole_tags, _, rest = (rest + block).rpartition(b"<")
        rest = b"<" + rest[:MAX_TAG_BYTES]
        count += whole_tags.count(b"</row>") or whole_tags.count(b":row>")
        merges += [(c.decode(), int(first), int(last)) for c, first, last in MERGED_RANGE.findall(whole_tags)]
    return count, merges


def _fill_down(rows: list[list[str]], column: int) -> None:
    if rows and column < len(rows[0]):
        for cells in filter(any, rows[1:]):
            cells += [""] * (column + 1 - len(cells))
            cells[column] = rows[0][column]


def _shown(cell: Any) -> str:
    """A cell's text. A whole number keeps the leading zeros that its format shows."""
    value = cell.value
    if isinstance(value, int | float) and not isinstance(value, bool) and value == int(value):
        return str(int(value)).zfill(len(cell.number_format) if set(cell.number_format) == {"0"} else 0)
    return "" if value is None else str(value)
