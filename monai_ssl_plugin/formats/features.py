"""A slide as a foundation model's features: one file of ``(tiles, channels)``, as CLAM and Trident write them."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from pickle import UnpicklingError
from typing import Any

import numpy as np
lazy import torch

from monai_ssl_plugin.errors import InputError
from monai_ssl_plugin.formats.guards import check_size, reading

SUFFIXES = (".pt", ".npy", ".h5")
KEY = "features"


def is_features(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES and not path.name.startswith(".")


def features_shape(path: Path) -> tuple[int, int]:
    with _opened(path) as stored:
        return _shape(path, stored)


def read_features(path: Path) -> np.ndarray:
    """``(tiles, channels)`` in fp16, as the cache holds them."""
    with _opened(path) as stored, np.errstate(over="ignore"):
        shape = _shape(path, stored)
        vectors = np.asarray(stored[...]).astype(np.float16).reshape(shape)
    if not np.isfinite(vectors).all():
        raise InputError(f"{path.name} has features that are NaN, infinite or above 65,504")
    return vectors


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    """The array, not yet read."""
    if not path.exists():
        raise InputError(f"{path} does not exist")
    with reading(path):
        if path.suffix.lower() == ".h5":
            import pyfive

            with pyfive.File(str(path)) as file:
                yield _entry(path, file)
        elif path.suffix.lower() == ".npy":
            yield np.load(path, mmap_mode="r", allow_pickle=False)
        else:
            yield _tensor(path)


def _tensor(path: Path) -> np.ndarray:
    try:
        content = torch.load(path, map_location="cpu", weights_only=True)
    except UnpicklingError:
        raise InputError(f"{path.name} is damaged, or holds more than tensors and could run code") from None
    content = _entry(path, content) if isinstance(content, Mapping) else content
    if not isinstance(content, torch.Tensor):
        raise InputError(f"{path.name} holds a {type(content).__name__}, not a tensor of features")
    # NumPy has no bf16.
    return (content.float() if content.dtype == torch.bfloat16 else content).detach().numpy()


def _entry(path: Path, content: Mapping[str, Any]) -> Any:
    if KEY not in list(content):
        raise InputError(f"{path.name} has no '{KEY}', only {list(content)[:6]}")
    return content[KEY]


def _shape(path: Path, stored: Any) -> tuple[int, int]:
    """A lone vector, as from a model of whole slides, is one tile. A leading batch axis of 1 is dropped."""
    padded: list[int] = [1, 1, *stored.shape]
    *batch, tiles, channels = padded
    if set(batch) - {1} or not stored.shape or np.dtype(stored.dtype).kind != "f":
        raise InputError(
            f"{path.name} holds {stored.dtype} of shape {stored.shape}, but features are floats of (tiles, channels)"
        )
    if not tiles * channels:
        raise InputError(f"{path.name} has no tile")
    check_size(path, [tiles], channels)
    return tiles, channels
