"""Writing a finished run as a complete bundle. Nothing written here names a case."""

import hashlib
import shutil
import time
from collections.abc import Sequence
from copy import deepcopy
from importlib.resources import files
from pathlib import Path
from typing import Any

import torch
from jinja2 import Template

from monai_ssl_plugin.files import read_json, write_json, write_text
from monai_ssl_plugin.jobs.options import Tag
from monai_ssl_plugin.jobs.task import Task
from monai_ssl_plugin.networks.weights import save_tensors
from monai_ssl_plugin.progress import log
from monai_ssl_plugin.report.page import as_markdown, markdown_table
from monai_ssl_plugin.run.configs import Configs, as_text, read_config
from monai_ssl_plugin.run.evaluation import Evaluation
from monai_ssl_plugin.run.record import FORMAT_VERSION
from monai_ssl_plugin.run.trained import as_literal
from monai_ssl_plugin.shipped import EVALUATE, INFERENCE, LICENSE, METADATA, MODEL, MODEL_CARD, TRAIN, with_versions

PUBLISHED = "state/published.json"


def with_options(configs: Configs, task: Task) -> Configs:
    """The configs, with the values that the run's options came to."""
    options = task.options
    values = as_literal(options.model_dump(mode="json", exclude=options.tagged(Tag.PATH, Tag.MACHINE)))
    if options.start_from or not isinstance(options.pretrained, bool):
        values["pretrained"] = None
    kind = task.job.prediction_options
    # A config's own choice of exports and thresholds stays, unless training was given another.
    kept = kind.model_fields.keys() - (kind.tagged(Tag.FREE) - options.model_fields_set - {"test_views"})
    predicting = {key: value for key, value in values.items() if key in kept}
    return configs | {
        name: configs[name] | (values if name == TRAIN else predicting) for name in (TRAIN, EVALUATE, INFERENCE)
    }


def publish(
    configs: Configs | None, weights: dict[str, torch.Tensor], evaluation: Evaluation, notes: Sequence[str]
) -> None:
    """
    Args:
        configs: None for a run that was put together in Python. It gets its weights and model card only.
        notes: sentences for the model card.
    """
    task, run = evaluation.task, evaluation.task.options.output_dir
    metadata = _described(configs[METADATA] if configs else read_config(task.job.folder / METADATA), evaluation)
    contents: dict[str, Any] = {MODEL_CARD: _model_card(metadata, evaluation, notes)}
    if configs:
        contents |= configs | {METADATA: metadata}
        contents[INFERENCE] = configs[INFERENCE] | {"plan": as_literal(task.plan.model_dump())}
    if (run / LICENSE).exists():
        contents.pop(LICENSE, None)
    texts = {name: as_text(name, content) for name, content in contents.items()}
    _keep_edited(run, texts)
    save_tensors(run / MODEL, weights)
    for name, text in texts.items():
        write_text(run / name, text)
    write_json(run / PUBLISHED, {name: _digest(run / name) for name in texts})


def _keep_edited(run: Path, texts: dict[str, str]) -> None:
    """People write into a model card, and adjust a config."""
    ours = read_json(run / PUBLISHED) if (run / PUBLISHED).exists() else {}
    edited = [name for name in texts if (run / name).exists() and _digest(run / name) != ours.get(name)]
    keep = run / "state/replaced" / time.strftime("%Y%m%d-%H%M%S")
    for name in edited:
        (keep / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy2(run / name, keep / name)
    if edited:
        log.warning(f"The run rewrites {', '.join(edited)}, which may have been edited. Copies are in {keep}.")


def _digest(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


def _described(metadata: dict[str, Any], evaluation: Evaluation) -> dict[str, Any]:
    task, metadata = evaluation.task, deepcopy(metadata)
    shape, *channels = task.network_format()
    tensors = [next(iter(metadata["network_data_format"][side].values())) for side in ("inputs", "outputs")]
    tensors[0]["spatial_shape"] = shape
    for tensor, names in zip(tensors, channels, strict=True):
        tensor |= {"num_channels": len(names), "channel_def": {str(k): as_literal(n) for k, n in enumerate(names)}}
    scores = {f"{split}_{task.score_name}": task.key_score(metrics) for split, metrics in evaluation.metrics.items()}
    return with_versions(metadata) | {"eval_metrics": scores, "format_version": FORMAT_VERSION}


def _model_card(metadata: dict[str, Any], evaluation: Evaluation, notes: Sequence[str]) -> str:
    template = Template(files(__package__).joinpath("model_card.md").read_text(encoding="utf-8"), trim_blocks=True)
    table = markdown_table(evaluation.table()) if evaluation.metrics else ""
    plan = {key: as_markdown(value) for key, value in evaluation.task.plan_in_words().items()}
    return template.render(metadata=metadata, notes=map(as_markdown, notes), table=table, plan=plan) + "\n"
