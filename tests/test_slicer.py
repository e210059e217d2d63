"""The loop of exporting detections, correcting them in 3D Slicer, and training on the saved files."""

import json
import re

import numpy as np
import pytest
from helpers import blank_scan, lesion_row, like, load, problems_of, read_json, write_image, write_rows

from monai_ssl_plugin.cases.splits import assign_splits
from monai_ssl_plugin.formats.grid import Grid
from monai_ssl_plugin.formats.marks import NO_MARKS, Marks
from monai_ssl_plugin.formats.markups import read_markups, remove_exported, write_markups

FIRST, SECOND, OLD = [10.0, 10.0, 10.0], [25.0, 22.0, 20.0], [6.5, 20.5, 6.5]
TWO = Marks.of([FIRST, SECOND], [[6] * 3] * 2, scores=[0.93, 0.81])
EMPTY_LIST = {"type": "Fiducial", "coordinateSystem": "LPS", "controlPoints": []}


def scan(path, value=None):
    """With a value, the mask of a lesion at OLD."""
    image, voxels = blank_scan(spacing=(1, 1, 1), origin=(0, 0, 0)), np.zeros((24, 32, 36), np.uint8)
    voxels[5:9, 19:23, 5:9] = value or 0
    return write_image(like(image, voxels), path)


def save(path, *markups):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps({"markups": markups}))


def roi(center, description="", **more):
    points = [{"position": center, "description": description}]
    return {"type": "ROI", "center": center, "size": [9, 9, 9], "controlPoints": points} | more


def save_as_slicer_does(export, folder):
    """Each markup goes to a file named after it, less the letters that the save dialog drops."""
    for markup in read_json(export)["markups"]:
        name = re.sub(r"[^A-Za-z0-9 \-_.()$!~#'%^{}]", "", markup.pop("name")).strip()
        save(folder / f"{name}.mrk.json", markup | ({"size": [9, 9, 9]} if markup["type"] == "ROI" else {}))


def centers(case):
    return sorted(case.lesions.centers.tolist())


def as_table(folder):
    write_rows(folder / "cases.csv", [{"image": f"images/{name}.nii", "labeled": "yes"} for name in "ab"])
    as_annotations(folder)


def as_annotations(folder, images="images"):
    for name in "ab":
        scan(folder / f"{images}/{name}.nii")
    write_rows(folder / "annotations.csv", [lesion_row(name, OLD, label="nodule") for name in "ab"])


def as_luna16(folder):
    as_annotations(folder, "subset0")


def as_masks(folder):
    for name in "ab":
        scan(folder / f"images/{name}.nii")
        scan(folder / f"masks/{name}.nii", 1)


def as_mask_column(folder):
    as_masks(folder)
    write_rows(folder / "cases.csv", [{"image": f"images/{n}.nii", "mask": f"masks/{n}.nii"} for n in "ab"])


def as_datalist(folder):
    entries = [{"image": str(scan(folder.parent / f"{n}.nii")), "box": [[*OLD, 4, 4, 4]], "label": [0]} for n in "ab"]
    folder.mkdir()
    (folder / "list.json").write_text(json.dumps({"training": entries}))


def as_nndetection(folder):
    for name in "ab":
        scan(folder / f"raw_splitted/imagesTr/{name}_0000.nii.gz")
        scan(folder / f"raw_splitted/labelsTr/{name}.nii.gz", 1)
        (folder / f"raw_splitted/labelsTr/{name}.json").write_text('{"instances": {"1": 0}}')
    (folder / "dataset.json").write_text('{"labels": {"0": "nodule"}}')


@pytest.mark.parametrize(
    "write", [as_table, as_annotations, as_luna16, as_masks, as_mask_column, as_datalist, as_nndetection]
)
def test_saved_markups_replace_annotations_and_exports_do_not(tmp_path, write):
    write(tmp_path / "data")
    beside = load(tmp_path / "data", "detection")["a"].path.parent
    for name in "ab":
        write_markups(beside, name, TWO)
    save_as_slicer_does(beside / "a.mrk.json", beside)
    a, b = load(tmp_path / "data", "detection").values()
    assert (centers(a), a.lesions.sizes.tolist(), a.mask, a.legend) == ([FIRST, SECOND], [[9] * 3] * 2, None, None)
    assert centers(b) == [OLD] and a.classes == b.classes
    save(beside / "b.mrk.json", EMPTY_LIST)
    b = load(tmp_path / "data", "detection")["b"]
    assert b.labeled and centers(b) == []


def test_a_correction_labels_a_scan_and_keeps_its_excluded_findings(tmp_path):
    as_annotations(tmp_path)
    ras = np.multiply(OLD, [-1, -1, 1])
    write_rows(tmp_path / "annotations.csv", [lesion_row("b", ras)])
    write_rows(tmp_path / "annotations_excluded.csv", [lesion_row("a", ras)])
    scan(tmp_path / "unlabeled/c.nii")
    save(tmp_path / "images/a_R.mrk.json", roi(FIRST))
    for part_of_a_scene in ("Scene.png", "Segmentation.seg.nrrd"):
        (tmp_path / "images" / part_of_a_scene).touch()
    save(tmp_path / "unlabeled/R.mrk.json", roi(SECOND))
    a, b, c = load(tmp_path, "detection", frame="RAS").values()
    assert [centers(a), centers(b), centers(c), a.excluded.centers.tolist()] == [[FIRST], [OLD], [SECOND], [OLD]]
    assert c.labeled


def test_an_roi_needs_a_class_where_masks_have_several(tmp_path):
    as_masks(tmp_path)
    scan(tmp_path / "masks/b.nii", 2)
    save(tmp_path / "images/a.mrk.json", roi(FIRST))
    assert "case 'a': an ROI has no class" in problems_of(tmp_path, "detection")
    assert load(tmp_path, "detection", lesion_classes=["2"])["a"].classes == {"2"}


def test_a_table_with_markups_and_no_annotations(tmp_path):
    as_table(tmp_path)
    (tmp_path / "annotations.csv").unlink()
    save(tmp_path / "images/a.mrk.json", roi(FIRST))
    assert "1 scans have no annotation, such as 'b'" in problems_of(tmp_path, "detection")
    assert [centers(case) for case in load(tmp_path, "detection", unannotated="healthy").values()] == [[FIRST], []]


def test_saved_files_find_their_scans_in_a_flat_folder(tmp_path):
    names = ["a", "a.1", "a lesion", "a #1 lesion (0.93)", "50%25", "Ж" * 48, "Ж" * 47 + "я", "Юлия.1", "x" * 240]
    for k, name in enumerate(names):
        scan(tmp_path / "plain.nii").rename(tmp_path / f"{name}.nii")
        write_markups(tmp_path / f"out{k}", name, Marks.of(TWO.centers + k / 4, TWO.sizes, scores=TWO.scores))
        (export,) = (tmp_path / f"out{k}").iterdir()
        assert len(export.name.encode()) + 20 < 255
        save_as_slicer_does(export, tmp_path)
    cases = load(tmp_path, "detection")
    assert [centers(cases[name]) for name in names] == [(TWO.centers + k / 4).tolist() for k in range(len(names))]


def test_an_export_alone_is_a_label_for_training_only(tmp_path):
    for name, marks in {"a": TWO, "b": TWO, "c": NO_MARKS}.items():
        write_markups(scan(tmp_path / f"{name}/ct.nii").parent, "ct", marks)
    save(tmp_path / "a/lesion 1 (0.93).mrk.json", roi(OLD))
    write_markups(scan(tmp_path / "d.nii").parent / "out/slicer", "d", TWO)
    cases = {case.id[0]: (case.labeled, case.split, centers(case)) for case in load(tmp_path, "detection").values()}
    assert cases == {
        "a": (True, None, [OLD]),
        "b": (True, "train", [FIRST, SECOND]),
        "c": (True, "train", []),
        "d": (False, None, []),
    }


def test_no_detection_is_an_empty_point_list(tmp_path):
    write_markups(tmp_path, "a", NO_MARKS)
    assert read_json(tmp_path / "a.mrk.json")["markups"] == [EMPTY_LIST | {"name": "a"}]


@pytest.mark.parametrize("mirror", [1, -1])
def test_an_roi_of_a_sheared_grid_has_a_true_rotation(tmp_path, mirror):
    affine = np.array([[0, 0, mirror, 0], [0.8, 1, 0, 0], [2, 0, 0, 0], [0, 0, 0, 1]])
    marks = Marks.in_grid(np.array([[2.0, 3, 4, 6, 9, 12]]), Grid((20, 20, 20), affine))
    write_markups(tmp_path, "a", marks)
    rotation = np.reshape(read_json(tmp_path / "a.mrk.json")["markups"][0]["orientation"], (3, 3))
    np.testing.assert_allclose(rotation.T @ rotation, np.eye(3), atol=1e-9)
    assert np.linalg.det(rotation) == pytest.approx(1)
    np.testing.assert_allclose(read_markups([tmp_path / "a.mrk.json"]).lps_sizes, marks.lps_sizes, atol=0.01)


@pytest.mark.parametrize("fold", [0, 1])
def test_no_fold_holds_out_a_model_s_own_detections(tmp_path, fold):
    for name in "abcdef":
        write_markups(scan(tmp_path / f"{name}/ct.nii").parent, "ct", TWO)
    for name in "ab":
        save(tmp_path / f"{name}/lesion.mrk.json", roi(OLD))
    cases = list(load(tmp_path, "detection").values())
    assign_splits(cases, 0, fold, 2)
    assert sorted(case.split for case in cases[:2]) == ["test", "train"]
    assert {case.split for case in cases[2:]} == {"train"}


def test_only_untouched_exports_are_replaced_or_removed(tmp_path):
    for name in ("stale", "saved", "edited", "broken"):
        write_markups(tmp_path, name, TWO)
    save(tmp_path / "saved.mrk.json", roi(OLD))
    (tmp_path / "edited.mrk.json").write_text((tmp_path / "edited.mrk.json").read_text().replace("25.0", "26.0"))
    (tmp_path / "broken.mrk.json").write_text("{")
    kept = {path: path.read_bytes() for path in tmp_path.iterdir() if "stale" not in path.name}
    for name in ("saved", "edited", "broken"):
        write_markups(tmp_path, name, NO_MARKS)
    remove_exported(tmp_path)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == kept


@pytest.mark.parametrize(("units", "scale"), [(["mm", "UCUM", "millimeter"], 1), ("um", 1000)])
def test_units(tmp_path, units, scale):
    markup = roi([value * scale for value in FIRST], size=[9 * scale] * 3, coordinateUnits=units)
    save(scan(tmp_path / "a.nii").with_name("a.mrk.json"), markup)
    lesions = load(tmp_path, "detection")["a"].lesions
    np.testing.assert_allclose([lesions.centers[0], lesions.sizes[0]], [FIRST, [9] * 3])


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"R": roi(FIRST)}, "R.mrk.json belongs to no scan"),
        ({"a.1 #1 lesion (0.50)": roi(FIRST)}, "belongs to no scan"),
        ({"a_1": roi(FIRST), "a_2": roi([11, 10, 10])}, "a_1.mrk.json and a_2.mrk.json mark the same lesion"),
        ({"a": roi(FIRST, "cyst"), "b": roi(FIRST)}, "case 'b': an ROI has no class"),
        ({"a": EMPTY_LIST | {"controlPoints": [{"position": FIRST}]}}, "Only an ROI gives a lesion's size"),
    ],
)
def test_doubtful_markups_are_refused(tmp_path, files, message):
    as_table(tmp_path)
    for name, markup in files.items():
        save(tmp_path / f"images/{name}.mrk.json", markup)
    assert message in problems_of(tmp_path, "detection")


def test_markups_of_a_scan_that_the_table_leaves_out(tmp_path, caplog):
    as_table(tmp_path)
    for path in ("images/a_2", "other/a"):
        scan(tmp_path / f"{path}.nii")
        save(tmp_path / f"{path}.mrk.json", roi(FIRST))
    assert centers(load(tmp_path, "detection")["a"]) == [OLD]
    assert "2 markups files are for images outside the data set" in caplog.text
