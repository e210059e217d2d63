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
from monai_ssl_plugin.progress import log
from monai_ssl_plugin.run.unusual import UNUSUAL, Typical, describe_batch


@dataclass(frozen=True)
class Model:
    """The parts of a run's inference config that make a prediction."""

    task: Task
    network: torch.nn.Module
    inferer: Inferer
    typical: Typical

    @torch.no_grad()
    def predict(self, case: Case) -> tuple[np.ndarray, str]:
        """The prediction, and what is unusual about the case."""
        task, dataset = self.task, self.task.dataset([case])
        images = dataset.collate([dataset[0]])["image"]

        def predict() -> list[np.ndarray]:
            return [self.inferer(images.to(task.options.device), self.network)[0].cpu().numpy()]

        (found,) = describe_batch(task, self.network, [case], images, predict)
        return found.prediction, self.typical.objection(found.traits, task.options.unusual_above)


class Ensemble:
    """Each model decodes a case by its own plan. Their predictions are merged in the terms of the first."""

    def __init__(self, models: Sequence[Model]) -> None:
        self.models, self.task = models, models[0].task.joined([model.task for model in models])

    def predict(self, case: Case) -> tuple[np.ndarray, str]:
        """A case is unusual if it is so to every model."""
        found, objections = zip(*(model.predict(case) for model in self.models), strict=True)
        predictions = [self.task.adopt(case, own, model.task) for own, model in zip(found, self.models, strict=True)]
        return self.task.merge(predictions) if len(predictions) > 1 else predictions[0], min(objections, key=len)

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
            prediction, objection = self.predict(case)
            answer = self.task.answer(case, prediction)
        if objection:
            log.warning(f"Case '{case.id}' is unlike the training data in its {objection.replace('|', ', ')}.")
        for row in answer if isinstance(answer, list) else [answer] if isinstance(answer, dict) else ():
            row[UNUSUAL] = objection
        return answer
