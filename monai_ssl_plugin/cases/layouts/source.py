"""What a layout's reader is given, and where it leaves the problems that it finds."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path, PureWindowsPath

from monai_ssl_plugin.cases.case import Job
from monai_ssl_plugin.errors import InputError


@dataclass
class Source:
    path: Path
    """``dataset_dir``: a folder, or one file."""
    job: Job
    labels: bool = True
    """False in inference, which reads no label."""
    problems: list[str] = field(default_factory=list)

    @property
    def folder(self) -> Path:
        return self.path if self.path.is_dir() else self.path.parent

    def resolve(self, text: str) -> Path:
        """A path as a table gives it, perhaps with Windows separators."""
        return self.folder / (PureWindowsPath(text).as_posix() if "\\" in text else text)

    @contextmanager
    def noting(self, case: str) -> Iterator[None]:
        """Note a case's problem and go on, so that one pass finds them all."""
        try:
            yield
        except InputError as error:
            self.problems.append(f"case '{case}': {error}" if case else str(error))
