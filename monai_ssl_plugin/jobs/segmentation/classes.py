"""From a mask's values to the network's outputs, and back."""

from collections import Counter
from collections.abc import Sequence
from typing import Self

import numpy as np
from pydantic import BaseModel

from monai_ssl_plugin.cases.case import Case, are_numbers
from monai_ssl_plugin.cases.label_maps import MAX_CLASSES, label_map
from monai_ssl_plugin.errors import InputError


class MaskClasses(BaseModel):
    """The network has an output for the background and for each value. A class is a value, or a region of several."""

    classes: list[str]
    members: list[list[int]]
    """Each class's values."""

    @classmethod
    def of(cls, cases: Sequence[Case]) -> Self:
        """By the legend that most of the labeled cases have."""
        if not any(case.labels for case in cases):
            raise InputError("every labeled training case has an empty mask")
        ((names, _),) = Counter(tuple(case.legend.names or ()) for case in cases if case.legend).most_common(1)
        classes = cls(classes=[name for name, _ in names], members=[list(values) for _, values in names])
        if len(classes.values) > MAX_CLASSES:
            raise InputError(f"the data set names {len(classes.values)} values, above the limit of {MAX_CLASSES}")
        return classes

    @property
    def values(self) -> list[int]:
        return sorted({value for values in self.members for value in values})

    @property
    def outputs(self) -> list[list[int]]:
        """Each class's outputs."""
        return [[self.values.index(value) + 1 for value in values] for values in self.members]

    @property
    def value_names(self) -> list[str]:
        """A value that only regions have is called by its number."""
        own = {values[0]: name for name, values in zip(self.classes, self.members, strict=True) if len(values) == 1}
        return [own.get(value, str(value)) for value in self.values]

    def outputs_of(self, case: Case) -> dict[int, int]:
        """For the values of the case's own legend. Names decide, and numbers only where one side has no name."""
        legend = case.legend.names or () if case.legend else ()
        known = {name.casefold(): output for output, name in enumerate(self.value_names, 1)}
        names = {value: str(value) for _, values in legend for value in values}
        names |= {values[0]: name for name, values in legend if len(values) == 1}
        outputs = {}
        for value, name in names.items():
            if name.casefold() in known:
                outputs[value] = known[name.casefold()]
            elif len(names) == len(known) == 1 and any(are_numbers([text]) for text in (name, *known)):
                outputs[value] = 1
            elif value in self.values and (are_numbers([name]) or str(value) in known):
                outputs[value] = self.values.index(value) + 1
        return outputs

    def truth(self, case: Case) -> np.ndarray:
        """The case's mask as outputs, on its image's own grid."""
        return label_map(case, self.outputs_of(case))

    def as_values(self, labels: np.ndarray) -> np.ndarray:
        return _renumbered(labels, range(1, len(self.values) + 1), self.values)

    def as_outputs(self, values: np.ndarray) -> np.ndarray:
        return _renumbered(values, self.values, range(1, len(self.values) + 1))


def _renumbered(labels: np.ndarray, old: Sequence[int], new: Sequence[int]) -> np.ndarray:
    if list(old) == list(new):
        return labels
    result = np.zeros(labels.shape, np.min_scalar_type(max(new)))
    for before, after in zip(old, new, strict=True):
        result[labels == before] = after
    return result
