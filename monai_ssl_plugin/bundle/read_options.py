"""From a config's top-level keys, and its presets for each size and method, to checked options."""

import sys
import traceback
from types import TracebackType
from typing import Any, TypeVar

import torch
from monai.bundle import ConfigParser
from pydantic import ValidationError

from monai_ssl_plugin import distributed
from monai_ssl_plugin.bundle.calling_config import calling_parser, refuse_unknown_overrides, typed_text
from monai_ssl_plugin.bundle.run_folder import stored_presets, stored_setting
from monai_ssl_plugin.errors import InputError, ProblemsError, nearest_name
from monai_ssl_plugin.jobs.options import Options, TrainingOptions

AnyOptions = TypeVar("AnyOptions", bound=Options)
TRACEBACK_FRAMES = 6
PATH_KEYS = ("bundle_root", "dataset_dir", "output_dir", "cache_dir", "unlabeled_dir", "start_from")


def read_options[AnyOptions: Options](
    kind: type[AnyOptions], parser: ConfigParser | None = None, typed: dict[str, str] | None = None
) -> AnyOptions:
    """A null key takes its value from ``methods``, else ``sizes``, else ``defaults``. ``typed`` overrides keys."""
    sys.excepthook = _print_cause
    parser = parser or calling_parser()
    refuse_unknown_overrides(parser)
    given = {key: parser.get_parsed_content(key) for key in kind.model_fields if key in parser}
    given |= {key: text for key in PATH_KEYS if key in given and (text := typed_text(key))}
    given |= typed or {}
    options = _validated(Options, given | {"test_views": 1})
    distributed.start(options.device)
    if issubclass(kind, TrainingOptions):
        if given["size"] == "auto":
            given["size"] = stored_setting(options.output_dir, "size") or _fitting_size(parser["sizes"], options.device)
        method, size = str(given["method"]), str(given["size"])
        presets = config_presets(parser.get(), method, size)
        given = {key: value for key, value in given.items() if value is not None or key not in presets}
        if (begun := stored_presets(options.output_dir, method, size)) is not None:
            # A later release may have other presets. A key that is newer than the run gets its default in `kind`.
            presets = {
                key: begun.get(key, new) for key, new in presets.items() if key in begun.keys() | kind.MAY_CHANGE
            }
        given = presets | given | {"presets": presets}
        given["cache_dir"] = options.cache_dir or options.output_dir / "cache"
    return _validated(kind, given)


def config_presets(config: dict[str, Any], method: str, size: str) -> dict[str, Any]:
    """The values that a config has for its null keys."""
    values = dict(config.get("defaults", {}))
    for key, name in (("size", size), ("method", method)):
        names = list(config[f"{key}s"])
        if name not in names:
            raise InputError(f"{key} must be one of {', '.join(names)}, got '{name}'.{nearest_name(name, names)}")
        values |= config[f"{key}s"][name]
    return values


def _fitting_size(sizes: dict[str, dict[str, Any]], device: torch.device) -> str:
    """The last size whose ``gpu_gib`` the device has free. A CPU gets ``small``."""
    free = torch.cuda.mem_get_info(device)[0] / 2**30 if device.type == "cuda" else 0
    least = min(distributed.gather(free))
    fitting = [name for name, size in sizes.items() if size.get("gpu_gib", float("inf")) <= least]
    return fitting[-1] if fitting else "small"


def _validated[AnyOptions: Options](kind: type[AnyOptions], values: dict[str, Any]) -> AnyOptions:
    try:
        return kind.model_validate(values)
    except ValidationError as error:
        problems = [
            (f"{e['loc'][0]} is {e['input']!r}: " if e["loc"] else "") + e["msg"].removeprefix("Value error, ")
            for e in error.errors()
        ]
        raise ProblemsError(problems) from None


def _print_cause(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
    """MONAI wraps an error in each component around it, which would bury the one line that a user needs."""
    chain = [error]
    while (cause := chain[-1].__cause__ or chain[-1].__context__) and cause not in chain:
        chain.append(cause)
    known = next((cause for cause in chain if isinstance(cause, InputError | OSError)), None)
    if known is None:
        lines = "".join(traceback.format_exception(chain[-1], limit=-TRACEBACK_FRAMES, chain=False)).splitlines()
        print("\n".join(lines if len(lines) < 40 else [*lines[:30], "...", *lines[-8:]]), file=sys.stderr)
    else:
        print(f"Error: {known}", file=sys.stderr)
