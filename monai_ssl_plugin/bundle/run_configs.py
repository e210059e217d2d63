"""The configs that a run gets: the user's own, with the network and the inferer of the config that trained it."""

import json
import re
from pathlib import Path
from typing import Any

from monai_ssl_plugin.bundle.config import Config
from monai_ssl_plugin.errors import InputError
from monai_ssl_plugin.jobs.job import Job
from monai_ssl_plugin.jobs.options import Tag
from monai_ssl_plugin.run.configs import Configs, read_config, read_configs, with_pretrained
from monai_ssl_plugin.run.trained import as_literal
from monai_ssl_plugin.shipped import EVALUATE, INFERENCE, LICENSE, LOGGING, METADATA, TRAIN

REFERENCE = re.compile(r"@([\w:#]+)((?:\.\w+)*)")
# What a file must hold to be the counterpart of ours, and not another of that name.
SIGNS = {EVALUATE: "trained_task", INFERENCE: "trained_task", METADATA: "network_data_format", LOGGING: "", LICENSE: ""}


def run_configs(config: Config, job: Job) -> Configs:
    configs, local = read_configs(job.folder), job.training_options.tagged(Tag.PATH, Tag.MACHINE)
    if config.folder and config.folder.name == "configs":
        own = {name: read_config(path) for name in SIGNS if (path := config.folder.parent / name).is_file()}
        configs |= {name: content for name, content in own.items() if SIGNS[name] in str(content)}
    train = json.loads(json.dumps(config.content, default=str))
    configs[TRAIN] = {k: configs[TRAIN].get(k) if k in local else v for k, v in train.items()}

    inferer = _standing_alone(
        config, "inferer", live={*job.prediction_options.model_fields, *dir(job.prediction_options)}
    )
    is_overridden = train["inferer"] != config.files.get("train.yaml", {}).get("inferer")
    is_from_a_run = configs[INFERENCE].get("plan") is not None
    for name in (EVALUATE, INFERENCE):
        configs[name]["imports"] = list(dict.fromkeys([*configs[name]["imports"], *train.get("imports", ())]))
        if is_overridden or is_from_a_run or ".trained(" in str(configs[name]["inferer"]):
            configs[name]["inferer"] = inferer
    configs[INFERENCE]["network_def"] = with_pretrained(_standing_alone(config, "network_def"), False)
    return configs


def _standing_alone(config: Config, id: str, live: set[str] | None = None) -> Any:
    """A component with its references and expressions replaced by their values.

    Args:
        live: options that inference has too. Expressions of these, the plan and the task stay expressions.
    """
    written = config.written(id)
    if isinstance(written, dict):
        return {key: _standing_alone(config, f"{id}::{key}", live) for key in written if key != "_requires_"}
    if isinstance(written, list):
        return [_standing_alone(config, f"{id}::{position}", live) for position in range(len(written))]
    if not (isinstance(written, str) and written.startswith(("$", "@"))):
        return _plain(written)
    references = REFERENCE.findall(written)
    if live is not None and references and all(_is_live(name, attributes, live) for name, attributes in references):
        return "$" + re.sub(r"@(plan|options)\b", r"@task.\1", written.removeprefix("$"))
    if written.startswith("@"):
        return _standing_alone(config, written[1:], live)
    if isinstance(value := _plain(config.value(id)), str | int | float | list | None):
        return as_literal(value)
    if references:
        raise InputError(f"{id} can't be written into the run's configs. Give it as a component, with `_target_`")
    return written


def _is_live(id: str, attributes: str, live: set[str]) -> bool:
    first, *rest = (id + attributes).removeprefix("task.").split(".")
    return bool(live.intersection(rest[:1])) if first == "options" else id in ("plan", "task")


def _plain(value: Any) -> Any:
    return str(value) if isinstance(value, Path) else list(value) if isinstance(value, tuple) else value
