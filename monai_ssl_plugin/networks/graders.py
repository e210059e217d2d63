"""Networks that grade a patient from ``(batch, 6, tiles, height, width)``: radiology slices, then pathology tiles.

A slice or tile that is absent is negative.
"""

from pathlib import Path
from typing import Any, cast

import torch
from torch import nn

from monai_ssl_plugin.errors import InputError
from monai_ssl_plugin.networks.backbones import Standardize, timm_network
from monai_ssl_plugin.networks.memory import MHComplete

ABSENT = -1.0
ROTATED_CHANNELS = 96


def present_tiles(patients: torch.Tensor) -> torch.Tensor:
    """``(batch, 2, tiles)`` booleans."""
    return patients[:, ::3, :, 0, 0] >= 0


class _Permute(nn.Module):
    def __init__(self, *order: int) -> None:
        super().__init__()
        self.order = list(order)

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        return features.permute(self.order)


def split_backbone(
    name: str, pretrained: bool | str | Path, image_size: int, frozen_stages: int = 0
) -> tuple[nn.Sequential, nn.Sequential]:
    """A timm network's early stages and its last stage, both channels-first."""
    network: Any = timm_network(name, pretrained, image_size, features_only=True)
    if not isinstance(network, nn.ModuleDict):
        raise InputError(f"{name} is not a sequence of stages. Use a ResNet, DenseNet, ConvNeXt or Swin")
    layers, ends = list(network.values()), [0, *(list(network).index(n) + 1 for n in cast(dict, network.return_layers))]
    if frozen_stages > len(ends) - 2:
        raise InputError(f"frozen_stages is {frozen_stages}, but {name} has {len(ends) - 2} stages before its last")
    for layer in layers[: ends[frozen_stages]]:
        layer.requires_grad_(False)
    for module in network.modules():
        # Depthwise filters hold few weights, yet their gradients take a quarter of a step on a CPU.
        if frozen_stages and isinstance(module, nn.Conv2d) and module.groups == module.in_channels > 1:
            module.requires_grad_(False)
    early, last = [Standardize(network), *layers[: ends[-2]]], layers[ends[-2] :]
    if network.output_fmt == "NHWC":
        early.append(_Permute(0, 3, 1, 2))
        last = [_Permute(0, 2, 3, 1), *last, _Permute(0, 3, 1, 2)]
    return nn.Sequential(*early), nn.Sequential(*last)


@torch.no_grad()
def _output_shape(network: nn.Module, shape: tuple[int, ...]) -> tuple[int, ...]:
    result = tuple(network.eval()(torch.zeros(1, *shape)).shape[1:])
    network.train()
    return result


class BagEncoder(nn.Module):
    """Encodes the slices or tiles that are present, and pools each patient's into one map, by attention."""

    def __init__(self, encoder: nn.Module, image_size: int) -> None:
        super().__init__()
        self.encoder, self.shape = encoder, list(_output_shape(encoder, (3, image_size, image_size)))
        self.attention = nn.Linear(self.shape[0], 1)
        nn.init.zeros_(self.attention.weight)

    def forward(self, bags: torch.Tensor) -> torch.Tensor:
        """From ``(patients, 3, tiles, height, width)``, each with at least one tile. There may be no patient."""
        if bags.shape[0] == 0:
            return bags.new_zeros([0] + self.shape)  # noqa: RUF005 (TorchScript has no unpacking)
        present = bags[:, 0, :, 0, 0] >= 0
        tiles = bags.transpose(1, 2)[present]
        if self.training and tiles.shape[0] == 1:
            tiles = tiles.expand(2, -1, -1, -1)  # BatchNorm refuses a single value
        encoded = self.encoder(tiles.contiguous(memory_format=torch.channels_last))[: int(present.sum())]
        maps = encoded.new_zeros([bags.shape[0], bags.shape[2]] + self.shape)  # noqa: RUF005
        maps[present] = encoded
        scores = self.attention(maps.mean([3, 4]))[:, :, 0].masked_fill(~present, float("-inf"))
        return (maps * scores.softmax(1)[:, :, None, None, None].to(maps.dtype)).sum(1)


class Grader(nn.Module):
    """Works in two steps, so that a case is encoded once however many of its modalities are then hidden."""

    def encode(self, patients: torch.Tensor, present: torch.Tensor) -> list[torch.Tensor]:
        """For each modality, the features of the patients who have it. ``present`` is ``(batch, 2)`` booleans."""
        raise NotImplementedError

    def grade(self, features: list[torch.Tensor], present: torch.Tensor) -> torch.Tensor:
        """``(batch, classes)`` logits."""
        raise NotImplementedError

    def forward(self, patients: torch.Tensor) -> torch.Tensor:
        present = present_tiles(patients).any(2)
        return self.grade(self.encode(patients, present), present)


class LateFusionGrader(Grader):
    """The baseline: a whole network for each modality, with their answers averaged when both are there."""

    def __init__(
        self,
        backbone: str,
        classes: int,
        image_size: int,
        pretrained: bool | str | Path,
        dropout: float,
        frozen_stages: int = 0,
        pool_logits: bool = False,
    ) -> None:
        super().__init__()
        self.classes, self.pool_logits, self.branches = classes, pool_logits, nn.ModuleList()
        for _ in range(2):
            stages = split_backbone(backbone, pretrained, image_size, frozen_stages)
            bags = BagEncoder(nn.Sequential(*stages), image_size)
            head = nn.Linear(bags.shape[0], classes)
            norm = nn.LayerNorm(bags.shape[0])
            self.branches.append(
                nn.Sequential(bags, nn.AdaptiveAvgPool2d(1), nn.Flatten(), norm, nn.Dropout(dropout), head)
            )

    def encode(self, patients: torch.Tensor, present: torch.Tensor) -> list[torch.Tensor]:
        logs: list[torch.Tensor] = []
        for side, branch in enumerate(self.branches):
            logs.append(branch(patients[present[:, side], 3 * side : 3 * side + 3]).float().log_softmax(1))
        return logs

    def grade(self, features: list[torch.Tensor], present: torch.Tensor) -> torch.Tensor:
        logs = torch.full([2, present.shape[0], self.classes], float("-inf"), device=present.device)
        for side in range(2):
            logs[side][present[:, side]] = features[side]
        if self.pool_logits:
            return logs.masked_fill(~present.t()[:, :, None], 0).sum(0) / present.sum(1, keepdim=True)
        return logs.logsumexp(0) - present.sum(1, keepdim=True).log()


class MGIMLGrader(Grader):
    """An encoder for each modality, then a shared last stage on the two feature maps side by side.

    Args:
        memory_items: per class and modality. With 0 there is no MH-Complete, and zeros stand in for a missing modality.
    """

    def __init__(
        self,
        backbone: str,
        classes: int,
        image_size: int,
        pretrained: bool | str | Path,
        dropout: float,
        memory_items: int,
        frozen_stages: int = 0,
        pool_logits: bool = False,
    ) -> None:
        super().__init__()
        self.pool_logits = pool_logits
        (first, last), (second, _) = (split_backbone(backbone, pretrained, image_size, frozen_stages) for _ in range(2))
        self.encoders = nn.ModuleList(BagEncoder(early, image_size) for early in (first, second))
        channels, side, _ = shape = _output_shape(first, (3, image_size, image_size))
        self.complete = MHComplete(channels, classes, side, memory_items) if memory_items else None
        # The join starts as the mean of the two maps, which is near what the pretrained last stage expects.
        join = nn.Conv2d(2 * channels, channels, 1, bias=False)
        join.weight.data = torch.eye(channels).repeat(1, 2)[..., None, None] / 2
        width, height, _ = _output_shape(last, shape)
        self.channels, self.tokens = ROTATED_CHANNELS, height**2
        self.shared = nn.Sequential(
            join,
            last,
            nn.Flatten(2),
            _Permute(0, 2, 1),
            nn.LayerNorm(width),
            nn.Dropout(dropout),
            nn.Linear(width, self.channels),
        )
        self.head = nn.Linear(self.channels, classes)

    def encode(self, patients: torch.Tensor, present: torch.Tensor) -> list[torch.Tensor]:
        features: list[torch.Tensor] = []
        for side, encoder in enumerate(self.encoders):
            features.append(encoder(patients[present[:, side], 3 * side : 3 * side + 3]))
        return features

    def classify(self, shared: torch.Tensor) -> torch.Tensor:
        return self.head(shared.mean(1)).float()

    def grade(self, features: list[torch.Tensor], present: torch.Tensor) -> torch.Tensor:
        maps = torch.zeros([2, present.shape[0]] + list(features[0].shape[1:]), device=present.device)  # noqa: RUF005
        for side in range(2):
            maps[side][present[:, side]] = features[side].float()
        logits, complete = self._fuse(maps, present), present.all(1)
        if self.pool_logits and not self.training and bool(complete.any()):
            for side in range(2):
                alone = present[complete]
                alone[:, 1 - side] = False
                logits[complete] += self._fuse(maps[:, complete], alone)
            logits[complete] /= 3
        return logits

    def _fuse(self, maps: torch.Tensor, present: torch.Tensor) -> torch.Tensor:
        maps = maps * present.t()[:, :, None, None, None]
        if self.complete is not None:
            for side in range(2):
                lacking = ~present[:, 1 - side]
                if bool(lacking.any()):
                    maps[1 - side][lacking] = self.complete(maps[side][lacking], side)
        return self.classify(self.shared(torch.cat([maps[0], maps[1]], dim=1)))


def grader(
    backbone: str,
    classes: int,
    image_size: int,
    pretrained: bool | str | Path = False,
    dropout: float = 0.2,
    late_fusion: bool = False,
    memory_items: int = 512,
    frozen_stages: int = 0,
    pool_logits: bool = False,
) -> nn.Module:
    """The network that the method asks for.

    Args:
        frozen_stages: this many stages, counted from the input, are not trained, which saves their backward pass.
            With any, no depthwise filter is trained either.
        pool_logits: grade a complete case by the mean logits of each modality alone and, if there is one, the fused
            path. Otherwise late fusion averages probabilities, and a fused network uses that path only.
    """
    common = backbone, classes, image_size, pretrained, dropout
    if late_fusion:
        return LateFusionGrader(*common, frozen_stages, pool_logits)
    return MGIMLGrader(*common, memory_items, frozen_stages, pool_logits)
