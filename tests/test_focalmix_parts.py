import math

import pytest
import torch
from monai.data.box_utils import box_iou, non_max_suppression

from monai_ssl_plugin import (
    AnchorGrid,
    AnchorMixUp,
    AnchorMixUpd,
    FocalMixStep,
    ObjectMixUp,
    ObjectMixUpd,
    RandBatchIntensity,
    SoftFocalLoss,
    nms,
)
from monai_ssl_plugin.methods.focalmix import sharpen

ANCHORS = AnchorGrid([2, 4], [[4], [8]])


def random_boxes(count, dims=3, extent=40):
    low = torch.rand(count, dims) * extent
    return torch.cat([low, low + 2 + torch.rand(count, dims) * 10], dim=1)


def test_soft_focal_loss_by_hand():
    p, y = 0.8, 0.3
    expected = (0.05 + y * 0.9) * (p - y) ** 2 * -(y * math.log(p) + (1 - y) * math.log(1 - p))
    logits = torch.tensor([p, 0.9]).logit()
    assert SoftFocalLoss()(logits, torch.tensor([y, -1])).item() == pytest.approx(expected)
    assert SoftFocalLoss()(logits, logits.sigmoid()).item() == 0


@pytest.mark.parametrize("gamma", [0, 0.5, 2])
def test_soft_focal_loss_is_finite_and_fp32_at_the_extremes(gamma):
    logits = torch.tensor([-200, 200, 0, 200], dtype=torch.bfloat16, requires_grad=True)
    loss = SoftFocalLoss(gamma=gamma)(logits, torch.tensor([1, 0, 0.5, 1]))
    loss.backward()
    assert loss.dtype == torch.float32
    assert loss.isfinite() and logits.grad.isfinite().all()


@pytest.mark.parametrize(("count", "dims", "threshold"), [(0, 3, 0.1), (600, 3, 0.02), (600, 3, 0.3), (400, 2, 0.5)])
def test_nms_agrees_with_monai(count, dims, threshold):
    boxes, scores = random_boxes(count, dims), torch.rand(count)
    assert nms(boxes, scores, threshold).tolist() == non_max_suppression(boxes, scores, threshold).tolist()


def test_anchor_targets_follow_iou_and_decode_to_their_box():
    box = torch.tensor([[3.3, 4.1, 5.2, 9.0, 10.4, 10.1]])
    targets, anchors = (
        ANCHORS.targets(box[None], torch.tensor([[0]]), (16, 16, 16), 1),
        ANCHORS.anchors((16,) * 3, "cpu"),
    )
    iou = box_iou(box, ANCHORS.decode(torch.zeros(6, anchors.shape[1]), anchors))[0]
    assert torch.equal(targets.scores[0, 0], torch.where(iou >= 0.3, 1.0, torch.where(iou > 0.1, -1.0, 0.0)))
    decoded = ANCHORS.decode(targets.deltas[0][:, iou >= 0.3], anchors[:, iou >= 0.3])
    torch.testing.assert_close(decoded, box.expand_as(decoded))


def test_each_lesion_weighs_the_same_and_one_outside_gives_no_positive():
    boxes = torch.tensor([[[1.0, 1, 1, 3, 3, 3], [6, 6, 6, 15, 15, 15], [40, 40, 40, 44, 44, 44]]])
    targets = ANCHORS.targets(boxes, torch.tensor([[0, 1, 2]]), (16, 16, 16), 3)
    assert (targets.share * (targets.scores == 1)).sum(-1)[0].tolist() == pytest.approx([1, 1, 0])


def test_image_mixup_blends_images_and_targets_alike():
    images = torch.eye(5)
    targets = torch.cat([torch.eye(5), -torch.eye(5)], dim=1).long()
    mixed, soft = AnchorMixUp(eta=2).set_random_state(0)(images, targets)
    assert torch.equal(mixed, soft[:, :5])
    assert ((mixed.diagonal() >= 0.5) & (mixed.diagonal() < 1)).all()
    assert torch.equal(soft[:, 5:] == -1, mixed > 0)
    as_dict = AnchorMixUpd("image", "target", eta=2).set_random_state(0)({"image": images, "target": targets})
    assert torch.equal(as_dict["target"], soft)


def test_object_mixup_changes_only_the_boxes():
    images = torch.stack([torch.zeros(1, 12, 12, 12), torch.ones(1, 12, 12, 12)])
    boxes = [torch.tensor([[1, 2, 3, 4, 5, 6]]), torch.tensor([[2, 2, 2, 10, 9, 8]])]
    mixed = ObjectMixUp(eta=2).set_random_state(0)(images, boxes)
    assert (mixed != images).flatten(1).sum(1).tolist() == [27, 8 * 7 * 6]
    assert 0 < mixed[0, 0, 1:4, 2:5, 3:6].min() <= 0.5 <= mixed[1].min()
    assert images[0].max() == 0
    apart = ObjectMixUpd("image", label_key="label")({"image": images, "box": boxes, "label": [[0], [1]]})
    assert torch.equal(apart["image"], images)


class Brightness(torch.nn.Module):
    """A detector that turns with its input."""

    def forward(self, images):
        logits = torch.cat([torch.nn.functional.avg_pool3d(images, s).flatten(2) for s in (2, 4)], dim=2)
        return torch.nn.functional.pad(logits, (0, 0, 0, 6))


def test_guesses_are_turned_back_averaged_sharpened_and_floored():
    images = torch.randn(2, 1, 8, 8, 8) * 4
    guess = FocalMixStep(ANCHORS, 1, Brightness(), floor=0.4).set_random_state(0).guess(images)[0]
    plain = Brightness()(images)[:, :1].sigmoid()
    torch.testing.assert_close(guess, torch.sigmoid(plain.logit() / 0.7) * (plain >= 0.4))
    assert sharpen(torch.tensor(0.8), 0.5).item() == pytest.approx(16 / 17)


def test_a_batch_with_no_box_is_all_background():
    targets = ANCHORS.targets(torch.empty(2, 0, 6), torch.empty(2, 0, dtype=torch.long), (8, 8, 8), 1)
    assert targets.scores.shape == (2, 1, 72) and not targets.scores.any() and not targets.share.any()


@pytest.mark.parametrize(("prob", "low", "high"), [(1, 200, 200), (0.25, 30, 70)])
def test_blur_keeps_the_sum_and_follows_prob(prob, low, high):
    images = torch.rand(200, 2, 6, 6, 6)
    blurred = RandBatchIntensity(contrast=0, brightness=0, noise=0, prob=prob)(images)
    torch.testing.assert_close(blurred.sum((2, 3, 4)), images.sum((2, 3, 4)))
    assert (blurred.var((1, 2, 3, 4)) <= images.var((1, 2, 3, 4))).all()
    noisy = RandBatchIntensity(blur=0, contrast=0, brightness=0, prob=prob)(images)
    assert low <= (noisy != images).flatten(1).any(1).sum() <= high
