"""``python -m benchmarks.busy [NAME ...] [--KEY VALUE ...]``: how much of each bundle's step a CUDA GPU works."""

import argparse
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from ignite.engine import Engine, Events
from torch.profiler import DeviceType, ProfilerActivity, profile

from monai_ssl_plugin.bundle.config import Config
from monai_ssl_plugin.jobs.job import Job
from monai_ssl_plugin.jobs.registry import JOBS, find_job
from monai_ssl_plugin.shipped import TRAIN

# Of the second epoch, when scans are kept on the device.
WARMING, TIMED, PROFILED = 8, 30, 8


class Measured(BaseException):
    pass


class Watch:
    """Times some steps, then profiles some more, since the profiler slows the host."""

    def __init__(self) -> None:
        self.profiler = profile(activities=[ProfilerActivity.CPU, ProfilerActivity.CUDA])

    def __call__(self, engine: Engine) -> None:
        step = engine.state.iteration - (engine.state.epoch_length or 0)
        if step in (WARMING, WARMING + TIMED, WARMING + TIMED + PROFILED):
            torch.cuda.synchronize()
        if step == WARMING:
            self.started = time.perf_counter()
        elif step == WARMING + TIMED:
            self.step_ms = (time.perf_counter() - self.started) * 1000 / TIMED
            self.profiler.start()
        elif step == WARMING + TIMED + PROFILED:
            self.profiler.stop()
            raise Measured

    def working_ms(self) -> float:
        """The time in which any kernel or copy runs."""
        events = [
            e for e in self.profiler.events() or () if e.device_type == DeviceType.CUDA and not e.is_user_annotation
        ]
        total = reached = 0.0
        for start, end in sorted((event.time_range.start, event.time_range.end) for event in events):
            total, reached = total + max(0, end - max(start, reached)), max(reached, end)
        return total / 1000 / PROFILED


def watch_step(job: Job, keys: dict[str, Any]) -> Watch:
    watch, steps = Watch(), WARMING + TIMED + PROFILED + 1
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    with tempfile.TemporaryDirectory() as folder:
        config = Config.load(job.folder / TRAIN, {"output_dir": Path(folder), "steps_per_epoch": steps} | keys)
        with config.in_use(), suppress(Measured):
            config.value("train#trainer").add_event_handler(Events.ITERATION_COMPLETED, watch)
            config.value("run")
    return watch


def row(job: Job, watch: Watch) -> str:
    working, memory = watch.working_ms(), torch.cuda.max_memory_reserved() / 2**30
    return f"| {job.name} | {watch.step_ms:.1f} | {working:.1f} | {working / watch.step_ms:.0%} | {memory:.1f} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*")
    arguments, rest = parser.parse_known_args()
    keys = {key.removeprefix("--"): value for key, value in zip(rest[::2], rest[1::2], strict=True)}
    print("| job | step, ms | GPU at work, ms | busy | peak, GB |\n" + "|---" * 5 + "|")
    for job in map(find_job, arguments.names) if arguments.names else JOBS:
        print(row(job, watch_step(job, keys)), flush=True)


if __name__ == "__main__":
    main()
