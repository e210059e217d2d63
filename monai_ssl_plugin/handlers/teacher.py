"""Teachers: the student's moving average, and its best model so far."""

from copy import deepcopy
from typing import Any

import torch
from ignite.engine import Engine, Events
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from monai_ssl_plugin import distributed
from monai_ssl_plugin.handlers.checkpoints import BestModel


class EMATeacher:
    """An exponential moving average of a network, updated after each optimizer step.

    The teacher has its own BatchNorm buffers, averaged like the weights, and is always in evaluation mode. Add it to a
    trainer's handlers, or in a plain loop call ``follow(optimizer)`` once. It has a ``state_dict`` for checkpoints.

    Args:
        student: the network that is trained, already on its device.
        decay: the share of the teacher kept at each step. It starts lower, so that random weights fade quickly.

    Example:
        >>> student = torch.nn.Linear(2, 2)
        >>> teacher = EMATeacher(student)
        >>> teacher.follow(torch.optim.SGD(student.parameters(), lr=0.1))
        >>> teacher(torch.ones(1, 2)).requires_grad
        False
    """

    def __init__(self, student: nn.Module, decay: float = 0.99) -> None:
        if not 0 <= decay <= 1:
            raise ValueError(f"decay must be between 0 and 1, got {decay}")
        self.student = student.module if isinstance(student, DistributedDataParallel) else student
        self.network = deepcopy(self.student).eval().requires_grad_(False)
        self.decay, self.updates = decay, 0
        self._hook: Any = None
        # Walking the modules in every step would keep a GPU waiting. A module may replace a buffer, so none is kept.
        self._tables = [
            (getattr(own, kind), getattr(other, kind))
            for own, other in zip(self.network.modules(), self.student.modules(), strict=True)
            for kind in ("_parameters", "_buffers")
            if getattr(own, kind)
        ]

    @torch.no_grad()
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.network(*args, **kwargs)

    def attach(self, engine: Engine) -> None:
        # A trainer attaches its handlers before it has its optimizer.
        engine.add_event_handler(Events.STARTED, lambda: self.follow(engine.optimizer))  # type: ignore[attr-defined]

    def follow(self, optimizer: torch.optim.Optimizer) -> None:
        """Update after each of the optimizer's steps, and so not between accumulated batches."""
        if self._hook:
            self._hook.remove()
        self._hook = optimizer.register_step_post_hook(lambda *_: self.update())

    @torch.no_grad()
    def update(self) -> None:
        # Each rank's buffers have seen only its own batch.
        distributed.average(buffer for buffer in self.student.buffers() if buffer.is_floating_point())
        decay = min(self.decay, self.updates / (self.updates + 9))
        # By identity, so that a weight which two modules share is averaged once.
        pairs = {
            id(own): (own, theirs[name])
            for mine, theirs in self._tables
            for name, own in mine.items()
            if own is not None
        }
        averaged = [pair for pair in pairs.values() if pair[0].is_floating_point()]
        torch._foreach_lerp_([own for own, _ in averaged], [other for _, other in averaged], 1 - decay)
        if counted := [pair for pair in pairs.values() if not pair[0].is_floating_point()]:
            torch._foreach_copy_([own for own, _ in counted], [other for _, other in counted])
        self.updates += 1

    def state_dict(self) -> dict[str, Any]:
        return {"network": self.network.state_dict(), "updates": self.updates}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.network.load_state_dict(state["network"])
        self.updates = state["updates"]


def best_so_far(best: BestModel) -> nn.Module:
    """A teacher that changes only when val finds a better model, so it can't drift along with a student's mistakes.

    Until the first epoch has been scored, it is the network that ``best`` watches.
    """
    teacher, loaded = deepcopy(best.network).eval().requires_grad_(False), None

    def refresh(*_: Any) -> None:
        nonlocal loaded
        if not loaded or loaded is not best.best["weights"]:
            loaded = best.best["weights"]
            weights = loaded or best.network.state_dict()
            # load_state_dict would make the host wait for each tensor.
            for name, own in teacher.state_dict().items():
                own.copy_(weights[name], non_blocking=True)

    teacher.register_forward_pre_hook(refresh)
    return teacher
