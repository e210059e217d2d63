"""Saving tensors, and taking weights from an earlier model."""

from collections.abc import Collection, Mapping
from pathlib import Path
from pickle import UnpicklingError
from typing import Any, BinaryIO

import torch

from monai_ssl_plugin.errors import InputError
from monai_ssl_plugin.files import atomic
from monai_ssl_plugin.progress import log

# A head or a few biases fit another architecture by chance, and would leave it untrained.
LEAST_SHARE = 0.05


def save_tensors(path: Path, content: Any) -> None:
    # Through a file object, torch stores no file name, and a full disk gives its plain error.
    with atomic(path) as partial, partial.open("wb") as file:
        torch.save(content, file)


def load_tensors(file: Path | BinaryIO) -> Any:
    try:
        return torch.load(file, map_location="cpu", weights_only=True)
    except (OSError, RuntimeError, UnpicklingError, EOFError) as error:
        name = file if isinstance(file, Path) else "the archive's model"
        raise InputError(f"{name} can't be loaded: {str(error).partition('. ')[0]}") from None


def class_tensors(network: torch.nn.Module, classes: int) -> list[str]:
    """The names of the tensors that stand for classes: the last layer's, and any with a row for each class."""
    layers = [
        n for n, m in network.named_modules() if isinstance(m, torch.nn.Linear | torch.nn.Conv2d | torch.nn.Conv3d)
    ]
    state = network.state_dict().items()
    return [name for name, value in state if value.shape[:1] == (classes,) or [name.rpartition(".")[0]] == layers[-1:]]


def take_weights(network: torch.nn.Module, offered: Mapping[str, Any], leave: Collection[str] = ()) -> None:
    """Copy the tensors whose name and shape fit, except those in ``leave``, and log which they were."""
    own = network.state_dict()
    taken = {
        k: v for k, v in offered.items() if k in own and k not in leave and own[k].shape == getattr(v, "shape", None)
    }
    sizes = {name: parameter.numel() for name, parameter in network.named_parameters()}
    if sum(size for name, size in sizes.items() if name in taken) < LEAST_SHARE * sum(sizes.values()):
        raise InputError("the given weights don't fit this network. Use the size and backbone that they come from")
    network.load_state_dict(taken, strict=False)
    fresh = [name for name in own if name not in taken]
    rest = f" These start afresh: {', '.join(fresh[:12])}{', ...' * (len(fresh) > 12)}." if fresh else ""
    log.info(f"Took {len(taken)} of {len(own)} tensors from the earlier weights.{rest}")
