"""Measuring time and peak memory. Memory on the CPU is read from Linux's /proc."""

import ctypes
import gc
import re
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import median
from typing import Any

import torch

from monai_ssl_plugin.run.machine import default_workers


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

    @property
    def workers(self) -> int:
        """For both sides: what a run takes by default."""
        return default_workers(self.device)

    @property
    def stock_loading(self) -> dict[str, Any]:
        has_workers = self.workers > 0
        return {"num_workers": self.workers, "persistent_workers": has_workers, "pin_memory": has_workers}


@dataclass
class Measurement:
    seconds: float
    megabytes: float
    result: Any


def _status(name: str) -> float:
    match = re.search(rf"{name}:\s+(\d+)", Path("/proc/self/status").read_text())
    assert match
    return int(match[1]) / 1024


def _timed(work: Callable[[], Any], device: torch.device) -> tuple[float, Any]:
    started, result = time.perf_counter(), work()
    if device.type != "cpu":
        torch.accelerator.synchronize(device)
    return time.perf_counter() - started, result


def _first_call(work: Callable[[], Any], device: torch.device) -> Measurement:
    gc.collect()
    ctypes.CDLL("libc.so.6").malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    held = _status("VmRSS")
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats()
    seconds, result = _timed(work, device)
    peak = torch.cuda.max_memory_allocated() / 2**20 if device.type == "cuda" else _status("VmHWM") - held
    return Measurement(seconds, peak, result)


def measure_in_turns(
    works: Sequence[Callable[[], Any]], device: torch.device, budget: float = 6.0
) -> list[Measurement]:
    """Each work's median time after a warm-up call, and the warm-up's peak memory above what was held before it.

    All warm up before any is timed, and then the one that has had the least time goes next. So they meet the same
    allocator and the same noise. A call that takes over twice the budget is long enough to be its own warm-up.
    """
    firsts = [_first_call(work, device) for work in works]
    times = [[first.seconds] if first.seconds > 2 * budget else [] for first in firsts]
    while waiting := [k for k, own in enumerate(times) if sum(own) < budget and len(own) < 200]:
        turn = min(waiting, key=lambda k: sum(times[k]))
        times[turn].append(_timed(works[turn], device)[0])
    return [replace(first, seconds=median(own)) for first, own in zip(firsts, times, strict=True)]


def measure(work: Callable[[], Any], device: torch.device, budget: float = 3.0) -> Measurement:
    return measure_in_turns([work], device, budget)[0]
