"""Predicting one case at a time, with one model or several."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from monai.inferers import Inferer

from monai_ssl_plugin.cases.case import Case
from monai_ssl_plugin.errors import InputError
from monai_ssl_plugin.formats.images import image_name
from monai_ssl_plugin.formats.in_memory import as_file
from monai_ssl_plugin.jobs.task import Task


@dataclass(frozen=True)
class Model:
    """The parts of a run's inference config that make a prediction."""

    task: Task
    network: torch.nn.Module
    inferer: Inferer

    @torch.no_grad()
    def predict(self, case: Case) -> np.ndarray:
        dataset = self.task.dataset([case])
        images = dataset.collate([dataset[0]])["image"].to(self.task.options.device)
        return self.inferer(images, self.network)[0].cpu().numpy()


class Ensemble:
    """Each model decodes a case by its own plan. Their predictions are merged in the terms of the first."""

    def __init__(self, models: Sequence[Model]) -> None:
        self.models, self.task = models, models[0].task.joined([model.task for model in models])

    def predict(self, case: Case) -> np.ndarray:
        predictions = [self.task.adopt(case, model.predict(case), model.task) for model in self.models]
        return self.task.merge(predictions) if len(predictions) > 1 else predictions[0]

    def answer(self, images: Mapping[str, Any], spacing: Sequence[float] | None = None) -> Any:
        """
        Args:
            images: by their column in cases.csv.
        """
        with TemporaryDirectory() as scratch:
            paths = {name: as_file(image, Path(scratch, name), spacing) for name, image in images.items()}
            case = self.task.case_of(paths)
            case.id = image_name(case.path)
            for cause in self.task.job.reader.inspect([case]).values():
                raise InputError(f"case '{case.id}': {cause}")
            return self.task.answer(case, self.predict(case))
