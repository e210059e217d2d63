"""Decoded cases on disk, as arrays that can be memory-mapped."""

import hashlib
import json
from collections.abc import Callable, Sequence
from math import prod
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import torch

from monai_ssl_plugin import distributed
from monai_ssl_plugin.cases.case import Case
from monai_ssl_plugin.cases.checks import describe
from monai_ssl_plugin.errors import InputError, refuse
from monai_ssl_plugin.files import atomic
from monai_ssl_plugin.formats import pictures
from monai_ssl_plugin.formats.images import read_image
from monai_ssl_plugin.progress import attempt_all

# Raise this whenever a decoder's result changes, so that shared caches are rebuilt.
DECODER_VERSION = 2
# A picture with so few pixels is decoded as fast as a cached one is opened.
FEW_PIXELS = 96 * 96


class Decoder(Protocol):
    def decode(self, case: Case) -> np.ndarray: ...

    def cache_key(self, case: Case) -> Any:
        """Everything that ``decode``'s result depends on."""


def content_key(content: Any) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:32]


def cached_array(folder: Path, key: Any, build: Callable[[], np.ndarray]) -> np.ndarray:
    name = content_key([DECODER_VERSION, key])
    path = folder / name[:2] / f"{name}.npy"
    try:
        return np.load(path, mmap_mode="r")
    except FileNotFoundError, ValueError, EOFError:  # absent, or cut short by a power failure
        array = build()
        with atomic(path, durable=False) as partial:
            np.save(partial, array)
        return array


def _is_small(case: Case) -> bool:
    return (
        bool(case.headers)
        and case.mask is None
        and all(header.grid is None and prod(header.shape) <= FEW_PIXELS for header in case.headers.values())
        and all(path.name.lower().endswith(pictures.SUFFIXES) for path in case.images.values())
    )


class CaseDataset(torch.utils.data.Dataset):
    """Cases as a decoder gives them. With a ``cache_dir``, all but small pictures are decoded once."""

    def __init__(self, cases: Sequence[Case], decoder: Decoder, cache_dir: Path | None = None) -> None:
        self.cases, self.decoder, self.cache_dir = list(cases), decoder, cache_dir

    def __len__(self) -> int:
        return len(self.cases)

    def __getitem__(self, index: int) -> dict[str, Any]:
        return {"image": torch.from_numpy(np.array(self.array(index)))}

    @staticmethod
    def collate(items: Sequence[dict[str, Any]]) -> dict[str, Any]:
        return torch.utils.data.default_collate(list(items))

    def array(self, index: int) -> np.ndarray:
        case = self.cases[index]
        if self.cache_dir is None or _is_small(case):
            return self.decoder.decode(case)
        return cached_array(self.cache_dir, self.decoder.cache_key(case), lambda: self.decoder.decode(case))

    def failures(self) -> dict[str, str]:
        """Decode every case that isn't cached yet, each on one rank only. Returns the cause for each that fails."""
        share = range(distributed.rank(), len(self), distributed.world_size())
        decoded: set[tuple] = set()

        def try_out(index: int) -> None:
            case = self.cases[index]
            kind = tuple((name, header.shape, header.channels) for name, header in case.headers.items())
            if _is_small(case) and kind in decoded:
                # Only its pixels can be at fault.
                for path in case.images.values():
                    read_image(path)
            else:
                self.array(index)
                decoded.add(kind)

        outcomes = attempt_all(try_out, share, "Caching", threads=2)
        own = {self.cases[i].id: str(o) for i, o in zip(share, outcomes, strict=True) if isinstance(o, InputError)}
        return {name: cause for part in distributed.gather(own) for name, cause in part.items()}

    def fill_cache(self) -> None:
        refuse(describe(self.failures()))
