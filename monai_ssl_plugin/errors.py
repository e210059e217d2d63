"""Errors that a user can act on. Commands print them without a traceback."""

import re
from collections.abc import Sequence
from difflib import get_close_matches
from importlib import import_module
from types import ModuleType

MAX_LISTED = 20


class InputError(ValueError):
    """The data, an option or the run folder can't be used as given."""


def refuse(problems: Sequence[str]) -> None:
    """Raise one error for all the problems, if there are any."""
    if problems:
        raise ProblemsError(list(problems))


class ProblemsError(InputError):
    """Several problems found in one pass. The message is short; ``problems`` has them all."""

    def __init__(self, problems: list[str]) -> None:
        super().__init__(problems)
        self.problems = problems

    def __str__(self) -> str:
        count = len(self.problems)
        if count == 1:
            return self.problems[0]
        shown = f", the first {MAX_LISTED} shown (`monai-ssl check` lists all)" if count > MAX_LISTED else ""
        return "\n  ".join([f"{count} problems{shown}:", *self.problems[:MAX_LISTED]])


def as_cause(error: Exception) -> str:
    """Why one case failed, in a line."""
    if isinstance(error, InputError):
        return str(error)
    if is_out_of_memory(error):
        return "it needs more memory than is free"
    return f"{type(error).__name__}: {' '.join(str(error).split())[:200]}"


def is_out_of_memory(error: BaseException) -> bool:
    """torch and ITK raise a RuntimeError, whose words depend on the device."""
    words = "out of memory|allocate memory|not enough memory|bad_alloc"
    return isinstance(error, MemoryError) or (isinstance(error, RuntimeError) and bool(re.search(words, str(error))))


def causes(error: BaseException) -> list[BaseException]:
    """The error, and those behind it. MONAI wraps one in another for each component around it."""
    chain = [error]
    while (cause := chain[-1].__cause__ or chain[-1].__context__) and cause not in chain:
        chain.append(cause)
    return chain


def nearest_name(name: str, known: Sequence[str]) -> str:
    """The end of a message about a mistyped name."""
    return "".join(f" Did you mean '{match}'?" for match in get_close_matches(name, known, n=1, cutoff=0.4))


def require_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return import_module(module)
    except ImportError as error:
        raise InputError(f'{module} is not installed. Run: pip install "monai_ssl_plugin[{extra}]"') from error
