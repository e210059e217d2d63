import inspect
from types import SimpleNamespace

import numpy as np
import pytest
from ignite.engine import Engine

from monai_ssl_plugin import FocalMixLoss, FocalMixStep, LesionPatches, Scout, TiledDetector
from monai_ssl_plugin.formats.marks import NO_MARKS, Marks
from monai_ssl_plugin.geometry.anchors import IGNORED
from monai_ssl_plugin.jobs.detection.job import DETECTION
from monai_ssl_plugin.run.options import training_options


class BlankScans(list):
    @property
    def cases(self):
        return self

    def array(self, index):
        return np.zeros((1, 100, 8, 8), np.float16)


def detections(scores_by_x, label=0):
    return np.array([[x - 2, 0, 0, x + 2, 4, 4, score, label] for x, score in scores_by_x.items()])


def scout_of(rows, classes=("lesion",), **keys):
    """Scan 0 has a lesion of each class, from x = 10 on. The others are unlabeled."""
    lesions = Marks.of([[10 + 6 * k, 2, 2] for k in range(len(classes))], [[4, 4, 4]] * len(classes), classes)
    cases = [
        SimpleNamespace(labeled=len(marks) > 0, lesions=marks, excluded=NO_MARKS, mask=None)
        for marks in [lesions] + [NO_MARKS] * (len(rows) - 1)
    ]
    plan = SimpleNamespace(
        classes=classes,
        patch_size=8,
        symmetries=None,
        grid=lambda case: SimpleNamespace(shape=(100, 8, 8)),
        boxes=lambda case, marks: np.c_[marks.centers - marks.sizes / 2, marks.centers + marks.sizes / 2],
    )
    patches = LesionPatches(BlankScans(cases), plan, steps_per_epoch=1, batch_size=2, unlabeled_per_batch=1)
    evaluator = SimpleNamespace(predict=lambda scans: {k: rows[k] for k in scans})
    return Scout(patches, evaluator, **{"unlabeled": "pseudo_labels", "lesion_factor": 1} | keys)


def one_round(scout):
    engine = Engine(lambda *_: None)
    scout.attach(engine)
    return scout.patches, engine.run([0], max_epochs=2).metrics


def scouted(mode, **keys):
    scores_by_x = [{10: 0.9, 30: 0.7}, {10: 0.95, 20: 0.6, 30: 0.2}, {40: 0.85, 50: 0.55}]
    scores_by_x[2] |= {60 + 5 * k: 0.1 - k / 100 for k in range(7)}
    return one_round(scout_of(list(map(detections, scores_by_x)), unlabeled=mode, **keys))


def scans_and_x(spots):
    return spots[:, :2].tolist()


@pytest.mark.parametrize(
    ("keys", "lesions"),
    [
        ({}, [[1, 10], [2, 40]]),
        ({"lesion_factor": 1.4}, [[1, 10], [1, 20], [2, 40]]),
        ({"floor": 0.9}, [[1, 10]]),
    ],
)
@pytest.mark.parametrize("mode", ["candidates", "pseudo_labels"])
def test_the_scout_takes_as_many_lesions_as_the_labeled_scans_predict(mode, keys, lesions):
    patches, figures = scouted(mode, **keys)
    assert scans_and_x(patches.unlabeled.lesions) == lesions
    assert scans_and_x(patches.labeled.false_alarms) == [[0, 30]]
    assert figures["guessed_lesions_per_scan"] == (0.5 if "floor" in keys else 2)
    assert figures["labeled_lesions_per_scan"] == 1
    assert (1 in patches.annotations) == (mode == "pseudo_labels")


def test_the_scout_ignores_five_times_as_many_and_takes_the_rest_as_false_alarms():
    patches, _ = scouted("pseudo_labels")
    assert [patches.annotations[scan][1].tolist() for scan in (1, 2)] == [[0] + [IGNORED] * 2, [0] + [IGNORED] * 6]
    assert scans_and_x(patches.unlabeled.false_alarms) == [[2, 85], [2, 90]]


def test_a_detection_above_the_floor_is_never_a_false_alarm():
    patches, _ = scouted("pseudo_labels", doubt_factor=1)
    assert scans_and_x(patches.unlabeled.false_alarms) == [[1, 30], [2, 60], [2, 65], [2, 70], [2, 75]]


def test_lesion_factor_gives_no_more_room_than_two_standard_errors_of_the_labeled_count():
    rows = detections({5 * k: 0.9 - k / 100 for k in range(9)})
    assert len(one_round(scout_of([rows, rows], lesion_factor=8))[0].unlabeled.lesions) == 3


def test_a_class_with_high_scores_does_not_take_another_s_share():
    rows = np.r_[detections({10: 0.9, 20: 0.8}), detections({30: 0.6}, 1)]
    patches, _ = one_round(scout_of([rows, rows], ("easy", "hard")))
    assert patches.annotations[1][1].tolist() == [0, IGNORED, 1]


@pytest.mark.parametrize(("at_first", "at_last"), [(0, 0), (1, 1), (3, 10)])
def test_pseudo_labels_do_not_grow_in_a_nearly_healthy_pool_even_after_a_resume(at_first, at_last):
    scout = scout_of([detections({10: 0.7 if 0 < k <= at_first else 0.3}) for k in range(11)])
    one_round(scout)
    resumed = scout_of([detections({10: 0.9 - k / 100}) for k in range(11)])
    resumed.load_state_dict(scout.state_dict())
    assert len(one_round(resumed)[0].unlabeled.lesions) == at_last


def test_the_parts_defaults_are_those_of_the_paper_s_method():
    options = training_options(DETECTION, {"output_dir": ".", "method": "paper", "size": "small"})
    own_keys = {
        Scout: {"unlabeled": "unlabeled_patches", "rounds": "scout_rounds", "megavoxels": "scout_megavoxels"},
        FocalMixStep: {"views": "guess_views"},
        TiledDetector: {"views": "test_views"},
    }
    # Off unless asked for. A stored config that lacks a later argument must keep doing what it did.
    exempt = {"amp", "paste", "doubt_factor", "unlabeled_per_batch"}
    for part in (Scout, FocalMixStep, FocalMixLoss, TiledDetector, LesionPatches):
        keys = {"floor": "guess_floor"} | own_keys.get(part, {})
        for name, parameter in inspect.signature(part).parameters.items():
            key = keys.get(name, name)
            if parameter.default is not parameter.empty and hasattr(options, key) and name not in exempt:
                assert parameter.default == getattr(options, key), (part, name)
