"""Masks as users have them, and the plans that they lead to."""

import json

import numpy as np
import pytest
import SimpleITK as sitk
from helpers import blank_scan, like, load, problems_of, write_image, write_rows
from PIL import Image
from test_masks import SCAN, A, B, add_scan, block, describe, label_map, write_segmentation

from monai_ssl_plugin.cases.case import Cohort
from monai_ssl_plugin.cases.label_maps import IGNORED
from monai_ssl_plugin.cli import main
from monai_ssl_plugin.geometry.symmetry import symmetries
from monai_ssl_plugin.geometry.top_two import pack
from monai_ssl_plugin.jobs.registry import find_job
from monai_ssl_plugin.jobs.segmentation.classes import MaskClasses
from monai_ssl_plugin.jobs.segmentation.plan import MaskDecoder
from monai_ssl_plugin.jobs.segmentation.planner import plan_segmentation
from monai_ssl_plugin.run.options import training_options


def read(folder):
    """The classes, and each labeled case's mask as the values that a prediction would have."""
    cases = {name: case for name, case in load(folder, "segmentation").items() if case.labeled}
    classes = MaskClasses.of(list(cases.values()))
    return classes.classes, {name: classes.as_values(classes.truth(case)) for name, case in cases.items()}


def planned(folder, **keys):
    cohort = Cohort(load(folder, "segmentation").values())
    for case in cohort:
        case.split = "train"
    options = training_options(find_job("segmentation"), {"output_dir": folder, "size": "small"} | keys)
    return plan_segmentation(cohort, options), cohort


def add_pair(folder, name, mask, scan=None, brightness=None):
    scan = scan or blank_scan(size=mask.shape[::-1], spacing=(1, 1, 1))
    voxels = np.take(brightness or [0, 100, 100, 100], mask) + np.random.default_rng(0).integers(1, 5, mask.shape)
    write_image(like(scan, voxels.astype(np.int16)), folder / f"images/{name}.nii")
    write_image(like(scan, mask), folder / f"masks/{name}.nii")


def test_values_are_classes_and_stay_as_they_are(tmp_path):
    add_scan(tmp_path, "a", label_map(3, 7))
    add_scan(tmp_path, "b", label_map(7).astype(np.uint16) + label_map(0, 1).astype(np.uint16) * 500)
    add_scan(tmp_path, "c")
    classes, masks = read(tmp_path)
    assert classes == ["3", "7", "500"] and list(masks) == ["a", "b"]
    assert np.array_equal(masks["a"], label_map(3, 7)) and masks["b"].max() == 500


def test_1_and_255_are_one_class(tmp_path):
    for name, value in zip("abcd", (255, 1, 255, 0), strict=True):
        add_scan(tmp_path, name, label_map(value))
    classes, masks = read(tmp_path)
    assert classes == ["255"] and np.array_equal(masks["b"], label_map(255)) and not masks["d"].any()


def test_an_nnunet_task_with_channels_regions_and_the_ignore_label(tmp_path):
    for channel in range(2):
        write_image(SCAN, tmp_path / f"imagesTr/a_000{channel}.nii.gz")
    write_image(like(SCAN, label_map(1, 2, 3)), tmp_path / "labelsTr/a.nii.gz")
    describe(tmp_path, {"background": 0, "whole": [1, 2], "core": [2], "ignore": 3}, regions_class_order=[1, 2])
    plan, (case,) = planned(tmp_path)
    assert (plan.classes, plan.outputs, len(plan.windows)) == (["whole", "core"], [[1, 2], [2]], 2)
    assert np.array_equal(plan.truth(case), label_map(1, 2, IGNORED))


def test_a_datalist(tmp_path):
    add_scan(tmp_path, "a", label_map(1, 2))
    add_scan(tmp_path, "b")
    entries = [{"image": "images/a.nii.gz", "label": "masks/a.nii.gz"}, {"image": "images/b.nii.gz"}]
    describe(tmp_path, {"0": "background", "1": "liver", "2": "tumor"}, training=entries)
    assert read(tmp_path)[0] == ["liver", "tumor"]
    entries[1]["box"] = [[0, 0, 0, 5, 5, 5]]
    describe(tmp_path, {}, training=entries)
    assert "case 'b': segmentation needs a mask" in problems_of(tmp_path, "segmentation")


@pytest.mark.parametrize("change", ["reordered", "finer", "cropped"])
def test_a_mask_on_another_grid_is_placed_by_world_position(tmp_path, change):
    mask = like(SCAN, label_map(1, 2))
    other = {
        "reordered": lambda: sitk.Flip(sitk.PermuteAxes(mask, [2, 0, 1]), [True, False, False]),
        "finer": lambda: sitk.Expand(mask, [3, 1, 3], sitk.sitkNearestNeighbor),
        "cropped": lambda: mask[4:30, 3:20, 2:15],
    }[change]()
    write_image(other, add_scan(tmp_path))
    assert np.array_equal(read(tmp_path)[1]["a"], label_map(1, 2))


def test_a_mask_that_lies_elsewhere_is_refused(tmp_path):
    moved = like(SCAN, label_map(1, 2))
    moved.SetOrigin(np.add(SCAN.GetOrigin(), 30).tolist())
    write_image(moved, add_scan(tmp_path, "a"))
    write_image(sitk.GetImageFromArray(label_map(1)), add_scan(tmp_path, "b"))
    problems = problems_of(tmp_path, "segmentation")
    assert "case 'a': its mask lies outside" in problems and "case 'b': its mask has its image's voxels" in problems


def test_slicer_s_segments_are_known_by_name_and_the_smaller_lies_on_top(tmp_path):
    inner = (11, 15, 22, 13, 18, 25)
    write_segmentation(add_scan(tmp_path, "a", ending=".seg.nrrd"), [("liver", 0, 1, B), ("tumor", 0, 2, A)])
    rows = [("Tumor", 0, 1, inner), ("liver", 1, 1, B)]
    write_segmentation(add_scan(tmp_path, "b", ending=".seg.nrrd"), rows, crop=B)
    classes, masks = read(tmp_path)
    assert classes == ["liver", "tumor"] and np.array_equal(masks["b"], block(B) + block(inner))
    add_scan(tmp_path, "c", label_map(1, 2))
    assert "Say which is which in a dataset.json" in problems_of(tmp_path, "segmentation")


@pytest.mark.parametrize("place", ["slicer/b", "images/b", "images/b_Segmentation"])
def test_a_label_map_that_slicer_opened_and_saved_is_a_label(tmp_path, place):
    """Slicer calls the values of a plain label map Segment_1, Segment_2, ..."""
    add_scan(tmp_path, "a", label_map(1, 2))
    add_scan(tmp_path, "b")
    rows = [{"image": f"images/{name}.nii.gz", "mask": mask} for name, mask in (("a", "masks/a.nii.gz"), ("b", ""))]
    (tmp_path / "slicer").mkdir()
    write_segmentation(tmp_path / f"{place}.seg.nrrd", [("Segment_2", 0, 1, A)])
    for has_table in (False, True):
        if has_table:
            write_rows(tmp_path / "cases.csv", rows)
        classes, masks = read(tmp_path)
        assert classes == ["1", "2"] and np.array_equal(masks["b"], label_map(2))


@pytest.mark.parametrize("form", ["gray", "palette", "primaries", "jpeg", "colors"])
def test_masks_of_pictures(tmp_path, form):
    labels = np.zeros((40, 48), np.uint8)
    labels[8:24, 8:24], labels[24:32, 32:40] = 1, 2
    palette = Image.fromarray(labels)
    palette.putpalette([0, 0, 0, 255, 0, 0, 0, 255, 0] if form == "primaries" else [0, 0, 0, 128, 0, 0, 0, 128, 0])
    expected = (labels > 0) * np.uint8(255) if form == "jpeg" else labels
    mask = {"gray": Image.fromarray(labels), "jpeg": Image.fromarray(expected), "palette": palette}.get(form)
    for folder, picture in (("images", palette.convert("RGB")), ("masks", mask or palette.convert("RGB"))):
        (tmp_path / folder).mkdir()
        picture.save(tmp_path / folder / ("a.jpg" if form == "jpeg" else "a.png"))
    if form == "colors":
        assert "its mask is in color" in problems_of(tmp_path, "segmentation")
    else:
        assert np.array_equal(read(tmp_path)[1]["a"][0], expected)


@pytest.mark.parametrize(
    ("direction", "spacing", "dims"),
    [("oblique", (1, 1, 1.5), 3), ("sagittal", (1, 1, 6), 2), ("flipped", (1, 1, 2.5), 3)],
)
def test_a_mask_lies_on_its_decoded_scan_and_comes_back_onto_the_file_s_grid(tmp_path, direction, spacing, dims):
    add_pair(tmp_path, "a", label_map(1, 2), blank_scan(direction, spacing=spacing), [0, 100, 200])
    plan, (case,) = planned(tmp_path, spacing=0.5)
    voxels, mask = plan.decode(case), MaskDecoder(plan).decode(case)
    assert len(plan.patch) == dims and voxels.shape[1:] == mask.shape and 24 in mask.shape[: 1 if dims == 2 else 3]
    assert voxels[0][mask == 0].mean() + 0.1 < voxels[0][mask == 1].mean() < voxels[0][mask == 2].mean()
    assert np.array_equal(plan.restored(case, pack(np.stack([mask, mask * 0, mask * 0]))), label_map(1, 2))
    assert all(side % stride == 0 for side, stride in zip(plan.patch, plan.stride, strict=True))


def test_a_large_organ_gets_coarser_voxels_and_a_thin_one_does_not(tmp_path):
    mask = np.zeros((64, 64, 64), np.uint8)
    mask[4:60, 4:60, 4:60] = 1
    add_pair(tmp_path, "a", mask)
    assert planned(tmp_path)[0].spacing[0] > 1.8
    mask[5:59, 5:59, 5:59] = 0
    add_pair(tmp_path, "a", mask)
    assert planned(tmp_path)[0].spacing == [1, 1, 1]


@pytest.mark.parametrize(("brightness", "may_mirror"), [([0, 100, 100], False), ([50, 0, 100], True)])
def test_left_and_right_twins_are_not_mirrored(tmp_path, brightness, may_mirror):
    add_pair(tmp_path, "a", block((8, 10, 3, 16, 20, 12)) + 2 * block((9, 11, 24, 17, 21, 33)), None, brightness)
    turns = [symmetries(3)[index] for index in planned(tmp_path)[0].symmetries]
    assert [turn.flips for turn in turns] == [(False, False, False), (False, False, True)][: 1 + may_mirror]
    in_slices = [symmetries(2)[index] for index in planned(tmp_path, spatial_dims=2)[0].symmetries]
    assert any(turn.flips[1] or turn.order != (0, 1) for turn in in_slices) == may_mirror


def test_only_a_class_that_is_one_piece_in_enough_masks_is_cut_to_its_largest_part(tmp_path):
    for k in range(8):
        add_pair(tmp_path, f"s{k}", label_map(2, 1, 2 * (k == 5)))
        assert k != 3 or planned(tmp_path)[0].connected == []
    assert planned(tmp_path)[0].connected == [[1]]
    assert planned(tmp_path, largest_part=True)[0].connected == [[1], [2]]


def test_check_checks_masks_for_both_jobs(tmp_path, capsys):
    add_pair(tmp_path, "a", label_map(1, 2))
    arguments = ["check", str(tmp_path), f"--output={tmp_path}/page.html"]
    assert main(arguments) == 0
    printed = capsys.readouterr().out
    assert "fits detection and segmentation" in printed and "none for detection, none for segmentation" in printed
    mask = sitk.ReadImage(tmp_path / "masks/a.nii")
    write_image(mask[2:, 2:, 1:], tmp_path / "masks/a.nii")
    assert main(arguments) == 0 and "1 for detection, none for segmentation" in capsys.readouterr().out
    assert main([*arguments, "--frame=RAS"]) == 1
    (tmp_path / "dataset.json").write_text(json.dumps({"labels": {"background": 0, "organ": 1}}))
    assert main(arguments) == 1
