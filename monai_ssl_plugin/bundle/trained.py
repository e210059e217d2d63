"""Opening a trained bundle: a run folder, or a packed one."""

import io
import json
from pathlib import Path
from typing import Any
from zipfile import BadZipFile, ZipFile

import torch
from monai.bundle import ConfigParser

from monai_ssl_plugin.bundle.calling_config import as_literal
from monai_ssl_plugin.bundle.read_options import read_options
from monai_ssl_plugin.bundle.run_folder import GENERATED_DATA, check_format
from monai_ssl_plugin.cases.layouts.source import Source
from monai_ssl_plugin.errors import InputError
from monai_ssl_plugin.inferers.precision import place
from monai_ssl_plugin.jobs.options import Options
from monai_ssl_plugin.jobs.registry import TASKS
from monai_ssl_plugin.jobs.task import Task
from monai_ssl_plugin.networks.weights import class_tensors, load_tensors, take_weights
from monai_ssl_plugin.progress import log
from monai_ssl_plugin.shipped import INFERENCE, MODEL

GENERATED_SOURCE = "No dataset_dir was given, so this is the run's small generated set."


def check_trained(root: Path) -> None:
    if not all((root / name).exists() for name in (MODEL, INFERENCE, "configs/metadata.json")):
        raise InputError(f"{root} holds no trained model. Give the output_dir of a finished run, or an unzipped bundle")
    check_format(ConfigParser.load_config_file(root / "configs/metadata.json")["format_version"], root)


def trained(key: str, bundle_root: Path | str) -> Any:
    """The plan or the network that training wrote into a run's inference config."""
    check_trained(Path(bundle_root))
    return ConfigParser(ConfigParser.load_config_file(Path(bundle_root) / INFERENCE)).get_parsed_content(key)


def trained_task(job: str, plan: dict[str, Any] | None = None) -> Task:
    """The task, with the running config's options. Without a ``plan``, it has that of ``bundle_root``."""
    options = read_options(Options)
    stored = trained("plan", options.bundle_root)
    return TASKS[job](plan or stored, options)


def load_weights(network: torch.nn.Module, options: Options) -> torch.nn.Module:
    try:
        network.load_state_dict(load_tensors(options.bundle_root / MODEL))
    except RuntimeError as error:
        raise InputError(f"the weights in {options.bundle_root} don't fit this config's network_def") from error
    return place(network, options.device).eval()


def data_source(task: Task, labels: bool) -> Source:
    """``dataset_dir``, or else the generated set that the run was trained on."""
    options = task.options
    data = options.dataset_dir or options.bundle_root / GENERATED_DATA
    if options.dataset_dir is None:
        if not data.exists():
            raise InputError("give the data: --dataset_dir DATA")
        log.warning(GENERATED_SOURCE)
    return Source(
        data, task.job, labels, options.frame, options.lesion_classes if labels else None, options.unannotated
    )


def start_from(network: torch.nn.Module, path: Path, classes: list[str]) -> None:
    """Take the weights that fit from a run, a packed bundle or a state dict. Other classes get a new head."""
    plan = None
    try:
        if path.suffix.lower() == ".zip":
            with ZipFile(path) as archive:
                members = {name.partition("/")[2]: name for name in archive.namelist()}
                weights = load_tensors(io.BytesIO(archive.read(members[MODEL])))
                plan = json.loads(archive.read(members[INFERENCE]))["plan"]
        elif path.is_dir():
            check_trained(path)
            weights, plan = load_tensors(path / MODEL), ConfigParser.load_config_file(path / INFERENCE)["plan"]
        else:
            weights = load_tensors(path)
    except (BadZipFile, KeyError) as error:
        raise InputError(f"start_from {path} is not a packed bundle") from error
    # The plan is compared as it is written: no expression of a stranger's config is run.
    is_same = plan is not None and plan["classes"] == as_literal(classes)
    take_weights(network, weights, () if is_same else class_tensors(network, len(classes)))
