"""The text files of a bundle, as plain values."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from monai_ssl_plugin.shipped import EVALUATE, INFERENCE, LICENSE, LOGGING, METADATA, TRAIN

CONFIGS = (TRAIN, EVALUATE, INFERENCE, METADATA, LOGGING, LICENSE)
type Configs = dict[str, Any]
"""By the names in ``CONFIGS``."""


def read_config(path: Path) -> Any:
    text = path.read_text(encoding="utf-8")
    return json.loads(text) if path.suffix == ".json" else yaml.safe_load(text) if path.suffix == ".yaml" else text


def read_configs(bundle: Path) -> Configs:
    return {name: read_config(bundle / name) for name in CONFIGS}


def as_text(name: str, content: Any) -> str:
    if name.endswith(".yaml"):
        return yaml.safe_dump(content, sort_keys=False, width=120)
    return json.dumps(content, indent=2, allow_nan=False) + "\n" if name.endswith(".json") else content


def leaves(config: Any, id: str = "") -> Iterator[tuple[str, Any]]:
    """Each plain value, with the id that an override would give it."""
    if isinstance(config, dict | list) and config:
        for key, part in config.items() if isinstance(config, dict) else enumerate(config):
            yield from leaves(part, f"{id}#{key}" if id else str(key))
    else:
        yield id, config


def with_pretrained(config: Any, value: Any, only_files: bool = False) -> Any:
    """A component in which every ``pretrained`` is ``value``."""
    if isinstance(config, list):
        return [with_pretrained(part, value, only_files) for part in config]
    if not isinstance(config, dict):
        return config
    config = {key: with_pretrained(part, value, only_files) for key, part in config.items()}
    is_replaced = "pretrained" in config and (not only_files or isinstance(config["pretrained"], str))
    return config | {"pretrained": value} if is_replaced else config
