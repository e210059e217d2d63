"""A few numbers for each case of a batch: how its voxels are spread, and what the network sees in it."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager

import numpy as np
import torch
from torch import nn

type Traits = dict[str, np.ndarray]
SAMPLED_VOXELS = 2**15


def last_layer(network: nn.Module) -> nn.Module | None:
    """Its last linear layer, else its last convolution."""
    modules = list(network.modules())[::-1]
    kinds = nn.Linear, nn.Conv2d | nn.Conv3d
    return next((module for kind in kinds for module in modules if isinstance(module, kind)), None)


def intensities(images: torch.Tensor) -> torch.Tensor:
    """``(batch, 4 * channels)``: the mean, the deviation, and the shares of dark and of bright voxels.

    None of them is about sharpness, which another voxel size changes.
    """
    step = round(max(1, images.shape[2:].numel() / SAMPLED_VOXELS) ** (1 / (images.ndim - 2)))
    voxels = images[:, :, *[slice(None, None, step)] * (images.ndim - 2)].flatten(2).float()
    shares = ((voxels < 0.1).float().mean(2), (voxels > 0.9).float().mean(2))
    return torch.cat([voxels.mean(2), voxels.std(2, correction=0), *shares], 1)


@contextmanager
def tapped(layers: Mapping[str, nn.Module], cases: int) -> Iterator[dict[str, torch.Tensor]]:
    """After the block, the result holds each layer's ``(cases, channels)`` input, averaged over space and calls."""
    seen: dict[str, list[torch.Tensor]] = defaultdict(list)

    def note(name: str, layer: nn.Module, given: torch.Tensor) -> None:
        given = given.detach().movedim(-1, 1) if isinstance(layer, nn.Linear) else given.detach()
        rows = given.mean(tuple(range(2, given.ndim))) if given.ndim > 2 else given
        # One case may come as many tiles or slices.
        if len(rows) == cases or (cases == 1 and len(rows)):
            seen[name].append(rows.float().unflatten(0, (cases, -1)))

    means: dict[str, torch.Tensor] = {}
    with ExitStack() as hooks:
        for name, layer in layers.items():
            hooks.enter_context(layer.register_forward_pre_hook(lambda m, given, name=name: note(name, m, given[0])))
        yield means
    # TiledDetector also calls its network on NaNs, to learn how far it sees.
    means |= {name: torch.cat(rows, 1).nanmean(1) for name, rows in seen.items()}
