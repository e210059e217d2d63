"""Measuring time and peak memory. Memory on the CPU is read from Linux's /proc."""

import ctypes
import gc
import re
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any

import torch


@dataclass
class Contest:
    """Two ways to do one piece of work, and a check that raises unless their results agree."""

    ours: Callable[[], Any]
    stock: Callable[[], Any]
    check: Callable[[Any, Any], Any]


@dataclass
class Setting:
    large: bool
    device: torch.device
    amp: bool
    folder: Path


@dataclass
class Measurement:
    seconds: float
    megabytes: float
    result: Any


def _status(name: str) -> float:
    match = re.search(rf"{name}:\s+(\d+)", Path("/proc/self/status").read_text())
    assert match
    return int(match[1]) / 1024


def measure(work: Callable[[], Any], device: torch.device, budget: float = 3.0) -> Measurement:
    """The median time after a warm-up call, and the warm-up's peak memory above what was held before it.

    A call that takes over the budget three times is long enough to be its own warm-up.
    """

    def timed() -> tuple[float, Any]:
        started, result = time.perf_counter(), work()
        if device.type == "cuda":
            torch.cuda.synchronize()
        return time.perf_counter() - started, result

    gc.collect()
    ctypes.CDLL("libc.so.6").malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    held = _status("VmRSS")
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats()
    first, result = timed()
    peak = torch.cuda.max_memory_allocated() / 2**20 if device.type == "cuda" else _status("VmHWM") - held
    times: list[float] = [first] if first > 3 * budget else []
    while sum(times) < budget and len(times) < 200:
        times.append(timed()[0])
    return Measurement(median(times), peak, result)
