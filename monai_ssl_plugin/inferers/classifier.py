"""Calling a classifier: for its last feature map, for averaged probabilities, and for Grad-CAM."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import nn

from monai_ssl_plugin.inferers.precision import AutocastInferer
from monai_ssl_plugin.losses.consistency import probabilities
from monai_ssl_plugin.losses.relation import channels_first
from monai_ssl_plugin.networks.fine_tuning import vision_transformer

FLIPS = (), (-1,), (-2,), (-1, -2)


class FeatureInferer(AutocastInferer):
    """Returns ``(logits, features)`` for any classifier.

    The features are what enters its last adaptive pooling or, if it has none, its last linear layer. Those of a timm
    ViT are its last tokens.
    """

    def __call__(
        self, inputs: torch.Tensor, network: Any, *args: Any, **kwargs: Any
    ) -> tuple[torch.Tensor, torch.Tensor]:
        seen = []
        with self.layer(network).register_forward_pre_hook(lambda _, given: seen.append(given[0])):
            logits = super().__call__(inputs, network, *args, **kwargs)
        return logits, seen[-1]

    def layer(self, network: nn.Module) -> nn.Module:
        if vit := vision_transformer(network):
            return vit.norm
        modules = list(network.modules())
        pools = [
            module for module in modules if "Adaptive" in type(module).__name__ and "Pool" in type(module).__name__
        ]
        return (pools or [module for module in modules if isinstance(module, nn.Linear)] or modules)[-1]


class _EvidenceInferer(FeatureInferer):
    def layer(self, network: nn.Module) -> nn.Module:
        # After a ViT's last attention, only the class token reaches the answer.
        vit = vision_transformer(network)
        return vit.blocks[-1].attn if vit else super().layer(network)


class FlipAverager(AutocastInferer):
    """Class probabilities, averaged over the first ``views`` ways to flip the last two axes."""

    def __init__(self, multi_label: bool = False, views: int = 1, amp: bool = False) -> None:
        super().__init__(amp)
        self.multi_label, self.views = multi_label, views

    def __call__(self, inputs: torch.Tensor, network: Callable, *args: Any, **kwargs: Any) -> torch.Tensor:
        forward = super().__call__
        return torch.stack(
            [
                probabilities(forward(inputs.float().flip(axes), network), self.multi_label)
                for axes in FLIPS[: self.views]
            ]
        ).mean(0)


def grad_cam(network: nn.Module, images: torch.Tensor, classes: torch.Tensor) -> torch.Tensor | None:
    """``(batch, *spatial)`` evidence for each image's class, in [0, 1]. None if the network pools no feature map."""
    with torch.enable_grad():
        logits, features = _EvidenceInferer()(images.clone().requires_grad_(), network)
        (gradient,) = torch.autograd.grad(logits.gather(1, classes[:, None]).sum(), features)
    if vit := vision_transformer(network):
        features, gradient = (
            tokens[:, vit.num_prefix_tokens :].mT.unflatten(2, vit.patch_embed.grid_size)
            for tokens in (features, gradient)
        )
    if features.ndim != images.ndim:
        return None
    features, gradient = channels_first(features), channels_first(gradient)
    spatial = tuple(range(2, images.ndim))
    evidence = (features.detach() * gradient.mean(spatial, keepdim=True)).sum(1, keepdim=True).relu()
    evidence = F.interpolate(evidence, images.shape[2:], mode="bilinear" if images.ndim == 4 else "trilinear")
    return (evidence / evidence.amax(spatial, keepdim=True).clamp(min=1e-12))[:, 0]
