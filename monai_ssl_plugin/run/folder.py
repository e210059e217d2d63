"""The run folder: one process at a time, and no file of the user's overwritten."""

import logging
from pathlib import Path
from types import TracebackType
from typing import Self

from filelock import FileLock, Timeout

from monai_ssl_plugin.errors import InputError
from monai_ssl_plugin.progress import log
from monai_ssl_plugin.run.record import GENERATED_DATA, RECORD
from monai_ssl_plugin.shipped import BUNDLE_FILES, TYPICAL


class RunFolder:
    """Holds the folder's lock until ``close``."""

    def __init__(self, path: Path) -> None:
        self.path = path
        if not (path / RECORD).exists():
            results = [file for file in path.glob("eval/*") if file != path / GENERATED_DATA]
            for file in [*(path / name for name in (*BUNDLE_FILES, TYPICAL)), *path.glob("state/*.pt"), *results]:
                if file.exists():
                    name = file.relative_to(path).as_posix()
                    raise InputError(
                        f"output_dir {path} holds {name}, which a run may overwrite. Choose another folder"
                    )
        (path / "state").mkdir(parents=True, exist_ok=True)
        self._lock = FileLock(path / "state/lock", timeout=0)
        try:
            self._lock.acquire()
        except Timeout:
            raise InputError(f"output_dir {path} is in use by another process") from None
        self._log_file: logging.Handler | None = None

    def begin(self) -> None:
        """Clear away what a killed process left, and start the log."""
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

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        self.close()
