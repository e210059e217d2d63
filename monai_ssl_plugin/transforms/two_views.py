"""Two independent random views of one case, for a student and its teacher."""

from collections.abc import Callable, Hashable, Mapping
from copy import deepcopy
from typing import Any, Self

import numpy as np
from monai.config import KeysCollection
from monai.transforms import MapTransform, Randomizable, Transform


class TwoViews(Randomizable, Transform):
    """Calls one random transform twice. Two equal ``Compose`` objects would draw alike after ``set_determinism``.

    Args:
        transform: makes the first view, and the second unless ``second`` is given.
        second: another transform for the second view, such as a weaker one for the teacher.

    Example:
        >>> student_view, teacher_view = TwoViews(RandBatchIntensity())(torch.rand(2, 1, 8, 8))
    """

    def __init__(self, transform: Callable, second: Callable | None = None) -> None:
        self.transforms = (transform, second or transform)
        self.set_random_state(self.R.randint(2**31))

    def __call__(self, data: Any) -> tuple[Any, Any]:
        # The copy is for transforms that work in place.
        return self.transforms[0](deepcopy(data)), self.transforms[1](deepcopy(data))

    def set_random_state(self, seed: int | None = None, state: np.random.RandomState | None = None) -> Self:
        super().set_random_state(seed, state)
        for transform in self.transforms:
            if isinstance(transform, Randomizable):
                transform.set_random_state(self.R.randint(2**31))
        return self


class TwoViewsd(Randomizable, MapTransform):
    """Dictionary form of ``TwoViews``, around dictionary transforms.

    The result is the first view. The second view of each of ``keys`` is added under its name plus ``suffix``.
    """

    def __init__(
        self,
        keys: KeysCollection,
        transform: Callable,
        second: Callable | None = None,
        suffix: str = "_teacher",
        allow_missing_keys: bool = False,
    ) -> None:
        MapTransform.__init__(self, keys, allow_missing_keys)
        self.views, self.suffix = TwoViews(transform, second), suffix

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        first, second = self.views(dict(data))
        return first | {f"{key}{self.suffix}": second[key] for key in self.key_iterator(second)}

    def set_random_state(self, seed: int | None = None, state: np.random.RandomState | None = None) -> Self:
        super().set_random_state(seed, state)
        self.views.set_random_state(state=self.R)
        return self
