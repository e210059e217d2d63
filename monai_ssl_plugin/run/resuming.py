"""One experiment for good: what a later command on a run's folder may change, and what it may not."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from monai_ssl_plugin.cases.case import Case
from monai_ssl_plugin.data.cache import content_key
from monai_ssl_plugin.errors import InputError
from monai_ssl_plugin.jobs.options import Tag, TrainingOptions
from monai_ssl_plugin.networks.weights import load_tensors
from monai_ssl_plugin.run.record import CHECKPOINT, Record

SCHEDULE_KEYS = ("epochs", "learning_rate")
"""These may change for the epochs that remain."""


def fingerprint(cohort: Sequence[Case]) -> dict[str, str]:
    """Hashes that tell which part of a data set has changed, and name no case."""

    def labels(case: Case) -> list:
        marks = [
            [m.centers.round(2).tolist(), m.sizes.round(2).tolist(), list(m.labels)]
            for m in (case.lesions, case.excluded)
        ]
        return [case.labeled, case.labels, marks]

    return {
        "images": content_key([case.digests for case in cohort]),
        "labels": content_key([labels(case) for case in cohort]),
        "splits": content_key([case.split for case in cohort]),
        "masks": content_key([case.mask_header and case.mask_header.digest for case in cohort]),
        "patients": content_key([case.patient for case in cohort]),
    }


def continued(begun: Record, now: Record, options: TrainingOptions) -> Record:
    """The record of a run that goes on. Another experiment is refused. What ``begun`` didn't record can't differ."""
    folder, free = options.output_dir, options.tagged(Tag.FREE)
    changed = {key: pair for key, pair in _differences(begun.options, now.options).items() if key not in free}
    problems = [f"{key} was {old}, and is now {new}" for key, (old, new) in changed.items() if key not in SCHEDULE_KEYS]
    problems += [f"{id} was {old}, and is now {new}" for id, (old, new) in _recomposed(begun, now).items()]
    problems += [f"the data set's {part} changed" for part in _differences(begun.data, now.data)]
    if problems:
        raise InputError(f"{folder} holds another run: {'; '.join(problems[:4])}. Choose another output_dir")
    done = _finished_epochs(folder)
    if options.epochs < done or (options.epochs == done and "learning_rate" in changed):
        what = "fewer epochs" if options.epochs < done else "another learning_rate"
        raise InputError(
            f"{folder} has finished {done} epochs, and {what} can't change them. Give more epochs, or a new output_dir"
        )
    now.defaults = now.defaults | begun.defaults
    now.changes = begun.changes + [
        f"After epoch {done}, {key} was changed from {old} to {new}." for key, (old, new) in changed.items()
    ]
    return now


def _differences(old: dict[str, Any], new: dict[str, Any]) -> dict[str, tuple[Any, Any]]:
    return {key: (old[key], value) for key, value in new.items() if old.get(key, value) != value}


def _recomposed(begun: Record, now: Record) -> dict[str, tuple[Any, Any]]:
    """A user's own config stays the same across releases. The installed one changes, and the overrides don't."""
    old, new = begun.composition or {}, now.composition or {}
    if begun.departures is None:
        return _differences(old, new)
    if begun.departures == now.departures:
        return {}
    return {id: (old.get(id), new.get(id)) for id in old | new if old.get(id) != new.get(id)}


def _finished_epochs(folder: Path) -> int:
    return load_tensors(folder / CHECKPOINT)["epoch"]
