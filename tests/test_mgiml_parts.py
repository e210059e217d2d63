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
from monai_ssl_plugin.networks.rotation import orthogonalize


class TwoBranches:
    """One shared layer, and two branches that want opposite things of part of it."""

    def __init__(self):
        self.shared, self.inputs = nn.Linear(4, 6), torch.randn(2, 8, 3, 4) * 0.1 + 1 + torch.eye(4)[:2, None, None]
        self.wanted = torch.randn(6) * torch.tensor([[1.0] * 6, [-1, -1, -1, -1, 1, 1]])
        self.rotation = RGHomogenize(6, 3, list(self.shared.parameters()), lr=2e-3)

    def losses(self):
        losses = [(self.rotation(self.shared(self.inputs[d]), d) @ self.wanted[d]).mean() for d in range(2)]
        self.rotation.observe(*losses)
        self.rotation.step()
        return losses

    def cosine(self):
        gradients = [torch.autograd.grad(loss, self.shared.weight)[0].flatten() for loss in self.losses()]
        return F.cosine_similarity(*gradients, dim=0)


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
    for rotations in (orthogonalize(torch.randn(50, 7, 7)), *branches.rotation.rotations.values()):
        identity = torch.eye(rotations.shape[-1]).expand_as(rotations)
        assert not torch.allclose(rotations, identity, atol=1e-3)
        torch.testing.assert_close(rotations.mT @ rotations, identity)
        torch.testing.assert_close(torch.linalg.det(rotations), torch.ones(len(rotations)))


def test_step_one_changes_only_the_block():
    branches = TwoBranches()
    shared, block = copy.deepcopy(branches.shared), copy.deepcopy(branches.rotation.block)
    branches.losses()
    assert torch.equal(branches.shared.weight, shared.weight) and branches.shared.weight.grad is None
    assert not torch.equal(branches.rotation.block.linear.weight, block.linear.weight)


def test_conflicting_gradients_come_to_agree():
    branches = TwoBranches()
    cosines = [branches.cosine() for _ in range(150)]
    assert cosines[0] < 0 and cosines[-1] > cosines[0] + 0.25
    figures = branches.rotation.figures
    assert figures["cosine_after"] > figures["cosine_before"] + 0.25


def test_the_rotation_loss_equals_the_paper_s_formula_case_by_case():
    branches = TwoBranches()
    rotation, gradients, penalty, losses = branches.rotation, [], 0, []
    nn.init.normal_(rotation.block.linear.weight, std=0.05)
    for d in range(2):
        features = branches.shared(branches.inputs[d])
        losses.append((rotation(features, d) @ branches.wanted[d]).mean())
        total = 0
        for case, matrix in zip(features, rotation.block(features.detach()), strict=True):
            rotated = (branches.wanted[d] / 24).expand(3, 6) @ matrix
            parts = torch.autograd.grad(case, rotation.shared, rotated, retain_graph=True)
            total = total + torch.cat([part.flatten() for part in parts])
            penalty += (matrix.T @ matrix - torch.eye(6)).norm() / 8
        gradients.append(total)
    target = gradients[0] + gradients[0].norm() / gradients[1].norm() * gradients[1]
    rotation.observe(*losses)
    torch.testing.assert_close(
        rotation.rotation_loss(), sum(1 - F.cosine_similarity(g, target, dim=0) for g in gradients) + penalty
    )


def test_the_forward_pass_is_the_same_with_and_without_rotation():
    network, batch, labels = (
        grader("test_resnet", 3, 48, memory_items=4).eval(),
        patients([[1, 1], [1, 0], [0, 1]]),
        torch.arange(3),
    )
    rotated, plain = (GradingMethod(network, torch.ones(3), direction=on) for on in (True, False))
    nn.init.normal_(rotated.rotation.block.linear.weight)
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


GRADERS = [{"late_fusion": True}, {"memory_items": 0}, {"memory_items": 4}]


def grader_with_memories(**keys):
    network = grader("test_resnet", 3, 48, **keys)
    for name, buffer in network.named_buffers():
        if name.endswith("items"):
            buffer.normal_()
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


def test_gram_schmidt_by_hand():
    matrices = torch.tensor([[[3.0, 1], [4, 2]], [[3.0, 2], [4, 1]]])
    torch.testing.assert_close(orthogonalize(matrices), torch.tensor([[0.6, -0.8], [0.8, 0.6]]).expand(2, 2, 2))


def test_a_rotation_by_hand():
    """The block gives [[1, 1], [-1, 1]] for any features: a turn by 45 degrees, and a stretch by the root of 2."""
    shared = nn.Linear(1, 2, bias=False)
    rotation = RGHomogenize(2, 1, [shared.weight], lr=0)
    rotation.block.forward = lambda features: torch.tensor([[[1.0, 1], [-1, 1]]]) + 0 * rotation.block.bias
    wanted = torch.tensor([[2.0, 0], [3, 4]])
    losses = [(rotation(shared(torch.ones(1, 1, 1)), d) @ wanted[d]).sum() for d in range(2)]
    rotation.observe(*losses)
    # The gradients' cosine is 0.6, so each has the root of 0.8 with their bisector. R^T R - I is the identity.
    assert rotation.rotation_loss().item() == pytest.approx(2 * (1 - 0.8**0.5) + 2 * 2**0.5)
    assert rotation.figures["cosine_before"].item() == pytest.approx(0.6)
    rotation.observe()
    rotation.step()
    sum(losses).backward()
    torch.testing.assert_close(shared.weight.grad[:, 0], torch.tensor([5.0 - 4, 5 + 4]) / 2**0.5)
