import copy
from collections import Counter

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from monai_ssl_plugin import (
    ClassMemory,
    GradingMethod,
    GradingStep,
    MHComplete,
    ModalityInferer,
    RGHomogenize,
    cmb_loss,
    confidence_weights,
    fmc_loss,
    grader,
)
from monai_ssl_plugin.errors import InputError
from monai_ssl_plugin.inferers.modalities import only_modality
from monai_ssl_plugin.methods.mgiml import teaching_loss
from monai_ssl_plugin.networks.embedders import embedder_groups
from monai_ssl_plugin.networks.rotation import plane_rotation


class TwoBranches:
    """One shared layer and one head. Every batch is new, and the branches' labels follow unrelated rules."""

    def __init__(self, **keys):
        self.shared, self.head, self.rules = nn.Linear(12, 16), nn.Linear(16, 4), torch.randn(2, 12, 4)
        self.rotation = RGHomogenize(16, 3, list(self.shared.parameters()), **keys)

    def draw(self):
        inputs = [torch.randn(count, 1, 12) + 0.3 * torch.randn(count, 3, 12) for count in (8, 6)]
        self.features = [self.shared(part) for part in inputs]
        self.labels = [(part.mean(1) @ rule).argmax(1) for part, rule in zip(inputs, self.rules, strict=True)]

    def loss(self, features, branch):
        return F.cross_entropy(self.head(features.mean(1)), self.labels[branch])

    def losses(self):
        self.draw()
        losses = [self.loss(self.rotation(features, d), d) for d, features in enumerate(self.features)]
        self.rotation.observe(*losses)
        self.rotation.step()
        return losses

    def gradients(self, losses):
        parts = (torch.autograd.grad(loss, self.rotation.shared, retain_graph=True) for loss in losses)
        return [torch.cat([part.flatten() for part in branch]) for branch in parts]

    def cosines(self):
        """Without and with the rotation, as a backward pass has them."""
        rotated = self.losses()
        plain = [self.loss(features, d) for d, features in enumerate(self.features)]
        return [F.cosine_similarity(*self.gradients(losses), dim=0) for losses in (plain, rotated)]


def patients(present):
    images = torch.rand(len(present), 6, 2, 48, 48)
    return images.masked_fill(
        ~torch.tensor(present, dtype=torch.bool).repeat_interleave(3, 1)[..., None, None, None], -1
    )


def prepared(images, labels):
    """The arguments of a method's paths."""
    inputs, _, (batch,), _ = GradingStep(lambda tiles: tiles, 2)({"image": images, "label": F.one_hot(labels)})
    return inputs, batch


def test_rotations_are_orthogonal_with_determinant_1():
    branches = TwoBranches()
    for _ in range(5):
        branches.losses()
    for rotations in (plane_rotation(*torch.randn(2, 50, 7)), *branches.rotation.rotations.values()):
        identity = torch.eye(rotations.shape[-1]).expand_as(rotations)
        assert not torch.allclose(rotations, identity, atol=1e-3)
        torch.testing.assert_close(rotations.mT @ rotations, identity)
        torch.testing.assert_close(torch.linalg.det(rotations), torch.ones(len(rotations)))


def test_step_one_changes_only_the_block():
    branches = TwoBranches()
    shared, block = copy.deepcopy(branches.shared), copy.deepcopy(branches.rotation.block)
    branches.losses()
    assert torch.equal(branches.shared.weight, shared.weight) and branches.shared.weight.grad is None
    assert not torch.equal(branches.rotation.block.angle.weight, block.angle.weight)


def test_the_applied_rotation_raises_the_cosine_on_new_batches_and_is_what_is_logged():
    branches = TwoBranches()
    for _ in range(40):
        branches.losses()
    branches.rotation.optimizer.param_groups[0]["lr"], gains = 0, []
    for _ in range(30):
        before, after = branches.cosines()
        torch.testing.assert_close(branches.rotation.figures, {"cosine_before": before, "cosine_after": after})
        gains.append(after - before)
    assert sum(gains) / len(gains) > 0.3


def test_no_rotation_passes_its_largest_angle():
    branches = TwoBranches(degrees=30, lr=1)
    for _ in range(10):
        branches.losses()
    traces = torch.cat(list(branches.rotation.rotations.values())).diagonal(dim1=1, dim2=2).sum(1)
    assert 25 < ((traces - 14) / 2).clamp(max=1).acos().rad2deg().max() < 30.1


def test_the_rotation_loss_equals_the_paper_s_formula_case_by_case():
    branches, totals = TwoBranches(), []
    branches.draw()
    gradients = [torch.randn_like(features) for features in branches.features]
    rotations = [plane_rotation(*torch.randn(2, len(features), 16)) for features in branches.features]
    for branch in zip(branches.features, gradients, rotations, strict=True):
        cases = [(case * (gradient @ matrix)).sum() for case, gradient, matrix in zip(*branch, strict=True)]
        totals.append(sum(branches.gradients(cases)))
    target = totals[0] + totals[0].norm() / totals[1].norm() * totals[1]
    torch.testing.assert_close(
        branches.rotation.rotation_loss(branches.features, gradients, rotations),
        sum(1 - F.cosine_similarity(total, target, dim=0) for total in totals),
    )


def test_the_forward_pass_is_the_same_with_and_without_rotation():
    network, batch, labels = (
        grader("test_resnet", 3, 48, memory_items=4).eval(),
        patients([[1, 1], [1, 0], [0, 1]]),
        torch.arange(3),
    )
    rotated, plain = (GradingMethod(network, torch.ones(3), direction=on) for on in (True, False))
    nn.init.normal_(rotated.rotation.block.angle.weight)
    arguments = prepared(batch, labels)
    with_it, without = rotated.paths(*arguments)[0], plain.paths(*arguments)[0]
    assert all(torch.equal(with_it[name][0], without[name][0]) for name in ("radiology", "pathology", "both"))
    predicted = torch.stack([without["both"][0][0], without["radiology"][0][0], without["pathology"][0][1]])
    torch.testing.assert_close(network(batch), predicted)


def test_the_less_confident_branch_weighs_more():
    logits, labels = [torch.tensor([[4.0, 0]]), torch.tensor([[1.0, 0]])], [torch.tensor([0])] * 2
    first, second = torch.tensor([logits[0].std(), logits[1].std()]).softmax(0).tolist()
    assert confidence_weights(logits, labels).tolist() == pytest.approx([1 - (first - second), 1 + (first - second)])


def test_a_memory_moves_its_best_item_in_the_true_class_only():
    memory = ClassMemory(2, classes=2, items=2, momentum=0.9)
    memory.items[:] = torch.eye(2)
    memory.update(torch.tensor([[[3.0, 1], [5, 1]]]), torch.tensor([1]))
    torch.testing.assert_close(memory.items, torch.tensor([[[1, 0], [0, 1]], [[1.3, 0.1], [0, 1]]]))


def test_memories_are_saved_and_do_not_move_in_evaluation():
    complete, features = MHComplete(8, 2, 2, items=4), [torch.rand(3, 8, 2, 2)] * 2
    arguments = features, torch.ones(3, 2, dtype=torch.bool), torch.tensor([0, 1, 1])
    complete.learn(*arguments)
    items = complete.state_dict()["memories.0.items"].clone()
    assert items.any() and not any("items" in name for name, _ in complete.named_parameters())
    complete.eval().learn([part + 1 for part in features], *arguments[1:])
    complete(features[0], 1)
    assert torch.equal(complete.memories[0].items, items)


def test_a_case_does_not_read_what_its_own_label_wrote():
    complete, features, read_outs = MHComplete(8, 2, 1, items=4), list(torch.rand(2, 3, 8, 1, 1)), []
    complete.learn(list(torch.rand(2, 3, 8, 1, 1)), torch.ones(3, 2, dtype=torch.bool), torch.tensor([0, 1, 1]))
    for labels in ([0, 0, 1], [1, 1, 0]):
        recalled, cmb, fmc = copy.deepcopy(complete).learn(features, torch.ones(3, 2).bool(), torch.tensor(labels))
        (sum(recalled).sum() + cmb + fmc).backward()
        read_outs.append(recalled)
    torch.testing.assert_close(*read_outs)


def test_a_guarded_memory_starts_as_zeros_and_leaves_the_encoders_alone():
    complete, features = MHComplete(8, 2, 2, items=4, guarded=True), torch.rand(2, 3, 8, 2, 2, requires_grad=True)
    for _ in range(2):
        recalled, cmb, fmc = complete.learn(list(features), torch.ones(3, 2).bool(), torch.tensor([0, 1, 1]))
    (sum(recalled).sum() + cmb + fmc).backward()
    assert features.grad is None and not sum(recalled).any() and not complete(features[0], 0).any()
    assert complete.gates.grad.all() and complete.memories[0].keys.weight.grad.any()


def test_the_recall_gain_by_hand():
    """Both cases recall 2, for the hidden 0 and 2. Their mean misses by 1 each."""
    complete, features = MHComplete(1, 1, 1, items=1), torch.tensor([0.0, 2]).view(2, 1, 1, 1)
    for memory in complete.memories:
        memory.items.fill_(2)
    complete.learn([features, features], torch.ones(2, 2).bool(), torch.tensor([0, 0]))
    assert complete.figures["recall_gain"] == 1 - 4 / 2


def test_only_the_complete_cases_one_sided_paths_are_taught():
    radiology, pathology, both = (torch.randn(count, 3, requires_grad=True) for count in (5, 3, 2))
    (loss := teaching_loss(radiology, pathology, both)).backward()
    lesson = ((radiology[3:] + pathology[:2] + both) / 6).softmax(1)
    gaps = [(lesson * (lesson / (side / 2).softmax(1)).log()).sum(1).mean() for side in (radiology[3:], pathology[:2])]
    torch.testing.assert_close(loss, 4 * sum(gaps))
    assert both.grad is None and not radiology.grad[:3].any() and not pathology.grad[2:].any()


def test_memory_losses_equal_naive_loops():
    similarity, labels = torch.rand(3, 4, 2, 5), torch.tensor([0, 1, 1])
    cases = []
    for case, label in zip(similarity, labels, strict=True):
        gaps = [float(label == c) - sum(max(token[c]) for token in case) / 4 for c in range(2)]
        cases.append((sum(gap**2 for gap in gaps) + 1e-6) ** 0.5)
    torch.testing.assert_close(cmb_loss(similarity, labels), sum(cases) / 3)
    within, across = torch.rand(2, 3, 4, 5).softmax(-1)
    divergence = sum(
        p * (p / q).log()
        for a, b in zip(within, across, strict=True)
        for p, q in zip(a.mean(0), b.mean(0), strict=True)
    )
    torch.testing.assert_close(fmc_loss(within, across), divergence / 3)


@pytest.mark.parametrize("paths", ["mgiml", "separate", "plain"])
@pytest.mark.parametrize("present", [[[1, 0], [1, 0]], [[0, 1], [0, 1]], [[1, 0], [0, 1]], [[1, 1], [1, 0]]])
@pytest.mark.parametrize(("backbone", "frozen"), [("test_resnet", 0), ("test_convnext", 2)])
def test_any_batch_mix_trains(paths, present, backbone, frozen):
    network = grader(backbone, 2, 48, late_fusion=paths == "separate", memory_items=4, frozen_stages=frozen)
    method = GradingMethod(network, torch.ones(2), paths)
    loss = method(method.paths(*prepared(patients(present), torch.arange(2))))
    if method.rotation:
        method.rotation.step()
    loss.backward()
    gradients = [parameter.grad for parameter in network.parameters() if parameter.grad is not None]
    assert loss.isfinite() and gradients and all(gradient.isfinite().all() for gradient in gradients)


def test_a_prediction_does_not_depend_on_the_batch_or_its_padding():
    network, batch = grader("test_resnet", 3, 48, memory_items=4).eval(), patients([[1, 0], [1, 1], [0, 1]])
    padded = F.pad(batch, (0, 0, 0, 0, 0, 3), value=-1)
    torch.testing.assert_close(network(padded), torch.cat([network(case[None]) for case in batch]))


GRADERS = [
    {"late_fusion": True},
    {"memory_items": 0},
    {"memory_items": 4},
    {"memory_items": 4, "fusion": "embeddings", "guard_memory": True},
]


def grader_with_memories(**keys):
    network = grader("test_resnet", 3, 48, **keys)
    for name, buffer in network.named_buffers():
        if name.endswith("items"):
            buffer.normal_()
    if keys.get("guard_memory"):
        nn.init.normal_(network.complete.gates, std=0.1)
    return network.eval()


@pytest.mark.parametrize("kind", GRADERS)
def test_pooled_logits_are_the_mean_over_paths(kind):
    plain, pooled = (grader_with_memories(pool_logits=pool, **kind) for pool in (False, True))
    pooled.load_state_dict(plain.state_dict())
    batch = patients([[1, 0], [1, 1], [0, 1]])
    expected = plain(batch).detach()
    paths = [plain(only_modality(batch[1:2], side))[0] for side in range(2)]
    expected[1] = torch.stack(paths if "late_fusion" in kind else [*paths, expected[1]]).mean(0)
    torch.testing.assert_close(pooled(batch), expected)
    torch.testing.assert_close(torch.jit.script(pooled)(batch), expected)


@pytest.mark.parametrize("kind", GRADERS)
@pytest.mark.parametrize("present", [[[1, 0], [1, 1], [0, 1], [1, 1]], [[1, 0], [1, 0]]])
def test_encoding_once_gives_what_hiding_a_modality_gives(kind, present):
    network, batch = grader_with_memories(pool_logits=True, **kind), patients(present)
    expected = torch.full((len(batch), 3, 3), torch.nan)
    for k, case in enumerate(batch.split(1)):
        expected[k, 0] = network(case).softmax(1)
        for side in range(2):
            if present[k][side]:
                expected[k, 1 + side] = network(only_modality(case, side)).softmax(1)
    for callable_network in (network, network.forward):
        torch.testing.assert_close(ModalityInferer()(batch, callable_network), expected, equal_nan=True)


def test_frozen_stages():
    network = grader("test_convnext", 2, 64, frozen_stages=2)
    stages = network.encoders[0].encoder
    trained = [[name for name, value in stage.named_parameters() if value.requires_grad] for stage in stages]
    assert not any(trained[:-1]) and trained[-1] and not any("conv_dw" in name for name in trained[-1])
    with pytest.raises(InputError, match="has 3 stages before its last"):
        grader("test_convnext", 2, 64, frozen_stages=4)


@pytest.mark.parametrize(("each_modality", "pool", "paths"), [(True, True, 5), (False, True, 5), (False, False, 3)])
def test_prediction_computes_nothing_absent_and_nothing_twice(each_modality, pool, paths):
    network, rows = grader_with_memories(memory_items=4, pool_logits=pool), Counter()
    parts = {"shared": [network.shared], "recalled": [network.complete], "tiles": [e.encoder for e in network.encoders]}
    for name, modules in parts.items():
        for module in modules:
            module.register_forward_pre_hook(lambda _, given, name=name: rows.update({name: len(given[0])}))
    padded = F.pad(patients([[1, 0], [1, 1], [0, 1]]), (0, 0, 0, 0, 0, 3), value=-1)
    ModalityInferer(each_modality=each_modality)(padded, network)
    assert rows == {"tiles": 8, "shared": paths, "recalled": paths - 1}


def test_a_rotation_by_hand():
    """Half the angle has a tangent of 0.5, so the cosine is 0.6. A goal's part along the start counts for nothing."""
    rotation = plane_rotation(torch.tensor([[1.0, 0, 0]]), torch.tensor([[7, 0.5, 0]]))
    torch.testing.assert_close(rotation, torch.tensor([[[0.6, 0.8, 0], [-0.8, 0.6, 0], [0, 0, 1]]]))


@pytest.mark.parametrize(("late_fusion", "own"), [(False, [2, 3]), (True, [2, 3, 4, 5])])
def test_which_blocks_are_frozen_which_shared_and_how_fast_they_learn(late_fusion, own):
    keys = {"fusion": "embeddings", "frozen_share": 3 / 7, "shared_share": 2 / 7, "memory_items": 0}
    network = grader("test_vit", 2, 32, late_fusion=late_fusion, **keys)
    first, second = (
        [block.mlp.fc1.weight for block in part.backbone.blocks]
        for part in network.modules()
        if hasattr(part, "backbone")
    )
    assert [weight.requires_grad for weight in first + second] == [False, False, True, True, True, True] * 2
    assert [depth for depth in range(6) if first[depth] is not second[depth]] == own
    heads, backbones = embedder_groups(network, 1.0, 0.1)
    assert (heads["lr"], backbones["lr"]) == (1, 0.1) and {*first, *second} <= set(backbones["params"])
    assert len(heads["params"]) + len(backbones["params"]) == len(list(network.parameters()))
