"""Training and predicting from Python."""

import logging
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from monai_ssl_plugin.bundle.trained_run import load_model
from monai_ssl_plugin.bundle.training import run_training
from monai_ssl_plugin.errors import InputError
from monai_ssl_plugin.files import read_json
from monai_ssl_plugin.jobs.options import Tag
from monai_ssl_plugin.jobs.registry import find_job
from monai_ssl_plugin.progress import log
from monai_ssl_plugin.run.predictor import Ensemble

__all__ = ["Predictor", "train"]

type Location = str | os.PathLike[str]


def train(name: str, dataset_dir: Location | None, output_dir: Location, **keys: Any) -> dict[str, Any]:
    """Run a bundle's training, as ``monai.bundle run`` does, and return what its metrics.json holds.

    Args:
        name: a bundle's name, its first word, or its job.
        dataset_dir: None is a small generated set.
        keys: as on the command line. Components too: ``**{"train#augment#noise": 0}``.
    """
    job, keys = find_job(name), keys | {"dataset_dir": dataset_dir, "output_dir": output_dir}
    # The parser would take a text that starts with $, @ or % for an expression.
    paths = {key: Path(keys[key]) for key in job.training_options.tagged(Tag.PATH) if keys.get(key) is not None}
    with _logging():
        run_training(job, keys | paths)
    return read_json(Path(output_dir, "eval/metrics.json"))


class Predictor:
    """Loads trained runs once, and predicts one case for each call, as their ``inference.json`` would.

    Args:
        runs: run folders or packed ``.zip`` files. Several are an ensemble: the mean of probabilities, or fused boxes.
        keys: those of ``inference.json``, such as ``test_views``.
    """

    def __init__(self, *runs: Location, device: Any = "auto", **keys: Any) -> None:
        if not runs:
            raise InputError("Predictor needs a run folder or a packed .zip")
        self._ensemble = Ensemble([load_model(Path(run), device=device, **keys) for run in runs])

    def __call__(self, image: Any = None, *, spacing: Sequence[float] | None = None, **images: Any) -> Any:
        """The case's row of predictions.csv as a dictionary; for detection, a list of them.

        Args:
            image: a path, a SimpleITK image, a picture as Pillow gives it, or a ``(z, y, x)`` volume.
            spacing: ``(x, y, z)`` in millimeters, for a volume that is an array.
            images: in place of ``image``: ``radiology`` and ``pathology``, or several channels by their names.
        """
        given = {name: value for name, value in {"image": image, **images}.items() if value is not None}
        if not given:
            raise InputError("give an image to predict")
        return self._ensemble.answer(given, spacing)


@contextmanager
def _logging() -> Iterator[None]:
    """For the call's time, the log has its lines, and shows them unless the program has set up logging itself."""
    level, handler = log.level, logging.NullHandler() if log.hasHandlers() else logging.StreamHandler()
    log.setLevel(level or logging.INFO)
    log.addHandler(handler)
    try:
        yield
    finally:
        log.removeHandler(handler)
        log.setLevel(level)
