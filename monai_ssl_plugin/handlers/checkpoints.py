"""Resuming a run, keeping its best model, and stopping it before a NaN reaches a checkpoint."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import torch
from ignite.engine import Engine, Events

from monai_ssl_plugin import distributed
from monai_ssl_plugin.errors import InputError
from monai_ssl_plugin.networks.weights import load_tensors, save_tensors
from monai_ssl_plugin.progress import log

GPU_CHECK_INTERVAL = 50


class Checkpointer:
    """Saves ``parts`` atomically after each epoch, and resumes from them. Put it last among the handlers.

    Args:
        parts: objects with a ``state_dict``, by name. Their state must be the same on all ranks.
        local_parts: likewise, but each rank has its own state.
    """

    def __init__(self, path: Path, parts: Mapping[str, Any], local_parts: Mapping[str, Any] | None = None) -> None:
        self.path, self.parts, self.local_parts = Path(path), parts, local_parts or {}

    def attach(self, engine: Engine) -> None:
        engine.add_event_handler(Events.STARTED, self.resume)
        engine.add_event_handler(Events.EPOCH_COMPLETED, self.save)

    def resume(self, engine: Engine) -> None:
        if not self.path.exists():
            return
        state, checkpoint = engine.state, load_tensors(self.path)
        local = checkpoint["local"][distributed.rank() % len(checkpoint["local"])]
        for name, part in {**self.parts, **self.local_parts}.items():
            part.load_state_dict((checkpoint["parts"] | local)[name])
        state.epoch, state.iteration = checkpoint["epoch"], checkpoint["iteration"]
        log.info(f"Resuming after epoch {state.epoch} of {state.max_epochs}.")

    def save(self, engine: Engine) -> None:
        local = distributed.gather({name: part.state_dict() for name, part in self.local_parts.items()})
        if distributed.rank() == 0:
            parts = {name: part.state_dict() for name, part in self.parts.items()}
            counts = {"epoch": engine.state.epoch, "iteration": engine.state.iteration}
            save_tensors(self.path, {**counts, "parts": parts, "local": local})


class BestModel:
    """After each epoch, scores the network on val and keeps its best weights. Of equals, the latest wins.

    Args:
        score: gives the val score, or None if val can't tell.
        name: the score's name in the log.
    """

    def __init__(self, network: torch.nn.Module, score: Callable[[], float | None], name: str = "val") -> None:
        self.network, self.score, self.name = network, score, name
        self.best: dict[str, Any] = {"epoch": 0, "score": None, "weights": {}}

    def attach(self, engine: Engine) -> None:
        engine.add_event_handler(Events.EPOCH_COMPLETED, self)

    def __call__(self, engine: Engine) -> None:
        score = self.score()
        if score is not None:
            engine.state.metrics[self.name] = score
        if score is None or self.best["score"] is None or score >= self.best["score"]:
            weights = {
                name: value.to("cpu", copy=True).contiguous() for name, value in self.network.state_dict().items()
            }
            self.best = {"epoch": engine.state.epoch, "score": score, "weights": weights}

    def state_dict(self) -> dict[str, Any]:
        return self.best

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.best = state


class DivergenceGuard:
    """Stops the run once the loss or a weight is not finite. Put it first among the handlers."""

    def __init__(self, network: torch.nn.Module) -> None:
        self.network = network
        self._finite: torch.Tensor | bool = True

    def attach(self, engine: Engine) -> None:
        engine.add_event_handler(Events.ITERATION_COMPLETED, self._check_loss)
        engine.add_event_handler(Events.EPOCH_COMPLETED, self._check_weights)

    def _check_loss(self, engine: Engine) -> None:
        loss = engine.state.output["loss"]  # type: ignore[call-overload, index]
        self._finite = loss.isfinite() & self._finite
        # Looking at the value makes a GPU or the other ranks wait, so that is done seldom.
        if (loss.is_cpu and distributed.world_size() == 1) or engine.state.iteration % GPU_CHECK_INTERVAL == 0:
            self._stop_unless_finite(engine)

    def _check_weights(self, engine: Engine) -> None:
        for value in self.network.state_dict().values():
            self._finite = value.isfinite().all() & self._finite
        self._stop_unless_finite(engine)

    def _stop_unless_finite(self, engine: Engine) -> None:
        if not all(distributed.gather(bool(self._finite))):
            epoch = engine.state.epoch
            kept = f"The checkpoint of epoch {epoch - 1} is kept. " if epoch > 1 else ""
            raise InputError(f"the loss became NaN or infinite in epoch {epoch}. {kept}Try a lower --learning_rate")
