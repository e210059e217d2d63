"""A config's top-level keys as plain values. An override that nothing knows is refused."""

import inspect
import re
import sys
from collections.abc import Iterator
from pydoc import locate
from typing import Any

from monai_ssl_plugin.bundle.command_line import as_typed, is_monai_command, print_cause
from monai_ssl_plugin.bundle.config import Config
from monai_ssl_plugin.errors import nearest_name, refuse
from monai_ssl_plugin.jobs.job import Job
from monai_ssl_plugin.jobs.options import Options, Tag
from monai_ssl_plugin.run.migrations import PRESET_TABLES

ENTRY_POINTS = {"initialize", "run", "finalize"}


def read_keys(config: Config, job: Job, kind: type[Options]) -> dict[str, Any]:
    if is_monai_command():
        sys.excepthook = print_cause
    _refuse_unknown_overrides(config, job)
    keys = {key: config.value(key) for key in kind.model_fields if key in config.content}
    typed = kind.tagged(Tag.PATH) & keys.keys() if is_monai_command() else ()
    return keys | {key: as_typed(key, keys[key]) for key in typed}


def _refuse_unknown_overrides(config: Config, job: Job) -> None:
    """A key is known if it is an option, a config file has it, another key refers to it, or its component takes it."""
    if config.folder is None:
        return
    written = [content for name, content in config.files.items() if name != "metadata.json"]
    written += [dict.fromkeys(job.training_options.model_fields), *config.added_by_tracking]
    referred = {name.replace("#", "::") for name in re.findall(r"[@%]([\w:#]+)", repr(config.content))}
    refuse(list(_unknown(config.content, written, referred | ENTRY_POINTS, "")))


def _unknown(config: Any, written: list[Any], referred: set[str], prefix: str) -> Iterator[str]:
    if isinstance(config, list):
        config, written = dict(enumerate(config)), [dict(enumerate(w)) for w in written if isinstance(w, list)]
        known = None
    elif not isinstance(config, dict):
        return
    else:
        written = [part for part in written if isinstance(part, dict)]
        known = _arguments(config["_target_"]) if "_target_" in config else [key for part in written for key in part]
    for key, value in config.items():
        name = f"{prefix}{key}"
        is_used = any(other == name or other.startswith(f"{name}::") for other in referred)
        if known and key not in known and not is_used and not re.fullmatch("_.+_", key) and "import " not in str(value):
            yield f"no config key is called '{name.replace('::', '#')}'.{nearest_name(key, known)}"
        elif key not in PRESET_TABLES:
            yield from _unknown(value, [part[key] for part in written if key in part], referred, f"{name}::")


def _arguments(target: Any) -> list[str] | None:
    """The names that a component takes, or None if it may take any."""
    component = locate(target) if isinstance(target, str) and "." in target else None
    if not callable(component):
        return None
    parameters = inspect.signature(component).parameters.values()
    return None if any(p.kind == p.VAR_KEYWORD for p in parameters) else [p.name for p in parameters]
