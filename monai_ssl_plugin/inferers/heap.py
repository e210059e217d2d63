"""Reusing the host's memory from one tile, or one training step, to the next."""

import ctypes
import platform
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from threading import Lock

import torch

# The keys of glibc's mallopt.
TRIM_THRESHOLD, MMAP_THRESHOLD, MMAP_MAX = -1, -3, -4
KEEPING = {MMAP_MAX: 0, TRIM_THRESHOLD: 2**31 - 1}
# glibc's own values once a program has freed a large array. It stops adapting them when one is set.
USUAL = {MMAP_MAX: 2**16, MMAP_THRESHOLD: 2**25, TRIM_THRESHOLD: 2**26}
IS_GLIBC = platform.libc_ver()[0] == "glibc"
_outermost = Lock()


@contextmanager
def reused_memory(device: torch.device) -> Iterator[None]:
    """glibc returns each array above 32 MB to the kernel, whose fresh pages then cost as much as the convolutions."""
    if not (IS_GLIBC and device.type == "cpu" and _outermost.acquire(blocking=False)):
        yield
        return
    _set(KEEPING)
    try:
        yield
    finally:
        _set(USUAL)
        _outermost.release()


def _set(values: Mapping[int, int]) -> None:
    mallopt = ctypes.CDLL(None).mallopt
    for key, value in values.items():
        mallopt(key, value)
