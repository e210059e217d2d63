"""A 3D feature pyramid network with one head for all levels."""

from collections.abc import Sequence
from math import log
from typing import Any, cast

import torch
import torch.nn.functional as F
from torch import nn

PRIOR = 0.01


class _NormedConvolution(nn.Sequential):
    def forward(self, features: torch.Tensor) -> torch.Tensor:
        if not torch.jit.is_scripting() and features.is_cpu and not self[1].training:
            return self._folded(features)
        return self[1](self[0](features))

    def _folded(self, features: torch.Tensor) -> torch.Tensor:
        """On a processor, a pass over the features costs more than scaling the kernel does."""
        convolution, norm = cast("tuple[Any, Any]", self)
        scale = norm.weight * (norm.running_var + norm.eps).rsqrt()
        kernel, shift = convolution.weight * scale.view(-1, 1, 1, 1, 1), norm.bias - norm.running_mean * scale
        return F.conv3d(features, kernel, shift, convolution.stride, convolution.padding, convolution.dilation, 1)


def _convolution(before: int, after: int, kernel: int, stride: int = 1) -> nn.Sequential:
    # Strided kernels are even, so that each feature is centered in its cell, as the anchors are.
    convolution = nn.Conv3d(before, after, kernel, stride, padding=(kernel - stride) // 2, bias=False)
    return _NormedConvolution(convolution, nn.BatchNorm3d(after))


class _BasicBlock(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.body = nn.Sequential(_convolution(width, width, 3), nn.ReLU(inplace=True), _convolution(width, width, 3))

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        return F.relu(self.body(features).add_(features), inplace=True)


class PyramidDetector(nn.Module):
    """Maps ``(batch, in_channels, X, Y, Z)`` to ``(batch, classes + 6, anchors)``, as ``AnchorGrid`` reads it.

    Args:
        in_channels: image channels.
        classes: lesion classes.
        anchors_per_cell: anchor sizes on each level.
        widths: the channels of each level. The levels have strides 2, 4, 8, ...
        blocks: the residual blocks of each level.
        pyramid_width: the channels of the top-down path and the head.
    """

    def __init__(
        self,
        in_channels: int = 1,
        classes: int = 1,
        anchors_per_cell: int = 1,
        widths: Sequence[int] = (32, 64, 96, 128),
        blocks: Sequence[int] = (2, 4, 6, 8),
        pyramid_width: int = 64,
    ) -> None:
        super().__init__()
        self.stages = nn.ModuleList()
        for level, (before, width, count) in enumerate(zip([in_channels, *widths[:-1]], widths, blocks, strict=True)):
            down = _convolution(before, width, 2 if level else 4, stride=2)
            self.stages.append(nn.Sequential(down, nn.ReLU(inplace=True), *(_BasicBlock(width) for _ in range(count))))
        self.laterals = nn.ModuleList(nn.Conv3d(width, pyramid_width, 1) for width in widths)
        self.smoothers = nn.ModuleList(_convolution(pyramid_width, pyramid_width, 3) for _ in widths)
        self.outputs = classes + 6
        self.head = nn.Conv3d(pyramid_width, self.outputs * anchors_per_cell, 1)
        nn.init.normal_(self.head.weight, std=0.01)
        assert self.head.bias is not None
        nn.init.zeros_(self.head.bias)
        nn.init.constant_(self.head.bias[: classes * anchors_per_cell], log(PRIOR / (1 - PRIOR)))

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        levels: list[torch.Tensor] = []
        for stage, lateral in zip(self.stages, self.laterals):  # noqa: B905 (TorchScript has no `strict`)
            images = stage(images)
            levels.append(lateral(images))
        for level in range(len(levels) - 2, -1, -1):
            levels[level] = F.interpolate(levels[level + 1], scale_factor=2.0).add_(levels[level])
        outputs: list[torch.Tensor] = []
        for level, smoother in enumerate(self.smoothers):
            features = F.relu(smoother(levels[level]), inplace=True)
            outputs.append(self.head(features).reshape(images.shape[0], self.outputs, -1))
        return torch.cat(outputs, dim=2)
