"""What the bundles' shared code needs to know about a job."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch

from monai_ssl_plugin.cases.case import Case, Cohort, Job
from monai_ssl_plugin.data.cache import CaseDataset
from monai_ssl_plugin.jobs.options import Options, TrainingOptions
from monai_ssl_plugin.report.page import Section


class Task(ABC):
    """A plan, with the ways to decode cases, score predictions and show them. A prediction is the inferer's array."""

    job: ClassVar[Job]
    options_type: ClassVar[type[TrainingOptions]]
    plan_type: ClassVar[Any]
    score_name: ClassVar[str]
    batch_size: ClassVar[int]
    """Cases predicted at a time."""
    resamples: ClassVar[int]
    """Of the bootstrap."""

    def __init__(self, plan: Any, options: Options) -> None:
        self.plan, self.options = self.plan_type.model_validate(plan), options

    @classmethod
    def select(cls, cohort: Cohort, options: Any) -> Cohort:
        """The cohort as the method sees it."""
        return cohort

    @classmethod
    @abstractmethod
    def make_plan(cls, cohort: Cohort, options: Any) -> Any: ...

    def dataset(self, cases: Sequence[Case]) -> CaseDataset:
        return CaseDataset(cases, self.plan, self.options.cache_dir)

    @abstractmethod
    def score(self, cases: Sequence[Case], predictions: Sequence[np.ndarray], intervals: bool = True) -> dict[str, Any]:
        """The metrics of one split."""

    def key_score(self, metrics: dict[str, Any]) -> float | None:
        """The one figure that chooses the checkpoint."""
        return metrics[self.score_name]

    def calibrate(self, cases: Sequence[Case], predictions: Sequence[np.ndarray]) -> None:  # noqa: B027
        """Complete the plan with what is chosen on val after training."""

    @abstractmethod
    def headline(self, metrics: dict[str, Any]) -> dict[str, tuple[float | None, list[float] | None]]:
        """The main figures of one split with their intervals, by title."""

    @abstractmethod
    def write_predictions(self, path: Path, cases: Sequence[Case], predictions: Sequence[np.ndarray]) -> None: ...

    @abstractmethod
    def sections(
        self,
        cases: Sequence[Case],
        predictions: Sequence[np.ndarray],
        metrics: dict[str, Any],
        network: torch.nn.Module,
    ) -> list[Section]:
        """The report's part about one split."""

    @abstractmethod
    def doubt(self, prediction: np.ndarray) -> float:
        """How much a label for this case would teach: the entropy of its prediction, in bits."""

    def export(self, cases: Sequence[Case], predictions: Sequence[np.ndarray], labeled: Sequence[Case]) -> None:  # noqa: B027
        """Write predictions in other tools' forms."""

    @abstractmethod
    def draw_labels(self, cases: Sequence[Case]) -> list[tuple[str, str]]:
        """Pictures of the cases with their labels, and captions."""

    @abstractmethod
    def network_format(self) -> tuple[list[int], int]:
        """The shape of one input, and the output's channels, for the bundle's metadata."""
