"""What the plans of the jobs that give a case its classes have in common."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from pydantic import BaseModel, Field

from monai_ssl_plugin.cases.case import Case
from monai_ssl_plugin.errors import InputError
from monai_ssl_plugin.metrics.calibration import Calibration


class ClassPlan(BaseModel):
    classes: list[str]
    flips: bool
    """Whether a mirrored image has the same label."""
    calibration: Calibration | None = None
    """Undoes the class weights, and after training is fitted on val."""
    member_calibrations: list[Calibration | None] = Field(default=[], repr=False)
    """An ensemble has these in place of its own."""
    thresholds: list[float] = []
    """For each class, of its calibrated probability: see ``decide``."""
    sensitivity_cuts: list[list[float]] = Field(default=[], repr=False)
    """With two classes or several labels: see ``sensitivity_cuts``."""

    def decoding(self, *others: str) -> dict[str, Any]:
        """For a cache's key: the fields that decoding may depend on, without the ``others``."""
        return self.model_dump(exclude={*ClassPlan.model_fields, *others})

    def truth(self, cases: Sequence[Case]) -> np.ndarray:
        """``(cases, classes)`` booleans."""
        for case in cases:
            if unknown := set(case.labels) - set(self.classes):
                raise InputError(f"case '{case.id}': the model has no class '{min(unknown)}'")
        return np.array([[name in case.labels for name in self.classes] for case in cases], bool).reshape(
            len(cases), -1
        )
