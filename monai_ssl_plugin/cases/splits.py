"""Splits by patient: seeded, and the same whatever the order of the rows."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable

from monai_ssl_plugin.cases.case import SPLITS, Case
from monai_ssl_plugin.errors import InputError
from monai_ssl_plugin.progress import log

HELD_OUT_SHARES = {"val": 0.15, "test": 0.2}
Patient = list[Case]


def split_problems(cases: Iterable[Case]) -> list[str]:
    problems = []
    for patient in _patients(cases):
        examples = {case.split: case.id for case in patient if case.split}
        if len(examples) > 1:
            where = " and ".join(f"{split} (case '{name}')" for split, name in examples.items())
            problems.append(f"patient '{patient[0].patient}' is in two splits: {where}")
    return problems


def assign_splits(cases: list[Case], seed: int, fold: int | None = None, folds: int = 5, may_test: bool = True) -> None:
    """Give a split to each case that has none. All of a patient's cases go together.

    With ``fold``, that fold of the labeled patients is the test split; or val, if the data has a test split already.

    Args:
        may_test: if false, no case becomes test that isn't already.
    """
    if fold is not None:
        held_out = "test" if may_test and all(case.split != "test" for case in cases) else "val"
        chosen = fold_patients(cases, seed, fold, folds)
        for patient in _patients(cases):
            if all(case.split != "test" for case in patient):
                _assign(patient, held_out if patient[0].patient in chosen else None)
    given = {case.split for case in cases if case.labeled} | (set() if may_test else {"test"})
    open_patients = []
    for patient in _patients(cases):
        split = next((case.split for case in patient if case.split), None)
        _assign(patient, split or "train")
        if split is None and _can_be_scored(patient):
            open_patients.append(patient)
    for stratum in _strata(open_patients, seed):
        _hold_out(stratum, seed, [split for split in HELD_OUT_SHARES if split not in given])


def fold_patients(cases: list[Case], seed: int, fold: int, folds: int) -> set[str]:
    """The data set's own fold, or else one dealt out class by class. Patients with a test case are in none."""
    patients = [patient for patient in _patients(cases) if all(case.split != "test" for case in patient)]
    labeled = [patient for stratum in _strata(patients, seed) for patient in stratum if _can_be_scored(patient)]
    if any(case.fold is not None for case in cases):
        chosen = [patient for patient in labeled if any(case.fold == fold for case in patient)]
    else:
        chosen = labeled[fold::folds] if fold < folds else []
    if not chosen:
        raise InputError(f"fold {fold} has no labeled case. Folds count from 0, and `folds` is {folds}")
    return {patient[0].patient for patient in chosen}


def hide_labels(cases: list[Case], fraction: float, seed: int) -> None:
    """Keep the labels of that fraction of the training patients, and of at least one patient in each class."""
    for stratum in _strata(_patients(case for case in cases if case.labeled and case.split == "train"), seed):
        for patient in stratum[max(1, round(fraction * len(stratum))) :]:
            for case in patient:
                case.hide_labels()


def thin_pool(cases: list[Case], fraction: float, seed: int) -> list[Case]:
    """Keep that fraction of the patients of the unlabeled training cases."""
    pool = _strata(_patients(case for case in cases if not case.labeled and case.split == "train"), seed)
    dropped = {case for stratum in pool for patient in stratum[round(fraction * len(stratum)) :] for case in patient}
    return [case for case in cases if case not in dropped]


def without_copies(cases: list[Case]) -> list[Case]:
    """Where one image is in two splits, keep only the case in test, else the one in val."""
    owners: dict[str, Case] = {}
    dropped = set()
    for case in sorted(cases, key=lambda case: -SPLITS.index(case.split)):
        twin = next((owners[d] for d in case.digests if d in owners and owners[d].split != case.split), None)
        if twin:
            log.warning(f"Case '{case.id}' ({case.split}) is left out: '{twin.id}' ({twin.split}) has the same image.")
            dropped.add(case.id)
        else:
            owners.update(dict.fromkeys(case.digests, case))
    return [case for case in cases if case.id not in dropped]


def _hold_out(stratum: list[Patient], seed: int, splits: Collection[str]) -> None:
    """Each patient's own lot decides, so that more rows move nobody.

    Chance is overruled only in a small class: from three patients on each split gets one, and training keeps half.
    """
    waiting, most = list(stratum), max(len(stratum) // 2, len(splits)) if len(stratum) >= 3 else 0
    for position, split in enumerate(splits, 1):
        # Val takes the highest lots and test the lowest, so that neither depends on the other's count.
        is_val = split == "val"
        drawn = sum(abs(is_val - _lot(patient, seed)) < HELD_OUT_SHARES[split] for patient in waiting)
        room = most - (len(stratum) - len(waiting)) - (len(splits) - position)
        for _ in range(min(max(drawn, 1), room)):
            _assign(waiting.pop(-1 if is_val else 0), split)


def _can_be_scored(patient: Patient) -> bool:
    return any(case.labeled and case.is_scored for case in patient)


def _lot(patient: Patient, seed: int) -> float:
    """Uniform in [0, 1)."""
    return int.from_bytes(hashlib.sha256(f"{seed}:{patient[0].patient}".encode()).digest()[:6]) / 2**48


def _assign(patient: Patient, split: str | None) -> None:
    for case in patient:
        case.split = split


def _patients(cases: Iterable[Case]) -> list[Patient]:
    groups = defaultdict(list)
    for case in cases:
        groups[case.patient].append(case)
    return list(groups.values())


def _strata(patients: list[Patient], seed: int) -> list[list[Patient]]:
    """Patients by their rarest class, each group shuffled."""
    classes = [set().union(*(case.classes for case in patient)) for patient in patients]
    counts = Counter(name for names in classes for name in names)
    strata = defaultdict(list)
    for patient, names in zip(patients, classes, strict=True):
        strata[min(names, key=lambda name: (counts[name], name), default="")].append(patient)
    return [sorted(strata[name], key=lambda patient: _lot(patient, seed)) for name in sorted(strata)]
