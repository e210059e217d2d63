"""Which patients a model has seen, in its own run and in those that it started from."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from monai_ssl_plugin.cases.case import SPLITS, Case
from monai_ssl_plugin.errors import InputError, refuse


class Seen(NamedTuple):
    id: str
    patient: str
    split: str
    digests: Sequence[str]


@dataclass(frozen=True)
class Lineage:
    seen: Sequence[Seen] = ()
    is_complete: bool = True
    """False if some weights came with no record, as an archive's do. Any patient may then have been trained on."""
    fold: list[int] | None = None
    """The last run's ``fold`` and ``folds``."""

    def then(self, cases: Iterable[Case], fold: list[int] | None) -> Lineage:
        """After one more run."""
        own = (Seen(case.id, case.patient, str(case.split), tuple(case.digests)) for case in cases)
        return Lineage(list(dict.fromkeys([*self.seen, *own])), self.is_complete, fold)

    def by_content(self, cases: Sequence[Case]) -> dict[str, str]:
        """The most exposed split of each patient with an image that the model has seen."""
        return self._matching(cases, lambda case: case.digests)

    def by_name(self, cases: Sequence[Case]) -> dict[str, str]:
        """Likewise by a case's id or patient, which outlive a conversion of the files, but also occur in other data."""
        return self._matching(cases, lambda case: [("id", case.id), ("patient", case.patient)])

    def known(self, cases: Sequence[Case]) -> dict[str, str]:
        """The patients who have certainly been seen. Names count in a data set that shares an image with the model."""
        content = self.by_content(cases)
        return _most_exposed([*content.items(), *self.by_name(cases).items()]) if content else {}

    def kept_splits(self, cases: Sequence[Case], fold: list[int] | None) -> dict[str, str]:
        """The splits that a new run must give these patients. Data that holds out one whom the model saw is refused."""
        known = self.known(cases)
        if known and fold and fold != self.fold:
            raise InputError(f"start_from has seen these patients, and did not hold out fold {fold[0]} of {fold[1]}")
        stated = {case.patient: case for case in cases if case.split == "test" or (case.split and not fold)}
        refuse(
            [
                f"case '{case.id}' is {case.split} here, but start_from had its patient in {known[patient]}"
                for patient, case in stated.items()
                if SPLITS.index(known.get(patient, "test")) < SPLITS.index(case.split)
            ]
        )
        likely = known if known or fold else self.by_name(cases)
        return {patient: split for patient, split in likely.items() if patient not in stated}

    def _matching(self, cases: Sequence[Case], keys: Callable[[Any], Iterable[Any]]) -> dict[str, str]:
        splits = _most_exposed((key, seen.split) for seen in self.seen for key in keys(seen))
        pairs = (
            (case.patient, splits[key]) for case in (cases if splits else ()) for key in keys(case) if key in splits
        )
        return _most_exposed(pairs)


NO_LINEAGE = Lineage()
UNKNOWN_LINEAGE = Lineage(is_complete=False)


def _most_exposed[Key](pairs: Iterable[tuple[Key, str]]) -> dict[Key, str]:
    splits = defaultdict(set)
    for key, split in pairs:
        splits[key].add(split)
    return {key: min(names, key=SPLITS.index) for key, names in splits.items()}
