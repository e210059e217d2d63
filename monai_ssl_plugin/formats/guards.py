"""What every reader of images does about damaged files, oversized ones and missing values."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from math import prod
from pathlib import Path

import numpy as np

from monai_ssl_plugin.errors import InputError

MAX_VOXELS = 2**31


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Decoders raise errors of any type on a damaged file. Running out of memory is not the file's fault."""
    try:
        yield
    except InputError, MemoryError:
        raise
    except Exception as error:
        last_line = (str(error).strip() or type(error).__name__).splitlines()[-1].strip()
        cause = re.sub(r"^.*?\(0x\w+\): |^sitk::ERROR: | <_io\..*>", "", last_line)
        raise InputError(f"{path.name} is unreadable or cut short ({cause[:160]})") from error


def check_size(path: Path, shape: Sequence[int], channels: int) -> None:
    if min(*shape, channels) < 1:
        raise InputError(f"{path.name} has no voxels")
    if prod(shape) * channels > MAX_VOXELS:
        raise InputError(f"{path.name} has {tuple(shape[::-1])} voxels, above the limit of {MAX_VOXELS:,} in all")


def filled(values: np.ndarray) -> np.ndarray:
    """What is not finite is padding, and takes the lowest value."""
    if values.dtype.kind != "f" or (finite := np.isfinite(values)).all():
        return values
    return np.where(finite, values, values[finite].min() if finite.any() else 0)
