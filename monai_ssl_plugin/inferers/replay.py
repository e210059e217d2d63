"""Replaying a network's forward and backward passes as CUDA graphs, in two launches in place of hundreds."""

from collections import Counter
from collections.abc import Callable, Hashable
from typing import Any

import torch
from ignite.engine import Engine, Events
from monai.inferers import Inferer
from torch import Tensor
from torch.utils._pytree import tree_flatten, tree_unflatten

# Plain calls let cuDNN and cuBLAS set themselves up, which they can't while a graph is recorded.
PLAIN_CALLS = 2
# Each recording holds a step's activations.
MAX_RECORDINGS = 2


class ReplayInferer(Inferer):
    """Wraps a trainer's inferer on a CUDA device. Inputs of a shape that keeps coming are replayed.

    The network must do the same work in every step of an epoch: no branch on a value, no random number of Python's.
    Its parameters get their gradients directly, so hooks on them, DDP's among them, don't run.
    """

    def __init__(self, inferer: Callable) -> None:
        self.inferer = inferer
        self._calls: Counter[Hashable] = Counter()
        self._recordings: dict[Hashable, _Recording] = {}

    def attach(self, engine: Engine) -> None:
        """Between epochs the network may change, and evaluation can use the memory."""
        engine.add_event_handler(Events.ITERATION_COMPLETED, self._forget_after_last_step)

    def _forget_after_last_step(self, engine: Engine) -> None:
        if engine.state.iteration % (engine.state.epoch_length or 1) == 0:
            self._recordings.clear()

    def __call__(self, inputs: Any, network: Any, *args: Any, **kwargs: Any) -> Any:
        leaves, structure = tree_flatten((inputs, args, kwargs))
        kind = network, network.training, *((v.shape, v.dtype) if isinstance(v, Tensor) else v for v in leaves)
        self._calls[kind] += 1
        if kind not in self._recordings:
            if self._calls[kind] <= PLAIN_CALLS or len(self._recordings) == MAX_RECORDINGS:
                return self.inferer(inputs, network, *args, **kwargs)

            def call(leaves: list[Any]) -> Any:
                inputs, args, kwargs = tree_unflatten(leaves, structure)
                return self.inferer(inputs, network, *args, **kwargs)

            self._recordings[kind] = _Recording(call, leaves, [p for p in network.parameters() if p.requires_grad])
        return self._recordings[kind](leaves)


class _Recording:
    def __init__(self, call: Callable, leaves: list[Any], parameters: list[Tensor]) -> None:
        self.inputs = [leaf.clone() if isinstance(leaf, Tensor) else leaf for leaf in leaves]
        self.forward, self.backward = torch.cuda.CUDAGraph(), torch.cuda.CUDAGraph()
        # A loader's thread may pin memory meanwhile.
        with torch.cuda.graph(self.forward, capture_error_mode="thread_local"):
            outputs, self.structure = tree_flatten(call(self.inputs))
        self.learning = [k for k, output in enumerate(outputs) if isinstance(output, Tensor) and output.requires_grad]
        self.incoming = [torch.empty_like(outputs[k]) for k in self.learning]
        with torch.cuda.graph(self.backward, self.forward.pool(), capture_error_mode="thread_local"):
            found = torch.autograd.grad(
                [outputs[k] for k in self.learning], parameters, self.incoming, allow_unused=True
            )
            # A fused optimizer needs each gradient in its parameter's layout.
            self.gradients = [
                (p, g if g.stride() == p.stride() else torch.empty_like(p).copy_(g))
                for p, g in zip(parameters, found, strict=True)
                if g is not None
            ]
        self.outputs = [output.detach() if isinstance(output, Tensor) else output for output in outputs]
        self._root = torch.zeros((), device=parameters[0].device, requires_grad=True)

    def __call__(self, leaves: list[Any]) -> Any:
        # The graphs share their memory, so gradients that are still accumulating must leave it first.
        for parameter, gradient in self.gradients:
            if parameter.grad is gradient:
                parameter.grad = gradient.clone()
        for own, leaf in zip(self.inputs, leaves, strict=True):
            if isinstance(own, Tensor):
                own.copy_(leaf, non_blocking=True)
        self.forward.replay()
        learning = dict(zip(self.learning, _Learning.apply(self, self._root), strict=True))
        return tree_unflatten([learning.get(k, output) for k, output in enumerate(self.outputs)], self.structure)


class _Learning(torch.autograd.Function):
    """Joins a recording's outputs to the loss's own graph."""

    @staticmethod
    def forward(ctx: Any, recording: _Recording, root: Tensor) -> tuple[Tensor, ...]:
        ctx.recording = recording
        # Copies, since a loss may keep them for the next step.
        return tuple(recording.outputs[k].clone() for k in recording.learning)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, *incoming: Tensor) -> tuple[None, None]:
        for own, gradient in zip(ctx.recording.incoming, incoming, strict=True):
            own.copy_(gradient)
        ctx.recording.backward.replay()
        for parameter, gradient in ctx.recording.gradients:
            parameter.grad = gradient if parameter.grad is None else parameter.grad.add_(gradient)
        return None, None
