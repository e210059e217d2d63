"""What the shared code needs a job to do."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import torch

from monai_ssl_plugin.cases.case import Case, Cohort
from monai_ssl_plugin.data.cache import CaseDataset
from monai_ssl_plugin.errors import InputError
from monai_ssl_plugin.jobs.job import Job
from monai_ssl_plugin.report.page import Section
lazy from monai_ssl_plugin.inferers.traits import last_layer

type Figures = dict[str, tuple[float | None, list[float] | None]]


class Exports:
    """What inference writes for other tools, a case at a time."""

    def begin(self, is_reused: bool) -> None:
        """Refuse an output folder that can't be used. If an earlier inference wrote there, remove its exports."""

    def set_aside(self, case: Case) -> None:
        """Before ``add``: the case is unlike the training data, so its prediction may not become a label."""

    def add(self, case: Case, prediction: np.ndarray) -> None: ...

    def finish(self) -> None: ...


class Task(ABC):
    """A plan, with the ways to decode cases, score predictions and show them. A prediction is the inferer's array."""

    plan_type: ClassVar[Any]
    score_name: ClassVar[str]
    batch_size: ClassVar[int]
    """Cases predicted at a time."""
    resamples: ClassVar[int]
    """Of the bootstrap."""
    glossary: ClassVar[dict[str, str]] = {}
    """A plain line for each score and term in the job's reports."""
    draws_from_exports: ClassVar[bool] = False
    """``draw_prediction`` reads what inference has written, since predictions are too large to keep."""

    def __init__(self, job: Job, plan: Any, options: Any) -> None:
        self.job, self.plan, self.options = job, self.plan_type.model_validate(plan), options
        self.is_scored = True
        """False where predictions are only delivered, so that what only a score needs can be left out."""

    # Planning and decoding

    @classmethod
    def select(cls, cohort: Cohort, options: Any) -> Cohort:
        """The cohort as the method sees it."""
        return cohort

    @classmethod
    @abstractmethod
    def make_plan(cls, cohort: Cohort, options: Any) -> Any: ...

    @property
    def shown_plan(self) -> dict[str, Any]:
        """The plan for people to read, without the fields that have ``repr=False``."""
        fields = self.plan_type.model_fields
        return {key: value for key, value in self.plan.model_dump(mode="json").items() if fields[key].repr}

    def conform(self, cases: Sequence[Case]) -> None:  # noqa: B027
        """Put the cases' labels into the terms of a plan that was made from other data."""

    def case_of(self, images: dict[str, Path]) -> Case:
        """A case to predict, from its images by their columns in cases.csv."""
        return Case("", {name.casefold().removeprefix("image_"): images[name] for name in sorted(images)})

    def dataset(self, cases: Sequence[Case]) -> CaseDataset:
        return CaseDataset(cases, self.plan, self.options.cache_dir)

    @abstractmethod
    def network_format(self) -> tuple[list[int], list[str], list[str]]:
        """For the bundle's metadata: an input's spatial shape, and the names of the input and output channels."""

    # Scoring

    @abstractmethod
    def score(self, cases: Sequence[Case], predictions: Sequence[np.ndarray], intervals: bool = True) -> dict[str, Any]:
        """The metrics of one split."""

    def key_score(self, metrics: dict[str, Any]) -> float | None:
        """The one figure that chooses the checkpoint."""
        return metrics[self.score_name]

    def calibrate(self, cases: Sequence[Case], predictions: Sequence[np.ndarray]) -> None:  # noqa: B027
        """Complete the plan with what is chosen on val after training."""

    @abstractmethod
    def headline(self, metrics: dict[str, Any]) -> Figures:
        """The main figures of one split with their intervals, by title."""

    # Delivering

    @property
    @abstractmethod
    def columns(self) -> list[str]:
        """Of predictions.csv."""

    @abstractmethod
    def rows(self, case: Case, prediction: np.ndarray) -> list[list[Any]]:
        """The case's rows of predictions.csv."""

    @property
    def scored_columns(self) -> list[str]:
        """Of ``eval/predictions_*.csv``."""
        return self.columns

    def scored_rows(self, case: Case, prediction: np.ndarray) -> list[list[Any]]:
        """A labeled case's rows there."""
        return self.rows(case, prediction)

    def answer(self, case: Case, prediction: np.ndarray) -> Any:
        """What ``Predictor`` returns."""
        return dict(zip(self.columns, self.rows(case, prediction)[0], strict=True))

    @abstractmethod
    def doubt(self, prediction: np.ndarray) -> float:
        """How much a label for this case would teach: the entropy of its prediction, in bits."""

    @property
    def exports_labels(self) -> bool:
        """Whether inference reads the data's labels, to export them beside predictions of the unlabeled cases."""
        return False

    def exports(self, cases: Sequence[Case], labeled: Sequence[Case]) -> Exports:
        return Exports()

    # Telling a usual case from an unusual one

    def image_parts(self, images: torch.Tensor) -> dict[str, torch.Tensor]:
        """A batch's images, by modality if a case may lack one."""
        return {"image": images}

    def feature_layers(self, network: torch.nn.Module) -> dict[str, torch.nn.Module]:
        """The modules whose input describes a case, likewise."""
        return {"image": layer} if (layer := last_layer(network)) else {}

    def findings(self, case: Case, prediction: np.ndarray) -> list[float]:
        """Their count and size, on log scales, whatever the voxel size."""
        return []

    # Ensembles

    def joined(self, members: Sequence[Self]) -> Self:
        """The task that delivers the merged predictions of this one and the other members."""
        for member in members:
            if member.job is not self.job or member.plan.classes != self.plan.classes:
                kinds = (f"{task.job.name} of {', '.join(task.plan.classes)}" for task in (self, member))
                raise InputError(f"these runs can't be averaged: one is {', and another is '.join(kinds)}")
        return self

    def pooled(self, owners: dict[Case, Self]) -> Self:
        """The task that scores and delivers each case as the fold that predicted it would."""
        return self

    def adopt(self, case: Case, prediction: np.ndarray, member: Self) -> np.ndarray:
        """A member's prediction, in this task's terms."""
        return prediction

    def merge(self, predictions: Sequence[np.ndarray]) -> np.ndarray:
        return np.mean(predictions, axis=0)

    # Showing

    def plan_in_words(self) -> dict[str, str]:
        return {key: str(value) for key, value in self.shown_plan.items()}

    def draw_prediction(self, case: Case, prediction: Any) -> list[tuple[str, str]]:
        """Pictures of a new case with its findings, and captions."""
        return []

    @abstractmethod
    def sections(
        self,
        cases: Sequence[Case],
        predictions: Sequence[np.ndarray],
        metrics: dict[str, Any],
        network: torch.nn.Module | None,
    ) -> list[Section]:
        """The report's part about one split. There is no ``network`` if several made the predictions."""

    @abstractmethod
    def draw_labels(self, cases: Sequence[Case]) -> list[tuple[str, str]]:
        """Pictures of the cases with their labels, and captions."""
