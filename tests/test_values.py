"""Parts of training, each against a value worked out by hand or an equivalent from a library."""

from math import hypot, log

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from ignite.engine import Engine, Events
from sklearn.utils import compute_class_weight
from torch import nn
from torch.optim.lr_scheduler import ChainedScheduler, CosineAnnealingLR, LinearLR

from monai_ssl_plugin import (
    CosineSchedule,
    FocalMixLoss,
    RandBatchAffine,
    STSCLoss,
    WeightRamp,
    class_weights,
)
from monai_ssl_plugin.geometry.anchors import IGNORED
from monai_ssl_plugin.inferers.classifier import grad_cam
from monai_ssl_plugin.methods.focalmix import DetectionTargets
from monai_ssl_plugin.methods.stsc import ClassTargets


def test_focalmix_loss_by_hand():
    """Two patches of two anchors: a lesion and background, then a guess of 0.3 and an ignored anchor."""
    output, deltas = torch.zeros(2, 7, 2), torch.full((2, 6, 2), 9.0)
    output[:, 0] = torch.tensor([[0.8, 0.4], [0.5, 0.9]]).logit()
    deltas[0, :, 0] = torch.tensor([0.05, -1, 0, 0, 0, 0])
    scores, weights, shares = torch.tensor([[[1, 0], [0.3, IGNORED]], [[2, 1], [1, 1]], [[0.5, 0], [0, 0]]])[:, :, None]
    focal = 2 * 0.95 * 0.2**2 * -log(0.8) + 0.05 * 0.4**2 * -log(0.6) + (0.05 + 0.3 * 0.9) * 0.2**2 * log(2)
    box = 0.5 * (0.05**2 / 2 / 0.1 + (1 - 0.1 / 2))
    loss = FocalMixLoss(box_weight=3)(output, DetectionTargets(scores, weights, deltas, shares))
    assert loss.item() == pytest.approx((focal + 3 * box) / 2)


def test_stsc_loss_by_hand():
    """One labeled case, of class 1, and one unlabeled."""
    student, teacher = torch.tensor([[[0.25, 0.75], [0.6, 0.4]], [[0.25, 0.75], [0.9, 0.1]]]).log()
    features, teacher_features = torch.eye(2), torch.ones(2, 2)
    ramps = {
        name: WeightRamp(weight, end=0) for name, weight in {"consistency": 2, "spatial": 3, "pseudo_label": 5}.items()
    }
    loss = STSCLoss(ramps, torch.tensor([0.5, 2.0]))
    targets = ClassTargets(torch.tensor([[0.0, 1.0]]), torch.arange(2), (teacher, teacher_features))
    terms = {
        "supervised": 2 * -log(0.75),
        "consistency": (0.4 * 0.3**2 + 1.6 * 0.3**2) / 4,
        # The rows of the relation matrices are (1, 0) and (0, 1), against (1, 1) at length 1. It is a mean over rows.
        "spatial": hypot(1 - 0.5**0.5, 0.5**0.5) ** 2,
        "pseudo_label": -log(0.6),
    }
    total = loss((student, features), targets)
    assert {name: loss.figures[name].item() for name in terms} == pytest.approx(terms, rel=1e-5)
    assert total.item() == pytest.approx(np.dot([1, 2, 3, 5], list(terms.values())), rel=1e-5)
    assert loss((student, features), targets._replace(teacher=None)).item() == pytest.approx(terms["supervised"])
    independent = STSCLoss({}, torch.tensor([0.5, 2.0]), multi_label=True)
    assert independent((student.exp().logit(), features), targets).item() == pytest.approx((1 + 2) * -log(0.75) / 2)


def test_class_weights_are_scikit_learn_s_balanced_ones_to_a_power():
    labels = np.repeat([0, 1, 2], [1, 4, 16])
    truth, balanced = np.eye(3, dtype=bool)[labels], compute_class_weight("balanced", classes=np.arange(3), y=labels)
    assert class_weights(truth, False, 1.0).tolist() == pytest.approx(balanced)
    assert class_weights(truth, False, 0.5).tolist() == pytest.approx([3, 1.5, 0.75])
    assert class_weights(truth, True, 1).tolist() == pytest.approx([20, 17 / 4, 5 / 16])


def drawn_maps(dims, **keys):
    """The linear parts and shifts of many draws, in image sides, read from what they do to an image of coordinates."""
    side = 8
    points = torch.stack(torch.meshgrid(*[(torch.arange(side) + 0.5) / side - 0.5] * dims, indexing="ij"))
    moved = RandBatchAffine(**{"degrees": 0, "zoom": 1, "shift": 0} | keys)(points.expand(300, *points.shape))
    middle = (..., *[slice(3, 5)] * dims)
    known = F.pad(points[middle].flatten(1), (0, 0, 0, 1), value=1)
    maps = moved[middle].flatten(2) @ known.pinverse()
    return maps[..., :-1], maps[..., -1]


@pytest.mark.parametrize("dims", [2, 3])
def test_a_batch_is_turned_zoomed_shifted_and_flipped_as_far_as_asked(dims):
    def assert_spans(values, limit):
        assert [values.min().item(), values.max().item()] == pytest.approx([-limit, limit], rel=0.05)

    identity = torch.eye(dims).expand(300, -1, -1)
    linear, shifts = drawn_maps(dims, shift=0.1)
    torch.testing.assert_close(linear, identity)
    assert_spans(shifts, 0.1)
    linear, _ = drawn_maps(dims, zoom=1.5)
    torch.testing.assert_close(linear, identity * linear[:, :1, :1])
    assert_spans(linear[:, 0, 0].log(), log(1.5))
    linear, shifts = drawn_maps(dims, degrees=5)
    torch.testing.assert_close(linear @ linear.mT, identity)
    assert_spans(linear[:, 0, 1].asin().rad2deg(), 5)
    assert shifts.abs().max() < 1e-5
    linear, _ = drawn_maps(dims, flips=True)
    torch.testing.assert_close(linear.abs(), identity)
    assert len(linear.round().int().unique(dim=0)) == 2**dims


def test_grad_cam_by_hand():
    """With a mean and a linear layer after the features, the evidence is the class's weights times the features."""
    network = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(2, 2))
    network[2].weight.data = torch.tensor([[1.0, -1.0], [0.5, 2.0]])
    images = torch.tensor([[[4.0, 1.0, 2.0]], [[0.0, 3.0, 1.0]]]).expand(2, -1, -1, -1)
    expected = torch.tensor([[[4, 0, 1]], [[2, 6.5, 3]]]) / torch.tensor([4, 6.5])[:, None, None]
    torch.testing.assert_close(grad_cam(network, images, torch.tensor([0, 1])), expected)


@pytest.mark.parametrize(("start", "epochs"), [(0, 4), (2, 4), (2, 10)])
def test_the_schedule_is_a_warm_up_times_a_cosine_wherever_a_run_resumes(start, epochs):
    ours, plain = (
        torch.optim.SGD([{"params": [torch.zeros(1)], "lr": rate} for rate in (0.1, 0.002)]) for _ in range(2)
    )
    chained = ChainedScheduler([LinearLR(plain, 0.1, total_iters=epochs), CosineAnnealingLR(plain, 10 * epochs)])
    expected, rates = [], []
    for _ in range(10 * epochs):
        expected.append(chained.get_last_lr())
        plain.step()
        chained.step()
    engine = Engine(lambda *_: rates.append([group["lr"] for group in ours.param_groups]))
    CosineSchedule(ours, warmup=0.1).attach(engine)
    ours.load_state_dict(plain.state_dict())
    engine.add_event_handler(Events.STARTED, lambda: vars(engine.state).update(epoch=start, iteration=10 * start))
    engine.run(range(10), epochs)
    assert np.array(rates) == pytest.approx(np.array(expected[10 * start :]))
