"""What the plans of the jobs that give a case its classes have in common."""

from collections.abc import Sequence

import numpy as np
from pydantic import BaseModel

from monai_ssl_plugin.cases.case import Case
from monai_ssl_plugin.errors import InputError


class ClassPlan(BaseModel):
    classes: list[str]
    flips: bool
    """Whether a mirrored image has the same label."""

    def truth(self, cases: Sequence[Case]) -> np.ndarray:
        """``(cases, classes)`` booleans."""
        for case in cases:
            if unknown := set(case.labels) - set(self.classes):
                raise InputError(f"case '{case.id}': the model has no class '{min(unknown)}'")
        return np.array([[name in case.labels for name in self.classes] for case in cases], bool).reshape(
            len(cases), -1
        )
