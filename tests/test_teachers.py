"""``auto``: teachers label the pool, and one student learns from them."""

from collections import Counter

import numpy as np
import pytest
import timm
import torch
from helpers import BRIEF, history, read_json, read_rows, train

from monai_ssl_plugin import STSCLoss, TwoStreamSampler, WeightRamp, image_classifier
from monai_ssl_plugin.data.targets import case_weights
from monai_ssl_plugin.jobs.classification.teachers import POOL_LABELS, PoolTeachers
from monai_ssl_plugin.methods.pool_labels import match_shares
from monai_ssl_plugin.methods.stsc import ClassTargets
from monai_ssl_plugin.networks.fine_tuning import convnet_groups


@pytest.mark.parametrize("multi_label", [False, True])
def test_matched_labels_have_the_shares_and_a_class_with_none_gets_none(multi_label):
    logits, shares = 2 * torch.randn(500, 4), torch.tensor([0.7, 0.25, 0.05, 0])
    guesses = logits.sigmoid() if multi_label else logits.softmax(1)
    plain, sharp = (match_shares(guesses, shares, multi_label, temperature) for temperature in (1, 0.5))
    for labels in (plain, sharp):
        torch.testing.assert_close(labels.mean(0), shares, atol=1e-3, rtol=0)
    assert sharp.square().sum() > plain.square().sum()
    # All that changes is an offset on each logit.
    moved = plain.double().logit() - logits if multi_label else (plain.log() - logits).diff()
    assert moved[:, 1].std() < 1e-3


def test_a_weighted_round_has_each_case_as_often_as_its_chance_says():
    sampler = TwoStreamSampler(range(4), range(4, 12), 2, 4, steps=2)
    sampler.weigh([3, 1, 0, 0, 0, 0, 0, 0, 0, 1, 1, 2])
    assert Counter(case for batch in sampler for case in batch) == {0: 3, 1: 1, 9: 2, 10: 2, 11: 4}


@pytest.mark.parametrize("multi_label", [False, True])
def test_drawing_by_class_has_the_expected_loss_of_weighing_by_class(multi_label):
    logits, labels, weights = torch.randn(5, 3), torch.randn(5, 3).softmax(1), torch.tensor([0.5, 1, 4])

    def losses(drawn):
        loss = STSCLoss({}, weights, multi_label, drawn=drawn)
        return torch.stack(
            [loss((x[None], None), ClassTargets(y[None], None, None)) for x, y in zip(logits, labels, strict=True)]
        )

    torch.testing.assert_close(losses(True) * case_weights(labels, weights, multi_label), losses(False))


def test_the_pool_s_labels_are_learned_as_true_ones_are():
    logits, labels = torch.randn(4, 3), torch.randn(4, 3).softmax(1)
    loss = STSCLoss({"pseudo_label": WeightRamp(3, end=0)}, torch.ones(3))
    value = loss((logits, None), ClassTargets(labels[:1], None, None, labels[1:]))
    torch.testing.assert_close(value, 4 * torch.nn.functional.cross_entropy(logits, labels))


def test_a_convnet_teacher_trains_its_late_stages_and_its_head():
    network = image_classifier("test_convnext", [32, 32], 3, 2)
    names = {parameter: name for name, parameter in network.backbone.named_parameters()}
    body, head = ([names[parameter] for parameter in group["params"]] for group in convnet_groups(network, 1.0))
    assert head == ["head.fc.weight", "head.fc.bias"] and not network(torch.rand(1, 3, 32, 32)).any()
    assert {name[:8] for name in body} == {"stages.2", "stages.3", "head.nor"} and "conv_dw" not in str(body)


def test_teachers_of_two_kinds_label_the_pool_once_and_one_network_is_delivered(tmp_path, monkeypatch):
    torch.save(timm.create_model("test_convnext").state_dict(), tmp_path / "second.pth")
    keys = {"second_teacher": "test_convnext", "second_teacher_weights": tmp_path / "second.pth", "teacher_share": 3}
    keys |= {"steps_per_epoch": 6, "score_teachers": True, "teacher_margin": 1}
    run = train("stsc", tmp_path / "run", epochs=2, **keys)
    labels, cases = torch.load(run / POOL_LABELS)["labels"], read_rows(run / "eval/splits.csv")
    # The generated cases go through fine, medium and coarse in turn, and the classes are sorted.
    truth = [(int(row["id"][-3:]) + 1) % 3 for row in cases if row["labeled"] == "no"]
    assert (labels[18:].argmax(1).numpy() == truth).mean() > 0.8
    assert labels[18:].mean(0).tolist() == pytest.approx([1 / 3] * 3, abs=0.01)
    assert read_json(run / "eval/teachers.json")["metrics"]["test"]["auc"] > 0.9
    assert set(torch.load(run / "models/model.pt")) == set(image_classifier("test_resnet", [48] * 2, 3, 3).state_dict())
    assert "second.pth" not in (run / "configs/train.yaml").read_text("utf-8")
    monkeypatch.delattr(PoolTeachers, "_teach")
    assert history(train("stsc", run, epochs=3, **keys))[2]["pseudo_label"] > 0


def test_a_student_that_the_pool_misleads_gives_way_to_its_teacher(tmp_path, monkeypatch):
    monkeypatch.setattr(
        "monai_ssl_plugin.jobs.classification.teachers.match_shares", lambda guesses, *_: guesses.roll(1, 1)
    )
    run = train("stsc", tmp_path, teacher_share=5, pseudo_label_weight=100, **BRIEF)
    assert read_json(run / "eval/training.json")["chosen_epoch"] == 0
    assert read_json(run / "eval/metrics.json")["test"]["auc"] > 0.9
    assert "did not help on val" in (run / "docs/README.md").read_text("utf-8")


def test_no_more_of_a_pool_is_read_than_the_student_draws(tmp_path):
    state = torch.load(train("stsc", tmp_path, epochs=1, steps_per_epoch=2) / POOL_LABELS)
    assert state["read"].sum() == 18 + 2 * 12
    np.testing.assert_allclose(state["labels"].sum(1), state["read"], atol=1e-6)
