"""Masks as people save them, and the tasks of nnU-Net and nnDetection."""

import json
import pickle

import nibabel
import numpy as np
import pytest
import SimpleITK as sitk
import torch
from helpers import blank_scan, like, load, problems_of, read_json, write_image, write_rows
from scipy import ndimage

from monai_ssl_plugin.cases.case import Case
from monai_ssl_plugin.formats.marks import Marks
from monai_ssl_plugin.formats.regions import covering_boxes
from monai_ssl_plugin.geometry.anchors import IGNORED, AnchorGrid
from monai_ssl_plugin.jobs.detection.nndetection import case_names, write_boxes, write_task
from monai_ssl_plugin.metrics.froc import judge_scan

SHAPE = (24, 32, 36)
SCAN = blank_scan("oblique")
A, B, C, D = (2, 3, 4, 6, 9, 8), (10, 14, 20, 15, 20, 30), (17, 2, 2, 20, 6, 5), (2, 24, 30, 4, 28, 33)
OVER_A = (4, 5, 6, 8, 12, 14)


def block(box):
    voxels = np.zeros(SHAPE, np.uint8)
    voxels[tuple(map(slice, box[:3], box[3:]))] = 1
    return voxels


def label_map(*values):
    """The values go to the boxes A, B, C and D."""
    return sum((block(box) * value for box, value in zip((A, B, C, D), values, strict=False)), block((0,) * 6))


def add_scan(folder, name="a", mask=None, ending=".nii.gz"):
    write_image(SCAN, folder / f"images/{name}.nii.gz")
    (folder / "masks").mkdir(exist_ok=True)
    path = folder / f"masks/{name}{ending}"
    if mask is not None:
        write_image(like(SCAN, mask), path)
    return path


def describe(folder, labels, **more):
    (folder / "dataset.json").write_text(json.dumps({"labels": labels, **more}))


def nifti(folder, voxels):
    """On the scan's grid, as nibabel orders the axes."""
    return nibabel.Nifti1Image(voxels.T, nibabel.load(folder / "images/a.nii.gz").affine)


def found(case):
    boxes = case.lesions.boxes(case.grid).round(2).tolist()
    return sorted(zip(case.lesions.labels, map(tuple, boxes), strict=True))


def lesions_of(folder, **keys):
    return found(load(folder, "detection", **keys)["a"])


def classes_of(folder):
    return {name: list(case.lesions.labels) for name, case in load(folder, "detection").items()}


def write_segmentation(path, segments, crop=(0, 0, 0, *SHAPE), legacy=False):
    """Slicer's file for ``(name, layer, value, box)`` rows."""
    layers = np.zeros((*SHAPE, 1 + max((row[1] for row in segments), default=0)), np.uint8)
    fields = {"Segmentation_ReferenceImageExtentOffset": " ".join(map(str, crop[2::-1]))}
    for k, (name, layer, value, box) in enumerate(segments):
        layers[..., layer] += block(box) * value
        own = {"ID": f"Segment_{k + 1}", "Name": name} | ({} if legacy else {"Layer": layer, "LabelValue": value})
        fields |= {f"Segment{k}_{key}": text for key, text in own.items()}
    layers, is_list = layers[tuple(map(slice, crop[:3], crop[3:]))], layers.shape[-1] > 1
    axes = (np.reshape(SCAN.GetDirection(), (3, 3)) * SCAN.GetSpacing()).T.tolist()
    vectors = [f"({','.join(map(str, v))})" for v in (*axes, SCAN.TransformIndexToPhysicalPoint(crop[2::-1]))]
    header = [
        "NRRD0004\ntype: unsigned char\nspace: left-posterior-superior\nencoding: raw",
        f"dimension: {3 + is_list}",
        f"sizes: {f'{layers.shape[-1]} ' * is_list}{' '.join(map(str, layers.shape[2::-1]))}",
        f"space directions: {'none ' * is_list}{' '.join(vectors[:3])}",
        f"kinds: {'list ' * is_list}domain domain domain",
        f"space origin: {vectors[3]}",
        *(f"{key}:={text}" for key, text in fields.items()),
    ]
    path.write_bytes("\n".join(header).encode() + b"\n\n" + layers.tobytes())


@pytest.mark.parametrize("order", [(0, 1, 2), (1, 2), (1, 2, 0)], ids=["background", "none", "background last"])
@pytest.mark.parametrize("form", ["4D", "float", "vector"])
def test_a_one_hot_mask_gives_the_label_map_s_lesions(tmp_path, order, form):
    channels = np.stack([label_map(1, 2) == value for value in order]).astype(np.uint8)
    if form == "vector":
        add_scan(tmp_path, mask=np.moveaxis(channels * 255, 0, -1), ending=".nrrd")
    else:
        path = add_scan(tmp_path)
        nifti(tmp_path, channels.astype(np.float32) if form == "float" else channels).to_filename(path)
    assert lesions_of(tmp_path) == [("1", A), ("2", B)]


@pytest.mark.parametrize("first", [0, 1])
def test_channels_take_the_legend_s_names_and_may_overlap_or_be_empty(tmp_path, first):
    channels = np.stack([1 - (block(A) | block(OVER_A)), block(A), block(OVER_A)], -1)
    add_scan(tmp_path, "a", channels[..., first:].copy(), ".nrrd")
    add_scan(tmp_path, "b", np.ones((*SHAPE, 3 - first), np.uint8) * np.uint8([1, 0, 0][first:]), ".nrrd")
    assert classes_of(tmp_path) == {"a": ["1", "2"], "b": []}
    describe(tmp_path, {"background": 0, "cyst": 1, "tumor": 2})
    assert lesions_of(tmp_path) == [("cyst", A), ("tumor", OVER_A)]


def test_a_channel_that_may_be_the_background_is_refused(tmp_path):
    add_scan(tmp_path, mask=np.stack([block((7, 0, 0, *SHAPE)), block(A)], -1), ending=".nrrd")
    assert "channel 0 of its mask could be a class or the background" in problems_of(tmp_path, "detection")


def test_a_gray_mask_saved_as_color(tmp_path):
    add_scan(tmp_path, mask=np.stack([label_map(255)] * 3, -1), ending=".nrrd")
    assert lesions_of(tmp_path) == [("lesion", A)]


@pytest.mark.parametrize("stored", [np.int16, np.uint8])
def test_a_mask_that_nibabel_scaled(tmp_path, stored):
    path = add_scan(tmp_path)
    image = nifti(tmp_path, label_map(1, 2).astype(float))
    image.set_data_dtype(stored)
    image.to_filename(path)
    assert (nibabel.load(path).get_fdata() % 1).any()
    assert lesions_of(tmp_path) == [("1", A), ("2", B)]


@pytest.mark.parametrize("scale", [(0.37, 0), (1, -1024)])
def test_a_mask_under_its_scan_s_slope_and_intercept(tmp_path, scale):
    path = add_scan(tmp_path)
    image = nifti(tmp_path, label_map(1, 2).astype(np.int16))
    image.header.set_slope_inter(*scale)
    image.to_filename(path)
    assert lesions_of(tmp_path) == [("1", A), ("2", B)]


@pytest.mark.parametrize("stored", [np.float32, np.uint8])
def test_probabilities_are_not_a_mask(tmp_path, stored):
    path = add_scan(tmp_path)
    image = nifti(tmp_path, label_map(1.0, 0.96))
    image.set_data_dtype(stored)
    image.to_filename(path)
    assert "must hold whole numbers" in problems_of(tmp_path, "detection")


def test_a_background_of_nan(tmp_path):
    path = add_scan(tmp_path)
    nifti(tmp_path, np.where(block(A), 1.0, np.nan)).to_filename(path)
    assert lesions_of(tmp_path) == [("lesion", A)]


def test_a_mask_with_its_axes_in_another_order(tmp_path):
    write_image(sitk.DICOMOrient(like(SCAN, label_map(1)), "SAR"), add_scan(tmp_path))
    assert lesions_of(tmp_path) == [("lesion", A)]


@pytest.mark.parametrize(
    ("masks", "classes"),
    [
        ([(1, 2), (1,), (2,)], [["1", "2"], ["1"], ["2"]]),
        ([(1, 2), (1,)], [["1", "2"], ["1"]]),
        ([(1,), (2,)], [["1"], ["2"]]),
        ([(1, 2, 3), (1, 2, 3)], [["1", "2", "3"]] * 2),
        ([(1, 2, 3), (1, 1, 2)], [["1", "2", "3"], ["1", "1", "2"]]),
        ([(1, 2, 3), (3,)], [["1", "2", "3"], ["3"]]),
        ([(1, 255)], [["1", "255"]]),
        ([(1, 1), (255,), ()], [["lesion"] * 2, ["lesion"], []]),
        ([(1, 2, 3, 4), (1,), (2, 1)], [["lesion"] * 4, ["lesion"], ["lesion"] * 2]),
    ],
)
def test_values_with_no_legend_mean_the_same_in_every_mask(tmp_path, masks, classes):
    for k, values in enumerate(masks):
        add_scan(tmp_path, str(k), label_map(*values))
    assert list(classes_of(tmp_path).values()) == classes
    rows = [{"image": f"images/{k}.nii.gz", "mask": f"masks/{k}.nii.gz"} for k in range(len(masks))]
    write_rows(tmp_path / "cases.csv", rows)
    assert list(classes_of(tmp_path).values()) == classes


@pytest.mark.parametrize("legacy", [False, True])
@pytest.mark.parametrize("crop", [(0, 0, 0, *SHAPE), (2, 3, 4, 15, 20, 30)])
def test_slicer_s_layers_names_and_extents(tmp_path, crop, legacy):
    rows = [
        ("Segment_1", 0, 1, A),
        ("Segment_2", 1, 1, OVER_A),
        ("kyste hépatique", *((2, 1) if legacy else (0, 2)), B),
    ]
    write_segmentation(add_scan(tmp_path, ending="_Segmentation.seg.nrrd"), rows, crop, legacy)
    assert lesions_of(tmp_path) == [("kyste hépatique", B), ("lesion", A), ("lesion", OVER_A)]


def test_a_segmentation_of_one_slice_or_of_nothing(tmp_path):
    flat = (5, 3, 4, 6, 9, 8)
    write_segmentation(add_scan(tmp_path, "a", ending=".seg.nrrd"), [("Segment_1", 0, 1, flat)], flat)
    write_segmentation(add_scan(tmp_path, "b", ending=".seg.nrrd"), [], (0, 0, 0, 1, 1, 1))
    cases = load(tmp_path, "detection")
    assert (found(cases["a"]), found(cases["b"]), cases["b"].labeled) == ([("lesion", flat)], [], True)


def test_a_segmentation_of_another_scan_is_refused(tmp_path):
    write_segmentation(add_scan(tmp_path, ending=".seg.nrrd"), [("Segment_1", 0, 1, A)])
    write_image(blank_scan(origin=(0, 0, 0)), tmp_path / "images/a.nii.gz")
    assert "its mask has a segment outside its image" in problems_of(tmp_path, "detection")


def test_segments_are_known_by_name_whatever_their_values(tmp_path):
    write_segmentation(add_scan(tmp_path, "a", ending=".seg.nrrd"), [("cyst", 0, 1, A), ("tumor", 0, 2, B)])
    write_segmentation(add_scan(tmp_path, "b", ending=".seg.nrrd"), [("Tumor", 0, 1, A), ("tumor", 1, 1, B)])
    assert classes_of(tmp_path) == {"a": ["cyst", "tumor"], "b": ["tumor", "tumor"]}
    describe(tmp_path, {"background": 0, "tumor": 1, "cyst": 2})
    assert lesions_of(tmp_path) == [("cyst", A), ("tumor", B)]
    describe(tmp_path, {"background": 0, "tumor": 1})
    assert "segment 'cyst' is not a label" in problems_of(tmp_path, "detection")


def test_segments_that_are_numbered_are_one_class(tmp_path):
    for name, boxes in {"a": (A, B, C), "b": (A,)}.items():
        rows = [(f"Nodule {k}", 0, k, box) for k, box in enumerate(boxes, 1)]
        write_segmentation(add_scan(tmp_path, name, ending=".seg.nrrd"), [*rows, ("PI-RADS 4", 0, 9, D)])
    assert classes_of(tmp_path) == {"a": [*["Nodule"] * 3, "PI-RADS 4"], "b": ["Nodule", "PI-RADS 4"]}


def test_regions_share_values(tmp_path):
    core = (11, 15, 20, 13, 18, 24)
    add_scan(tmp_path, mask=label_map(1, 1, 3) + block(core))
    describe(tmp_path, {"background": 0, "whole": [1, 2, 3], "core": [2, 3], "3": "3"}, regions_class_order=[1, 2, 3])
    whole = [("whole", A), ("whole", B), ("whole", C)]
    assert lesions_of(tmp_path) == [("3", C), ("core", core), ("core", C), *whole]
    assert lesions_of(tmp_path, lesion_classes=["whole"]) == whole
    describe(tmp_path, {"background": 0, "whole": [1, 2]})
    assert "has the value 3, which the data set doesn't name" in problems_of(tmp_path, "detection")


def test_an_nnunet_1_task(tmp_path):
    for part, name in (("Tr", "a"), ("Ts", "b")):
        for channel in range(2):
            write_image(SCAN, tmp_path / f"images{part}/{name}_{channel:04d}.nii.gz")
        write_image(like(SCAN, label_map(1)), tmp_path / f"labels{part}/{name}.nii.gz")
    lists = {"training": [{"image": "./imagesTr/a.nii.gz", "label": "./labelsTr/a.nii.gz"}]}
    lists |= {"test": ["./imagesTs/b.nii.gz"], "modality": {"0": "T1", "1": "T2"}}
    describe(tmp_path, {"0": "background", "1": "tumor"}, **lists)
    cases = load(tmp_path, "detection")
    assert [(found(case), list(case.images)) for case in cases.values()] == [([("tumor", A)], ["0000", "0001"])] * 2
    assert (cases["b"].split, list(load(tmp_path, "detection", labels=False))) == ("test", ["a", "b"])
    (tmp_path / "imagesTr/a_0001.nii.gz").unlink()
    assert "a_0001.nii.gz does not exist" in problems_of(tmp_path, "detection")


IGNORED_SHAPES = {
    "slab": block((18, 0, 0, *SHAPE)) > 0,
    "around a cube": block((1, 1, 1, 12, 16, 16)) == 0,
    "ball": np.linalg.norm(np.indices(SHAPE).T - [14, 19, 22], axis=-1).T < 9,
    "wedge": np.indices(SHAPE).sum(0) > 40,
}


def partly_read(folder, ignored):
    add_scan(folder, mask=np.where(ignored, 2, block(A)).astype(np.uint8))
    describe(folder, {"background": 0, "tumor": 1, "ignore": 2})
    return load(folder, "detection")["a"]


@pytest.mark.parametrize("shape", IGNORED_SHAPES)
def test_a_mark_counts_for_nothing_exactly_on_the_ignore_label(tmp_path, shape):
    case = partly_read(tmp_path, IGNORED_SHAPES[shape])
    assert found(case) == [("tumor", A)]
    voxels = np.random.default_rng(0).integers((7, 0, 0), SHAPE, (100, 3))
    marks = Marks.in_grid(np.c_[voxels, voxels + 1], case.grid)
    counted = ~IGNORED_SHAPES[shape][tuple(voxels.T)]
    assert 0 < counted.sum() < len(marks)
    assert np.array_equal(judge_scan(marks, case.lesions, case.excluded).false_marks.centers, marks.centers[counted])


@pytest.mark.parametrize("shape", IGNORED_SHAPES)
def test_anchors_on_the_ignore_label_are_not_background(tmp_path, shape):
    ignored, anchors = IGNORED_SHAPES[shape], AnchorGrid([2], [[4]])
    case = partly_read(tmp_path, ignored)
    boxes = torch.tensor(case.excluded.boxes(case.grid))[None]
    scores = anchors.targets(boxes, torch.full(boxes.shape[:2], IGNORED), SHAPE, 1).scores.reshape(12, 16, 18)
    skipped, centers = (scores == IGNORED).numpy()[1:-1, 1:-1, 1:-1], (slice(3, -2, 2),) * 3
    assert skipped[ndimage.minimum_filter(ignored, 4)[centers]].all()
    assert not skipped[~ndimage.maximum_filter(ignored, 11)[centers]].any()


def test_boxes_cover_any_shape_within_their_limit():
    rng = np.random.default_rng(0)
    for limit in (1, 5, 32):
        inside = ndimage.gaussian_filter(rng.normal(size=(40, 9, 50)), 3) > 0
        boxes = covering_boxes(inside, limit)
        for box in boxes:
            inside[tuple(map(slice, box[:3], box[3:]))] = False
        assert len(boxes) <= limit and not inside.any()


def test_single_annotated_slices_give_no_box(tmp_path):
    mask = block(A)
    mask[1::2] = 2
    add_scan(tmp_path, mask=mask)
    describe(tmp_path, {"background": 0, "tumor": 1, "ignore": 2})
    assert "drawn on one slice between ignored ones" in problems_of(tmp_path, "detection")


def exported(folder, lesions, classes):
    write_task(folder, lesions, classes, ["CT"], lambda case: [np.zeros(SHAPE, np.int16)])
    return folder / "Task900_PseudoLabels"


def instances(task, name="a"):
    labels = task / "raw_splitted/labelsTr"
    mask = sitk.GetArrayFromImage(sitk.ReadImage(labels / f"{name}.nii.gz"))
    return mask, read_json(labels / f"{name}.json")["instances"]


@pytest.mark.parametrize(("wanted", "values"), [(None, (1, 2, 3)), (["tumor"], (1, 0, 2))])
def test_exported_instances_count_from_1_and_keep_their_shapes(tmp_path, wanted, values):
    write_image(SCAN, tmp_path / "raw_splitted/imagesTr/a_0000.nii.gz")
    write_image(like(SCAN, label_map(2, 5, 9)), tmp_path / "raw_splitted/labelsTr/a.nii.gz")
    (tmp_path / "raw_splitted/labelsTr/a.json").write_text(json.dumps({"instances": {"9": 1, "2": 1, "5": 0}}))
    describe(tmp_path, {"0": "cyst", "1": "tumor"})
    case = load(tmp_path, "detection", lesion_classes=wanted)["a"]
    mask, listed = instances(exported(tmp_path / "out", {case: case.lesions}, ["cyst", "tumor"]))
    assert np.array_equal(mask, label_map(*values))
    assert listed == {str(value): kind for value, kind in zip(values, (1, 0, 1), strict=True) if value}


def test_a_hidden_lesion_leaves_no_gap(tmp_path):
    add_scan(tmp_path)
    case = load(tmp_path, "detection")["a"]
    marks = Marks.in_grid(np.array([A, A, B], float), case.grid, ["x", "x", "y"])
    mask, listed = instances(exported(tmp_path / "out", {case: marks}, ["x", "y"]))
    assert (np.unique(mask).tolist(), listed, mask[12, 17, 25]) == ([0, 1, 2], {"1": 0, "2": 1}, 2)


def test_a_partly_read_scan_is_not_exported_as_background(tmp_path):
    add_scan(tmp_path, "b", label_map(1))
    partly_read(tmp_path, IGNORED_SHAPES["slab"])
    lesions = {case: case.lesions for case in load(tmp_path, "detection").values()}
    task = exported(tmp_path / "out", lesions, ["tumor"])
    assert list(load(task, "detection")) == ["b"]
    assert pickle.loads((task / "preprocessed/splits_final.pkl").read_bytes())[1] == {"train": ["b"], "val": []}


def test_long_and_non_ascii_ids_get_names_of_their_own(tmp_path):
    add_scan(tmp_path, mask=label_map(1))
    scan = load(tmp_path, "detection")["a"]
    ids = ["a_1", "a.1", "a/1", "B", "b", "Иванов", "कि", "की", "x\udce9", "я" * 200, "я" * 200 + "2", "肺" * 300]
    cases = [Case(name, scan.images, labeled=True, headers=scan.headers) for name in ids]
    names = case_names(cases)
    assert (names[0], names[5], case_names(cases[::-1])) == ("a_1", "Иванов", names[::-1])
    assert len({name.casefold() for name in names}) == len(ids) and "." not in "".join(names)
    assert max(len(f"{name}_0000.nii.gz".encode()) for name in names) < 255 - 20
    write_boxes(tmp_path / f"{names[-1]}_boxes.pkl", scan, scan.lesions, ["lesion"])
    task = exported(tmp_path / "out", dict.fromkeys(cases, scan.lesions), ["lesion"])
    assert {name: found(case) for name, case in load(task, "detection").items()} == dict.fromkeys(names, found(scan))
