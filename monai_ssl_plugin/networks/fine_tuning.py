"""How fast each part of a pretrained vision transformer learns."""

from typing import Any

from torch import nn


def vision_transformer(network: nn.Module) -> Any:
    """The timm ViT inside a network, or None."""
    return next((module for module in network.modules() if type(module).__name__ == "VisionTransformer"), None)


def parameter_groups(
    network: nn.Module, learning_rate: float, pretrained: bool, vit_rate: float = 0.04, vit_frozen: float = 0.5
) -> list[dict[str, Any]]:
    """An optimizer's groups. A pretrained ViT loses what it knows at a rate that suits its head, or any other network.

    Args:
        vit_rate: the factor on the learning rate of a pretrained ViT's blocks.
        vit_frozen: this share of its blocks, counted from the input, is frozen, which saves their backward pass.
    """
    vit, slow = vision_transformer(network), set()
    if pretrained and vit is not None:
        frozen = round(vit_frozen * len(vit.blocks))
        vit.requires_grad_(not frozen)
        for part in (*vit.blocks[frozen:], vit.norm, vit.fc_norm, vit.head):
            part.requires_grad_(True)
        slow = set(vit.parameters()) - set(vit.head.parameters())
    trained = [parameter for parameter in network.parameters() if parameter.requires_grad]
    return [
        {"params": [parameter for parameter in trained if parameter not in slow], "lr": learning_rate},
        {"params": [parameter for parameter in trained if parameter in slow], "lr": learning_rate * vit_rate},
    ]
