"""``monai-ssl pack``. Only a fixed list of files is taken, and none of them names a case or a path."""

import re
from argparse import Namespace
from collections.abc import Iterator
from typing import Any
from zipfile import ZIP_DEFLATED, ZipFile

from monai_ssl_plugin.errors import InputError
from monai_ssl_plugin.files import atomic
from monai_ssl_plugin.jobs.options import Tag
from monai_ssl_plugin.jobs.registry import find_job
from monai_ssl_plugin.run.configs import as_text, leaves, read_configs, with_pretrained
from monai_ssl_plugin.shipped import BUNDLE_FILES, EVALUATE, INFERENCE, TRAIN, TYPICAL

# A folder's separator, or a file's extension. A model's name on a hub has a scheme.
PATH = re.compile(
    r"(?!hf[-_]hub:|https?:)(.*\S[/\\]\S.*|[/\\]\S.*|.*\.(pth?|ckpt|safetensors|np[yz]|csv|txt|json|ya?ml|pkl))"
)
LABEL_KEYS = ("plan", "lesion_classes", "grades")


def main(arguments: Namespace) -> None:
    run, archive = arguments.run, arguments.zip
    if missing := [name for name in BUNDLE_FILES if not (run / name).is_file()]:
        raise InputError(f"{run} is not a finished run: it has no {missing[0]}")
    if archive.suffix.lower() != ".zip":
        raise InputError(f"the archive's name must end in .zip, got {archive}")
    configs = read_configs(run)
    job = find_job(configs[TRAIN]["experiment"]["job"])
    fields, own = job.training_options.model_fields, job.training_options.tagged(Tag.COHORT)
    texts = {}
    for name in (TRAIN, EVALUATE, INFERENCE):
        config = configs[name] | {key: fields[key].default for key in own & configs[name].keys()}
        if name == TRAIN:
            config["network_def"] = with_pretrained(config["network_def"], "$@options.pretrained", only_files=True)
        if name == INFERENCE:
            config["plan"] |= {key: fields[key].default for key in own & config["plan"].keys()}
        for id, path in _paths(config):
            if (id, path) != ("output_dir", f"runs/{job.bundle}"):
                raise InputError(f"{run / name} names the path {path}, in {id}. Remove it there, then pack again")
        texts[name] = as_text(name, config)
    with atomic(archive) as partial, ZipFile(partial, "w", ZIP_DEFLATED, compresslevel=1) as packed:
        for name in [*BUNDLE_FILES, *[TYPICAL] * (run / TYPICAL).exists()]:
            packed.writestr(f"{archive.stem}/{name}", texts.get(name) or (run / name).read_bytes())
    print(archive)


def _paths(config: dict[str, Any]) -> Iterator[tuple[str, str]]:
    for id, value in leaves({key: part for key, part in config.items() if key not in LABEL_KEYS}):
        if isinstance(value, str):
            texts = re.findall(r"""['"](.*?)['"]""", value) if value.startswith("$") else [value]
            yield from ((id, text) for text in texts if PATH.fullmatch(text))
