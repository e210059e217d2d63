"""Running many trainings, each in a process of its own. The same command skips those that have finished."""

import hashlib
import os
import subprocess
import sys
import time
from argparse import Namespace
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from typing import Any

from monai_ssl_plugin.errors import InputError
from monai_ssl_plugin.files import read_json, write_json
from monai_ssl_plugin.jobs.job import Job
from monai_ssl_plugin.progress import log
from monai_ssl_plugin.run.options import defaults_taken, training_options
from monai_ssl_plugin.run.record import begun_record
from monai_ssl_plugin.shipped import TRAIN

DATA_KEYS = ("dataset_dir", "unlabeled_dir")
type Runs = Mapping[Path, dict[str, str]]
"""The keys of each run, by its folder."""


def refuse_own_keys(arguments: Namespace, *keys: str) -> None:
    for key in arguments.overrides.keys() & {"dataset_dir", "output_dir", *keys}:
        raise InputError(f"{arguments.command} sets --{key} itself. See monai-ssl {arguments.command} --help")


def train_all(job: Job, runs: Runs, out: Path, at_a_time: int, for_new_runs: Mapping[str, str] = {}) -> None:
    """
    Args:
        for_new_runs: more keys for the runs that haven't begun.
    """
    if at_a_time < 1:
        raise InputError("--jobs must be at least 1")
    _refuse_mixed_defaults(job, runs)
    file_times = cache(lambda data: _file_times(Path(data), out))
    stamps = {
        folder: {"keys": keys, "data": [file_times(keys[key]) for key in DATA_KEYS if key in keys]}
        for folder, keys in runs.items()
    }

    def train(folder: Path) -> None:
        keys = runs[folder] if begun_record(folder) else {**for_new_runs, **runs[folder]}
        _train(job, folder, keys, stamps[folder], at_a_time)

    pool = ThreadPoolExecutor(at_a_time)
    try:
        list(pool.map(train, runs))
    finally:
        pool.shutdown(cancel_futures=True)


def _refuse_mixed_defaults(job: Job, runs: Runs) -> None:
    """A run keeps the defaults that it began with, so new runs beside it would not be matched if those have changed."""
    begun = {folder: record for folder in runs if (record := begun_record(folder))}
    for folder, record in begun.items() if len(begun) < len(runs) else ():
        keys = runs[folder] | {"output_dir": folder, "size": record.options["size"]}
        for key, value in defaults_taken(training_options(job, keys), keys).items():
            if value is not None and record.defaults.get(key, value) != value:
                raise InputError(f"{folder} began when {key} was {record.defaults[key]} by default. Choose another OUT")


def _train(job: Job, folder: Path, keys: dict[str, str], stamp: dict[str, Any], at_a_time: int) -> None:
    """Train, unless this command has finished on this data. The bundle resumes a changed run, or refuses it."""
    record = folder.with_suffix(".json")
    earlier = read_json(record) if record.exists() else {}
    if earlier.get("stamp") == stamp and (folder / "eval/bootstrap.json").exists():
        return
    log.info(f"Training {folder}")
    keys = {"config_file": str(job.folder / TRAIN), "output_dir": str(folder)} | keys
    threads = {"OMP_NUM_THREADS": str(max(1, (os.cpu_count() or 1) // at_a_time))} if at_a_time > 1 else {}
    started = time.perf_counter()
    result = subprocess.run(
        [sys.executable, "-m", "monai.bundle", "run", *(f"--{key}={value}" for key, value in keys.items())],
        env=threads | dict(os.environ),
        capture_output=True,
        encoding="utf-8",
        errors="replace",
    )
    if result.returncode:
        cause = result.stderr.rpartition("\nError: ")[2].removeprefix("Error: ").strip()
        raise InputError(f"the run {folder} failed: {cause[-3000:] or f'exit status {result.returncode}'}")
    write_json(record, {"stamp": stamp, "seconds": earlier.get("seconds", 0) + round(time.perf_counter() - started)})


def _file_times(data: Path, out: Path) -> str:
    files = sorted(
        p for p in (data.rglob("*") if data.is_dir() else [data]) if p.is_file() and not p.is_relative_to(out.resolve())
    )
    return hashlib.sha256(repr([(str(p), p.stat().st_size, p.stat().st_mtime_ns) for p in files]).encode()).hexdigest()
