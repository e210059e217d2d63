"""``monai-ssl compare``: which runs answer the question, and running them."""

import hashlib
import json
import os
import subprocess
import sys
import time
from argparse import Namespace
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from typing import Any
from urllib.parse import quote

from monai.bundle import ConfigParser

from monai_ssl_plugin.bundle.read_options import config_presets
from monai_ssl_plugin.bundle.run_folder import stored_presets, stored_setting
from monai_ssl_plugin.errors import InputError
from monai_ssl_plugin.files import write_json
from monai_ssl_plugin.progress import log
from monai_ssl_plugin.report.comparison import BASELINE, UPPER_BOUND, Recipe, write_comparison
from monai_ssl_plugin.shipped import bundle_folder

DATA_KEYS = ("dataset_dir", "unlabeled_dir")


def main(arguments: Namespace) -> None:
    if (
        min(
            arguments.seeds, arguments.jobs, arguments.seeds if arguments.other_seeds is None else arguments.other_seeds
        )
        < 1
    ):
        raise InputError("--seeds, --other-seeds and --jobs must be at least 1")
    for key in arguments.overrides.keys() & {"method", "seed", "dataset_dir", "output_dir"}:
        raise InputError(f"compare sets --{key} itself. See monai-ssl compare --help")
    config, recipes = bundle_folder(arguments.name) / "configs/train.yaml", list_recipes(arguments)
    # Every seed has the same split, so that runs can be paired by patient.
    common = {
        "dataset_dir": str(arguments.data.resolve()),
        "split_seed": "0",
        "cache_dir": str(arguments.out.resolve() / "cache"),
    }
    runs = [
        (folder, common | arguments.overrides | recipe.keys | {"seed": str(seed)})
        for seed in range(arguments.seeds)
        for recipe in recipes
        for folder in recipe.runs[seed : seed + 1]
    ]
    _refuse_mixed_defaults(config, runs)
    file_times = cache(lambda data: _file_times(Path(data), arguments.out))
    stamps = {
        folder: {"keys": keys, "data": [file_times(keys[key]) for key in DATA_KEYS if key in keys]}
        for folder, keys in runs
    }
    pool = ThreadPoolExecutor(arguments.jobs)
    try:
        list(pool.map(lambda folder: _train(config, folder, stamps[folder], arguments.jobs), stamps))
    finally:
        pool.shutdown(cancel_futures=True)
    print(write_comparison(arguments.out, recipes))
    print(f"Report: {(arguments.out / 'report.html').resolve()}")


def list_recipes(arguments: Namespace) -> list[Recipe]:
    """The baseline first."""
    recipes: dict[str, Recipe] = {}

    def add(name: str, keys: dict[str, str], curve: str | None = None) -> None:
        seeds = (
            arguments.seeds
            if name in (BASELINE, "auto")
            else min(arguments.other_seeds or arguments.seeds, arguments.seeds)
        )
        runs = [arguments.out / quote(name.replace(" ", "_"), "=,") / f"seed{seed}" for seed in range(seeds)]
        recipes[name] = Recipe(name, keys, runs, curve)

    methods = list(dict.fromkeys([BASELINE, *arguments.methods]))
    for method in methods:
        add(method, {"method": method})
    for ablation in arguments.ablation:
        pairs = [part.partition("=") for part in ablation.split(",")]
        if not all(key and value for key, _, value in pairs):
            raise InputError(
                f"--ablation takes KEY=VALUE,KEY=VALUE, such as method=paper,image_mixup=false, got '{ablation}'"
            )
        add(ablation, {"method": "auto"} | {key: value for key, _, value in pairs})
    if arguments.all_labeled:
        add(UPPER_BOUND, {"method": BASELINE, "dataset_dir": str(arguments.all_labeled.resolve())})
    elif arguments.overrides.get("labeled_fraction", "1") not in ("1", "1.0"):
        add(UPPER_BOUND, {"method": BASELINE, "labeled_fraction": "1"})
    for kind, fractions in (("labeled", arguments.labeled_fractions), ("unlabeled", arguments.unlabeled_fractions)):
        for method in methods[kind == "unlabeled" :]:
            for fraction in fractions:
                add(
                    f"{method},{kind}_fraction={fraction:g}",
                    {"method": method, f"{kind}_fraction": str(fraction)},
                    kind,
                )
    return list(recipes.values())


def _refuse_mixed_defaults(config_file: Path, runs: list[tuple[Path, dict[str, str]]]) -> None:
    """A run keeps the defaults that it began with, so new runs beside those of another release would not be matched."""
    config, sizes = ConfigParser.load_config_file(config_file), [stored_setting(folder, "size") for folder, _ in runs]
    for (folder, keys), size in zip(runs, sizes, strict=True):
        if not all(sizes) and (begun := stored_presets(folder, keys["method"], size)):
            for key, value in config_presets(config, keys["method"], size).items():
                if key not in keys and begun.get(key, value) != value:
                    raise InputError(f"{folder} began when {key} was {begun[key]} by default. Choose another OUT")


def _train(config: Path, folder: Path, stamp: dict[str, Any], jobs: int) -> None:
    """Train, unless this command has finished on this data. The bundle resumes a changed run, or refuses it."""
    record = folder.with_suffix(".json")
    earlier = json.loads(record.read_text(encoding="utf-8")) if record.exists() else {}
    if earlier.get("stamp") == stamp and (folder / "eval/bootstrap.json").exists():
        return
    log.info(f"Training {folder}")
    command = [sys.executable, "-m", "monai.bundle", "run", f"--config_file={config}", f"--output_dir={folder}"]
    threads = {"OMP_NUM_THREADS": str(max(1, (os.cpu_count() or 1) // jobs))} if jobs > 1 else {}
    started = time.perf_counter()
    result = subprocess.run(
        command + [f"--{k}={v}" for k, v in stamp["keys"].items()],
        env=threads | dict(os.environ),
        capture_output=True,
        encoding="utf-8",
        errors="replace",
    )
    if result.returncode:
        cause = (
            result.stderr.rpartition("\nError: ")[2].removeprefix("Error: ").strip()
            or f"exit status {result.returncode}"
        )
        raise InputError(f"the run {folder} failed: {cause[-3000:]}")
    write_json(record, {"stamp": stamp, "seconds": earlier.get("seconds", 0) + round(time.perf_counter() - started)})


def _file_times(data: Path, out: Path) -> str:
    files = sorted(
        p for p in (data.rglob("*") if data.is_dir() else [data]) if p.is_file() and not p.is_relative_to(out.resolve())
    )
    return hashlib.sha256(repr([(str(p), p.stat().st_size, p.stat().st_mtime_ns) for p in files]).encode()).hexdigest()
