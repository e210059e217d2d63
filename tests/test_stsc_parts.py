import inspect
import math
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from monai.engines import SupervisedTrainer
from monai.networks.nets import Classifier
from monai.transforms import Compose, RandGaussianNoised
from monai.utils import set_determinism
from scipy.sparse.csgraph import connected_components

from monai_ssl_plugin import (
    BestModel,
    EMATeacher,
    FeatureInferer,
    PredictionConsistencyLoss,
    PseudoLabelLoss,
    RelationConsistencyLoss,
    STSCLoss,
    TemporalConsistencyLoss,
    TwoStreamSampler,
    TwoViewsd,
    WeightRamp,
    best_so_far,
    drop_patches,
    image_classifier,
    parameter_groups,
)
from monai_ssl_plugin.inferers.classifier import grad_cam
from monai_ssl_plugin.jobs.classification.options import ClassificationOptions
from monai_ssl_plugin.losses.relation import pooled_features


def naive_relation(features):
    gram = torch.tensor([[float((a * b).sum()) for b in features] for a in features])
    return torch.stack([row / row.norm() for row in gram])


def test_prediction_consistency_by_hand():
    student, teacher = torch.tensor([[0.75, 0.25]]).log(), torch.zeros(1, 2)
    assert PredictionConsistencyLoss([1, 3])(student, teacher).item() == pytest.approx((1 + 3) * 0.25**2 / 2)
    expected = ((0.75 / 1.75 - 0.5) ** 2 + (0.25 / 1.25 - 0.5) ** 2) / 2
    assert PredictionConsistencyLoss(multi_label=True)(student, teacher).item() == pytest.approx(expected)


def test_pseudo_labels_by_hand():
    student, teacher = torch.tensor([[0.6, 0.4]] * 2).log(), torch.tensor([[0.05, 0.95], [0.7, 0.3]]).log()
    assert PseudoLabelLoss(0.9)(student, teacher).item() == pytest.approx(-math.log(0.4) / 2)
    assert PseudoLabelLoss()(torch.zeros(1, 1, 2), torch.tensor([[[-9.0, 0]]])).item() == pytest.approx(math.log(2) / 2)


@pytest.mark.parametrize("multi_label", [False, True])
def test_soft_pseudo_labels_leave_a_student_that_agrees_alone(multi_label):
    teacher = torch.randn(5, 3)
    for soft in (True, False):
        student = teacher.clone().requires_grad_()
        PseudoLabelLoss(0, multi_label, soft)(student, teacher).backward()
        assert (student.grad.abs().max() < 1e-6) == soft


def test_a_pseudo_labeled_case_weighs_as_its_expected_class():
    student, weights = torch.zeros(1, 2), torch.tensor([1.0, 5.0])
    teacher = torch.tensor([[0.75, 0.25]])
    assert PseudoLabelLoss(0, False, True, weights)(student, teacher.log()) == pytest.approx(2 * math.log(2))
    assert PseudoLabelLoss(0, True, True, weights)(student, teacher.logit()) == pytest.approx(1.5 * math.log(2))


def test_the_best_teacher_changes_only_when_val_improves():
    network, scores = torch.nn.Linear(1, 1, bias=False), iter([0.7, 0.6, 0.8])
    best = BestModel(network, lambda: next(scores))
    teacher, answers = best_so_far(best), []
    for epoch in range(1, 5):
        torch.nn.init.constant_(network.weight, epoch)
        answers.append(teacher(torch.ones(1)).item())
        if epoch < 4:
            best(SimpleNamespace(state=SimpleNamespace(epoch=epoch, metrics={})))
    assert answers == [1, 1, 1, 3]


def test_a_vit_drops_patches_in_training_only():
    network, images = drop_patches(image_classifier("test_vit", [64, 64], 3, 2), 0.5), torch.rand(2, 3, 64, 64)
    assert [FeatureInferer()(images, network.train(mode))[1].shape[1] for mode in (True, False)] == [1 + 8, 1 + 16]


def test_relation_consistency_equals_a_naive_loop():
    student, teacher = torch.rand(5, 3, 2, 2, requires_grad=True), torch.rand(5, 3, 2, 2, requires_grad=True)
    loss = RelationConsistencyLoss()(student, teacher)
    torch.testing.assert_close(
        loss, (naive_relation(student.detach()) - naive_relation(teacher.detach())).square().sum() / 5
    )
    loss.backward()
    assert student.grad.any() and teacher.grad is None


@pytest.mark.parametrize("size", [8, 48])
def test_temporal_consistency_equals_a_naive_loop(size):
    before, carried = torch.randn(size, 6), size // 2
    now = torch.cat([before[-carried:] + 0.2 * torch.randn(carried, 6), torch.randn(size - carried, 6)])
    loss = TemporalConsistencyLoss()
    assert loss(before, torch.arange(size)) == 0
    value = loss(now, torch.arange(size) + size - carried)

    def edges(relation):
        pairs = {(i, j): float(relation[i, j] + relation[j, i]) for i in range(carried) for j in range(i)}
        threshold = sorted(pairs.values())[int(0.75 * (len(pairs) - 1))]
        return {pair for pair, strength in pairs.items() if strength >= threshold}

    old, new = naive_relation(before)[-carried:, -carried:], naive_relation(now)[:carried, :carried]
    stable = edges(old) & edges(new)
    groups = connected_components(
        np.array([[(i, j) in stable for j in range(carried)] for i in range(carried)]), directed=False
    )[1]
    parts = [members for group in set(groups) if len(members := (groups == group).nonzero()[0]) > 1]
    changes = [torch.stack([(new - old)[i, j] ** 2 for i in part for j in part if i != j]).mean() for part in parts]
    assert value.item() == pytest.approx(float(sum(changes)) / len(changes), rel=1e-4)
    assert (loss.figures["edges"], loss.figures["substructures"]) == (len(stable), len(parts))


@pytest.mark.parametrize("size", [16, 64])
def test_a_change_costs_about_as_much_in_time_as_between_the_networks(size):
    before, ids = torch.randn(size, 32) + 1, torch.arange(size)
    now, temporal = before + 0.3 * torch.randn(size, 32), TemporalConsistencyLoss(per_row=True)
    temporal(before, ids)
    assert 0.5 < temporal(now, ids) / RelationConsistencyLoss()(now, before) < 2


def test_pooled_features_ignore_where_things_lie():
    maps, tokens = torch.rand(2, 8, 3, 3), torch.rand(2, 5, 8)
    for moved in (maps.rot90(1, (2, 3)), maps.movedim(1, -1)):
        torch.testing.assert_close(pooled_features(moved), maps.mean((2, 3)))
    assert torch.equal(pooled_features(tokens), pooled_features(tokens[:, [0, 4, 2]]))


@pytest.mark.parametrize("part", [STSCLoss, image_classifier, parameter_groups])
def test_a_part_s_defaults_are_the_options(part):
    fields = ClassificationOptions.model_fields
    defaults = {name: p.default for name, p in inspect.signature(part).parameters.items() if p.default is not p.empty}
    # The configs of format 1 leave this one out, and trained with 1.
    shared = defaults.keys() & fields.keys() - {"vit_head_rate"}
    assert shared and {name: defaults[name] for name in shared} == {name: fields[name].default for name in shared}


def test_losses_stay_in_fp32_under_autocast():
    first, second, ids = (torch.rand(6, 4096) * 200).half(), (torch.rand(6, 4096) * 200).half(), torch.arange(6)

    def losses():
        temporal = TemporalConsistencyLoss()
        temporal(first, ids)
        return [
            temporal(second, ids),
            *(loss(first, second) for loss in (RelationConsistencyLoss(), PredictionConsistencyLoss())),
        ]

    with torch.autocast("cpu", torch.float16):
        inside = losses()
    assert [loss.dtype for loss in inside] == [torch.float32] * 3
    assert inside == losses()


def test_the_teacher_follows_optimizer_steps_with_its_own_buffers():
    student = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.BatchNorm1d(2))
    teacher, optimizer = EMATeacher(student, 0.75), torch.optim.SGD(student.parameters(), 0.1)
    teacher.follow(optimizer)
    teacher.updates, before = 1000, {name: value.clone() for name, value in student.state_dict().items()}
    student(torch.randn(4, 2)).pow(3).sum().backward()
    assert torch.equal(teacher.network[1].running_mean, before["1.running_mean"])
    optimizer.step()
    for name, value in teacher.network.state_dict().items():
        now = student.state_dict()[name]
        torch.testing.assert_close(value, 0.75 * before[name] + 0.25 * now if now.is_floating_point() else now)
    restored = EMATeacher(student)
    restored.load_state_dict(teacher.state_dict())
    assert restored.updates == 1001 and torch.equal(restored.network[0].weight, teacher.network[0].weight)


def test_a_plain_monai_classifier_with_only_the_teacher_and_one_loss():
    labels = torch.arange(64) % 2
    images = torch.randn(64, 1, 8, 8) + labels[:, None, None, None] * 2 - 1
    network = Classifier((1, 8, 8), 2, (4,), (2,), norm="batch")
    teacher, consistency = EMATeacher(network, 0.9), PredictionConsistencyLoss()

    def loss(logits, targets):
        seen = trainer.state.output["image"]
        agreement = consistency(logits, teacher(seen + 0.1 * torch.randn_like(seen)))
        return torch.nn.functional.cross_entropy(logits[:4], targets[:4]) + agreement

    batches = [{"image": x, "label": y} for x, y in zip(images.split(16), labels.split(16), strict=True)]
    optimizer = torch.optim.Adam(network.parameters(), 0.02)
    trainer = SupervisedTrainer(
        "cpu", 20, batches, network, optimizer, loss, 4, train_handlers=[teacher], decollate=False, accumulation_steps=2
    )
    trainer.run()
    assert teacher.updates == 40
    assert (teacher(images).argmax(1) == labels).float().mean() > 0.9


def test_the_ramp():
    ramp, values = WeightRamp(2, start=0.2, end=0.6), []
    for done in (0.1, 0.2, 0.4, 0.9):
        ramp.update(done)
        values.append(ramp.value)
    assert values == pytest.approx([0, 2 * math.exp(-5), 2 * math.exp(-1.25), 2])


def test_two_stream_batches():
    sampler = TwoStreamSampler(range(3), range(3, 27), 2, 6)
    first, second = list(sampler), list(sampler)
    assert all(max(batch[:2]) < 3 <= min(batch[2:]) for batch in first)
    assert sorted(case for batch in first for case in batch[2:]) == list(range(3, 27))
    sampler.set_epoch(1)
    assert list(sampler) == second != first
    carrying = list(TwoStreamSampler(range(3), range(3, 27), 2, 6, carry=4))
    assert carrying[0][-4:] == carrying[1][2:6]


def test_labeled_cases_fill_the_batches_before_the_unlabeled_join():
    batches = list(TwoStreamSampler(range(20), range(20, 32), 2, 6, steps=4, unlabeled_from=2))
    assert [sum(case < 20 for case in batch) for batch in batches] == [8, 8, 2, 2]
    assert sorted(case for batch in batches for case in batch) == list(range(32))


def test_two_views_differ_after_set_determinism():
    set_determinism(0)
    result = Compose(TwoViewsd("image", Compose(RandGaussianNoised("image", prob=1))))({"image": torch.zeros(1, 4, 4)})
    set_determinism(None)
    assert not torch.equal(result["image"], result["image_teacher"])


@pytest.mark.parametrize("backbone", ["test_resnet", "test_vit"])
def test_grad_cam_has_the_image_s_shape(backbone):
    evidence = grad_cam(
        image_classifier(backbone, [64, 64], 1, 3).eval(), torch.rand(2, 1, 64, 64), torch.tensor([0, 2])
    )
    assert evidence.shape == (2, 64, 64)
    assert evidence.min() >= 0 and evidence.max() == 1


@pytest.mark.parametrize(
    ("backbone", "pretrained", "slowed"), [("test_vit", 1, 1), ("test_vit", 0, 0), ("test_resnet", 1, 0)]
)
def test_only_a_pretrained_vit_is_slowed_and_frozen(backbone, pretrained, slowed):
    network = image_classifier(backbone, [32, 32], 3, 2)
    fast, slow = parameter_groups(network, 1.0, pretrained)
    assert bool(slow["params"]) == (not next(network.parameters()).requires_grad) == slowed
    assert fast["params"][-1] is list(network.parameters())[-1]
