"""Telling the DICOM files that we wrote from a user's, by a hash in the preamble, which readers pass over."""

import hashlib
import unicodedata
from pathlib import Path

from monai_ssl_plugin.files import atomic

PREAMBLE_BYTES = 128
SEAL = b"monai_ssl_plugin "


def write_sealed(path: Path, content: bytes) -> None:
    body = content[PREAMBLE_BYTES:]
    with atomic(path) as partial:
        partial.write_bytes(_preamble(path, body) + body)


def is_sealed(path: Path) -> bool:
    """Is the file as we wrote it, and under the name that we gave it?"""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        preamble = file.read(PREAMBLE_BYTES)
        return preamble.startswith(SEAL) and preamble == _preamble(path, file.read())


def _preamble(path: Path, body: bytes) -> bytes:
    digest = hashlib.sha256(unicodedata.normalize("NFC", path.name).encode(errors="replace"))
    digest.update(body)
    return (SEAL + digest.hexdigest().encode()).ljust(PREAMBLE_BYTES, b"\0")
