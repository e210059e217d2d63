"""A run whose options and composition come from a config."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from monai_ssl_plugin.bundle.config import Config
from monai_ssl_plugin.bundle.keys import ENTRY_POINTS, read_keys
from monai_ssl_plugin.bundle.run_configs import run_configs
from monai_ssl_plugin.errors import InputError
from monai_ssl_plugin.jobs.job import Job
from monai_ssl_plugin.jobs.registry import find_job
from monai_ssl_plugin.run.configs import leaves, read_config
from monai_ssl_plugin.run.migrations import PRESET_TABLES, config_presets
from monai_ssl_plugin.run.training import Run
from monai_ssl_plugin.shipped import TRAIN


class TrainingRun(Run):
    """The ``experiment`` of a train.yaml."""

    def __init__(self, job: str) -> None:
        self._config, entry = Config.calling(), find_job(job)
        keys = read_keys(self._config, entry, entry.training_options)
        _refuse_another_recipe(self._config, keys)
        self.presets = config_presets(self._config.content)
        self.composition = _composition(self._config.content, entry)
        installed = _composition(read_config(entry.folder / TRAIN), entry)
        self.departures = {id: value for id, value in self.composition.items() if installed.get(id) != value}
        self.departures |= dict.fromkeys(installed.keys() - self.composition.keys())
        super().__init__(job, **keys)

    def prepare_network(self, network: torch.nn.Module) -> torch.nn.Module:
        # What can't be written into the run's configs must be refused before training, not after it.
        try:
            self.configs = run_configs(self._config, self.job)
            return super().prepare_network(network)
        except BaseException:
            self.close()
            raise


def run_training(job: Job, overrides: Mapping[str, Any]) -> None:
    """Run the installed train.yaml, without the logging set-up and the printing of ``monai.bundle.run``."""
    config = Config.load(job.folder / TRAIN, overrides)
    with config.in_use():
        config.value("experiment")
        try:
            config.value("run")
        finally:
            config.value("experiment").close()


def _composition(content: dict[str, Any], job: Job) -> dict[str, Any]:
    """What decides the training besides the options."""
    others = {*job.training_options.model_fields, *PRESET_TABLES, *ENTRY_POINTS, "imports"}

    def as_text(value: Any) -> str:
        if not isinstance(value, Path):
            raise InputError(
                f"a {type(value).__name__} can't be written into the run's configs. Give it with `_target_`"
            )
        return str(value)

    plain = json.loads(json.dumps({k: v for k, v in content.items() if k not in others}, default=as_text))
    return {id: value if isinstance(value, str) else json.dumps(value) for id, value in leaves(plain)}


def _refuse_another_recipe(config: Config, keys: dict[str, Any]) -> None:
    """A run's own train.yaml has every key written in, so a method or a size would change nothing but its name."""
    if "format_version" in config.files.get("metadata.json", {}):
        for key in ("method", "size"):
            own = config.files.get("train.yaml", {}).get(key)
            if own and keys.get(key) != own:
                raise InputError(
                    f"this config has the values of {key} {own} written in. For another, use the bundle's own "
                    "train.yaml, with this run as --start_from if you want its weights"
                )
