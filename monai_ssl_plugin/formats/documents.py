"""Reading a user's JSON, YAML and pickle files. None of them can run code."""

import json
import pickle
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from monai_ssl_plugin.errors import InputError

# What a pickle of plain containers and NumPy arrays refers to, under NumPy 1's names and NumPy 2's.
_ARRAY, _SCALAR = np.empty(0).__reduce__()[0], np.str_().__reduce__()[0]
_FROM_BUFFER = np.empty(0).__reduce_ex__(5)[0]
PLAIN_DATA = {"collections.OrderedDict": OrderedDict, "numpy.ndarray": np.ndarray, "numpy.dtype": np.dtype} | {
    f"numpy.{core}.{name}": function
    for core in ("core", "_core")
    for name, function in [
        ("multiarray._reconstruct", _ARRAY),
        ("multiarray.scalar", _SCALAR),
        ("numeric._frombuffer", _FROM_BUFFER),
    ]
}


class _DataUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if f"{module}.{name}" not in PLAIN_DATA:
            raise pickle.UnpicklingError(f"it would run {module}.{name}, and only plain data is read")
        return PLAIN_DATA[f"{module}.{name}"]


def read_document(path: Path) -> Any:
    try:
        if path.suffix == ".pkl":
            with path.open("rb") as file:
                return _DataUnpickler(file).load()
        text = path.read_text(encoding="utf-8-sig")
        return json.loads(text) if path.suffix.lower() == ".json" else yaml.safe_load(text)
    except (OSError, ValueError, EOFError, yaml.YAMLError, pickle.UnpicklingError) as error:
        raise InputError(f"{path.name} can't be read: {' '.join(str(error).split())[:160]}") from error


@contextmanager
def expecting(path: Path, form: str) -> Iterator[None]:
    """While a document is taken apart, a missing key or a value of the wrong kind is the file's fault."""
    try:
        yield
    except InputError:
        raise
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error)[:160]
        raise InputError(f"{path.name} is not {form}: {cause}") from error
