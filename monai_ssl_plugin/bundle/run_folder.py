"""The run folder: one process at a time, and one experiment for good."""

import json
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from monai_ssl_plugin.cases.case import Case
from monai_ssl_plugin.data.cache import content_key
from monai_ssl_plugin.errors import InputError
from monai_ssl_plugin.files import write_json
from monai_ssl_plugin.progress import log
from monai_ssl_plugin.shipped import MODEL

FORMAT_VERSION = 2
GENERATED_DATA = "eval/generated_data"
RECORD = "state/run.json"


def _record(folder: Path) -> dict[str, Any]:
    """What an earlier command left. Until it has saved a checkpoint, there is nothing to keep to."""
    if not (folder / "state/checkpoint.pt").exists():
        return {}
    record = json.loads((folder / RECORD).read_text(encoding="utf-8"))
    check_format(record["format_version"], folder)
    return record


def check_format(version: int, folder: Path) -> None:
    if version > FORMAT_VERSION:
        raise InputError(f"{folder} was written by a newer monai_ssl_plugin (format {version}). Upgrade to open it")


def stored_setting(folder: Path, key: str) -> Any:
    return _record(folder).get("settings", {}).get(key)


def stored_presets(folder: Path, method: str, size: str) -> dict[str, Any] | None:
    """The values that a run of this method and size took for its null keys, if the folder holds one."""
    record = _record(folder)
    if record and (record["settings"]["method"], record["settings"]["size"]) == (method, size):
        return record.get("presets", record["settings"])  # format 1 has only the settings
    return None


def fingerprint(cohort: Sequence[Case]) -> dict[str, str]:
    """Hashes that tell which part of a data set has changed, and name no case."""

    def labels(case: Case) -> list:
        marks = [
            [m.centers.round(2).tolist(), m.sizes.round(2).tolist(), list(m.labels)]
            for m in (case.lesions, case.excluded)
        ]
        return [case.labeled, case.labels, marks]

    return {
        "images": content_key([case.digests for case in cohort]),
        "labels": content_key([labels(case) for case in cohort]),
        "splits": content_key([case.split for case in cohort]),
    }


class RunFolder:
    """Holds the folder's lock until ``close``."""

    def __init__(self, path: Path) -> None:
        self.path = path
        if (path / "configs").exists() and not (path / RECORD).exists():
            raise InputError(f"output_dir {path} holds a bundle that training would overwrite. Choose another folder")
        (path / "state").mkdir(parents=True, exist_ok=True)
        self._lock = FileLock(path / "state/lock", timeout=0)
        try:
            self._lock.acquire()
        except Timeout:
            raise InputError(f"output_dir {path} is in use by another process") from None
        self._log_file: logging.Handler | None = None

    def stored_plan(self, settings: dict[str, Any], data: dict[str, str]) -> dict[str, Any] | None:
        """The plan of the run that is being resumed, if any. Another experiment on the same folder is refused."""
        record = _record(self.path)
        if not record:
            if (self.path / MODEL).exists():
                raise InputError(f"{self.path} holds a model but no checkpoint to resume. Choose another output_dir")
            return None
        # A key that the record lacks is newer than the run, and its default keeps the old behavior.
        old = record["settings"]
        changes = [
            f"{key} was {old[key]}, and is now {new}" for key, new in settings.items() if old.get(key, new) != new
        ]
        changes += [f"the data set's {part} changed" for part, key in data.items() if record["data"][part] != key]
        if changes:
            raise InputError(f"{self.path} holds another run: {'; '.join(changes[:4])}. Choose another output_dir")
        return record["plan"]

    def begin(
        self, settings: dict[str, Any], presets: dict[str, Any], data: dict[str, str], plan: dict[str, Any]
    ) -> None:
        record = {"settings": settings, "presets": presets, "data": data, "plan": plan}
        write_json(self.path / RECORD, {"format_version": FORMAT_VERSION, **record})
        for folder in ("state", "models", "configs", "eval"):
            for leftover in (self.path / folder).glob(".partial-*"):
                leftover.unlink()
        (self.path / "eval").mkdir(exist_ok=True)
        self._log_file = logging.FileHandler(self.path / "eval/train.log", encoding="utf-8")
        self._log_file.setFormatter(logging.Formatter("%(asctime)s %(message)s"))
        log.addHandler(self._log_file)

    def close(self) -> None:
        if self._log_file:
            log.removeHandler(self._log_file)
            self._log_file.close()
        self._lock.release()
