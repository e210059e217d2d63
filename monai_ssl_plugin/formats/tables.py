"""Reading CSV and Excel tables as people save them. Every cell stays the text that was typed."""

import csv
import io
import math
import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

from monai_ssl_plugin.errors import InputError, nearest_name, require_extra

MAX_ROWS = 5_000_000
MAX_BYTES = 2**30
HEADER_SEARCH_ROWS = 30
SUFFIXES = (".csv", ".tsv", ".xlsx")
DELIMITERS = (",", ";", "\t")
NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")
YES_OR_NO = dict.fromkeys(("yes", "y", "true", "1"), True) | dict.fromkeys(("no", "n", "false", "0"), False)
THOUSANDS_OR_DECIMALS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")


class NoHeaderError(InputError):
    """The table has none of the expected columns."""


def column_key(name: str) -> str:
    """A column's name without its letter case, spaces and underscores."""
    return re.sub(r"[\s_]+", "", name).casefold()


def as_flag(text: str) -> bool | None:
    number = text.replace(",", ".")
    return YES_OR_NO.get(f"{float(number):g}" if NUMBER.fullmatch(number) else text.casefold())


@dataclass(slots=True)
class Row:
    table: Table
    line: int
    cells: list[str]

    def __getitem__(self, column: str) -> str:
        """The cell's text, which is empty if the table has no such column."""
        position = self.table.position(column)
        return self.cells[position] if position < len(self.cells) else ""

    @property
    def place(self) -> str:
        return f"{self.table.path.name} line {self.line}"

    def flag(self, column: str) -> bool:
        if (value := as_flag(self[column])) is None:
            raise InputError(f"{self.place}: {column} must be yes or no, or 1 or 0, got '{self[column]}'")
        return value

    def number(self, column: str) -> float:
        text = self[column]
        if not NUMBER.fullmatch(text):
            if self.table.delimiter == "," and THOUSANDS_OR_DECIMALS.fullmatch(text):
                raise InputError(f"{self.place}: {column} '{text}' is ambiguous. Write it with a decimal point")
            text = text.replace(",", ".").replace("\N{MINUS SIGN}", "-")
        if not NUMBER.fullmatch(text) or not math.isfinite(value := float(text)):
            raise InputError(f"{self.place}: {column} must be a number, got '{self[column]}'")
        return value


class Table:
    """The rows under a table's header.

    Args:
        path: a UTF-8 text table, or a workbook whose first sheet is read.
        known: a pattern for the ``column_key`` of expected columns. The header is the row with most of them.
            None means that there is no header, and that the first column is called ``id``.
    """

    def __init__(self, path: Path, known: str | None) -> None:
        self.path = path
        readings = self._readings()
        self.delimiter, start, self.columns = self._find_header(readings, known)
        self._positions = {column_key(name): i for i, name in enumerate(self.columns) if name}
        if len(self._positions) < sum(map(bool, self.columns)):
            twice = next(name for i, name in enumerate(self.columns) if name and self.position(name) != i)
            raise InputError(f"{path.name} has the column '{twice}' twice")
        self.rows: list[Row] = []
        for line, cells in islice(self._lines(readings[self.delimiter], self.delimiter), start, None):
            if not any(cells) or cells == self.columns:
                continue
            if known and any(cells[len(self.columns) :]):
                raise InputError(
                    f"{path.name} line {line} has more cells than the header. Quote any '{self.delimiter}'"
                )
            if len(self.rows) == MAX_ROWS:
                raise InputError(f"{path.name} has more than the limit of {MAX_ROWS:,} rows")
            self.rows.append(Row(self, line, cells))

    def __contains__(self, column: str) -> bool:
        return self.position(column) < len(self.columns)

    def position(self, column: str) -> int:
        if column not in self._positions:
            self._positions[column] = self._positions.get(column_key(column), MAX_BYTES)
        return self._positions[column]

    def require(self, *columns: str) -> None:
        for column in columns:
            if column not in self:
                found = ", ".join(self.columns[:12])
                raise InputError(f"{self.path.name} has no column '{column}'. It has: {found}")

    def _readings(self) -> dict[str, Any]:
        """The content, under each delimiter that it might use."""
        try:
            if self.path.stat().st_size > MAX_BYTES:
                raise InputError(f"{self.path.name} is larger than the limit of {MAX_BYTES // 2**20} MB")
            if self.path.suffix.lower() == ".xlsx":
                return {"": _sheet_rows(self.path)}
            return dict.fromkeys(DELIMITERS, self.path.read_text(encoding="utf-8-sig"))
        except UnicodeDecodeError as error:
            raise InputError(f"{self.path.name} is not UTF-8 text. Save it as 'CSV UTF-8'") from error
        except (OSError, BadZipFile) as error:
            raise InputError(f"{self.path} can't be read: {error}") from error

    def _lines(self, content: Any, delimiter: str) -> Iterator[tuple[int, list[str]]]:
        rows = csv.reader(io.StringIO(content), delimiter=delimiter, skipinitialspace=True) if delimiter else content
        try:
            for line, cells in enumerate(rows, 1):
                if delimiter and cells and cells[-1].endswith("\n") and delimiter in cells[-1]:
                    raise InputError(f"{self.path.name} line {line} has a quote that is never closed")
                yield line, [_clean(cell) for cell in cells]
        except csv.Error as error:
            raise InputError(f"{self.path.name} is not a readable table: {error}") from error

    def _find_header(self, readings: dict[str, Any], known: str | None) -> tuple[str, int, list[str]]:
        if known is None:
            return next(iter(readings)), 0, ["id"]
        candidates = [
            (
                sum(bool(re.fullmatch(known, column_key(cell))) for cell in cells),
                sum(map(bool, cells)),
                -line,
                mark,
                cells,
            )
            for mark, content in readings.items()
            for line, cells in islice(self._lines(content, mark), HEADER_SEARCH_ROWS)
        ]
        matches, _, line, delimiter, cells = max(candidates, default=(0, 0, 0, "", []))
        if not matches:
            expected = [name for name in known.split("|") if name.isalnum()]
            hint = nearest_name(column_key(cells[0]), expected) if cells else ""
            raise NoHeaderError(
                f"{self.path.name} has no header row with columns such as {', '.join(expected[:3])}.{hint}"
            )
        return delimiter, -line, cells


def find_table(folder: Path, stem: str) -> Path | None:
    """The folder's table of that name, in any letter case and supported format."""
    found = sorted(
        path for path in folder.glob("*") if path.stem.casefold() == stem and path.suffix.lower() in SUFFIXES
    )
    if len(found) > 1:
        raise InputError(f"{folder} has both {found[0].name} and {found[1].name}. Keep one")
    return found[0] if found else None


def _clean(cell: str) -> str:
    cell = cell.strip()
    if not cell.isascii():
        cell = unicodedata.normalize("NFC", cell).strip("\N{ZERO WIDTH SPACE}\N{ZERO WIDTH NO-BREAK SPACE} ")
    # The apostrophe is how spreadsheets, and our own tables, keep such text from being a formula.
    return cell[1:] if cell.startswith(("'=", "'+", "'-", "'@")) else cell


def _sheet_rows(path: Path) -> list[list[str]]:
    book = require_extra("openpyxl", "excel").load_workbook(path, read_only=True, data_only=True)
    try:
        sheet = book.worksheets[0]
        sheet.reset_dimensions()
        return [[_shown(cell) for cell in row] for row in sheet.iter_rows()]
    finally:
        book.close()


def _shown(cell: Any) -> str:
    """A cell's text. A whole number keeps the leading zeros that its format shows."""
    value = cell.value
    if isinstance(value, int | float) and not isinstance(value, bool) and value == int(value):
        return str(int(value)).zfill(len(cell.number_format) if set(cell.number_format) == {"0"} else 0)
    return "" if value is None else str(value)
