"""A case's id as the name of a file."""

import hashlib
import re

MAX_BYTES = 200
UNSAFE = re.compile(r'[\x00-\x1f/\\:*?"<>|]|^[.\s]|\s$')


def file_stem(name: str) -> str:
    """The name itself, if any system can hold it in one folder. Otherwise a readable part of it, and its hash."""
    if name and not UNSAFE.search(name) and len(name.encode()) <= MAX_BYTES:
        return name
    readable = UNSAFE.sub("_", name).encode()[: MAX_BYTES - 10].decode(errors="ignore")
    return f"{readable}-{hashlib.sha256(name.encode()).hexdigest()[:8]}"
