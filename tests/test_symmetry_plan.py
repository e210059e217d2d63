import numpy as np
import pytest

from monai_ssl_plugin.geometry.symmetry import spread_symmetries, symmetries
from monai_ssl_plugin.jobs.symmetry_plan import plan_symmetries


def cases_at(count, spread=2, points=1, **places):
    rng = np.random.default_rng(0)
    return [{name: rng.normal(at, spread, (points, len(at))) for name, at in places.items()} for _ in range(count)]


@pytest.mark.parametrize("count", [1, 2, 30])
@pytest.mark.parametrize(("dims", "kept"), [(2, 2), (3, 8)])
def test_left_and_right_are_never_mirrored_or_moved(count, dims, kept):
    cases = cases_at(count, left=[0, 0, 60][-dims:], right=[0, 0, -60][-dims:])
    indices, reason = plan_symmetries("auto", cases, dims)
    turns = [symmetries(dims)[index] for index in indices]
    assert len(turns) == kept and all(turn.order[-1] == dims - 1 and not turn.flips[-1] for turn in turns)
    assert "'left' keeps to one side of 'right'" in reason
    assert set(spread_symmetries(48, dims, indices)) == set(turns)


@pytest.mark.parametrize(
    "cases",
    [
        [],
        cases_at(1, nodule=[30, 40, 50]),
        cases_at(20, 40, cyst=[0, 0, 0], tumor=[0, 0, 0]),
        cases_at(1, 40, 100, cyst=[0, 0, 0], tumor=[0, 0, 0]),
        cases_at(1, 9, 500, wall=[20, 20, 20], cavity=[21, 20, 20]),
        cases_at(9, 0, centered=[0.5, 0.5, 0.5]),
    ],
)
def test_classes_that_may_lie_anywhere_keep_all_symmetries(cases):
    assert plan_symmetries("auto", cases, 3).indices == list(range(48))


def test_a_class_that_is_always_on_one_side_of_the_image_is_not_mirrored():
    cases = cases_at(6, 5, left=[0, 0, 60]) + cases_at(6, 5, right=[0, 0, -60])
    assert len(plan_symmetries("auto", cases, 3).indices) == 8


def test_thick_slices_are_only_mirrored_and_the_key_overrules():
    assert [symmetries(3)[k].order[0] for k in plan_symmetries("auto", [], 3, [0]).indices] == [0] * 16
    sided = cases_at(1, left=[0, 60], right=[0, -60])
    assert [plan_symmetries(key, sided, 2).indices for key in ("all", "none")] == [list(range(8)), [0]]
