"""Whole backbones that give one embedding for each slice or tile, and how two of them are fine-tuned together."""

from copy import deepcopy
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import nn

from monai_ssl_plugin.networks.backbones import Standardize, timm_network
from monai_ssl_plugin.networks.fine_tuning import drop_patches


class TileEmbedder(nn.Module):
    """From ``(tiles, 3, height, width)`` to normalized embeddings, as 1 x 1 maps: ``(tiles, channels, 1, 1)``."""

    def __init__(self, backbone: nn.Module) -> None:
        super().__init__()
        self.standardize, self.backbone = Standardize(backbone), backbone

    def forward(self, tiles: torch.Tensor) -> torch.Tensor:
        embeddings = self.backbone(self.standardize(tiles))
        return F.layer_norm(embeddings, embeddings.shape[1:])[:, :, None, None]


def tile_embedders(
    name: str, pretrained: bool | str | Path, image_size: int, frozen: float, shared: float, patch_dropout: float
) -> list[TileEmbedder]:
    """One for each modality, of any timm network.

    Args:
        frozen: this share of the layers, counted from the input, is not trained. With any, no depthwise filter is.
        shared: this share, counted from the output, has the same weights in both. BatchNorm's statistics stay apart.
    """
    first: Any = drop_patches(timm_network(name, pretrained, image_size, num_classes=0), patch_dropout)
    layers, second = _layers(first), deepcopy(first)
    for depth, names in enumerate(layers):
        is_frozen = depth < round(frozen * len(layers))
        if is_frozen or depth >= round((1 - shared) * len(layers)):
            for path in names:
                owner, _, attribute = path.rpartition(".")
                weight = first.get_parameter(path).requires_grad_(not is_frozen)
                setattr(second.get_submodule(owner), attribute, weight)
    if frozen:
        freeze_depthwise(first)
        freeze_depthwise(second)
    return [TileEmbedder(first), TileEmbedder(second)]


def freeze_depthwise(network: nn.Module) -> None:
    """Depthwise filters hold few weights, yet their gradients take a quarter of a step on a CPU."""
    for module in network.modules():
        if isinstance(module, nn.Conv2d) and module.groups == module.in_channels > 1:
            module.requires_grad_(False)


def _layers(network: Any) -> list[list[str]]:
    """The names of the parameters, in groups from the input to the output."""
    from timm.models import group_parameters

    if not hasattr(network, "group_matcher"):
        return [[name] for name, _ in network.named_parameters()]
    groups = group_parameters(network, network.group_matcher(coarse=False))
    return [groups[depth] for depth in sorted(groups)]


def embedder_groups(network: nn.Module, learning_rate: float, backbone_rate: float) -> list[dict[str, Any]]:
    """An optimizer's groups, in which the embedders learn at ``backbone_rate`` times the rate of the rest."""
    slow = {weight for part in network.modules() if isinstance(part, TileEmbedder) for weight in part.parameters()}
    groups = [
        {"params": [weight for weight in network.parameters() if (weight in slow) == is_slow], "lr": rate}
        for is_slow, rate in ((False, learning_rate), (True, learning_rate * backbone_rate))
    ]
    return [group for group in groups if group["params"]]
