"""Saving tensors, and taking weights from an earlier model."""

from collections.abc import Collection
from pathlib import Path
from pickle import UnpicklingError
from typing import Any

import torch

from monai_ssl_plugin.errors import InputError
from monai_ssl_plugin.files import atomic
from monai_ssl_plugin.progress import log


def save_tensors(path: Path, content: Any) -> None:
    # Through a file object, torch stores no file name, and a full disk gives its plain error.
    with atomic(path) as partial, partial.open("wb") as file:
        torch.save(content, file)


def load_tensors(path: Path) -> Any:
    try:
        return torch.load(path, map_location="cpu", weights_only=True)
    except (OSError, RuntimeError, UnpicklingError, EOFError) as error:
        raise InputError(f"{path} can't be loaded: {str(error).partition('. ')[0]}") from None


def take_weights(network: torch.nn.Module, path: Path, leave: Collection[str] = ()) -> None:
    """Copy the tensors whose name and shape fit, except those in ``leave``, and log which they were."""
    offered, own = load_tensors(path), network.state_dict()
    taken = {
        k: v for k, v in offered.items() if k in own and k not in leave and own[k].shape == getattr(v, "shape", None)
    }
    if not any(name in taken for name, _ in network.named_parameters()):
        raise InputError(
            f"no weight in {path.name} fits this network. Use the size and network that it was trained with"
        )
    network.load_state_dict(taken, strict=False)
    fresh = [name for name in own if name not in taken]
    rest = f" These start afresh: {', '.join(fresh[:12])}{', ...' * (len(fresh) > 12)}." if fresh else ""
    log.info(f"Took {len(taken)} of {len(own)} tensors from the earlier weights.{rest}")
