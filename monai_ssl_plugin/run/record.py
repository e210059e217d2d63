"""What a run folder remembers of its experiment."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from monai_ssl_plugin.errors import InputError
from monai_ssl_plugin.files import read_json, write_json
from monai_ssl_plugin.run.migrations import migrated_record

FORMAT_VERSION = 3
RECORD, CHECKPOINT = "state/run.json", "state/checkpoint.pt"
GENERATED_DATA = "eval/generated_data"


@dataclass
class Record:
    job: str
    plan: dict[str, Any]
    options: dict[str, Any] = field(default_factory=dict)
    """Fully resolved."""
    defaults: dict[str, Any] = field(default_factory=dict)
    """What the keys that were left out came to. They come to the same in a later release."""
    data: dict[str, str] = field(default_factory=dict)
    """Hashes that tell which part of a data set has changed."""
    composition: dict[str, Any] | None = None
    """The config's components, by id."""
    departures: dict[str, Any] | None = None
    """Those that differ from the bundle that was installed."""
    changes: list[str] = field(default_factory=list)
    """A sentence for each option that was changed in the middle of the run."""

    def write(self, folder: Path) -> None:
        write_json(folder / RECORD, {"format_version": FORMAT_VERSION, **asdict(self)})


def read_record(folder: Path) -> Record | None:
    if not (folder / RECORD).exists():
        return None
    content = read_json(folder / RECORD)
    check_format(version := content.pop("format_version"), folder)
    return Record(**(content if version == FORMAT_VERSION else migrated_record(content, version, folder)))


def begun_record(folder: Path) -> Record | None:
    """Until a run has saved a checkpoint, there is nothing to keep to."""
    return read_record(folder) if (folder / CHECKPOINT).exists() else None


def check_format(version: int, folder: Path) -> None:
    if version > FORMAT_VERSION:
        raise InputError(f"{folder} was written by a newer monai_ssl_plugin (format {version}). Upgrade to open it")
