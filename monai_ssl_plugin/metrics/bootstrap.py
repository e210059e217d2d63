"""The bootstrap by patient."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

DRAWS = "_draws"
# With fewer, resamples repeat the same few patients, and an interval comes out far too narrow.
MIN_PATIENTS, MIN_IN_GROUP = 10, 5
TOO_FEW = f"An interval needs {MIN_PATIENTS} patients, with {MIN_IN_GROUP} in each group that its figure rests on."
TAIL = 0.025


def resampled_weights(patients: Sequence[Any], resamples: int) -> Iterator[np.ndarray]:
    """For each resample of the patients, how many times each case is in it. The draws are always the same."""
    names, owners = np.unique(np.asarray(patients), return_inverse=True)
    rng = np.random.default_rng(0)
    for _ in range(resamples):
        yield np.bincount(rng.integers(len(names), size=len(names)), minlength=len(names))[owners]


def support(patients: Sequence[Any], among: np.ndarray) -> int:
    """How many patients have a case in the mask ``among``, or 0 if they are too few for an interval."""
    count = len(np.unique(np.asarray(patients)[among]))
    return count if count >= MIN_IN_GROUP and len(set(patients)) >= MIN_PATIENTS else 0


def interval(draws: np.ndarray, patients: int) -> list[Any] | None:
    """The ends of the central 95% of the draws, along the first axis. Undefined draws are left out.

    Args:
        patients: the figure's ``support``. With none, there is no interval.
    """
    if not patients or np.isnan(draws).all():
        return None
    low, high = np.nanquantile(draws, [TAIL, 1 - TAIL], axis=0)
    # Patients who all score alike show no spread. This share of others could still go unseen (Clopper and Pearson).
    unseen, is_flat = 1 - TAIL ** (1 / patients), np.isclose(low, high)
    # Nor is a score that is nearly perfect, or nearly 0, any surer than one that is exactly so.
    ends = np.minimum(low, high * (1 - unseen)), np.maximum(high, low + unseen * (1 - low))
    widened = np.stack([is_flat | np.isclose(high, 1), is_flat | np.isclose(low, 0)])
    return np.where(widened, ends, [low, high]).round(6).tolist()


def figure(name: str, value: float, draws: np.ndarray, patients: int, compared: bool = False) -> dict[str, Any]:
    """A figure's entries in the metrics: its value and, if it was resampled, its interval.

    Args:
        compared: also keep the draws, by which ``compare`` pairs runs. Too few patients leave that list empty.
    """
    entries = {name: defined(value)}
    if len(draws):
        entries[f"{name}_interval"] = interval(draws, patients)
        if compared:
            entries[name + DRAWS] = [defined(draw) for draw in draws.round(5)] if patients else []
    return entries


def defined(values: Any) -> Any:
    """As plain Python, or None if any is NaN, which JSON can't hold."""
    return np.asarray(values).tolist() if np.isfinite(values).all() else None


def draws_of(metrics: dict[str, Any], prefix: str = "") -> dict[str, list]:
    """The values on each resample that the metrics hold, by their figure's path, such as ``both/auc``."""
    found = {prefix + key.removesuffix(DRAWS): value for key, value in metrics.items() if key.endswith(DRAWS)}
    for key, value in metrics.items():
        if isinstance(value, dict) and key != "per_class":
            found |= draws_of(value, f"{prefix}{key}/")
    return found


def without_draws(metrics: dict[str, Any]) -> dict[str, Any]:
    kept = {key: value for key, value in metrics.items() if not (key.endswith(DRAWS) and isinstance(value, list))}
    return {key: without_draws(value) if isinstance(value, dict) else value for key, value in kept.items()}
