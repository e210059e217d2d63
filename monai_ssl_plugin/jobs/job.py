"""What the registry knows of a job. All but its task can be used without importing torch."""

from collections.abc import Callable
from dataclasses import dataclass, fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

from monai_ssl_plugin.cases.layouts.source import Source
from monai_ssl_plugin.cases.reader import Reader
from monai_ssl_plugin.jobs.options import Options, TrainingOptions
from monai_ssl_plugin.shipped import BUNDLES_FOLDER

if TYPE_CHECKING:
    from monai_ssl_plugin.jobs.task import Task


@dataclass(frozen=True)
class Job:
    name: str
    bundle: str
    """Its folder in ``bundles/``."""
    reader: Reader
    training_options: type[TrainingOptions]
    prediction_options: type[Options]
    import_task: Callable[[], type[Task]]
    generate: Callable[[Path], None]
    """Writes the small data set that is used when none is given."""

    @property
    def folder(self) -> Path:
        return BUNDLES_FOLDER / self.bundle

    def task(self, plan: Any, options: Options) -> Task:
        return self.import_task()(self, plan, options)

    def source(self, path: Path, options: Options, labels: bool = True) -> Source:
        """The data, with those of the options that say how to read it."""
        return Source(path, labels, **options.model_dump(include={field.name for field in fields(Source)}))
