"""Detection in whole scans: tiles, crowded scans and ensembles."""

from copy import copy

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from monai.data.box_utils import non_max_suppression

from monai_ssl_plugin import AnchorGrid, FlipAverager, TiledDetector, nms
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
