"""Images that are rows of an array in an .npz file. Row 7 of ``train_images`` is ``FILE.npz/train_images/7``."""

import os
import threading
from functools import lru_cache
from pathlib import Path
from zipfile import ZipFile

import numpy as np

from monai_ssl_plugin.errors import InputError
from monai_ssl_plugin.formats.guards import filled, reading

MAX_BYTES = 32 * 2**30
_loading = threading.Lock()


def is_array_row(path: Path) -> bool:
    return os.path.dirname(os.path.dirname(path)).lower().endswith(".npz")


def read_arrays(path: Path) -> dict[str, np.ndarray]:
    """The last file read stays in memory, since a compressed array can only be read whole."""
    with _loading:
        return _load(path, path.stat().st_mtime_ns)


def read_row(path: Path) -> np.ndarray:
    """Channel-first. A last axis of 3 is color."""
    with reading(path.parent.parent):
        row = filled(read_arrays(path.parent.parent)[path.parent.name][int(path.name)])
    return np.moveaxis(row, -1, 0) if row.ndim > 2 and row.shape[-1] in (1, 3) else row[None]


@lru_cache(maxsize=1)
def _load(path: Path, modified: int) -> dict[str, np.ndarray]:
    with reading(path):
        with ZipFile(path) as archive:
            size = sum(member.file_size for member in archive.infolist())
        if size <= MAX_BYTES:
            with np.load(path, allow_pickle=False) as arrays:
                return dict(arrays)
    raise InputError(f"{path.name} unpacks to more than the limit of {MAX_BYTES // 2**30} GB")
