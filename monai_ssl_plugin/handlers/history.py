"""The training log: one row of figures for each epoch."""

import time
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import torch
from ignite.engine import Engine, Events

from monai_ssl_plugin import distributed
from monai_ssl_plugin.progress import log, progress


class History:
    """Averages the loss and the sources' figures over each epoch, then logs and keeps them.

    Figures that earlier handlers put into ``engine.state.metrics`` join the row, and the row is put there in turn.

    Args:
        sources: objects with ``figures``, a dictionary of the last step's numbers or one-element tensors.
    """

    def __init__(self, sources: Sequence[Any] = ()) -> None:
        self.sources = sources
        self.rows: list[dict[str, float]] = []

    def attach(self, engine: Engine) -> None:
        engine.add_event_handler(Events.EPOCH_STARTED, self._start_epoch)
        engine.add_event_handler(Events.ITERATION_COMPLETED, self._add_step)
        engine.add_event_handler(Events.EPOCH_COMPLETED, self._end_epoch)

    def _start_epoch(self, engine: Engine) -> None:
        state = engine.state
        assert state.max_epochs and state.epoch_length
        state.metrics.clear()
        self._steps: dict[str, list] = defaultdict(list)
        self._started = time.perf_counter()
        self._bar = progress(None, "Training", state.max_epochs * state.epoch_length, initial=state.iteration)

    def _add_step(self, engine: Engine) -> None:
        self._bar.update()
        figures = {"loss": engine.state.output["loss"]}  # type: ignore[call-overload, index]
        for source in self.sources:
            figures |= getattr(source, "figures", {})
        for name, value in figures.items():
            # Tensors stay on their device until the epoch ends, so that no step waits for it. A replayed
            # step writes to the same tensor each time, so it is copied.
            self._steps[name].append(torch.as_tensor(value).detach().to(torch.float32, copy=True))

    def _end_epoch(self, engine: Engine) -> None:
        self._bar.close()
        means = {name: torch.stack(values).nanmean().item() for name, values in self._steps.items()}
        row = {"epoch": engine.state.epoch, **means, **engine.state.metrics}
        row = {name: value for name, value in row.items() if value == value}
        row["seconds"] = round(time.perf_counter() - self._started, 1)
        self.rows.append(row)
        engine.state.metrics.update(row)
        if distributed.rank() == 0:
            figures = ", ".join(f"{name} {value:.4g}" for name, value in row.items() if name != "epoch")
            log.info(f"Epoch {engine.state.epoch}/{engine.state.max_epochs}: {figures}")

    def state_dict(self) -> dict[str, Any]:
        return {"rows": self.rows}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.rows = state["rows"]
