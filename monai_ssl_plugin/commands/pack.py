"""``monai-ssl pack``. Only a fixed list of files is taken, and none of them names a case."""

import json
from argparse import Namespace
from pathlib import Path
from typing import Any
from zipfile import ZIP_DEFLATED, ZipFile

import yaml

from monai_ssl_plugin.errors import InputError
from monai_ssl_plugin.files import atomic
from monai_ssl_plugin.shipped import INFERENCE, MODEL

PLAIN_FILES = ("LICENSE", "docs/README.md", MODEL, "configs/logging.conf")
CONFIGS = ("configs/metadata.json", INFERENCE, "configs/evaluate.yaml", "configs/train.yaml")


def main(arguments: Namespace) -> None:
    run, archive = arguments.run, arguments.zip
    if missing := [name for name in PLAIN_FILES + CONFIGS if not (run / name).is_file()]:
        raise InputError(f"{run} is not a finished run: it has no {missing[0]}")
    if archive.suffix.lower() != ".zip":
        raise InputError(f"the archive's name must end in .zip, got {archive}")
    for name in CONFIGS:
        text = (run / name).read_text(encoding="utf-8")
        if path := _first_path(json.loads(text) if name.endswith(".json") else yaml.safe_load(text)):
            raise InputError(f"{run / name} names the path {path}, from an override. Remove it there, then pack again")
    with atomic(archive) as partial, ZipFile(partial, "w", ZIP_DEFLATED, compresslevel=1) as packed:
        for name in PLAIN_FILES + CONFIGS:
            packed.write(run / name, f"{archive.stem}/{name}")
    print(archive)


def _first_path(config: Any) -> str | None:
    if isinstance(config, dict | list):
        return next(filter(None, map(_first_path, config.values() if isinstance(config, dict) else config)), None)
    parts = config.replace('"', "'").split("'") if isinstance(config, str) else []
    return next((part for part in parts if Path(part).is_absolute() and len(Path(part).parts) > 1), None)
