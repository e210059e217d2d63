"""The columns that say whose a case is, which split it is in and whether it is labeled, by the names people give them.

To overlook one would put a patient in two splits, so a column that might be one is refused by name.
"""

import re
from collections.abc import Iterable
from itertools import pairwise

from monai_ssl_plugin.cases.layouts.source import SPLIT_NAMES
from monai_ssl_plugin.errors import InputError
from monai_ssl_plugin.formats.tables import Row, Table, as_flag
from monai_ssl_plugin.progress import log

# The patterns match a name's letters and digits, in lower case.
_ID = "(ids?|identifier|no|nr|num|number|code|barcode|key|uu?id|ref|idx|index|hash|pseudonym|mrn)"
_KIND = "(anon(ymi[sz]ed|ymous)?|deid(entified)?|pseudo|hashed|unique|hospital|study|dicom|bcr|id)?"
_PERSON = "(subject|participant|person|individual|donor)"
# In order of preference.
PATIENT = (
    "patient",
    f"{_KIND}(patient(s|en)?{_ID}*|(pat|pt){_ID}+)",
    f"{_KIND}(mrn|empi|medicalrecord){_ID}*|(nhs|hospital|chart)(no|nr|num|number)",
    f"{_KIND}({_PERSON}s?{_ID}*|subj{_ID}*|sub{_ID}+)|usubjid|ptid|eid",
    f"{_KIND}pid",
    f"(patient|pat|pt|{_PERSON})s?(full)?name",
)
MAYBE_PATIENT = f".*(patient|subject|participant|mrn).*({_ID}|name)\\d*|.*(?<!in)(?<!out)(?<!is)(patient|participant)"
# Where no patient is named, these tell at least which images show one lesion or come from one exam.
GROUP = (f"lesion{_ID}", f"case{_ID}", f"accession{_ID}?", f"(study|exam)(instance)?{_ID}")
MAX_MEAN_GROUP = 20
SPLIT = ("split", "subset")
MAYBE_SPLIT = ".*(split|partition|set|phase|usage|fold).*|train.*test"
SPLIT_FLAG = "(is|in|for)?(train(ing)?|val|validation|test(ing)?|holdout|heldout)(set)?"
LABELED = ("labell?ed", "islabell?ed|haslabels?|(is)?annotated")
UNLABELED = ("(is)?unlabell?ed",)
DITTO_MARKS = ("", '"', "''", "\N{DITTO MARK}")


class Roles:
    """A table's patient, split and labeled columns. The name of one that it lacks is None.

    Args:
        taken: the columns that have another meaning in this layout.
    """

    def __init__(self, table: Table, taken: Iterable[str]) -> None:
        self.table, positions = table, {table.positions[name] for name in taken}
        self._keys = {
            name: re.sub(r"[\W_]+", "", name.replace("#", "no")).casefold()
            for position, name in enumerate(table.columns)
            if name and position not in positions
        }
        self.patient = self._first(PATIENT)
        self.group = None if self.patient else self._first(GROUP)
        by_name = sorted(self._keys, key=lambda name: self._keys[name] != "split")
        self.split = next(filter(self._holds_splits, by_name), None) or self._first(SPLIT)
        self.labeled = self._first(LABELED + UNLABELED)
        self._inverted = self.labeled is not None and self.labeled == self._first(UNLABELED)

    @property
    def others(self) -> list[str]:
        """The columns with no meaning."""
        return [name for name in self._keys if name not in (self.patient, self.group, self.split, self.labeled)]

    def refuse_doubtful(self) -> None:
        """Refuse a column that looks like a patient or a split and is not used."""
        file = self.table.path.name
        for name in self.others:
            if not self.patient and re.fullmatch(MAYBE_PATIENT, self._keys[name]):
                raise InputError(f"{file}: is '{name}' the patient? If so, name it 'patient'. If not, rename it")
            if not self.split and re.fullmatch(SPLIT_FLAG, self._keys[name]) and self._holds_flags(name):
                raise InputError(f"{file} has the column '{name}'. Give train, val or test in one column, 'split'")

    def list_unused(self, used: Iterable[str] = ()) -> None:
        if unused := [name for name in self.others if name not in used]:
            log.warning(f"These columns of {self.table.path.name} are not used: {', '.join(unused)}.")

    def patients(self, strict: bool = True) -> list[str]:
        """One for each row, and empty where the case is a patient of its own.

        Args:
            strict: refuse the empty cells that merged ones leave in a CSV file. Otherwise they are filled down.
        """
        names = self.table.values(self.patient or self.group or "")
        if self.group and len(set(names)) < max(2, sum(map(bool, names)) / MAX_MEAN_GROUP):
            # So few values name trials or sites.
            self.group, names = None, [""] * len(names)
        if self.patient and not set(names).isdisjoint(DITTO_MARKS):
            self._fill_merged(names, strict)
        return _one_spelling(names)

    def split_of(self, row: Row) -> str | None:
        if not self.split or not (text := row[self.split]):
            return None
        if (split := SPLIT_NAMES.get(text.casefold())) is None:
            raise InputError(f"{row.place}: {self.split} must be train, val, test or empty, got '{text}'")
        return split

    def is_labeled(self, row: Row) -> bool:
        assert self.labeled
        return row.flag(self.labeled) != self._inverted

    def _first(self, patterns: Iterable[str]) -> str | None:
        """An empty column, as from a template, gives way to a filled one."""
        names = [name for pattern in patterns for name, key in self._keys.items() if re.fullmatch(pattern, key)]
        return next((name for name in names if any(row[name] for row in self.table.rows)), names[0] if names else None)

    def _holds_splits(self, name: str) -> bool:
        splits = {SPLIT_NAMES.get(text.casefold()) for text in set(self.table.values(name))} - {None}
        return len(splits) >= (1 if re.fullmatch(MAYBE_SPLIT, self._keys[name]) else 2)

    def _holds_flags(self, name: str) -> bool:
        texts = set(self.table.values(name)) - {""}
        return bool(texts) and all(as_flag(text) is not None or text.casefold() == "x" for text in texts)

    def _fill_merged(self, names: list[str], strict: bool) -> None:
        """An empty cell is a patient of its own only below a patient whose name was repeated, and so not merged."""
        above = ""
        for k, (before, name) in enumerate(pairwise(["", *names])):
            if name not in DITTO_MARKS:
                above = "" if name == before else name
            elif strict and (above or name):
                raise InputError(
                    f"{self.table.rows[k].place} has no '{self.patient}'. Is it '{above or before}', as merged cells"
                    " would mean? Name the patient on every row"
                )
            else:
                names[k] = above


def _one_spelling(names: list[str]) -> list[str]:
    """``P1`` and ``p1`` are one patient, and so are ``7`` and ``7.0``."""
    keys = {name: name.casefold().removesuffix(".0") for name in names}
    if len(set(keys.values())) == len(keys):
        return names
    spellings = {keys[name]: name for name in sorted(keys, reverse=True)}
    return [spellings[keys[name]] for name in names]
