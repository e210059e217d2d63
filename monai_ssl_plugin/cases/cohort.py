"""Checked cases with their splits."""

from monai_ssl_plugin.cases.case import Case, Cohort
from monai_ssl_plugin.cases.lineage import NO_LINEAGE, Lineage
from monai_ssl_plugin.cases.splits import assign_splits, hide_labels, thin_pool, without_copies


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
