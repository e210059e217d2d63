"""From a user's folder to checked cases. A job's own reader overrides what differs."""

import gc
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import ClassVar

from monai_ssl_plugin.cases.case import Case
from monai_ssl_plugin.cases.checks import describe, read_headers, repeated_ids, similar_classes
from monai_ssl_plugin.cases.layouts.case_table import find_cases
from monai_ssl_plugin.cases.layouts.image_folders import plain_images
from monai_ssl_plugin.cases.layouts.source import Source
from monai_ssl_plugin.cases.splits import split_problems
from monai_ssl_plugin.errors import InputError
from monai_ssl_plugin.formats.tables import Table
from monai_ssl_plugin.progress import attempt_all

POOL_PREFIX = "unlabeled/"


class Reader(ABC):
    subject: ClassVar[str]
    """The job, as messages call it."""
    layouts: ClassVar[Sequence[Callable[[Source], list[Case] | None]]] = ()
    """Tried in turn if there is no cases.csv. Each returns None for a layout that isn't its own."""

    # What a job fills in

    @abstractmethod
    def fit(self, path: Path, table: Table | None) -> int:
        """How well the data, with its cases.csv if any, suits the job: 0 not at all, 1 perhaps, 2 clearly."""

    @abstractmethod
    def from_table(self, table: Table, source: Source) -> list[Case]: ...

    def from_images(self, source: Source) -> list[Case]:
        """Cases to predict, from a plain folder."""
        return plain_images(source.path, source.path)

    def finish_labels(self, cases: list[Case], source: Source) -> None:  # noqa: B027
        """The last step of every layout, before any image is opened."""

    def inspect_case(self, case: Case) -> None:
        """Read a case's headers, and whatever its labels need of its files. Raises ``InputError``."""
        read_headers(case)

    def settle_labels(self, cases: list[Case], source: Source) -> None:  # noqa: B027
        """What only all the inspected cases together can tell."""

    # The same for all

    def read(self, source: Source) -> list[Case]:
        if not source.path.exists():
            raise InputError(f"dataset_dir {source.path} does not exist")
        with _no_garbage_collection():
            table = find_cases(source.path)
            cases = self._from_layouts(source) if table is None else self.from_table(table, source)
            if source.labels:
                self.finish_labels(cases, source)
        return cases

    def inspect(self, cases: list[Case]) -> dict[str, str]:
        """The cause for each case that fails."""
        outcomes = attempt_all(self.inspect_case, cases, "Checking")
        return {case.id: str(error) for case, error in zip(cases, outcomes, strict=True) if error}

    def read_checked(self, source: Source, unlabeled_dir: Path | None = None) -> tuple[list[Case], list[str]]:
        """The cases that passed their checks, and every problem found."""
        cases = self.read(source)
        if unlabeled_dir:
            listed = {image.resolve() for case in cases for image in case.images.values()}
            for case in self.read(Source(unlabeled_dir, labels=False, problems=source.problems)):
                if not listed & {image.resolve() for image in case.images.values()}:
                    case.id, case.split = f"{POOL_PREFIX}{case.id}", None
                    cases.append(case)
        source.problems += repeated_ids(cases) + split_problems(cases) + similar_classes(cases)
        failures = self.inspect(cases)
        self.settle_labels(cases, source)
        return [case for case in cases if case.id not in failures], source.problems + describe(failures)

    def _from_layouts(self, source: Source) -> list[Case]:
        for read in self.layouts:
            if (cases := read(source)) is not None:
                if all(case.split != "val" for case in cases):
                    # A published set's training part must also give the val split, and test if there is none.
                    for case in cases:
                        case.split = None if case.split == "train" else case.split
                if source.unannotated:
                    source.undecided += [case for case in cases if not case.labeled and not source.is_unlabeled(case)]
                return cases
        if source.labels:
            raise InputError(
                f"{source.path} has no cases.csv, and is in no other layout for {self.subject} (docs/data.md)"
            )
        return self.from_images(source)


@contextmanager
def _no_garbage_collection() -> Iterator[None]:
    """A long table makes millions of objects and frees none, yet the collector would search them again and again."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
