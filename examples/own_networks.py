"""A network of your own for each bundle. In this folder, one override puts it in:

    python -m monai.bundle run --config_file BUNDLE/configs/train.yaml \\
        --network_def '{"_target_": "own_networks.Classifier", "classes": "$len(@plan.classes)"}'

The module must be importable wherever the trained run is used.
"""

import torch
from torch import nn


def _features(convolution: type[nn.Module], channels: int, stride: int = 2) -> nn.Sequential:
    return nn.Sequential(convolution(channels, 16, 2 * stride, stride, stride // 2), nn.GroupNorm(4, 16), nn.ReLU())


class Detector(nn.Module):
    """To ``(batch, classes + 6, anchors)``. Also give ``"strides": "$@plan.strides"`` and ``"anchors"``, per cell."""

    def __init__(self, classes: int, strides: list[int], anchors: int = 2) -> None:
        super().__init__()
        self.outputs = classes + 6
        self.levels = nn.ModuleList(
            nn.Sequential(_features(nn.Conv3d, 1, stride), nn.Conv3d(16, self.outputs * anchors, 3, padding=1))
            for stride in strides
        )

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return torch.cat([level(images).reshape(len(images), self.outputs, -1) for level in self.levels], dim=2)


class Classifier(nn.Sequential):
    """From images in [0, 1] to logits. The relation losses take what enters the pooling."""

    def __init__(self, classes: int) -> None:
        super().__init__(_features(nn.Conv2d, 3), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(16, classes))


class Grader(nn.Module):
    """From ``(batch, 6, tiles, height, width)``, where what is absent is -1. Use ``--method modality_dropout``."""

    def __init__(self, classes: int) -> None:
        super().__init__()
        self.branches = nn.ModuleList(Classifier(classes) for _ in range(2))

    def forward(self, patients: torch.Tensor) -> torch.Tensor:
        tiles = patients.unflatten(1, (2, 3)).permute(1, 0, 3, 2, 4, 5)
        present = tiles[..., :1, 0, 0] >= 0
        logits = torch.stack([branch(side.flatten(0, 1)) for branch, side in zip(self.branches, tiles, strict=True)])
        return (logits.unflatten(1, tiles.shape[1:3]) * present).sum((0, 2)) / present.sum((0, 2))
