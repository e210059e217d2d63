"""Opening what formats 1 and 2 stored. No other module knows that they existed."""

from pathlib import Path
from typing import Any

import yaml

from monai_ssl_plugin.jobs.options import Presets
from monai_ssl_plugin.shipped import TRAIN

PRESET_TABLES = ("sizes", "methods", "defaults")
# What runs did before these keys existed. A job ignores those that aren't its own.
BEFORE_FORMAT_3 = {
    "unannotated": "healthy",
    "symmetries": "all",
    "paste": 0.0,
    "labeled_mixup": True,
    "doubt_factor": 5.0,
    "distill": False,
    "draw_by_class": False,
    "pooled_relations": False,
    "temporal_per_row": False,
    "guard_memory": False,
    "teaching_weight": 0.0,
}
BEFORE_FORMAT_2 = {
    "vit_head_rate": 1.0,
    "patch_dropout": 0.0,
    "soft_labels": False,
    "best_teacher": False,
    "pool_logits": False,
    "frozen_stages": 0,
}
# These say which experiment a run is, so a command has always had to repeat them.
EXPERIMENT_KEYS = {
    *("method", "seed", "split_seed", "fold", "folds", "labeled_fraction", "unlabeled_fraction"),
    *("start_from", "lesion_classes", "missing_rates"),
}
UNRECORDED_KEYS = ("epochs", "learning_rate", "test_views")


def migrated_record(old: dict[str, Any], version: int, folder: Path) -> dict[str, Any]:
    options = BEFORE_FORMAT_3 | (BEFORE_FORMAT_2 if version == 1 else {}) | old["settings"]
    job, network = options.pop("job"), options.pop("network")
    if (folder / TRAIN).exists():
        finished = yaml.safe_load((folder / TRAIN).read_text(encoding="utf-8"))
        options |= {key: finished[key] for key in UNRECORDED_KEYS}
    defaults = {key: value for key, value in options.items() if key not in EXPERIMENT_KEYS} | old.get("presets", {})
    kept = {"job": job, "plan": old["plan"], "data": old["data"], "composition": {"network_def#_target_": network}}
    return kept | {"options": options, "defaults": defaults}


def config_presets(config: dict[str, Any]) -> tuple[Presets, Presets] | None:
    """The sizes and methods of a config that has its own, as those of formats 1 and 2 do."""
    if "sizes" not in config:
        return None
    return {name: config.get("defaults", {}) | size for name, size in config["sizes"].items()}, config["methods"]
