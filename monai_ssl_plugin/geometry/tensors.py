"""Making tensors on a device cheaply."""

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np
import torch

HUGE_PAGES_FROM = 2**22


def sent(values: Any, device: torch.device, dtype: torch.dtype | None = None) -> torch.Tensor:
    """To a device, without waiting for its earlier work. A copy to the host must wait, or it would be read too soon."""
    return torch.as_tensor(values, dtype=dtype).to(device, non_blocking=device.type != "cpu")


def empty(shape: Sequence[int], device: torch.device, dtype: torch.dtype = torch.float32) -> torch.Tensor:
    """As ``torch.empty``. On the host NumPy asks for huge pages, which are several times cheaper to write first."""
    if device.type != "cpu" or (size := prod(shape) * dtype.itemsize) < HUGE_PAGES_FROM:
        return torch.empty(shape, dtype=dtype, device=device)
    return torch.from_numpy(np.empty(size, np.uint8)).view(dtype).view(shape)
