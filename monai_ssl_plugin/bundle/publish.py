"""Writing a finished run as a complete bundle. Nothing written here names a case or a path."""

from copy import deepcopy
from importlib.metadata import version
from importlib.resources import files
from pathlib import Path
from typing import Any

import torch
import yaml
from jinja2 import Template
from monai.bundle import ConfigParser

from monai_ssl_plugin.bundle.calling_config import as_literal
from monai_ssl_plugin.bundle.evaluation import Evaluation
from monai_ssl_plugin.bundle.read_options import PATH_KEYS
from monai_ssl_plugin.bundle.run_folder import FORMAT_VERSION
from monai_ssl_plugin.files import write_json, write_text
from monai_ssl_plugin.networks.weights import save_tensors
from monai_ssl_plugin.report.page import as_markdown, markdown_table
from monai_ssl_plugin.shipped import BUNDLES, INFERENCE, MODEL, bundle_folder

MACHINE_KEYS = ("device", "amp", "num_workers", "pretrained")


def publish(
    parser: ConfigParser, network: Any, weights: dict[str, torch.Tensor], evaluation: Evaluation, notes: list[str]
) -> None:
    """
    Args:
        parser: the training config as it ran, with its overrides.
        network: ``network_def``, standing alone.
        notes: sentences for the model card.
    """
    task, options = evaluation.task, evaluation.task.options
    shipped, run = bundle_folder(BUNDLES[task.job]), options.output_dir
    train, evaluate, inference, metadata = (
        ConfigParser.load_config_file(shipped / "configs" / name)
        for name in ("train.yaml", "evaluate.yaml", "inference.json", "metadata.json")
    )
    resolved = options.model_dump(mode="json", exclude={*PATH_KEYS, *MACHINE_KEYS})
    kept = {key: train[key] for key in (*PATH_KEYS, *MACHINE_KEYS) if key in train}
    kept["pretrained"] = bool(options.model_dump()["pretrained"])
    train = {key: value for key, value in deepcopy(parser.get()).items() if key != "_meta_"} | kept
    train |= {key: as_literal(value) for key, value in resolved.items() if key in train}
    evaluate |= {key: as_literal(value) for key, value in resolved.items() if key in evaluate}
    inference |= {
        key: as_literal(value)
        for key, value in resolved.items()
        if key in inference and key not in ("exports", "frame")
    }
    inference |= {"plan": as_literal(task.plan.model_dump()), "network_def": _without_downloads(network)}
    inference["imports"] = list(dict.fromkeys([*inference["imports"], *train["imports"]]))

    save_tensors(run / MODEL, weights)
    for name, config in {"train.yaml": train, "evaluate.yaml": evaluate}.items():
        write_text(run / "configs" / name, yaml.safe_dump(config, sort_keys=False, width=120))
    write_json(run / INFERENCE, inference)
    write_json(run / "configs/metadata.json", _described(metadata, evaluation))
    for name in ("configs/logging.conf", "LICENSE"):
        write_text(run / name, (shipped / name).read_text(encoding="utf-8"))
    _write_model_card(run / "docs/README.md", metadata, evaluation, notes)


def _without_downloads(config: Any) -> Any:
    if not isinstance(config, dict):
        return config
    return {key: False if key == "pretrained" else _without_downloads(value) for key, value in config.items()}


def _described(metadata: dict[str, Any], evaluation: Evaluation) -> dict[str, Any]:
    task, metadata = evaluation.task, deepcopy(metadata)
    shape, outputs = task.network_format()
    image, prediction = (next(iter(metadata["network_data_format"][side].values())) for side in ("inputs", "outputs"))
    image |= {"num_channels": shape[0], "spatial_shape": shape[1:]}
    prediction["num_channels"] = outputs
    scores = {f"{split}_{task.score_name}": task.key_score(metrics) for split, metrics in evaluation.metrics.items()}
    versions = {f"{name}_version": version(name.removeprefix("py")) for name in ("monai", "pytorch", "numpy")}
    return metadata | versions | {"eval_metrics": scores, "format_version": FORMAT_VERSION}


def _write_model_card(path: Path, metadata: dict[str, Any], evaluation: Evaluation, notes: list[str]) -> None:
    template = Template(files(__package__).joinpath("model_card.md").read_text(encoding="utf-8"), trim_blocks=True)
    table = markdown_table(evaluation.table()) if evaluation.metrics else ""
    plan = {key: as_markdown(str(value)) for key, value in evaluation.task.plan.model_dump().items()}
    write_text(path, template.render(metadata=metadata, notes=map(as_markdown, notes), table=table, plan=plan) + "\n")
