"""From a user's folder to checked cases with their splits."""

from pathlib import Path

import numpy as np

from monai_ssl_plugin.cases.case import Case, Cohort, class_names
from monai_ssl_plugin.cases.checks import describe, inspect_cases, repeated_ids, similar_classes
from monai_ssl_plugin.cases.layouts import read_cases
from monai_ssl_plugin.cases.layouts.source import Source
from monai_ssl_plugin.cases.lineage import NO_LINEAGE, Lineage
from monai_ssl_plugin.cases.splits import assign_splits, hide_labels, split_problems, thin_pool, without_copies
from monai_ssl_plugin.errors import nearest_name

POOL_PREFIX = "unlabeled/"


def read_checked(source: Source, unlabeled_dir: Path | None = None) -> tuple[list[Case], list[str]]:
    """The cases that passed their checks, and every problem found."""
    cases = read_cases(source)
    if unlabeled_dir:
        listed = {image.resolve() for case in cases for image in case.images.values()}
        for case in read_cases(Source(unlabeled_dir, source.job, labels=False, problems=source.problems)):
            if not listed & {image.resolve() for image in case.images.values()}:
                case.id, case.split = f"{POOL_PREFIX}{case.id}", None
                cases.append(case)
    problems = source.problems + repeated_ids(cases) + split_problems(cases) + similar_classes(cases)
    if source.job == "grading":
        problems += [f"case '{case.id}': grading needs exactly one label" for case in cases if len(case.labels) != 1]
    failures = inspect_cases(cases, source.job)
    if source.lesion_classes:
        known = class_names(cases)
        problems += [
            f"no lesion has the class '{n}'.{nearest_name(n, known)}" for n in source.lesion_classes if n not in known
        ]
        for case in cases:
            case.lesions = case.lesions[np.isin(case.lesions.labels, source.lesion_classes)]
    return [case for case in cases if case.id not in failures], problems + describe(failures)


def split_cohort(
    cases: list[Case],
    seed: int = 0,
    fold: int | None = None,
    folds: int = 5,
    labeled_fraction: float = 1.0,
    unlabeled_fraction: float = 1.0,
    earlier: Lineage = NO_LINEAGE,
) -> Cohort:
    """
    Args:
        earlier: what the model that training starts from has seen. Those patients keep their splits.
    """
    kept = earlier.kept_splits(cases, None if fold is None else [fold, folds])
    assign_splits(cases, seed, fold, folds, may_test=earlier.is_complete)
    for case in cases:
        case.split = kept.get(case.patient, case.split)
    return as_cohort(cases, seed, labeled_fraction, unlabeled_fraction)


def as_cohort(cases: list[Case], seed: int, labeled_fraction: float, unlabeled_fraction: float) -> Cohort:
    """From cases that all have their splits."""
    cases = without_copies(sorted(cases, key=lambda case: case.id))
    hide_labels(cases, labeled_fraction, seed)
    return Cohort(thin_pool(cases, unlabeled_fraction, seed))
