"""Boxes: their scores, how they follow a turned patch, and what the plan allows."""

from dataclasses import replace

import numpy as np
import pytest
import SimpleITK as sitk
import torch
from helpers import load, write_image
from monai.apps.detection.metrics.coco import COCOMetric
from monai.apps.detection.metrics.matching import matching_batch
from monai.data.box_utils import box_iou
from scipy.spatial.transform import Rotation

from benchmarks.lesion_sets import KINDS, write_set
from monai_ssl_plugin import AnchorGrid, CaseDataset, FocalMixStep, LesionPatches, TiledDetector
from monai_ssl_plugin.formats.marks import NO_MARKS, Marks
from monai_ssl_plugin.formats.regions import Region
from monai_ssl_plugin.geometry.boxes import BoxLimits, corner_boxes
from monai_ssl_plugin.geometry.fusion import one_box_a_finding
from monai_ssl_plugin.jobs.detection.plan import plan_detection
from monai_ssl_plugin.jobs.detection.scores import key_score
from monai_ssl_plugin.metrics.average_precision import average_precisions, box_ious, match_boxes
from monai_ssl_plugin.metrics.lesions import Scan, lesion_metrics


def noisy_scans(count=12):
    """Lesions that may overlap, each with up to two loose marks, among more false ones than are read."""
    rng, scans = np.random.default_rng(0), []
    for k in range(count):
        n = k % 6
        lesions = Marks.of(rng.uniform(0, 25, (n, 3)), rng.uniform(6, 14, (n, 3)), rng.choice(["a", "b"], n))
        near, false = lesions[rng.permutation(2 * n)[: n + n // 2] // 2], 230 * (k == 5) + 3
        centers = np.r_[near.centers + rng.normal(0, 1, (len(near), 3)), rng.uniform(0, 60, (false, 3))]
        sizes, labels = np.r_[near.sizes, np.full((false, 3), 9)], [*near.labels, *rng.choice(["a", "b"], false)]
        scans.append(Scan(Marks.of(centers, sizes, labels, rng.random(len(sizes))), lesions, NO_MARKS))
    return scans


def test_average_precision_is_monai_s():
    scans, coco = noisy_scans(), COCOMetric(["a", "b"], [0.1, 0.5], max_detection=[100], verbose=False)
    found, true = ([scan[side] for scan in scans] for side in (0, 1))
    boxes = [[corner_boxes(marks.centers, marks.sizes) for marks in side] for side in (found, true)]
    classes = [[(marks.labels == "b").astype(int) for marks in side] for side in (found, true)]
    scores = [marks.scores for marks in found]
    expected = coco(matching_batch(box_iou, coco.iou_thresholds, boxes[0], classes[0], scores, boxes[1], classes[1]))[0]
    metrics = lesion_metrics(scans, ["a", "b"], resamples=50)
    for key, name in (("map_10", "AP_IoU_0.10_MaxDet_100"), ("map_50", "AP_IoU_0.50_MaxDet_100")):
        for part, prefix in ((metrics, ""), (metrics["per_class"]["a"], "a_"), (metrics["per_class"]["b"], "b_")):
            assert 0 < part[key] == pytest.approx(expected[prefix + name], abs=1e-6)
            assert part[f"{key}_interval"][0] < part[key] < part[f"{key}_interval"][1]


def test_a_resample_scores_as_its_scans_repeated():
    matches, weights = [match_boxes(*scan, 0.3) for scan in noisy_scans(6)], np.array([1, 0, 3, 2, 0, 1])
    repeated = [scan for scan, count in zip(matches, weights, strict=True) for _ in range(count)]
    assert average_precisions(matches, weights[None]) == pytest.approx(average_precisions(repeated, np.ones((1, 7))))


def test_a_loose_box_lowers_the_checkpoint_s_score_and_an_excluded_finding_does_not():
    lesion, excluded = Marks.of([0, 0, 0], [9, 9, 9]), Marks.of([50, 0, 0], [9, 9, 9])

    def score(side):
        marks = Marks.of([[50, 0, 0], [0, 0, 0]], [[side] * 3] * 2, scores=[0.9, 0.8])
        return key_score(lesion_metrics([Scan(marks, lesion, excluded)], ["lesion"]))

    assert [score(side) for side in (9, 10, 15)] == pytest.approx([1, 0.75 + 0.9**3 / 4, 0.5 + 0.6**3 / 4])


def test_iou_is_taken_along_an_oblique_scan_s_own_axes():
    axes = Rotation.from_euler("z", 45, degrees=True).as_matrix()
    lesion, mark = (Marks.of(axes @ [shift, 0, 0], [20, 4, 4], axes=axes) for shift in (0, 5))
    assert box_ious(mark, lesion).item() == pytest.approx(15 / 25)


def masked(folder, mask):
    """One case, whose image is bright where its mask is set."""
    write_image(sitk.GetImageFromArray((mask > 0).astype(np.int16) * 1000 - 900), folder / "images/a.mha")
    write_image(sitk.GetImageFromArray(mask.astype(np.uint8)), folder / "masks/a.mha")
    return list(load(folder, "detection").values())


def patches_of(cases, folder, **keys):
    plan = plan_detection(cases, 40, 3, 2, spacing=1, **keys)
    return LesionPatches(CaseDataset(cases, plan, folder / "cache"), plan, 20, 4)


def oblique_rod():
    z, y, x = np.indices((32, 32, 32)) - 16
    return (np.abs(x - y) <= 2) & (np.abs(x + y) <= 12) & (np.abs(z) <= 2)


def tilts(patches):
    """For each patch, the largest angle between an axis of its own and the nearest of the scan's."""
    maps = np.array([patches.draw(index).cut.to_scan for index in range(len(patches))])
    return np.degrees(np.arccos((np.abs(maps).max(1) / np.linalg.norm(maps, axis=1)).min(1).clip(max=1)))


def test_an_oblique_lesion_from_a_mask_keeps_its_true_box_in_a_turned_patch(tmp_path):
    patches, errors = patches_of(masked(tmp_path, oblique_rod()), tmp_path), []
    for patch in patches:
        if len(patch["box"]) and patch["box"].min() > 0 and patch["box"].max() < 40:
            bright = (patch["image"][0] > 0.45).nonzero()
            errors.append((torch.cat([bright.amin(0), bright.amax(0) + 1]) - patch["box"][0]).abs().max())
    assert len(errors) > 10 and max(errors) < 1.7 and np.median(errors) < 0.8
    assert tilts(patches).max() > 40


def test_a_long_box_of_unknown_shape_is_only_tilted_and_an_ignored_region_stays_upright(tmp_path):
    (case,) = masked(tmp_path, oblique_rod())
    assert 5 < tilts(patches_of([replace(case, mask=None)], tmp_path)).max() < 12
    slab = np.indices(case.grid.shape)[0] < 5
    case.excluded = replace(
        Marks.in_grid(np.array([[0, 0, 0, 5, 32, 32]]), case.grid), region=Region.of(slab, case.grid)
    )
    assert tilts(patches_of([case], tmp_path)).max() < 1e-3


def test_left_and_right_are_never_mirrored_in_patches_guesses_or_predictions(tmp_path):
    mask = np.zeros((24, 24, 40), int)
    mask[8:14, 8:14, 4:10], mask[8:14, 8:14, 30:36] = 1, 2
    cases = masked(tmp_path, mask)
    patches = patches_of(cases, tmp_path)
    assert "'1' keeps to one side of '2' along the left-right axis" in patches.plan.symmetry_reason
    assert min(patches.draw(index).cut.to_scan[2, 2] for index in range(80)) > 0.4
    assert patches_of(cases, tmp_path, symmetries="all").plan.symmetries is None

    anchors, ramp, seen = patches.plan.anchor_grid(), torch.arange(8.0).expand(1, 1, 8, 8, 8), []

    class Watcher(torch.nn.Module):
        def forward(self, images):
            seen.extend(images)
            return torch.zeros(len(images), 8, anchors.anchors((8, 8, 8), images.device).shape[1])

    TiledDetector(anchors, 48)(ramp, Watcher())
    FocalMixStep(anchors, 2, Watcher(), views=48).guess(ramp)
    assert len(seen) == 16 and all(torch.equal(image, ramp[0]) for image in seen)


def test_the_plan_bounds_sizes_and_spares_a_class_inside_another(tmp_path):
    mask = np.zeros((24, 24, 24), int)
    mask[2:12, 2:12, 2:12], mask[3:11, 3:11, 3:11] = 1, 2
    anchors = plan_detection(masked(tmp_path, mask), 24, 3, 2, spacing=1).anchor_grid()
    assert anchors.decode(torch.full((6, 1), 9.0), torch.full((4, 1), 24.0)).view(2, 3).diff(dim=0).max() == 30
    rows = np.array([[2, 2, 2, 12, 12, 12, 0.9, 0], [3, 3, 3, 11, 11, 11, 0.8, 1], [9, 2, 2, 19, 12, 12, 0.7, 0]])
    assert one_box_a_finding(rows, anchors.limits, vote=False).tolist() == rows[:2].tolist()
    assert one_box_a_finding(rows, AnchorGrid([2], [[4]]).limits, vote=False).tolist() == rows[:1].tolist()


def test_only_boxes_of_the_class_that_score_nearly_as_high_have_a_vote():
    rows = np.array(
        [[x, 0, 0, x + 10, 10, 10, *rest] for x, *rest in [(0, 0.8, 0), (3, 0.6, 0), (2, 0.7, 1), (4, 0.3, 0)]]
    )
    assert one_box_a_finding(rows, BoxLimits(), vote=True) == pytest.approx(np.array([[1, 0, 0, 11, 10, 10, 0.8, 0]]))
    assert one_box_a_finding(rows[:0], BoxLimits(class_overlap=0.3), vote=True).shape == (0, 8)


@pytest.mark.parametrize(("kind", "symmetries"), [("crowded", 48), ("thick", 16)])
def test_small_lesions_get_several_voxels_and_thick_slices_keep_their_axis(tmp_path, kind, symmetries):
    write_set(tmp_path, KINDS[kind], (1, 0, 0, 0))
    (case,) = load(tmp_path, "detection").values()
    plan = plan_detection([case], 32, 3, 2)
    assert len(case.lesions) == KINDS[kind].lesions and len(plan.windows) == 3
    assert 0.9 <= plan.spacing <= 1.1 and len(plan.symmetries or range(48)) == symmetries
