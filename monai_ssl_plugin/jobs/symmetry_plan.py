"""Which turns and mirrorings keep the labels, worked out from where the classes lie."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import combinations
from typing import Literal, NamedTuple

import numpy as np

from monai_ssl_plugin.geometry.symmetry import symmetries

type Positions = Mapping[str, np.ndarray]
"""One case's ``(N, dims)`` points of each class, from the image's center, in millimeters or pixels."""

AXIS_NAMES = {2: ("vertical", "horizontal"), 3: ("head-foot", "front-back", "left-right")}
# A side is fixed if the mean offset is this many deviations from 0.
DEVIATIONS = 2
# One case shows no deviation. Until others do, it is taken as this share of the offset's length.
ASSUMED_DEVIATION = 0.15
# A lesion lies somewhere, so a class's place in the image means nothing until it has been seen this often.
MIN_PLACES = 5


class SymmetryPlan(NamedTuple):
    indices: list[int]
    """Into ``symmetries(dims)``. They form a group, and the first is the identity."""
    reason: str
    """A sentence for the log and the report."""


def plan_symmetries(
    choice: Literal["auto", "all", "none"], cases: Sequence[Positions], dims: int, unlike_axes: Collection[int] = ()
) -> SymmetryPlan:
    """``auto`` neither mirrors nor moves an axis along which a class keeps to one side of another, or of the image.

    One case can't tell a rule from chance. Classes that lie apart in it are taken to do so always, since a symmetry
    too few only costs some augmentation, and one too many teaches wrong labels.

    Args:
        cases: the labeled cases, with upright axes. Points are lesions' centers, or a sample of a mask's voxels.
        unlike_axes: those that ``auto`` may mirror but not exchange with another, as across thick slices.

    Example:
        >>> kidneys = {"left": np.array([[4, 30, 70]]), "right": np.array([[-4, 32, -70]])}
        >>> plan_symmetries("auto", [kidneys], 3).reason
        "Using 8 of the 48 symmetries: 'left' keeps to one side of 'right' along the left-right axis."
    """
    group, names = symmetries(dims), AXIS_NAMES[dims]
    if choice != "auto":
        indices = list(range(len(group))) if choice == "all" else [0]
        return SymmetryPlan(indices, f"Using {len(indices)} of the {len(group)} symmetries: `symmetries` is {choice}.")
    cases = [{name: np.asarray(points, float) for name, points in case.items() if len(points)} for case in cases]
    sided: dict[int, str] = {}
    for claim, axes in _sides(cases):
        sided = dict.fromkeys(np.flatnonzero(axes).tolist(), claim) | sided
    indices = [
        index
        for index, turn in enumerate(group)
        if all(turn.order[axis] == axis for axis in (*sided, *unlike_axes)) and not any(turn.flips[a] for a in sided)
    ]
    causes = [
        f"{claim} along the {' and the '.join(names[axis] for axis in sorted(sided) if sided[axis] == claim)} axis"
        for claim in dict.fromkeys(sided.values())
    ]
    causes += [f"the {names[axis]} axis has another resolution" for axis in unlike_axes if axis not in sided]
    cause = "; ".join(causes) or "no class keeps to one side"
    return SymmetryPlan(indices, f"Using {len(indices)} of the {len(group)} symmetries: {cause}.")


def _sides(cases: Sequence[Positions]) -> Iterator[tuple[str, np.ndarray]]:
    """Claims about the classes, each with a mask of the axes along which it holds."""
    classes = sorted({name for case in cases for name in case})
    for first, second in combinations(classes, 2):
        if pairs := [(case[first], case[second]) for case in cases if first in case and second in case]:
            offsets = np.array([a.mean(0) - b.mean(0) for a, b in pairs])
            spread = np.sqrt(np.mean([(a.var(0) + b.var(0)) / 2 for a, b in pairs], axis=0))
            yield f"'{first}' keeps to one side of '{second}'", _is_steady(offsets, spread)
    for name in classes:
        if len(places := [case[name] for case in cases if name in case]) >= MIN_PLACES:
            offsets, spread = np.array([p.mean(0) for p in places]), np.sqrt(np.mean([p.var(0) for p in places], 0))
            yield f"'{name}' keeps to one side of the image", _is_steady(offsets, DEVIATIONS * spread)


def _is_steady(offsets: np.ndarray, least: np.ndarray) -> np.ndarray:
    """For each axis: do the cases' offsets agree on a side, by more than ``least``?"""
    mean = offsets.mean(0)
    assumed = ASSUMED_DEVIATION * np.linalg.norm(mean)
    deviation = np.sqrt((assumed**2 + ((offsets - mean) ** 2).sum(0)) / max(len(offsets) - 1, 1))
    # Under a pixel or a millimeter, an offset is only a matter of convention.
    return np.asarray(np.abs(mean) > np.maximum(DEVIATIONS * deviation, least).clip(min=1))
