"""From a user's folder to checked cases with their splits."""

from pathlib import Path

from monai_ssl_plugin.cases.annotations import Frame
from monai_ssl_plugin.cases.case import Case, Cohort, Job
from monai_ssl_plugin.cases.checks import describe, inspect_cases, repeated_ids
from monai_ssl_plugin.cases.layouts import read_cases
from monai_ssl_plugin.cases.layouts.source import Source
from monai_ssl_plugin.cases.splits import assign_splits, hide_labels, split_problems, without_copies


def read_checked(
    path: Path, job: Job, frame: Frame = "LPS", unlabeled_dir: Path | None = None
) -> tuple[list[Case], list[str]]:
    """The cases that passed their checks, and every problem found."""
    source = Source(path, job)
    cases = read_cases(source)
    if unlabeled_dir:
        listed = {image.resolve() for case in cases for image in case.images.values()}
        extra = read_cases(Source(unlabeled_dir, job, False, source.problems))
        for case in extra:
            case.id = f"unlabeled/{case.id}"
        cases += [case for case in extra if not listed & {image.resolve() for image in case.images.values()}]
    problems = source.problems + repeated_ids(cases) + split_problems(cases)
    if job == "grading":
        problems += [f"case '{case.id}': grading needs exactly one label" for case in cases if len(case.labels) != 1]
    failures = inspect_cases(cases, job, frame)
    return [case for case in cases if case.id not in failures], problems + describe(failures)


def split_cohort(
    cases: list[Case], seed: int = 0, fold: int | None = None, folds: int = 5, labeled_fraction: float = 1.0
) -> Cohort:
    assign_splits(cases, seed, fold, folds)
    cases = without_copies(sorted(cases, key=lambda case: case.id))
    hide_labels(cases, labeled_fraction, seed)
    return Cohort(cases)
