"""Values that follow the count of steps. They have no state, so a resumed run needs nothing restored."""

from collections.abc import Sequence
from math import cos, exp, pi
from typing import Any

import numpy as np
import torch
from ignite.engine import Engine, Events
from monai.transforms import Randomizable

from monai_ssl_plugin import distributed


def run_progress(engine: Engine) -> float:
    """The share of the run's iterations that came before the current one."""
    state = engine.state
    assert state.max_epochs and state.epoch_length
    return max(state.iteration - 1, 0) / (state.max_epochs * state.epoch_length)


class CosineSchedule:
    """Raises the optimizer's learning rates over the first ``warmup`` of the run, then lowers them on a cosine."""

    def __init__(self, optimizer: torch.optim.Optimizer, warmup: float = 0.05) -> None:
        self.optimizer, self.warmup = optimizer, warmup
        self.peaks = [group["lr"] for group in optimizer.param_groups]

    def attach(self, engine: Engine) -> None:
        engine.add_event_handler(Events.ITERATION_STARTED, self)

    def __call__(self, engine: Engine) -> None:
        done = run_progress(engine)
        rise = min(0.1 + 0.9 * done / self.warmup, 1) if self.warmup else 1
        for group, peak in zip(self.optimizer.param_groups, self.peaks, strict=True):
            group["lr"] = peak * rise * (1 + cos(pi * done)) / 2


class WeightRamp:
    """A loss weight that is 0 before ``start``, then rises as ``exp(-5 (1 - t) ** 2)`` to ``weight`` at ``end``.

    ``start`` and ``end`` are shares of the run. Add it to a trainer's handlers, or in a plain loop call ``update``.

    Example:
        >>> ramp = WeightRamp(2.0, end=0.5)
        >>> ramp.update(0.5)
        >>> ramp.value
        2.0
    """

    def __init__(self, weight: float = 1.0, start: float = 0.0, end: float = 0.3) -> None:
        if end < start:
            raise ValueError(f"the ramp ends at {end}, before its start at {start}")
        self.weight, self.start, self.end = weight, start, end
        self.update(0.0)

    def attach(self, engine: Engine) -> None:
        engine.add_event_handler(Events.ITERATION_STARTED, lambda: self.update(run_progress(engine)))

    def update(self, done: float) -> None:
        t = 1.0 if done >= self.end else (done - self.start) / ((self.end - self.start) or 1)
        self.value = self.weight * exp(-5 * (1 - t) ** 2) if done >= self.start else 0.0


class EpochSeeder:
    """Makes all that is random in an epoch depend only on the seed, the rank and the epoch's number.

    Args:
        parts: MONAI ``Randomizable`` objects, and samplers or data sets with ``set_epoch``.
    """

    def __init__(self, seed: int, parts: Sequence[Any] = ()) -> None:
        self.seed, self.parts = seed, parts

    def attach(self, engine: Engine) -> None:
        engine.add_event_handler(Events.EPOCH_STARTED, self)

    def __call__(self, engine: Engine) -> None:
        epoch = engine.state.epoch - 1
        seeds = np.random.SeedSequence([self.seed, distributed.rank(), epoch]).generate_state(len(self.parts) + 1)
        torch.manual_seed(int(seeds[-1]))
        for part, seed in zip(self.parts, seeds, strict=False):
            if isinstance(part, Randomizable):
                part.set_random_state(int(seed))
            if hasattr(part, "set_epoch"):
                part.set_epoch(epoch)
