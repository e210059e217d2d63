"""Opening a trained bundle: a run folder, or a packed one."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from zipfile import BadZipFile, ZipFile

import torch

from monai_ssl_plugin.cases.layouts.source import Source
from monai_ssl_plugin.errors import InputError
from monai_ssl_plugin.files import read_json
from monai_ssl_plugin.inferers.precision import place
from monai_ssl_plugin.jobs.options import Options
from monai_ssl_plugin.jobs.task import Task
from monai_ssl_plugin.networks.weights import class_tensors, load_tensors, take_weights
from monai_ssl_plugin.progress import log
from monai_ssl_plugin.run.record import GENERATED_DATA, check_format
from monai_ssl_plugin.shipped import INFERENCE, METADATA, MODEL

GENERATED_NOTICE = "No dataset_dir was given, so this is a small generated set. It says nothing about real data."


def check_trained(root: Path) -> None:
    if not all((root / name).exists() for name in (MODEL, INFERENCE, METADATA)):
        raise InputError(f"{root} holds no trained model. Give the output_dir of a finished run, or an unzipped bundle")
    check_format(read_json(root / METADATA)["format_version"], root)


@contextmanager
def opened(run: Path) -> Iterator[Path]:
    """A trained bundle's folder. An archive is unpacked for the time."""
    if not run.is_file():
        check_trained(run)
        yield run
        return
    with TemporaryDirectory() as scratch:
        try:
            with ZipFile(run) as archive:
                archive.extractall(scratch)
        except BadZipFile as error:
            raise InputError(f"{run} is not a packed bundle") from error
        if not (models := list(Path(scratch).glob(f"*/{MODEL}"))):
            raise InputError(f"{run} is not a packed bundle")
        check_trained(models[0].parents[1])
        yield models[0].parents[1]


def load_weights(network: torch.nn.Module, options: Options) -> torch.nn.Module:
    try:
        network.load_state_dict(load_tensors(options.bundle_root / MODEL))
    except RuntimeError as error:
        raise InputError(f"the weights in {options.bundle_root} don't fit this config's network_def") from error
    return place(network, options.device).eval()


def start_from(network: torch.nn.Module, path: Path, classes: list[str]) -> None:
    """Take the weights that fit from a run, a packed bundle or a state dict. Other classes get a new head."""
    if path.is_dir() or path.suffix.lower() == ".zip":
        with opened(path) as run:
            # The plan is compared as it is written: no expression of a stranger's config is run.
            weights, is_same = (
                load_tensors(run / MODEL),
                read_json(run / INFERENCE)["plan"]["classes"] == as_literal(classes),
            )
    else:
        weights, is_same = load_tensors(path), False
    take_weights(network, weights, () if is_same else class_tensors(network, len(classes)))


def data_source(task: Task, labels: bool) -> Source:
    """``dataset_dir``, or else the generated set that the run was trained on."""
    options = task.options
    data = options.dataset_dir or options.bundle_root / GENERATED_DATA
    if options.dataset_dir is None:
        if not data.exists():
            raise InputError("give the data: --dataset_dir DATA")
        log.warning(GENERATED_NOTICE)
    return task.job.source(data, options, labels)


def as_literal(value: Any) -> Any:
    """A value that a config gives back unchanged. MONAI would run, look up or rewrite text with ``$@%#`` in it."""
    if isinstance(value, dict):
        return {key: as_literal(part) for key, part in value.items()}
    if isinstance(value, list):
        return [as_literal(part) for part in value]
    if isinstance(value, str) and re.search("[$@%#]", value):
        return f"$bytes.fromhex('{value.encode().hex()}').decode()"
    return value
