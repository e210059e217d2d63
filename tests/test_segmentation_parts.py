"""Segmentation's parts, each against a plain or a stock way to do the same."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from monai.losses import DiceCELoss
from monai.metrics import compute_dice, compute_hausdorff_distance
from monai.networks.nets import DynUNet
from scipy.ndimage import gaussian_filter

from monai_ssl_plugin.cases.label_maps import IGNORED
from monai_ssl_plugin.geometry import top_two as packing
from monai_ssl_plugin.geometry.label_maps import keep_largest
from monai_ssl_plugin.geometry.symmetry import symmetries
from monai_ssl_plugin.geometry.top_two import TopTwo, averaged, pack, top_two
from monai_ssl_plugin.inferers.tiled_segmenter import TiledSegmenter
from monai_ssl_plugin.methods.segmentation import MaskTargets, SegmentationLoss
from monai_ssl_plugin.metrics.overlap import dice, hd95, overlap_metrics
from monai_ssl_plugin.transforms.warp import RandBatchWarp, block_shape


def smooth_probabilities(seed, classes=4, shape=(9, 14, 17)):
    noise = gaussian_filter(np.random.default_rng(seed).normal(size=(classes, *shape)), (0, 2, 2, 2))
    return torch.from_numpy(noise * 150).float().softmax(0)


def packed(probabilities):
    return pack(top_two(probabilities.movedim(0, -1)).numpy())


@pytest.mark.parametrize("shape", [(20, 33, 30), (9, 7, 40)])
def test_labels_on_another_grid_are_those_of_interpolated_probabilities(monkeypatch, shape):
    monkeypatch.setattr(packing, "VOXELS_AT_ONCE", 2000)
    probabilities = smooth_probabilities(0)
    expected = F.interpolate(probabilities[None], shape, mode="trilinear")[0].argmax(0).numpy()
    assert (TopTwo.unpack(packed(probabilities)).labels(shape) == expected).mean() > 0.99


def test_an_ensemble_is_the_mean_of_probabilities(monkeypatch):
    monkeypatch.setattr(packing, "VOXELS_AT_ONCE", 2000)
    members = [smooth_probabilities(seed, classes=2) for seed in range(3)]
    merged = TopTwo.unpack(averaged([packed(member) for member in members], 2))
    np.testing.assert_allclose(merged.shares(1, (...,)) / 255, torch.stack(members).mean(0)[1], atol=0.005)


@pytest.mark.parametrize("patch", [(16, 16), (16, 16, 16)], ids=["2D", "3D"])
@pytest.mark.parametrize("shape", [(1, 5, 61), (37, 20, 45)])
def test_tiles_and_views_give_what_one_pass_gives(patch, shape):
    """The network looks one voxel around, and treats all directions alike."""
    dims, scan = len(patch), torch.rand(1, 3, *shape)

    def network(images):
        return 30 * (F.avg_pool2d if dims == 2 else F.avg_pool3d)(F.pad(images, [1, 1] * dims), 3, 1)

    whole = network(scan[0].transpose(0, 1)).transpose(0, 1) if dims == 2 else network(scan)[0]
    inferer = TiledSegmenter(patch, [4] * dims, range(len(symmetries(dims))), views=3, tile=24)
    found = TopTwo.unpack(inferer(scan, network)[0].numpy())
    assert (found.best == whole.argmax(0).numpy()).mean() > 0.999


def test_a_network_gets_tiles_that_its_strides_divide():
    strides = [[1, 1, 1], [1, 2, 2], [2, 2, 2]]
    network = DynUNet(3, 1, 2, [3] * 3, strides, strides[1:], [2] * 3, norm_name="batch").eval()
    prediction = TiledSegmenter([4, 8, 8], [2, 4, 4], tile=14)(torch.rand(1, 1, 3, 31, 9), network)[0]
    assert TopTwo.unpack(prediction.numpy()).best.shape == (3, 31, 9)


@pytest.mark.parametrize("patch", [(12, 16), (8, 12, 10)])
def test_a_warp_moves_a_mask_with_its_image(patch):
    classes, masks = 11, torch.randint(11, (4, 1, *block_shape(patch)))
    images, shares = RandBatchWarp(patch, classes, symmetries=range(8), degrees=180)(masks.float(), masks)
    torch.testing.assert_close(images[:, 0], shares.movedim(1, -1) @ torch.arange(classes).float(), atol=1e-4, rtol=0)
    plain, _ = RandBatchWarp(patch, classes, prob=0)(masks.float(), masks)
    middle = [slice((side - own) // 2, (side + own) // 2) for side, own in zip(masks.shape[2:], patch, strict=True)]
    torch.testing.assert_close(plain, masks[:, :, *middle].float(), atol=1e-4, rtol=0)


def test_a_rotation_keeps_a_ball_round_in_thick_voxels():
    patch, spacing = (12, 24, 24), np.array([2.0, 1.0, 1.0])
    block = block_shape(patch)
    radius = np.linalg.norm((np.moveaxis(np.indices(block), 0, -1) - (np.array(block) - 1) / 2) * spacing, axis=-1)
    images = torch.from_numpy(radius.clip(4, 10)).float().expand(3, 1, *block)
    turned, plain = (RandBatchWarp(patch, 1, spacing, (0,), d, 1, 0, 1)(images, images * 0)[0] for d in (60, 0))
    assert (turned - plain)[plain < 9].abs().mean() < 0.1


def test_the_loss_is_monai_s_and_learns_nothing_from_ignored_voxels():
    logits, masks = torch.randn(2, 3, 8, 8, requires_grad=True), torch.randint(3, (2, 1, 8, 8))
    warp, loss = RandBatchWarp([8, 8], 3, prob=0), SegmentationLoss()
    stock = DiceCELoss(include_background=False, to_onehot_y=True, softmax=True, batch=True)
    torch.testing.assert_close(loss(logits, MaskTargets(warp(masks.float(), masks)[1])), stock(logits, masks))
    masks[0] = IGNORED
    loss(logits, MaskTargets(warp(masks.float(), masks)[1])).backward()
    assert not logits.grad[0].any() and logits.grad[1].all()


@pytest.mark.parametrize("spacing", [(3.0, 1.0, 0.7), (1.0, 0.7)])
def test_dice_and_hd95_are_monai_s(spacing):
    found, truth = (smooth_probabilities(seed)[1][(0,) * (3 - len(spacing))] > 0.5 for seed in (1, 2))
    pair = found[None, None], truth[None, None]
    expected = compute_hausdorff_distance(*pair, True, percentile=95, spacing=spacing).item()
    assert hd95(found.numpy(), truth.numpy(), spacing) == pytest.approx(expected, abs=1e-4)
    assert dice(found.numpy(), truth.numpy()) == pytest.approx(compute_dice(*pair).item())


def test_intervals_are_over_patients_and_skip_what_neither_mask_has():
    values = np.c_[np.linspace(0.5, 1, 12), [0.2, *[np.nan] * 11]]
    names = [f"p{k}" for k in range(12)]
    once = overlap_metrics({"dice": values}, ["organ", "rare"], names, 200)
    twice = overlap_metrics({"dice": np.r_[values, values]}, ["organ", "rare"], names * 2, 200)
    assert once["dice"] == pytest.approx((0.75 + 0.2) / 2)
    assert once["per_class"]["rare"] == {"cases": 1, "dice": 0.2, "dice_interval": None}
    assert twice["per_class"]["organ"]["dice_interval"] == once["per_class"]["organ"]["dice_interval"] is not None


def test_only_the_planned_classes_lose_their_smaller_parts():
    labels = np.array([[[1, 1, 2, 0, 1, 0, 3, 0, 3, 3, 0, 2, 2]]], np.uint8)
    assert keep_largest(labels.copy(), [[1]])[0, 0].tolist() == [1, 1, 2, 0, 0, 0, 3, 0, 3, 3, 0, 2, 2]
    assert keep_largest(labels.copy(), [[1, 2], [2]])[0, 0].tolist() == [1, 1, 2, 0, 0, 0, 3, 0, 3, 3, 0, 0, 0]
    assert not keep_largest(labels * 0, [[1]]).any()
