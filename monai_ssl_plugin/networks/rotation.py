"""MGIML's rotation-driven homogenization of two branches' gradients (RG-Homogenize)."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from ignite.engine import Engine
from monai.engines.utils import IterationEvents
from torch import nn

from monai_ssl_plugin import distributed


class RotEBlock(nn.Module):
    """Estimates a ``(channels, channels)`` matrix for each instance's ``(tokens, channels)`` features.

    Each of ``channels`` heads mixes the tokens, then the channels, and gives one row; a linear layer follows. It
    starts at the identity.
    """

    def __init__(self, channels: int, tokens: int) -> None:
        super().__init__()
        self.token_mixers = nn.Parameter(torch.randn(channels, tokens) / tokens**0.5)
        self.channel_mixers = nn.Parameter(torch.randn(channels, channels, channels) / channels**0.5)
        self.bias = nn.Parameter(torch.randn(channels, channels))
        self.linear = nn.Linear(channels, channels)
        nn.init.zeros_(self.linear.weight)
        nn.init.zeros_(self.linear.bias)

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        rows = (self.token_mixers @ features).transpose(0, 1) @ self.channel_mixers
        change = self.linear(rows.transpose(0, 1) + self.bias)
        # The skew part is the direction in which the identity can move and stay a rotation.
        return torch.eye(features.shape[-1], device=features.device) + change - change.mT


def orthogonalize(matrices: torch.Tensor) -> torch.Tensor:
    """Gram-Schmidt by QR, with the signs fixed so that the determinant is +1."""
    packed, reflectors = torch.geqrf(matrices)
    signs = torch.where(packed.diagonal(dim1=-2, dim2=-1) < 0, -1, 1)
    q = torch.linalg.householder_product(packed, reflectors) * signs[..., None, :]
    # Each reflection flips the determinant, so it needs no LU, for which CUDA may make the host wait.
    q[..., -1] *= (signs * torch.where(reflectors == 0, 1, -1)).prod(-1, keepdim=True)
    return q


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
    outside the network.

    Args:
        channels, tokens: of the ``(batch, tokens, channels)`` features.
        shared: the parameters of the encoder that both branches share.
        lr: the RotEblock's learning rate.
        interval: train the RotEblock on every such step. Gradients are rotated on all.
    """

    def __init__(
        self, channels: int, tokens: int, shared: Sequence[nn.Parameter], lr: float = 1e-4, interval: int = 1
    ) -> None:
        super().__init__()
        self.shared, self.interval, self.steps = list(shared), interval, 0
        self.block = RotEBlock(channels, tokens).to(self.shared[0].device)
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
        """Step one trains the RotEblock alone. Then the rotations are estimated anew, for step two's backward pass."""
        self.figures = {}
        with torch.autocast(self.shared[0].device.type, enabled=False):
            if self.steps % self.interval == 0:
                self._train_block()
            with torch.no_grad():
                self.rotations = {d: orthogonalize(self.block(s.float())) for d, (s, _) in self._features.items()}
        self._features, self._losses, self.steps = {}, (), self.steps + 1

    def _train_block(self) -> None:
        parameters = list(self.block.parameters())
        gradients = [torch.zeros_like(parameter) for parameter in parameters]
        if self._losses:
            gradients = [
                g.contiguous() for g in torch.autograd.grad(self.rotation_loss(), parameters, retain_graph=True)
            ]
        distributed.average(gradients)
        if self._losses or distributed.world_size() > 1:
            for parameter, gradient in zip(parameters, gradients, strict=True):
                parameter.grad = gradient
            self.optimizer.step()

    def rotation_loss(self) -> torch.Tensor:
        """``sum(1 - cos(G_d, V)) + sum(|R^T R - I|)``, with the second term averaged over instances."""
        plain, rotated, penalty = [], [], 0
        for branch, loss in enumerate(self._losses):
            features, passed = self._features[branch]
            (gradient,) = torch.autograd.grad(loss, passed, retain_graph=True)
            matrices = self.block(features.detach().float())
            plain.append(self._shared_gradient(features, gradient))
            rotated.append(self._shared_gradient(features, (gradient.float() @ matrices).to(gradient.dtype)))
            identity = torch.eye(matrices.shape[-1], device=matrices.device)
            penalty = penalty + torch.linalg.matrix_norm(matrices.mT @ matrices - identity).mean()
        cosine = _cosine(*rotated)
        self.figures = {"cosine_before": _cosine(*plain), "cosine_after": cosine.detach()}
        # V bisects the two gradients, so each one's cosine with it is that of half their angle.
        return 2 * (1 - ((1 + cosine) / 2).clamp(min=1e-8).sqrt()) + penalty

    def _shared_gradient(self, features: torch.Tensor, gradient: torch.Tensor) -> list[torch.Tensor]:
        parts = torch.autograd.grad(
            features, self.shared, gradient, True, gradient.requires_grad, materialize_grads=True
        )
        return list(parts)

    def _rotate(self, branch: int, gradient: torch.Tensor) -> torch.Tensor:
        if branch not in self.rotations:
            return gradient
        return (gradient.float() @ self.rotations[branch]).to(gradient.dtype)

    def get_extra_state(self) -> dict[str, Any]:
        return {"optimizer": self.optimizer.state_dict(), "steps": self.steps}

    def set_extra_state(self, state: dict[str, Any]) -> None:
        self.optimizer.load_state_dict(state["optimizer"])
        self.steps = state["steps"]


def _cosine(first: Sequence[torch.Tensor], second: Sequence[torch.Tensor]) -> torch.Tensor:
    def dot(a: Sequence[torch.Tensor], b: Sequence[torch.Tensor]) -> torch.Tensor:
        return torch.stack([(x * y).sum() for x, y in zip(a, b, strict=True)]).sum()

    return dot(first, second) / (dot(first, first) * dot(second, second)).clamp(min=1e-30).sqrt()
