"""Networks that grade a patient from ``(batch, 6, tiles, height, width)``: radiology slices, then pathology tiles.

A slice or tile that is absent is negative.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, cast

import torch
import torch.nn.functional as F
from torch import nn

from monai_ssl_plugin.errors import InputError
from monai_ssl_plugin.networks.backbones import Standardize, timm_network
from monai_ssl_plugin.networks.embedders import freeze_depthwise, tile_embedders
from monai_ssl_plugin.networks.memory import MHComplete
from monai_ssl_plugin.networks.rows import chosen_rows, put_rows
from monai_ssl_plugin.networks.slide_features import FeatureBagEncoder

ABSENT = -1.0
ROTATED_CHANNELS = 96
# With one token a case an item is seldom updated, and would stay what the untrained network made of it.
EMBEDDING_MOMENTUM = 0.8


def present_tiles(patients: torch.Tensor) -> torch.Tensor:
    """``(batch, 2, tiles)`` booleans."""
    return patients[:, ::3, :, 0, 0] >= 0


def modality_bags(patients: torch.Tensor) -> list[torch.Tensor]:
    """Radiology, then pathology, each ``(batch, 3, tiles, height, width)``."""
    return [patients[:, :3], patients[:, 3:]]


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
    if frozen_stages:
        freeze_depthwise(network)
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
        self.pooled = nn.Identity()
        """A place for a hook to see each patient's map."""

    def forward(self, bags: torch.Tensor, dense: bool = False) -> torch.Tensor:
        """From ``(patients, 3, tiles, height, width)``. The map of a patient with no tile means nothing.

        Args:
            dense: every tile is known to be present, so the host needn't wait for the device to find them.
        """
        tiles = bags.transpose(1, 2)
        present = tiles[:, :, 0, 0, 0] >= 0
        rows = torch.arange(present.numel(), device=bags.device) if dense else chosen_rows(present.flatten())
        if rows.shape[0] == 0:
            return self.pooled(bags.new_zeros([bags.shape[0]] + self.shape))  # noqa: RUF005 (TorchScript has no *)
        encoded = self._encode(tiles[rows // tiles.shape[1], rows % tiles.shape[1]])
        maps = (encoded if dense else put_rows(encoded, rows, present.numel())).unflatten(0, present.shape)
        # A finite floor, or a patient with no tile would get NaN.
        scores = self.attention(maps.mean([3, 4]))[:, :, 0].masked_fill(~present, -1e4)
        return self.pooled((maps * scores.softmax(1)[:, :, None, None, None].to(maps.dtype)).sum(1))

    def _encode(self, tiles: torch.Tensor) -> torch.Tensor:
        if self.training and tiles.shape[0] == 1:
            return self.encoder(tiles.repeat(2, 1, 1, 1))[:1]  # BatchNorm refuses a single value
        return self.encoder(tiles.contiguous(memory_format=torch.channels_last))


class _Branch(nn.Sequential):
    """A ``BagEncoder`` and the layers after it."""

    def forward(self, bags: torch.Tensor, dense: bool = False) -> torch.Tensor:  # type: ignore[override]
        for layer in self:
            # TorchScript can neither slice these layers nor ask for their class.
            bags = layer(bags, dense) if hasattr(layer, "attention") else layer(bags)
        return bags


class _EachModality(nn.ModuleList):
    def forward(self, bags: list[torch.Tensor], dense: bool) -> list[torch.Tensor]:
        features: list[torch.Tensor] = []
        for side, encoder in enumerate(self):
            features.append(encoder(bags[side], dense))
        return features


class Grader(nn.Module):
    """Works in two steps, so that a case is encoded once however many of its modalities are then hidden.

    Args:
        averages_paths: outside training, a complete case gets the mean logits of both modalities and of each alone.
    """

    def __init__(self, averages_paths: bool = False) -> None:
        super().__init__()
        self.averages_paths = averages_paths

    def encode(self, bags: list[torch.Tensor], dense: bool = False) -> list[torch.Tensor]:
        """Each modality's features. The arguments are those of a ``BagEncoder`` for each."""
        raise NotImplementedError

    def fuse(self, features: list[torch.Tensor], present: torch.Tensor, dense: bool = False) -> torch.Tensor:
        """``(batch, classes)`` logits from the features that the ``(batch, 2)`` booleans leave in.

        Args:
            dense: skip no work, so that the host needn't wait for the device.
        """
        raise NotImplementedError

    def grade(self, patients: torch.Tensor, each_modality: bool = True) -> torch.Tensor:
        """``(batch, 3, classes)`` logits: from all that a case has, from radiology, and from pathology.

        The last two mean nothing unless the case is complete and ``each_modality`` is true.
        """
        features, present = self.encode(modality_bags(patients)), present_tiles(patients).any(2)
        complete = present.all(1, keepdim=True)
        averages = self.averages_paths and not self.training
        split = complete if each_modality or averages else torch.zeros_like(complete)
        wanted = torch.cat([torch.ones_like(split), split, split], 1).flatten()
        rows = chosen_rows(wanted)
        cases, paths = rows // 3, rows % 3
        shown = present[cases] & torch.stack([paths != 2, paths != 1], 1)
        logits = put_rows(self.fuse([side[cases] for side in features], shown), rows, wanted.numel()).unflatten(
            0, [-1, 3]
        )
        if averages:
            logits[:, 0] = torch.where(complete, logits.mean(1), logits[:, 0])
        return logits

    def forward(self, patients: torch.Tensor) -> torch.Tensor:
        return self.grade(patients, False)[:, 0]


class SeparateGrader(Grader):
    """The baseline: a whole network for each modality, with their answers averaged when both are there.

    Args:
        encoders: a ``BagEncoder`` for each modality.
    """

    def __init__(self, encoders: Sequence[Any], classes: int, dropout: float, pool_logits: bool = False) -> None:
        super().__init__()
        self.pool_logits, self.branches = pool_logits, _EachModality()
        for bags in encoders:
            head = nn.LayerNorm(bags.shape[0]), nn.Dropout(dropout), nn.Linear(bags.shape[0], classes)
            self.branches.append(_Branch(bags, nn.AdaptiveAvgPool2d(1), nn.Flatten(), *head))

    def encode(self, bags: list[torch.Tensor], dense: bool = False) -> list[torch.Tensor]:
        return self.branches(bags, dense)

    def fuse(self, features: list[torch.Tensor], present: torch.Tensor, dense: bool = False) -> torch.Tensor:
        logs, absent = torch.stack(features, 1).float().log_softmax(2), ~present[:, :, None]
        if self.pool_logits:
            return logs.masked_fill(absent, 0).sum(1) / present.sum(1, keepdim=True)
        return logs.masked_fill(absent, float("-inf")).logsumexp(1) - present.sum(1, keepdim=True).log()


class _Mixer(nn.Module):
    """A residual block for embeddings, in which the modalities can interact. It starts as the mean of the two."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.hidden, self.change = nn.Linear(2 * channels, channels), nn.Linear(channels, channels, bias=False)
        nn.init.zeros_(self.change.weight)

    def forward(self, pairs: torch.Tensor) -> torch.Tensor:
        change = self.change(F.gelu(self.hidden(pairs.flatten(1))))
        return pairs.unflatten(1, [2, -1]).mean(1) + change[:, :, None, None]


class FusedGrader(Grader):
    """An encoder for each modality, then a shared encoder on the two feature maps side by side.

    Args:
        encoders: a ``BagEncoder`` for each modality. Their maps have one shape.
        joint: the shared encoder's layers, from the two maps to one.
        memory_items: per class and modality. With 0 there is no MH-Complete, and zeros stand in for a missing modality.
    """

    def __init__(
        self,
        encoders: Sequence[Any],
        joint: Sequence[nn.Module],
        classes: int,
        dropout: float,
        memory_items: int,
        pool_logits: bool = False,
        guard_memory: bool = False,
    ) -> None:
        super().__init__(averages_paths=pool_logits)
        self.encoders, (channels, side, _) = _EachModality(encoders), encoders[0].shape
        momentum = 0.99 if side > 1 else EMBEDDING_MOMENTUM
        self.complete = (
            MHComplete(channels, classes, side, memory_items, momentum, guard_memory) if memory_items else None
        )
        width, height, _ = _output_shape(nn.Sequential(*joint), (2 * channels, side, side))
        self.channels, self.tokens = ROTATED_CHANNELS, height**2
        self.shared = nn.Sequential(
            *joint,
            nn.Flatten(2),
            _Permute(0, 2, 1),
            nn.LayerNorm(width),
            nn.Dropout(dropout),
            nn.Linear(width, self.channels),
        )
        self.head = nn.Linear(self.channels, classes)

    def encode(self, bags: list[torch.Tensor], dense: bool = False) -> list[torch.Tensor]:
        return self.encoders(bags, dense)

    def classify(self, shared: torch.Tensor) -> torch.Tensor:
        return self.head(shared.mean(1)).float()

    def fuse(self, features: list[torch.Tensor], present: torch.Tensor, dense: bool = False) -> torch.Tensor:
        maps = [
            torch.where(
                present[:, side, None, None, None],
                features[side].float(),
                self._stand_in(features[1 - side].float(), 1 - side, ~present[:, side], dense),
            )
            for side in range(2)
        ]
        return self.classify(self.shared(torch.cat(maps, dim=1)))

    def _stand_in(self, features: torch.Tensor, side: int, needed: torch.Tensor, dense: bool) -> torch.Tensor:
        """What the features of ``side`` put in the other modality's place."""
        if self.complete is not None:
            if dense:
                return self.complete(features, side)
            rows = chosen_rows(needed)
            if rows.shape[0] > 0:
                return put_rows(self.complete(features[rows], side), rows, needed.numel())
        return features.new_zeros(1)


class LateFusionGrader(SeparateGrader):
    """A ``SeparateGrader`` that pools a backbone's last feature maps. The arguments are those of ``grader``."""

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
        stages = (split_backbone(backbone, pretrained, image_size, frozen_stages) for _ in range(2))
        super().__init__(
            [BagEncoder(nn.Sequential(*both), image_size) for both in stages], classes, dropout, pool_logits
        )


class MGIMLGrader(FusedGrader):
    """A ``FusedGrader`` whose shared encoder is a backbone's last stage. The arguments are those of ``grader``."""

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
        guard_memory: bool = False,
    ) -> None:
        (first, last), (second, _) = (split_backbone(backbone, pretrained, image_size, frozen_stages) for _ in range(2))
        encoders = [BagEncoder(early, image_size) for early in (first, second)]
        channels = encoders[0].shape[0]
        # The join starts as the mean of the two maps, which is near what the pretrained last stage expects.
        join = nn.Conv2d(2 * channels, channels, 1, bias=False)
        join.weight.data = torch.eye(channels).repeat(1, 2)[..., None, None] / 2
        super().__init__(encoders, [join, last], classes, dropout, memory_items, pool_logits, guard_memory)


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
    fusion: str = "maps",
    frozen_share: float = 0.0,
    shared_share: float = 0.0,
    patch_dropout: float = 0.0,
    feature_channels: int | None = None,
    guard_memory: bool = False,
) -> nn.Module:
    """The network that the method asks for.

    Args:
        frozen_stages: for ``maps``. This many stages, counted from the input, are not trained, which saves their
            backward pass. With any, no depthwise filter is trained either.
        pool_logits: grade a complete case by the mean logits of each modality alone and, if there is one, the fused
            path. Otherwise late fusion averages probabilities, and a fused network uses that path only.
        fusion: the modalities meet as feature ``maps`` before the backbone's last stage, or as ``embeddings`` after it.
        frozen_share, shared_share, patch_dropout: for ``embeddings``; see ``tile_embedders``.
        feature_channels: of pathology that is given as features. They always meet radiology as embeddings.
        guard_memory: see ``MHComplete``.
    """
    if fusion == "maps" and not feature_channels:
        common = backbone, classes, image_size, pretrained, dropout
        if late_fusion:
            return LateFusionGrader(*common, frozen_stages, pool_logits)
        return MGIMLGrader(*common, memory_items, frozen_stages, pool_logits, guard_memory)
    shared = 0 if late_fusion else shared_share
    embedders = tile_embedders(backbone, pretrained, image_size, frozen_share, shared, patch_dropout)
    encoders: list[Any] = [BagEncoder(embedder, image_size) for embedder in embedders]
    width = encoders[0].shape[0]
    if feature_channels:
        encoders[1] = FeatureBagEncoder(feature_channels, width, image_size)
    if late_fusion:
        return SeparateGrader(encoders, classes, dropout, pool_logits)
    return FusedGrader(encoders, [_Mixer(width)], classes, dropout, memory_items, pool_logits, guard_memory)
