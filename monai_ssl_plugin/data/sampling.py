"""Looking at a few cases to plan for all."""

from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np

from monai_ssl_plugin.cases.case import Case
from monai_ssl_plugin.errors import InputError
from monai_ssl_plugin.progress import attempt_all

Item = TypeVar("Item")
PLANNING_CASES = 12


def evenly[Item](items: Sequence[Item], count: int) -> list[Item]:
    """At most ``count`` items, from the middles of equal stretches."""
    count = min(count, len(items))
    return [items[int(position)] for position in (np.arange(count) + 0.5) * len(items) / max(count, 1)]


def read_some[Item](cases: Sequence[Case], read: Callable[[Case], Item]) -> list[Item]:
    """Cases that fail are passed over: filling the cache reports them all at once."""
    chosen = evenly(cases, PLANNING_CASES)
    outcomes = attempt_all(read, chosen, "Planning", threads=2)
    results = [outcome for outcome in outcomes if not isinstance(outcome, InputError)]
    if chosen and not results:
        raise InputError(f"case '{chosen[0].id}': {outcomes[0]}")
    return results
