"""The parts that training wrote into a run's inference config."""

from pathlib import Path
from typing import Any

from monai_ssl_plugin.bundle.config import Config
from monai_ssl_plugin.bundle.keys import read_keys
from monai_ssl_plugin.jobs.options import Tag
from monai_ssl_plugin.jobs.registry import find_job
from monai_ssl_plugin.jobs.task import Task
from monai_ssl_plugin.run.machine import fit_machine
from monai_ssl_plugin.run.options import given, validated
from monai_ssl_plugin.run.predictor import Model
from monai_ssl_plugin.run.trained import check_trained, opened
from monai_ssl_plugin.run.unusual import Typical
from monai_ssl_plugin.shipped import INFERENCE


def trained(id: str, bundle_root: Path | str, **objects: Any) -> Any:
    """The ``plan``, ``network_def`` or ``inferer`` of a run. An inferer needs ``task=``."""
    check_trained(Path(bundle_root))
    config = Config.load(Path(bundle_root) / INFERENCE, **objects)
    with config.in_use():
        return config.value(id)


def trained_task(job: str, plan: dict[str, Any] | None = None) -> Task:
    """The task, with the running config's options. What that leaves out, the plan too, is as in ``bundle_root``."""
    kind = (entry := find_job(job)).prediction_options
    keys = given(read_keys(Config.calling(), entry, kind))
    check_trained(root := validated(kind, keys).bundle_root)
    stored = Config.load(root / INFERENCE)
    lacking = (kind.model_fields.keys() - kind.tagged(Tag.PATH, Tag.MACHINE) - keys.keys()) & stored.content.keys()
    options = validated(kind, given({key: stored.value(key) for key in lacking}) | keys)
    return entry.task(plan or stored.value("plan"), fit_machine(options))


def load_model(run: Path, is_scored: bool = False, **keys: Any) -> Model:
    """A run folder's or an archive's task, network and inferer, as its inference config builds them."""
    with opened(run) as root:
        config = Config.load(root / INFERENCE, keys | {"bundle_root": root})
        with config.in_use():
            task = config.value("task")
            task.is_scored = is_scored
            return Model(task, config.value("network"), config.value("inferer"), Typical.read(root))
