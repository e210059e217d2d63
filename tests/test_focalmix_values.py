import numpy as np
import pytest
import torch
import torch.nn.functional as F
from monai.data import MetaTensor
from scipy.stats import kstest

from monai_ssl_plugin import AnchorGrid, FocalMixStep, ObjectMixUp, RandBatchIntensity, nms
from monai_ssl_plugin.geometry.boxes import NMS_IOU
from monai_ssl_plugin.methods.focalmix import MAX_OBJECTS

ANCHORS = AnchorGrid([2, 4], [[4], [8]])


def even_mixup():
    """Beta(eta, eta) is a half for a huge eta."""
    return ObjectMixUp(eta=1e14).set_random_state(0)


@pytest.mark.parametrize("dims", [2, 3])
def test_an_object_gets_its_donor_resized_and_one_cut_by_the_border_gives_nothing(dims):
    images, mode = torch.rand(2, 2, *[12, 11, 10][:dims]), "trilinear" if dims == 3 else "bilinear"
    boxes = [torch.tensor([[-2] * dims + [5] * dims]), torch.tensor([[3] * dims + [7, 10, 6][:dims]])]
    donor = F.interpolate(images[1:, :, *map(slice, boxes[1][0, :dims], boxes[1][0, dims:])], [7] * dims, mode=mode)
    expected = images.clone()
    expected[:1, :, *[slice(5)] * dims].lerp_(donor[:, :, *[slice(2, 7)] * dims], 0.5)
    torch.testing.assert_close(even_mixup()(images, boxes), expected)


def test_donors_are_drawn_evenly_from_the_other_objects_of_the_class():
    images, boxes = torch.arange(5.0).view(5, 1, 1, 1).expand(5, 1, 2, 2), torch.tensor([[[0, 0, 2, 2]]] * 5)
    mixup, labels = even_mixup(), [[0], [0], [1], [0], [0]]
    donors = [round(mixup(images, boxes, labels)[0].mean().item() * 2) for _ in range(150)]
    counts = np.bincount(donors)
    assert counts[0] == counts[2] == 0 and counts[[1, 3, 4]].min() > 35


def test_many_boxes_on_one_voxel_stay_in_the_donors_range():
    images = torch.stack([torch.zeros(1, 4, 4), torch.ones(1, 4, 4)])
    boxes = [torch.tensor([[-1, 0, 3, 3]] * 5), torch.tensor([[0, 0, 3, 3]])]
    assert even_mixup()(images, boxes)[0].max().item() == pytest.approx(1)


def test_objects_past_the_voxel_limit_are_left_whole():
    images, boxes = torch.rand(3, 1, 6, 6), torch.tensor([[[1.0, 1, 5, 5]]] * 3)
    mixed = even_mixup().blend(images, boxes, torch.zeros(3, 1), voxels=40)
    assert (mixed != images).flatten(1).sum(1).tolist() == [16, 16, 0]


def test_guessed_objects_are_the_first_that_nms_keeps():
    anchors = ANCHORS.anchors((16,) * 3, torch.device("cpu"))
    output = torch.randn(3, 8, anchors.shape[1]) / 3
    output[:, :2] = torch.rand(3, 2, anchors.shape[1]) * torch.tensor([1, 0.8015, 0.7])[:, None, None]
    objects, counts = FocalMixStep(ANCHORS, 2, None)._objects(output, (16,) * 3), []
    for patch, found in zip(output, objects, strict=True):
        (scores, classes), boxes = patch[:2].max(0), ANCHORS.decode(patch[2:], anchors)
        kept = [k for k in nms(boxes, scores, NMS_IOU).tolist() if scores[k] >= 0.8][:MAX_OBJECTS]
        expected = torch.column_stack([boxes[kept], classes[kept]])
        torch.testing.assert_close(found, F.pad(expected, (0, 0, 0, MAX_OBJECTS - len(kept))))
        counts.append(len(kept))
    assert MAX_OBJECTS == counts[0] > counts[1] > counts[2] == 0


def test_a_step_blends_lesions_and_never_ignored_regions():
    images = torch.stack([torch.zeros(1, 16, 16, 16), torch.ones(1, 16, 16, 16)])
    boxes = torch.tensor([[[9.0] * 3 + [14] * 3] * MAX_OBJECTS + [[1] * 3 + [4] * 3]] * 2)
    batch = {"image": images, "box": boxes, "label": torch.tensor([[-1] * MAX_OBJECTS + [0]] * 2), "annotated": 2}
    mixed, _ = FocalMixStep(ANCHORS, 1, None, torch.clone, image_mixup=False, eta=1e14)(batch)
    assert torch.equal(FocalMixStep(ANCHORS, 1, None, torch.clone, eta=1e14, labeled_mixup=False)(batch)[0], images)
    images[:, :, 1:4, 1:4, 1:4] = 0.5
    torch.testing.assert_close(mixed, images)


def test_a_diverged_teacher_gives_no_object():
    assert not FocalMixStep(ANCHORS, 1, None)._objects(torch.full((2, 7, 72), torch.nan), (8, 8, 8)).any()


def test_object_mixup_takes_meta_tensors_and_empty_batches_and_refuses_missing_labels():
    images, boxes = torch.rand(2, 1, 6, 6), torch.tensor([[[1, 1, 5, 5]]] * 2)
    mixed = even_mixup()(MetaTensor(images), MetaTensor(boxes))
    assert isinstance(mixed, MetaTensor) and torch.equal(mixed, even_mixup()(images, boxes))
    assert torch.equal(even_mixup()(images, [[], []], [[], []]), images)
    assert even_mixup()(images[:0], []).shape == (0, 1, 6, 6)
    with pytest.raises(ValueError, match="a label for each"):
        even_mixup()(images, boxes, [[0], []])


def test_large_patches_get_independent_gaussian_noise():
    images = torch.zeros(2, 1, 129, 129, 129)
    noise = RandBatchIntensity(blur=0, contrast=0, brightness=0)(images).flatten(1)
    noise = noise / noise.std(1, keepdim=True)
    assert kstest(noise[0, -100_000:].numpy(), "norm").statistic < 0.01
    assert torch.corrcoef(torch.cat([noise, noise.roll(1, 1), noise.roll(2**18, 1)])).triu(1).abs().max() < 0.005


@pytest.mark.parametrize("sign", [1, -1])
def test_a_pasted_lesion_gets_its_donor_s_targets_unless_it_would_be_invisible(sign):
    """Patch 0 has a lesion, patch 1 has its surroundings, patch 2 its own brightness, and patch 3 an ignored region."""
    images, labels = torch.full((4, 1, 16, 16, 16), 0.5), torch.tensor([[0], [-2], [-2], [-1]])
    images[0, :, 4:10, 4:10, 4:10] = images[2] = 0.5 + 0.4 * sign
    batch = {"image": images, "box": torch.tensor([[[4.0] * 3 + [10] * 3]] * 4), "label": labels, "annotated": 4}
    step = FocalMixStep(ANCHORS, 1, None, torch.clone, image_mixup=False, object_mixup=False, paste=1)
    pasted, targets = step.set_random_state(0)(batch)
    assert (pasted != images).flatten(1).any(1).tolist() == [False, True, False, False]
    assert 0.16 <= (pasted[1, 0, 7, 7, 7] - 0.5) * sign <= 0.401
    assert all(torch.equal(part[0], part[1]) for part in targets) and not targets.scores[2].any()
