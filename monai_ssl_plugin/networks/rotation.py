"""MGIML's rotation-driven homogenization of two branches' gradients (RG-Homogenize)."""

from collections.abc import Sequence
from functools import partial
from math import radians, tan
from typing import Any

import torch
import torch.nn.functional as F
from ignite.engine import Engine
from monai.engines.utils import IterationEvents
from torch import nn

from monai_ssl_plugin import distributed


class RotEBlock(nn.Module):
    """Estimates a ``(channels, channels)`` rotation for each instance, from features and their gradients.

    An instance's gradient turns toward the gradients of the other branch's instances whose features are like its own:
    for a linear layer, that is the steepest way to raise the branches' cosine. The block learns the measure of
    likeness, and each instance's angle. It starts at the identity.

    Args:
        degrees: the largest angle. Below 90, a rotated gradient still lowers its own loss.
    """

    def __init__(self, channels: int, tokens: int, degrees: float = 45.0) -> None:
        super().__init__()
        self.token_weights = nn.Parameter(torch.zeros(tokens))
        self.channel_weights = nn.Parameter(torch.ones(channels))
        self.common_likeness = nn.Parameter(torch.zeros(()))
        self.angle = nn.Linear(2 * channels, 1)
        nn.init.zeros_(self.angle.weight)
        nn.init.zeros_(self.angle.bias)
        self.reach = tan(radians(degrees) / 2)

    def forward(
        self, features: torch.Tensor, gradient: torch.Tensor, other_features: torch.Tensor, other_gradient: torch.Tensor
    ) -> torch.Tensor:
        """Each is ``(instances, tokens, channels)``. The branches may differ in their counts of instances."""
        own, other = (F.normalize(self.token_weights.softmax(0) @ part, dim=1) for part in (features, other_features))
        likeness = (own * self.channel_weights) @ other.T + self.common_likeness
        start, goal = F.normalize(gradient.sum(1), dim=1), F.normalize(likeness @ other_gradient.sum(1), dim=1)
        return plane_rotation(start, goal * self.reach * self.angle(torch.cat([own, start], 1)).tanh())


def plane_rotation(start: torch.Tensor, goal: torch.Tensor) -> torch.Tensor:
    """For ``(batch, channels)`` vectors, the rotations that turn a row ``start`` toward ``goal`` in their plane.

    This is the Cayley map of their skew product, which for one plane needs no inverse. The tangent of half the angle is
    the area that the two vectors span.
    """
    skew = start[:, :, None] * goal[:, None] - goal[:, :, None] * start[:, None]
    identity = torch.eye(skew.shape[-1], device=skew.device)
    return identity + 2 * (skew + skew @ skew) / (1 + skew.square().sum((1, 2), keepdim=True) / 2)


def confidence_weights(
    logits: Sequence[torch.Tensor], labels: Sequence[torch.Tensor], beta: float = 1.0
) -> torch.Tensor:
    """``tau = 1 - beta (s_own - s_other)`` for two branches: the less confident one gets more weight."""
    confidence = [(z.detach().float().std(1) * (z.argmax(1) == y)).mean() for z, y in zip(logits, labels, strict=True)]
    shares = torch.stack(confidence).softmax(0)
    return 1 - beta * (shares - shares.flip(0))


class RGHomogenize(nn.Module):
    """Rotates the gradient of each branch's shared features so that the branches agree. The forward pass is unchanged.

    Each step: pass each branch's features through this module, give the two losses to ``observe``, and call ``step``
    before ``backward``. As a trainer's handler it calls ``step`` itself. It trains itself, so keep it
    outside the network. A step that trains the block has ``figures``: the branches' cosine without and with the
    rotations that it applies, which were estimated before the block learned from that batch.

    Args:
        channels, tokens: of the ``(batch, tokens, channels)`` features.
        shared: the parameters of the encoder that both branches share.
        lr: the RotEblock's learning rate.
        interval: train the RotEblock on every such step. Gradients are rotated on all.
        degrees: the largest angle of a rotation.
    """

    def __init__(
        self,
        channels: int,
        tokens: int,
        shared: Sequence[nn.Parameter],
        lr: float = 0.05,
        interval: int = 1,
        degrees: float = 45.0,
    ) -> None:
        super().__init__()
        self.shared, self.interval, self.steps = list(shared), interval, 0
        self.block = RotEBlock(channels, tokens, degrees).to(self.shared[0].device)
        self.optimizer = torch.optim.Adam(self.block.parameters(), lr)
        self.figures: dict[str, torch.Tensor] = {}
        self.rotations: dict[int, torch.Tensor] = {}
        self._features: dict[int, tuple[torch.Tensor, torch.Tensor]] = {}
        self._losses: Sequence[torch.Tensor] = ()

    def attach(self, engine: Engine) -> None:
        engine.add_event_handler(IterationEvents.LOSS_COMPLETED, lambda: self.step())

    def forward(self, features: torch.Tensor, branch: int) -> torch.Tensor:
        """The same values, whose gradient will be rotated. ``branch`` is 0 or 1."""
        if not features.requires_grad:
            return features
        self.rotations.pop(branch, None)
        passed = features.view_as(features)
        passed.register_hook(partial(self._rotate, branch))
        self._features[branch] = features, passed
        return passed

    def observe(self, *losses: torch.Tensor) -> None:
        """The cross-entropy of branch 0 and of branch 1. Leave the call out when the batch lacks a branch."""
        self._losses = losses

    def step(self) -> None:
        """Estimate the rotations for the coming backward pass, and train the RotEblock alone."""
        self.figures, loss, trains = {}, None, self.steps % self.interval == 0
        if self._losses:
            with torch.autocast(self.shared[0].device.type, enabled=False):
                features, passed = zip(self._features[0], self._features[1], strict=True)
                gradients = torch.autograd.grad(self._losses, passed, retain_graph=True)
                seen = [(s.detach().float(), g.float()) for s, g in zip(features, gradients, strict=True)]
                with torch.set_grad_enabled(trains):
                    rotations = [self.block(*seen[d], *seen[1 - d]) for d in range(2)]
                if trains:
                    loss = self.rotation_loss(features, gradients, rotations)
                self.rotations = {d: rotation.detach() for d, rotation in enumerate(rotations)}
        if trains and (self._losses or distributed.world_size() > 1):
            self._train_block(loss)
        self._features, self._losses, self.steps = {}, (), self.steps + 1

    def _train_block(self, loss: torch.Tensor | None) -> None:
        """A rank whose batch lacks a branch has no loss, and still joins the others."""
        parameters = list(self.block.parameters())
        if loss is None:
            gradients = [torch.zeros_like(parameter) for parameter in parameters]
        else:
            gradients = [g.contiguous() for g in torch.autograd.grad(loss, parameters, retain_graph=True)]
        distributed.average(gradients)
        for parameter, gradient in zip(parameters, gradients, strict=True):
            parameter.grad = gradient
        self.optimizer.step()

    def rotation_loss(
        self, features: Sequence[torch.Tensor], gradients: Sequence[torch.Tensor], rotations: Sequence[torch.Tensor]
    ) -> torch.Tensor:
        """``sum(1 - cos(G_d, V))`` over the two branches. The paper's term for orthogonality is always 0 here."""
        turned = map(_turned, gradients, rotations)
        before, after = (_cosine(*map(self._shared_gradient, features, parts)) for parts in (gradients, turned))
        self.figures = {"cosine_before": before, "cosine_after": after.detach()}
        # V bisects the two gradients, so each one's cosine with it is that of half their angle.
        return 2 * (1 - ((1 + after) / 2).clamp(min=1e-8).sqrt())

    def _shared_gradient(self, features: torch.Tensor, gradient: torch.Tensor) -> list[torch.Tensor]:
        parts = torch.autograd.grad(
            features, self.shared, gradient, True, gradient.requires_grad, materialize_grads=True
        )
        return list(parts)

    def _rotate(self, branch: int, gradient: torch.Tensor) -> torch.Tensor:
        return _turned(gradient, self.rotations[branch]) if branch in self.rotations else gradient

    def get_extra_state(self) -> dict[str, Any]:
        return {"optimizer": self.optimizer.state_dict(), "steps": self.steps}

    def set_extra_state(self, state: dict[str, Any]) -> None:
        self.optimizer.load_state_dict(state["optimizer"])
        self.steps = state["steps"]


def _turned(gradient: torch.Tensor, rotations: torch.Tensor) -> torch.Tensor:
    return (gradient.float() @ rotations).to(gradient.dtype)


def _cosine(first: Sequence[torch.Tensor], second: Sequence[torch.Tensor]) -> torch.Tensor:
    def dot(a: Sequence[torch.Tensor], b: Sequence[torch.Tensor]) -> torch.Tensor:
        return torch.stack([(x * y).sum() for x, y in zip(a, b, strict=True)]).sum()

    return dot(first, second) / (dot(first, first) * dot(second, second)).clamp(min=1e-30).sqrt()
