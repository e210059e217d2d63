"""Detection in whole scans: tiles, crowded scans and ensembles."""

from copy import copy

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from monai.data.box_utils import non_max_suppression

from monai_ssl_plugin import AnchorGrid, FlipAverager, PyramidDetector, TiledDetector, nms
from monai_ssl_plugin.geometry import boxes
from monai_ssl_plugin.geometry.fusion import fuse_detections

ONE_LEVEL = AnchorGrid([2], [[2]])


def brightness(images):
    """A detector whose score is a cell's brightness."""
    return F.pad(F.avg_pool3d(images, 2).flatten(2).logit(1e-6), (0, 0, 0, 6))


@pytest.mark.parametrize(
    ("keys", "count"), [({}, 14**3), ({"keep_above": 0.05}, 14**3 + 14**2), ({"keep_above": 0.9}, 100)]
)
def test_no_detection_above_keep_above_is_cut_off(keys, count):
    cells = torch.full((30, 28, 28), 0.001)
    cells[:28:2, ::2, ::2], cells[28, ::2, ::2] = 0.6, 0.07
    scan = F.interpolate(cells[None, None], scale_factor=2)
    assert len(TiledDetector(ONE_LEVEL, 1, **keys)(scan, brightness)[0]) == count


def test_a_small_scan_is_centered_in_zeros_and_its_boxes_stay_in_place():
    scan, shapes = torch.zeros(1, 1, 4, 8, 20), []
    scan[..., 2:4, 0:2, 6:8] = 0.9
    rows = TiledDetector(ONE_LEVEL, 1, min_size=12)(scan, lambda x: shapes.append(x.shape[2:]) or brightness(x))[0]
    assert shapes == [(12, 12, 20)] and rows[0, :6].tolist() == [2, 0, 6, 4, 2, 8]
    assert rows[:, :3].min() == 0


def live_network(blocks):
    """With its batch statistics fitted, a random network passes on as much from afar as a trained one."""
    network = PyramidDetector(1, 1, 1, [4] * len(blocks), blocks, 4)
    torch.optim.swa_utils.update_bn([torch.rand(2, 1, 64, 16, 16)], network)
    network.head.weight.data[0] *= 30
    strides = [2 << level for level in range(len(blocks))]
    return network.eval(), AnchorGrid(strides, [[2 * stride] for stride in strides])


@pytest.mark.parametrize(
    ("blocks", "shape", "views", "longest"),
    [([1, 1, 1], (560, 9, 20), 1, 160 + 2 * 40), ([1, 1, 0], (16, 16, 528), 2, 160 + 2 * 24)],
)
def test_tiles_give_the_whole_scan_s_detections_with_no_more_margin_than_that_takes(blocks, shape, views, longest):
    """The pyramid sees 1 + 2 * sum(blocks * strides) + its largest stride: 37 and 21 voxels."""
    (network, anchors), scan, sides = live_network(blocks), torch.rand(1, 1, *shape), []

    def watched(images):
        sides.append(0 if images.isnan().any() else max(images.shape[2:]))
        return network(images)

    def detect(model, **keys):
        return TiledDetector(anchors, views, max_detections=200, keep_above=1, **keys)(scan, model)[0]

    whole = detect(network, tile_size=1000)
    torch.testing.assert_close(detect(watched), whole, rtol=0, atol=1e-4)
    assert max(sides) == longest
    assert not torch.allclose(detect(network, margin=8)[:100], whole[:100], rtol=0, atol=1e-3)


def test_a_network_that_sees_the_whole_scan_still_gets_tiles_of_a_bounded_size():
    sides = []

    def normalized(images):
        sides.append(max(images.shape[2:]))
        return brightness(F.instance_norm(images).sigmoid())

    TiledDetector(ONE_LEVEL, 1)(torch.rand(1, 1, 896, 4, 4), normalized)
    assert max(sides) == 160 + 2 * 48


def test_nms_that_divides_space_gives_monai_s_indices(monkeypatch):
    monkeypatch.setattr(boxes, "PAIRS_AT_ONCE", 2000)
    monkeypatch.setattr(boxes, "NMS_BLOCK", 16)
    low, scores = torch.rand(600, 3) * 60, torch.rand(600)
    corners = torch.cat([low, low + 2 + 20 * torch.rand(600, 3) ** 2], 1)
    assert nms(corners, scores, 0.02).tolist() == non_max_suppression(corners, scores, 0.02).tolist()


@pytest.mark.parametrize("inferer", [TiledDetector(ONE_LEVEL, 4), FlipAverager(views=4)])
def test_a_copy_of_an_inferer_takes_another_count_of_views(inferer):
    quick, calls = copy(inferer), []
    quick.views = 1
    for each, total in ((quick, 1), (inferer, 5)):
        each(torch.rand(1, 1, 4, 4, 4), lambda images: calls.append(1) or brightness(images))
        assert len(calls) == total


def test_fusion_weighs_boxes_by_score_and_counts_a_miss_as_0():
    first = np.array([[50, 0, 0, 54, 4, 4, 0.9, 0], [0, 0, 0, 4, 4, 4, 0.6, 1]])
    second, third = np.array([[2, 0, 0, 6, 4, 4, 0.4, 2]]), np.array([[0, 0, 0, 4, 4, 10, 0.5, 2]])
    expected = np.array([[0.8 / 1.5, 0, 0, 6.8 / 1.5, 4, 6, 1.5 / 4, 2], [50, 0, 0, 54, 4, 4, 0.9 / 4, 0]])
    assert fuse_detections([first, second, np.empty((0, 8)), third]) == pytest.approx(expected)
    assert fuse_detections([np.empty((0, 8))] * 2).shape == (0, 8)


@pytest.mark.parametrize("models", [1, 3])
def test_fusing_identical_rows_gives_them_back(models):
    rng = np.random.default_rng(0)
    low, scores = rng.uniform(0, 30, (200, 3)), np.sort(rng.random(200).round(1))[::-1]
    rows = np.c_[low, low + rng.uniform(2, 9, (200, 3)), scores, rng.integers(3, size=200)].astype(np.float32)
    assert np.array_equal(fuse_detections([rows] * models), rows)


def test_folding_the_batch_norms_changes_no_output():
    network, images = PyramidDetector(2, 1, 2, [4, 8], [1, 1], 4), torch.rand(3, 2, 16, 16, 16)
    for norm in (module for module in network.modules() if isinstance(module, torch.nn.BatchNorm3d)):
        for values in (norm.weight, norm.bias, norm.running_mean, norm.running_var):
            values.detach().uniform_(0.5, 1.5)
    folded = network.eval()(images)
    for module in network.modules():
        if isinstance(module, torch.nn.Sequential):
            module.__class__ = torch.nn.Sequential
    torch.testing.assert_close(folded, network(images))
