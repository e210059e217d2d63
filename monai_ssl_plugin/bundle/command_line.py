"""What we do for `python -m monai.bundle`, and for no other program: paths as typed, and errors in a line."""

import sys
import traceback
from types import TracebackType
from typing import Any

from monai_ssl_plugin.errors import InputError, causes

TRACEBACK_FRAMES = 6


def is_monai_command() -> bool:
    return getattr(getattr(sys.modules["__main__"], "__spec__", None), "name", None) == "monai.bundle.__main__"


def as_typed(key: str, value: Any) -> Any:
    """Fire reads ``2024_01`` as a number and cuts ``a#b`` short, which spoils paths."""
    from fire.parser import DefaultParseValue

    words = [part for word in sys.argv for part in (word.split("=", 1) if word.startswith("--") else [word])]
    if value is None or f"--{key}" not in words[:-1]:
        return value
    text = words[len(words) - words[::-1].index(f"--{key}")]
    return text if DefaultParseValue(text) == value and not text.startswith(("'", '"')) else value


def print_cause(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
    """MONAI's wrapping would bury the one line that a user needs."""
    chain = causes(error)
    known = next((cause for cause in chain if isinstance(cause, InputError | OSError)), None)
    if known is None:
        lines = "".join(traceback.format_exception(chain[-1], limit=-TRACEBACK_FRAMES, chain=False)).splitlines()
        print("\n".join(lines if len(lines) < 40 else [*lines[:30], "...", *lines[-8:]]), file=sys.stderr)
    else:
        print(f"Error: {known}", file=sys.stderr)
