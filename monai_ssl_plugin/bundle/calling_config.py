"""The config that is being run.

MONAI gives a component no way to see its config, and accepts any override. To refuse a mistyped one, and to write a
run's own configs, we find the parser on the call stack. This is the only module that does.
"""

import inspect
import re
import sys
from collections.abc import Iterator
from copy import deepcopy
from pathlib import Path
from pydoc import locate
from typing import Any, TypeVar

from monai.bundle import DEFAULT_EXP_MGMT_SETTINGS, ConfigParser, ConfigWorkflow

from monai_ssl_plugin.errors import InputError, nearest_name, refuse

Caller = TypeVar("Caller")
ENTRY_POINTS = {"initialize", "run", "finalize", "_meta_"}


def _caller[Caller](kind: type[Caller]) -> Caller | None:
    frame = inspect.currentframe()
    while frame and not isinstance(frame.f_locals.get("self"), kind):
        frame = frame.f_back
    return frame.f_locals["self"] if frame else None


def config_root() -> str:
    """The folder of the bundle whose config is being run: the default ``bundle_root``."""
    workflow = _caller(ConfigWorkflow)
    return str(workflow.config_root_path.resolve().parent if workflow else Path.cwd())


def calling_parser() -> ConfigParser:
    parser = _caller(ConfigParser)
    if parser is None:
        raise RuntimeError("this function can only be called from a bundle's config")
    return parser


def typed_text(key: str) -> str | None:
    """An override as it was typed. Fire reads ``2024_01`` as a number and cuts ``a#b`` short, which spoils paths."""
    words = [part for word in sys.argv for part in (word.split("=", 1) if word.startswith("--") else [word])]
    if _caller(ConfigWorkflow) is None or "fire" not in sys.modules or f"--{key}" not in words[:-1]:
        return None
    text = words[len(words) - words[::-1].index(f"--{key}")]
    return None if text.startswith(("$", "@", "%", "'", '"', "--")) or text == "None" else text


def refuse_unknown_overrides(parser: ConfigParser) -> None:
    """A key is known if a config file has it, another key refers to it, or its component takes it."""
    workflow = _caller(ConfigWorkflow)
    if workflow is None:
        return
    files = [path for path in workflow.config_root_path.iterdir() if path.suffix in (".yaml", ".yml", ".json")]
    written: list[Any] = [ConfigParser.load_config_file(path) for path in files if path.stem != "metadata"]
    referred = {name.replace("#", "::") for name in re.findall(r"[@%]([\w:#]+)", repr(parser.get()))}
    written += [settings["configs"] for settings in DEFAULT_EXP_MGMT_SETTINGS.values()]  # what --tracking adds
    refuse(list(_unknown(parser.get(), written, referred | ENTRY_POINTS, "")))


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
        elif key not in ("_meta_", "sizes", "methods", "defaults"):
            yield from _unknown(value, [part[key] for part in written if key in part], referred, f"{name}::")


def _arguments(target: Any) -> list[str] | None:
    """The names that a component takes, or None if it may take any."""
    component = locate(target) if isinstance(target, str) and "." in target else None
    if not callable(component):
        return None
    parameters = inspect.signature(component).parameters.values()
    return None if any(p.kind == p.VAR_KEYWORD for p in parameters) else [p.name for p in parameters]


def frozen_component(parser: ConfigParser, id: str) -> Any:
    """A component's config with its references and expressions replaced by their values, so that it stands alone."""
    config = parser[id]
    if isinstance(config, dict):
        return {key: frozen_component(parser, f"{id}::{key}") for key in config if key != "_requires_"}
    if isinstance(config, list | tuple):
        return (
            [frozen_component(parser, f"{id}::{i}") for i in range(len(config))]
            if isinstance(config, list)
            else list(config)
        )
    if not (isinstance(config, str) and config.startswith(("$", "@"))):
        return deepcopy(config)
    value = parser.get_parsed_content(id)
    if isinstance(value, Path | tuple):
        return str(value) if isinstance(value, Path) else list(value)
    if isinstance(value, str | int | float | list | None):
        return value
    if config.startswith("@"):
        return frozen_component(parser, config[1:])
    if "@" in config:
        raise InputError(f"{id} can't be written into the run's configs. Give it as a component, with `_target_`")
    return config


def as_literal(value: Any) -> Any:
    """A value that a config gives back unchanged. MONAI would run, look up or rewrite text with ``$@%#`` in it."""
    if isinstance(value, dict):
        return {key: as_literal(part) for key, part in value.items()}
    if isinstance(value, list):
        return [as_literal(part) for part in value]
    if isinstance(value, str) and re.search("[$@%#]", value):
        return f"$bytes.fromhex('{value.encode().hex()}').decode()"
    return value
