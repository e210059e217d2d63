"""Reading CSV and Excel tables as people save them. Every cell stays the text that was typed."""

import csv
import math
import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import islice
from pathlib import Path

from monai_ssl_plugin.errors import InputError, nearest_name
from monai_ssl_plugin.formats.workbooks import sheet_rows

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


@lru_cache(256)
def as_flag(text: str) -> bool | None:
    number = text.replace(",", ".")
    return YES_OR_NO.get(f"{float(number):g}" if NUMBER.fullmatch(number) else text.casefold())


class _Positions(dict[str, int]):
    """By ``column_key``, and by each spelling that has been asked for. An absent column's is -1."""

    def __missing__(self, column: str) -> int:
        return self.setdefault(column, self.get(column_key(column), -1))


@dataclass(slots=True)
class Row:
    table: Table
    line: int
    cells: list[str]
    """One for each column, then an empty one that stands for the columns that the table lacks."""

    def __getitem__(self, column: str) -> str:
        """The cell's text, which is empty if the table has no such column."""
        return self.cells[self.table.positions[column]]

    @property
    def place(self) -> str:
        return f"{self.table.path.name} line {self.line}"

    def flag(self, column: str) -> bool:
        if (value := as_flag(self[column])) is None:
            raise InputError(f"{self.place}: {column} must be yes or no, or 1 or 0, got '{self[column]}'")
        return value

    def number(self, column: str) -> float:
        text = self[column]
        if not (is_number := NUMBER.fullmatch(text)):
            if self.table.delimiter == "," and THOUSANDS_OR_DECIMALS.fullmatch(text):
                raise InputError(f"{self.place}: {column} '{text}' is ambiguous. Write it with a decimal point")
            text = text.replace(",", ".").replace("\N{MINUS SIGN}", "-")
            is_number = NUMBER.fullmatch(text)
        if not is_number or not math.isfinite(value := float(text)):
            raise InputError(f"{self.place}: {column} must be a number, got '{self[column]}'")
        return value


class Table:
    """A table's header, and the rows under it, which are read when they are first asked for.

    Args:
        path: a UTF-8 text table, or a workbook whose first sheet is read.
        known: a pattern for the ``column_key`` of expected columns. The header is the row with most of them.
            None means that there is no header, and that the first column is called ``id``.
    """

    def __init__(self, path: Path, known: str | None) -> None:
        self.path = path
        self._sheet = sheet_rows(path, MAX_ROWS, MAX_BYTES) if path.suffix.lower() == ".xlsx" else None
        try:
            if path.stat().st_size > MAX_BYTES:
                raise InputError(f"{path.name} is larger than the limit of {MAX_BYTES // 2**20} MB")
            self.delimiter, self._header_line, self.columns = self._find_header(known)
            if self._sheet is None and _line_count(path) - self._header_line > MAX_ROWS:
                raise InputError(f"{path.name} has more than the limit of {MAX_ROWS:,} rows")
        except OSError as error:
            raise InputError(f"{path} can't be read: {error}") from error
        self.positions = _Positions({column_key(name): i for i, name in enumerate(self.columns) if name})
        if twice := [name for i, name in enumerate(self.columns) if name and self.positions[name] != i]:
            raise InputError(f"{path.name} has the column '{twice[0]}' twice")

    @cached_property
    def rows(self) -> list[Row]:
        rows, width = [], len(self.columns)
        for line, cells in islice(self._lines(self.delimiter), self._header_line, None):
            if not any(cells) or cells == self.columns:
                continue
            if len(cells) < width:
                cells += [""] * (width - len(cells))
            elif len(cells) > width and self._header_line and any(cells[width:]):
                hint = f". Quote any '{self.delimiter}'" if self.delimiter else ""
                raise InputError(f"{self.path.name} line {line} has more cells than the header{hint}")
            cells.append("")
            rows.append(Row(self, line, cells))
        return rows

    def __contains__(self, column: str) -> bool:
        return self.positions[column] >= 0

    def values(self, column: str) -> list[str]:
        position = self.positions[column]
        return [row.cells[position] for row in self.rows]

    def require(self, *columns: str) -> None:
        for column in columns:
            if column not in self:
                found = ", ".join(self.columns[:12])
                raise InputError(f"{self.path.name} has no column '{column}'. It has: {found}")

    def _lines(self, delimiter: str) -> Iterator[tuple[int, list[str]]]:
        for line, cells in enumerate(self._records(delimiter) if self._sheet is None else self._sheet, 1):
            text = "".join(cells)
            if "\n" in text and delimiter and cells[-1].endswith("\n") and delimiter in cells[-1]:
                raise InputError(f"{self.path.name} line {line} has a quote that is never closed")
            yield line, list(map(str.strip if text.isascii() and "'" not in text else _clean, cells))

    def _records(self, delimiter: str) -> Iterator[list[str]]:
        try:
            with self.path.open(encoding="utf-8-sig") as file:
                yield from csv.reader(file, delimiter=delimiter, skipinitialspace=True)
        except UnicodeDecodeError as error:
            raise InputError(f"{self.path.name} is not UTF-8 text. Save it as 'CSV UTF-8'") from error
        except csv.Error as error:
            raise InputError(f"{self.path.name} is not a readable table: {error}") from error

    def _find_header(self, known: str | None) -> tuple[str, int, list[str]]:
        delimiters = DELIMITERS if self._sheet is None else ("",)
        if known is None:
            return delimiters[0], 0, ["id"]
        candidates = [
            (
                sum(bool(re.fullmatch(known, column_key(cell))) for cell in cells),
                sum(map(bool, cells)),
                -line,
                mark,
                cells,
            )
            for mark in delimiters
            for line, cells in islice(self._lines(mark), HEADER_SEARCH_ROWS)
        ]
        matches, _, line, delimiter, cells = max(candidates, default=(0, 0, 0, "", []))
        if not matches:
            expected = [name for name in known.split("|") if name.isalnum()]
            hint = nearest_name(column_key(cells[0]), expected) if cells else ""
            where = self.path.name if self._sheet is None else f"the first sheet of {self.path.name}"
            raise NoHeaderError(f"{where} has no header row with columns such as {', '.join(expected[:3])}.{hint}")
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


def _line_count(path: Path) -> int:
    feeds, returns, unended = 0, 0, False
    with path.open("rb") as file:
        while block := file.read(2**20):
            feeds, returns = feeds + block.count(b"\n"), returns + block.count(b"\r")
            unended = not block.endswith((b"\n", b"\r"))
    return (feeds or returns) + unended
