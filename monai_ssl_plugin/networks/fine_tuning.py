"""Fine-tuning a pretrained network: how fast each part learns, and how much of an image it sees."""

from typing import Any

from torch import nn

# For a ConvNet that is a teacher: the stages that it doesn't train, and the factor on its head's learning rate.
FROZEN_STAGES, HEAD_RATE = 2, 5


def vision_transformer(network: nn.Module) -> Any:
    """The timm ViT inside a network, or None."""
    return next((module for module in network.modules() if type(module).__name__ == "VisionTransformer"), None)


def drop_patches(network: nn.Module, share: float) -> nn.Module:
    """In training, a ViT then skips this share of each image's patches, and the time for them. Others are unchanged."""
    if share and (vit := vision_transformer(network)):
        from timm.layers import PatchDropout

        vit.patch_drop = PatchDropout(share, vit.num_prefix_tokens)
    return network


def parameter_groups(
    network: nn.Module,
    learning_rate: float,
    pretrained: bool,
    vit_rate: float = 0.03,
    vit_frozen: float = 0.5,
    vit_head_rate: float = 1.0,
) -> list[dict[str, Any]]:
    """An optimizer's groups. A pretrained ViT loses what it knows at a rate that suits its head, or any other network.

    Args:
        vit_rate: the factor on the learning rate of a pretrained ViT's blocks.
        vit_frozen: this share of its blocks, counted from the input, is frozen, which saves their backward pass.
        vit_head_rate: the factor for its head. Configs from before this argument rely on its default.
    """
    vit, slow, rate = vision_transformer(network), set(), 1.0
    if pretrained and vit is not None:
        frozen = round(vit_frozen * len(vit.blocks))
        vit.requires_grad_(not frozen)
        for part in (*vit.blocks[frozen:], vit.norm, vit.fc_norm, vit.head):
            part.requires_grad_(True)
        slow, rate = set(vit.parameters()) - set(vit.head.parameters()), vit_head_rate
    trained = [parameter for parameter in network.parameters() if parameter.requires_grad]
    return [
        {"params": [parameter for parameter in trained if parameter not in slow], "lr": learning_rate * rate},
        {"params": [parameter for parameter in trained if parameter in slow], "lr": learning_rate * vit_rate},
    ]


def freeze_depthwise(network: nn.Module) -> None:
    """Depthwise filters hold few weights, yet their gradients take a quarter of a step on a CPU."""
    for module in network.modules():
        if isinstance(module, nn.Conv2d) and module.groups == module.in_channels > 1:
            module.requires_grad_(False)


def convnet_groups(network: Any, learning_rate: float) -> list[dict[str, Any]]:
    """An optimizer's groups for a short training of a pretrained 2D ``image_classifier``. Its head starts at 0."""
    backbone = network.backbone
    last_frozen = backbone.get_submodule(backbone.feature_info[FROZEN_STAGES - 1]["module"])
    modules = list(backbone.modules())
    for module in modules[: modules.index(last_frozen) + len(list(last_frozen.modules()))]:
        for parameter in module.parameters(recurse=False):
            parameter.requires_grad_(False)
    freeze_depthwise(backbone)
    head = [nn.init.zeros_(parameter) for parameter in backbone.get_classifier().parameters()]
    body = [parameter for parameter in network.parameters() if parameter.requires_grad and parameter not in set(head)]
    return [{"params": body, "lr": learning_rate}, {"params": head, "lr": learning_rate * HEAD_RATE}]
