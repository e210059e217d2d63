"""The classes that a table's cells name."""

import re
import unicodedata
from collections.abc import Iterable

from monai_ssl_plugin.errors import InputError

# NA, None and unknown are absent: each is a real class in some data set.
NO_LABEL = re.compile(
    r"(un|non|not)[ _-]?(yet[ _-])?(labell?ed|annotated|graded)([ _-]yet)?|no[ _-]?label|to[ _-]?do|tbd|pending|\?*",
    re.IGNORECASE,
)
FAILED_FORMULA = re.compile(r"#(N/A|REF!|VALUE!|NAME\?|DIV/0!|NUM!|NULL!)")
DECIMAL = re.compile(r"(-?\d+)(?:[.,](\d*?)0*)?")


def read_labels(cells: Iterable[str], table: str, no_finding: str) -> dict[str, tuple[str, ...] | None]:
    """The classes in each distinct cell, where ``|`` joins several. None means that the cell gives no label."""
    parts = {cell: [part.strip() for part in cell.split("|")] for cell in dict.fromkeys(cells)}
    names = read_classes((part for cell in parts.values() for part in cell), table)
    labels: dict[str, tuple[str, ...] | None] = {}
    for cell, typed in parts.items():
        given = dict.fromkeys(names[part] for part in typed if names[part])
        if given and any(part and not names[part] for part in typed):
            raise InputError(f"{table} has the label '{cell}', which both gives a class and says that there is none")
        labels[cell] = tuple(name for name in given if name.casefold() != no_finding.casefold()) if given else None
    return labels


def read_classes(cells: Iterable[str], table: str) -> dict[str, str]:
    """The one class in each distinct cell, which is empty if the cell gives no label."""
    names = {cell: "" if NO_LABEL.fullmatch(cell) else cell for cell in dict.fromkeys(cells)}
    if failed := next(filter(FAILED_FORMULA.fullmatch, names), None):
        raise InputError(f"{table} has the label '{failed}', from a failed formula. Type a class, or empty the cell")
    numbers = {cell: match for cell in names if (match := DECIMAL.fullmatch(cell))}
    # A table that writes every number as 1.0 keeps those names, since stored runs know its classes by them.
    has_plain = any(match[2] is None for match in numbers.values())
    spellings: dict[object, str] = {}
    for cell in filter(names.get, names):
        if match := numbers.get(cell):
            names[cell] = match[1] if has_plain and not match[2] else cell
        key = (
            (match[1], match[2] or "") if match else " ".join(unicodedata.normalize("NFKC", cell).split()).strip(".\0")
        )
        if (other := spellings.setdefault(key, names[cell])) != names[cell]:
            raise InputError(f"{table} has the labels {other!r} and {cell!r}. Spell one class one way")
    return names
