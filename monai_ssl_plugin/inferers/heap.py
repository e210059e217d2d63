"""Reusing the host's memory from one tile of a scan to the next."""

import ctypes
import platform
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import torch

# The keys of glibc's mallopt.
TRIM_THRESHOLD, MMAP_THRESHOLD, MMAP_MAX = -1, -3, -4
KEEPING = {MMAP_MAX: 0, TRIM_THRESHOLD: 2**31 - 1}
# glibc's own values once a program has freed a large array. It stops adapting them when one is set.
USUAL = {MMAP_MAX: 2**16, MMAP_THRESHOLD: 2**25, TRIM_THRESHOLD: 2**26}
MANY_VOXELS = 2**21
IS_GLIBC = platform.libc_ver()[0] == "glibc"


@contextmanager
def reused_memory(scans: torch.Tensor) -> Iterator[None]:
    """glibc returns each array above 32 MB to the kernel, whose fresh pages then cost as much as the convolutions."""
    if not (IS_GLIBC and scans.is_cpu and scans.numel() >= MANY_VOXELS):
        yield
        return
    _set(KEEPING)
    try:
        yield
    finally:
        _set(USUAL)


def _set(values: Mapping[int, int]) -> None:
    for key, value in values.items():
        ctypes.CDLL(None).mallopt(key, value)
