"""Grading batches have fixed shapes, and still train as the cohort's own mix would."""

from collections import Counter

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from monai_ssl_plugin import CaseDataset, GradingMethod, GradingStep, MHComplete, ModalitySampler, distributed, grader
from monai_ssl_plugin.cases.case import MODALITIES, Case
from monai_ssl_plugin.inferers.modalities import only_modality
from monai_ssl_plugin.methods.grading_teacher import GradingTeacher


class Cohort:
    """Patients with the given counts of slices and tiles. An image's value tells its patient and its place."""

    def __init__(self, counts, size=2, unlabeled=0):
        self.cases = [
            Case(
                str(k),
                {name: None for name, count in zip(MODALITIES, pair, strict=True) if count},
                labeled=k >= unlabeled,
            )
            for k, pair in enumerate(counts)
        ]
        places = torch.arange(max(map(max, counts)))
        values = (torch.arange(len(counts))[:, None, None] * 10 + places) / 10_000
        values = torch.where(places < torch.tensor(counts).repeat_interleave(3, 1)[..., None], values, -1)
        self.patients = values[..., None, None].repeat(1, 1, 1, size, size)

    def decode(self, case):
        return self.patients[int(case.id)].numpy()

    def step(self, tiles=2, modality_dropout=0.0, augment=lambda images: images, teacher=None):
        return GradingStep(augment, tiles, modality_dropout, CaseDataset(self.cases, self), teacher)

    def batch(self, step, indices):
        """Each case is its own class."""
        data = {"image": self.patients[indices], "label": torch.eye(len(self.cases))[indices]}
        data["labeled"] = torch.tensor([self.cases[index].labeled for index in indices])
        patients, _, (batch,), _ = step(data)
        return patients, batch


def mixed(radiology_only, complete, pathology_only):
    return Cohort([(0, 1)] * pathology_only + [(1, 1)] * complete + [(1, 0)] * radiology_only)


@pytest.mark.parametrize(
    ("sizes", "counts"), [((30, 50, 20), (3, 5, 2)), ((0, 9, 0), (0, 10, 0)), ((1, 98, 1), (1, 8, 1)), ((7, 0, 3),) * 2]
)
def test_every_batch_has_the_cohort_s_mix_and_every_case_comes(sizes, counts):
    cohort = mixed(*sizes)
    step, batches = cohort.step(), list(ModalitySampler(cohort.cases, 10, steps=13))
    assert {cohort.batch(step, indices)[1].counts for indices in batches} == {counts}
    assert {case for indices in batches for case in indices} == set(range(sum(sizes)))


def test_a_rare_kind_weighs_no_more_than_its_share():
    cohort, weights = mixed(2, 96, 2), torch.zeros(100)
    step = cohort.step()
    for indices in ModalitySampler(cohort.cases, 8, steps=16):
        _, batch = cohort.batch(step, indices)
        weights.index_add_(0, batch.labels, batch.weights)
    torch.testing.assert_close(weights, torch.full((100,), 16 * 8 / 100))


def test_a_batch_too_small_for_every_kind_still_sees_every_case():
    cohort = mixed(2, 2, 2)
    batches = list(ModalitySampler(cohort.cases, 2, steps=3))
    assert sorted(case for indices in batches for case in indices) == list(range(6))
    assert cohort.batch(cohort.step(), batches[0])[1].weights.tolist() == [1, 1]


def test_each_rank_gets_its_own_patients(monkeypatch):
    monkeypatch.setattr(distributed, "world_size", lambda: 2)
    seen = []
    for rank in range(2):
        monkeypatch.setattr(distributed, "rank", lambda rank=rank: rank)
        seen += [case for batch in ModalitySampler(mixed(4, 8, 4).cases, 4, steps=2) for case in batch]
    assert sorted(seen) == list(range(16))


def test_patients_keep_their_own_tiles_and_repeat_one_only_when_they_run_out():
    counts = [(0, 9), (1, 2), (1, 0), (1, 3), (2, 9)]
    cohort, drawn = Cohort(counts), set()
    for _ in range(30):
        patients, batch = cohort.batch(cohort.step(tiles=3), list(range(5)))
        assert batch.tiles == (1, 3) and batch.labels.tolist() == [2, 1, 3, 4, 0]
        for case, values in zip(batch.labels.tolist(), patients[:, ::3, :, 0, 0], strict=True):
            for side, count in enumerate(counts[case]):
                own = {round(value * 10_000) for value in values[side].tolist() if value >= 0}
                assert len(own) == min(count, batch.tiles[side])
                drawn |= {(side, tile) for tile in own}
    assert drawn == {(side, 10 * k + t) for k, pair in enumerate(counts) for side in (0, 1) for t in range(pair[side])}


@pytest.mark.parametrize(("complete", "chance"), [(1, 0.5), (2, 0.5), (13, 0.5), (3, 1.0), (8, 0.1)])
def test_modality_dropout_has_its_chance_at_any_count_and_one_shape(complete, chance):
    cohort, shown, shapes = mixed(0, complete, 0), [], set()
    step = cohort.step(modality_dropout=chance)
    for _ in range(400):
        _, batch = cohort.batch(step, list(range(complete)))
        shown.append(batch.shown[batch.labels == 0])
        shapes.add(batch.counts)
    assert len(shapes) == 1 and torch.cat(shown).any(1).all()
    assert (1 - torch.cat(shown).float().mean(0)).tolist() == pytest.approx([chance / 2] * 2, abs=0.06)


@pytest.mark.parametrize("paths", ["mgiml", "separate", "plain"])
@pytest.mark.parametrize(
    "keys", [{"memory_items": 0}, {"memory_items": 4}, {"memory_items": 4, "fusion": "embeddings"}]
)
def test_the_loss_is_that_of_predicting_each_case_and_nothing_absent_is_encoded(paths, keys):
    cohort, encoded = Cohort([(0, 2), (1, 2), (1, 0), (1, 2), (1, 0)], size=48), Counter()
    cohort.patients = torch.where(cohort.patients < 0, -1, torch.rand_like(cohort.patients))
    network = grader("test_resnet", 5, 48, late_fusion=paths == "separate", **keys).eval()
    method = GradingMethod(network, torch.ones(5), paths, direction=False, magnitude=False, cmb_weight=0, fmc_weight=0)

    def loss(cases, images=cohort.patients):
        return F.cross_entropy(network(images[cases]), torch.tensor(cases))

    alone = loss([1, 2, 3, 4], only_modality(cohort.patients, 0)) + loss([0, 1, 3], only_modality(cohort.patients, 1))
    expected = {"plain": loss([0, 1, 2, 3, 4]), "separate": alone, "mgiml": alone + loss([1, 3])}[paths]
    for module in network.modules():
        if hasattr(module, "encoder"):
            module.encoder.register_forward_pre_hook(lambda _, given: encoded.update(tiles=len(given[0])))
    torch.testing.assert_close(method(method.paths(*cohort.batch(cohort.step(), list(range(5))))), expected)
    assert encoded["tiles"] == 10


def test_a_dropped_modality_is_hidden_from_any_network():
    cohort, network = Cohort([(1, 1)], size=48), grader("test_resnet", 2, 48, memory_items=0).eval()
    patients, batch = cohort.batch(cohort.step(modality_dropout=1), [0])
    expected = network(only_modality(patients, int(batch.shown[0, 1])))
    for trained in (network, torch.nn.Sequential(network)):
        paths, _ = GradingMethod(trained, torch.ones(2), "plain").paths(patients, batch)
        torch.testing.assert_close(paths["grade"][0], expected)


def test_memories_learn_the_same_from_known_rows_as_from_a_mask():
    present, labels = torch.tensor([[1, 0], [1, 1], [1, 1], [0, 1]]).bool(), torch.tensor([0, 1, 0, 1])
    features, results = list(torch.rand(2, 3, 8, 2, 2)), []
    for learn in (
        lambda complete: complete.learn(features, present, labels),
        lambda complete: complete.learn_sides(features, [labels[:3], labels[1:]], [slice(1, 3), slice(2)]),
    ):
        torch.manual_seed(0)
        results.append(learn(MHComplete(8, 2, 2, items=4)))
    torch.testing.assert_close(*results)


def test_unlabeled_patients_join_after_the_warmup_in_fixed_counts():
    cohort = Cohort([(1, 0), (1, 1), (1, 1), (0, 1)] * 6, unlabeled=16)
    batches = list(ModalitySampler(cohort.cases, 12, steps=5, unlabeled_per_batch=8, unlabeled_from=2))
    assert [sum(index < 16 for index in batch) for batch in batches] == [0, 0, 8, 8, 8]
    assert {index for batch in batches for index in batch} == set(range(24))
    step = cohort.step(teacher=lambda patients, _: torch.ones(len(patients), 24) / 24)
    assert {cohort.batch(step, indices)[1].counts for indices in batches} == {(3, 6, 3)}


def test_each_unlabeled_patient_learns_what_the_teacher_makes_of_its_own_plain_images():
    cohort = Cohort([(0, 1), (1, 1), (1, 0), (1, 1), (1, 0)], unlabeled=3)

    def teacher(patients, batch):
        assert batch.counts == (1, 1, 1)
        return 0.1 + 0.5 * F.one_hot((patients.amax((1, 2, 3, 4)) * 1000).round().long(), 5)

    _, batch = cohort.batch(cohort.step(augment=torch.zeros_like, teacher=teacher), list(range(5)))
    expected = torch.cat([0.1 + 0.5 * torch.eye(5)[:3], torch.eye(5)[3:]])
    assert batch.labels.tolist() == [2, 4, 1, 3, 0]
    torch.testing.assert_close(batch.truth(1)[0], expected[[1, 3, 0]])


def test_the_teacher_answers_from_all_that_a_patient_has_and_toward_the_labeled_shares():
    cohort, network = (
        Cohort([(1, 0), (1, 1), (0, 1)], size=48),
        grader("test_resnet", 3, 48, pool_logits=True, memory_items=0),
    )
    cohort.patients = torch.where(cohort.patients < 0, -1, torch.rand_like(cohort.patients))
    arguments, weights = cohort.batch(cohort.step(), [0, 1, 2]), torch.tensor([1.0, 2, 4])
    teacher = GradingTeacher(network.eval(), np.eye(3)[[0, 0, 1, 2]], weights, temperature=0.5)
    torch.testing.assert_close(teacher(*arguments).mean(0), torch.tensor([0.5, 0.25, 0.25]), atol=0.01, rtol=0)
    teacher.rounds = 0
    expected = F.normalize((network(cohort.patients).softmax(1) / weights) ** 2, p=1)
    torch.testing.assert_close(teacher(*arguments), expected)
