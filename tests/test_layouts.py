import json
import os
import pickle
from collections import Counter, OrderedDict
from zipfile import ZipFile

import numpy as np
import openpyxl
import pytest
import SimpleITK as sitk
from helpers import (
    DIRECTIONS,
    SHARED,
    ball_scan,
    lesion_row,
    like,
    load,
    needs_shared,
    problems_of,
    read_rows,
    write_dicom,
    write_image,
    write_rows,
)
from PIL import Image

from monai_ssl_plugin.cases.cohort import split_cohort
from monai_ssl_plugin.errors import InputError
from monai_ssl_plugin.formats.images import read_image

SPACING = np.array([0.8, 1.0, 1.6])


def scans():
    """A ball of 8 mm in each orientation. Its center is on a corner between voxels, so a mask can be exact."""
    rng = np.random.default_rng(0)
    for name in DIRECTIONS:
        yield name, *ball_scan(rng, name, 8.0, (14.5, 18.5, 9), spacing=SPACING.tolist())


def dump(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(content))


def as_table(folder, frame="LPS"):
    rows = []
    for name, image, _, center in scans():
        write_image(image, folder / f"{name}.nrrd")
        written = {"LPS": center, "RAS": center * [-1, -1, 1], "voxel": [14.5, 18.5, 9]}[frame]
        rows.append(lesion_row(name, written))
    write_rows(folder / "cases.csv", [{"image": f"{name}.nrrd", "labeled": "yes"} for name in DIRECTIONS])
    write_rows(folder / "annotations.csv", rows)


def as_luna16(folder):
    for k, (name, image, mask, _) in enumerate(scans()):
        write_image(image, folder / f"subset{k % 2}/{name}.mhd")
        write_image(mask, folder / f"seg-lungs-LUNA16/{name}.mhd")
    rows = [lesion_row(name, center) for name, _, _, center in scans()]
    write_rows(folder / "CSVFILES/annotations.csv", [*rows, lesion_row("not downloaded", [0, 0, 0])])


def as_nndetection(folder):
    dump(folder / "dataset.json", {"labels": {"0": "vessel", "1": "lesion"}, "modalities": {"0": "CT"}})
    for name, image, mask, _ in scans():
        part = "Ts" if name == "oblique" else "Tr"
        write_image(image, folder / f"raw_splitted/images{part}/{name}_0000.nii.gz")
        write_image(mask * 3, folder / f"raw_splitted/labels{part}/{name}.nii.gz")
        dump(folder / f"raw_splitted/labels{part}/{name}.json", {"instances": {"3": 1}})


def as_datalist(folder):
    entries = [
        {"image": write_image(image, folder / f"{name}.nii").name, "box": [[*center, 8, 8, 8]], "label": [0]}
        for name, image, _, center in scans()
    ]
    dump(folder / "dataset_fold0.json", {"training": entries[:3], "validation": entries[3:]})


def as_masks(folder, images="images", masks="masks", ending="_mask"):
    for name, image, mask, _ in scans():
        write_image(image, folder / f"{images}/{name}.nii.gz")
        write_image(mask, folder / f"{masks}/{name}{ending}.nii.gz")


def as_mask_column(folder):
    as_masks(folder)
    write_rows(
        folder / "cases.csv", [{"image": f"images/{n}.nii.gz", "mask": f"masks\\{n}_mask.nii.gz"} for n in DIRECTIONS]
    )


def as_decathlon(folder):
    as_masks(folder, "imagesTr", "labelsTr", "")
    (folder / "imagesTr/._plain.nii.gz").write_text("what a Mac leaves behind")
    entries = [{"image": f"./imagesTr/{name}.nii.gz", "label": f"./labelsTr/{name}.nii.gz"} for name in DIRECTIONS]
    dump(
        folder / "dataset.json",
        {"labels": {"0": "background", "1": "cancer"}, "training": entries, "test": ["./imagesTs/x.nii.gz"]},
    )


def as_slicer(folder):
    for k, (name, image, _, center) in enumerate(scans()):
        system, signs = (("LPS", 1), ("RAS", np.array([-1, -1, 1])))[k % 2]
        roi = {"type": "ROI", "coordinateSystem": system, "center": list(center * signs), "size": [8, 8, 8]}
        write_image(image, folder / (f"{name}/{name}.nrrd" if k < 2 else f"{name}.nrrd"))
        dump(folder / (f"{name}/R.mrk.json" if k < 2 else f"{name}_R_1.mrk.json"), {"markups": [roi]})


def as_dicom(folder):
    rows = []
    for k, (name, image, _, center) in enumerate(scans()):
        write_dicom(image, folder / f"study{k}" / name, f"1.2.3.{k}", f"patient{k // 2}")
        rows.append(lesion_row(name if k % 2 else f"1.2.3.{k}", center))
    write_rows(folder / "annotations.csv", rows)


def assert_same_boxes(cases):
    assert sorted(cases) == sorted(DIRECTIONS)
    for name, image, _, center in scans():
        case, middle, half = cases[name], np.array([9.5, 19, 15]), 4 / SPACING[::-1]
        np.testing.assert_allclose(case.lesions.centers, [center], atol=0.01)
        np.testing.assert_allclose(case.lesions.boxes(case.grid), [[*(middle - half), *(middle + half)]], atol=0.01)
        assert np.array_equal(read_image(case.path)[0], sitk.GetArrayFromImage(image))


@pytest.mark.parametrize(
    "write",
    [as_table, as_luna16, as_nndetection, as_datalist, as_masks, as_mask_column, as_decathlon, as_slicer, as_dicom],
)
def test_every_detection_layout_gives_the_same_boxes(tmp_path, write):
    write(tmp_path)
    assert_same_boxes(load(tmp_path, "detection"))
    new = load(tmp_path, "detection", labels=False) if write is not as_decathlon else DIRECTIONS
    assert sorted(new) == sorted(DIRECTIONS)


@pytest.mark.parametrize("frame", ["RAS", "voxel"])
def test_other_frames(tmp_path, frame):
    as_table(tmp_path, frame)
    assert_same_boxes(load(tmp_path, "detection", frame=frame))
    assert f"outside its scan, read as LPS. It would fit with --frame {frame}" in problems_of(tmp_path, "detection")


def test_luna16_s_subsets_are_folds(tmp_path):
    as_luna16(tmp_path)
    cohort = split_cohort(list(load(tmp_path, "detection").values()), fold=1)
    assert {case.id for case in cohort.labeled("test")} == {"flipped", "oblique"}


def test_dicom_series_of_one_patient_stay_together(tmp_path):
    as_dicom(tmp_path)
    assert Counter(case.patient for case in load(tmp_path, "detection").values()) == {"patient0": 2, "patient1": 2}


@pytest.mark.parametrize("protocol", [3, 4, 5])
def test_nndetection_s_splits(tmp_path, protocol):
    as_nndetection(tmp_path)
    (tmp_path / "preprocessed").mkdir()
    splits = [OrderedDict(val=np.array([name]), train=[np.str_("sagittal")]) for name in ("flipped", "plain")]
    (tmp_path / "preprocessed/splits_final.pkl").write_bytes(pickle.dumps(splits, protocol))
    for fold, val in ((None, "flipped"), (1, "plain")):
        cohort = split_cohort(list(load(tmp_path, "detection").values()), fold=fold)
        assert [[case.id for case in cohort.labeled(split)] for split in ("val", "test")] == [[val], ["oblique"]]


def test_a_pickle_cannot_run_code(tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    as_nndetection(tmp_path)
    (tmp_path / "splits_final.pkl").write_bytes(pickle.dumps([Trap()]))
    with pytest.raises(InputError, match="only plain data is read"):
        load(tmp_path, "detection")
    assert not (tmp_path / "ran").exists()


def test_a_mask_s_components_and_classes(tmp_path):
    image, voxels = next(scans())[1], np.zeros((24, 32, 36), np.uint8)
    voxels[1:3, 1:3, 1:3] = voxels[10:12, 1:4, 1:9] = 2
    voxels[3:9, 1:9, 1:9] = 1
    write_image(image, tmp_path / "imagesTr/a_0000.nii.gz")
    write_image(image, tmp_path / "imagesTr/unseen_0000.nii.gz")
    write_image(like(image, voxels), tmp_path / "labelsTr/a.nii.gz")
    dump(tmp_path / "dataset.json", {"labels": {"background": 0, "liver": 1, "tumor": 2}})
    cases = load(tmp_path, "detection", lesion_classes=["tumor"])
    np.testing.assert_allclose(
        cases["a"].lesions.boxes(cases["a"].grid), [[1, 1, 1, 3, 3, 3], [10, 1, 1, 12, 4, 9]], atol=1e-6
    )
    assert not cases["unseen"].labeled
    assert "Did you mean 'tumor'?" in problems_of(tmp_path, "detection", lesion_classes=["tumour"])


def picture(path, number):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.uint8([[[number % 256, number // 256, 0]]]).repeat(8, 0).repeat(8, 1)).save(path, "png")


def class_counts(cases):
    return Counter(name for case in cases.values() for name in case.labels or ["none" if case.labeled else "?"])


def test_class_folders(tmp_path, caplog):
    for k, folder in enumerate(["NA"] * 5 + ["b"] * 5 + ["Unlabeled"] * 2):
        picture(tmp_path / f"data/{folder}/{k % 5}.png", k)
    (tmp_path / "data/empty").mkdir()
    picture(tmp_path / "pool/0.png", 99)
    cases = load(tmp_path / "data", "classification", tmp_path / "pool")
    assert class_counts(cases) == {"NA": 5, "b": 5, "?": 3}
    assert "'empty' holds no image" in caplog.text


def test_class_folders_in_splits_get_val_from_train(tmp_path):
    for k in range(24):
        picture(tmp_path / f"{'test' if k < 4 else 'train'}/{'ab'[k % 2]}/{k}.png", k)
    cohort = split_cohort(list(load(tmp_path, "classification").values()))
    assert {case.split for case in cohort if "train" in case.path.parts} == {"train", "val"}
    assert len(cohort.labeled("test")) == 4 and {case.labels for case in cohort.labeled("val")} == {("a",), ("b",)}


def test_isic_tables_with_lesion_groups(tmp_path):
    for k in range(6):
        picture(tmp_path / f"Input/ISIC_{k}.jpg", k)
    rows = [{"image": f"ISIC_{k}", "MEL": float(k % 2), "NV": float(1 - k % 2)} for k in range(5)]
    write_rows(tmp_path / "Training_GroundTruth.csv", rows[:4])
    write_rows(tmp_path / "Test_GroundTruth.csv", rows[4:])
    write_rows(
        tmp_path / "LesionGroupings.csv",
        [{"image": f"ISIC_{k}", "lesion_id": f"L{k // 2}", "how": "histo"} for k in range(4)],
    )
    cases = load(tmp_path, "classification", tmp_path / "Input")
    assert class_counts(cases) == {"MEL": 2, "NV": 3, "?": 1}
    assert (cases["ISIC_1"].patient, cases["ISIC_4"].split) == ("L0", "test")


@needs_shared
def test_the_real_isic_and_nih_tables(tmp_path):
    archive = ZipFile(SHARED / "data/user_files.zip")
    for job, name in (("isic", "ISIC2018_Task3_Validation_GroundTruth.csv"), ("nih", "Data_Entry_2017_part.csv")):
        archive.extract(name, tmp_path / job)
        rows = read_rows(tmp_path / job / name)
        for k, row in enumerate(rows):
            picture(tmp_path / job / "images" / (row.get("Image Index") or row["image"] + ".jpg"), k)
        cases = load(tmp_path / job, "classification")
        if job == "isic":
            assert class_counts(cases) == {"NV": 123, "BKL": 22, "MEL": 21, "BCC": 15, "AKIEC": 8, "VASC": 3, "DF": 1}
        else:
            findings = Counter(
                part.replace("No Finding", "none") for row in rows for part in row["Finding Labels"].split("|")
            )
            assert class_counts(cases) == findings
            assert [case.patient for case in cases.values()] == [row["Patient ID"] for row in rows]


@pytest.mark.parametrize(("shape", "read"), [((8, 9), (1, 8, 9)), ((8, 9, 3), (3, 8, 9)), ((7, 8, 9), (1, 7, 8, 9))])
def test_medmnist(tmp_path, shape, read):
    images = np.random.default_rng(0).integers(255, size=(5, *shape), dtype=np.uint8)
    labels = [[0, 0], [1, 1], [0, 1], [0, 1], [1, 0]] if len(shape) == 2 else [[0], [1], [1], [0], [1]]
    np.savez(
        tmp_path / "x.npz",
        train_images=images[:3],
        train_labels=labels[:3],
        test_images=images[3:],
        test_labels=labels[3:],
    )
    cases = load(tmp_path / "x.npz", "classification")
    assert class_counts(cases) == {"0": 2, "1": 3} | ({"none": 1} if len(shape) == 2 else {})
    assert read_image(cases["test_1"].path).shape == read and read_image(cases["test_1"].path).sum() == images[4].sum()


CASES = [
    ["id", "image", "labeled", "patient"],
    ["007", "scans/a.mha", "yes", "NA"],
    ["None", "scans/b.mha", "no", "1e3"],
]
LESIONS = [["seriesuid", "coordX", "coordY", "coordZ", "diameter_mm"], ["007", "-110.125", "70.5", "-290", "6.25"]]


def joined(rows, delimiter=",", end="\n"):
    return "".join(delimiter.join(row) + end for row in rows)


def as_workbook(rows, path):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append([float(cell) if cell[0] in "-67" else cell for cell in row])
    book.save(path.with_suffix(".xlsx"))


SAVED_FORMS = {
    "bom and crlf": lambda rows: "\ufeff" + joined(rows, end="\r\n"),
    "semicolons and decimal commas": lambda rows: joined(
        [[c if "/" in c else c.replace(".", ",") for c in r] for r in rows], ";"
    ),
    "tabs": lambda rows: joined(rows, "\t"),
    "letter case and spaces": lambda rows: joined([[name.upper() for name in rows[0]], *rows[1:]], " , "),
    "title and empty rows": lambda rows: "Export of May\n\n" + joined(rows, end="\n,,,\n"),
    "quotes": lambda rows: joined([[f'"{cell}"' for cell in row] for row in rows]),
    "windows paths": lambda rows: joined(rows).replace("/", "\\"),
    "workbook": None,
}


@pytest.mark.parametrize("form", SAVED_FORMS)
def test_tables_as_people_save_them(tmp_path, form):
    for name in "ab":
        write_image(next(scans())[1], tmp_path / f"scans/{name}.mha")
    for rows, path in ((CASES, tmp_path / "cases.csv"), (LESIONS, tmp_path / "Annotations.csv")):
        if form == "workbook":
            as_workbook(rows, path)
        else:
            path.write_bytes(SAVED_FORMS[form](rows).encode())
    cases = load(tmp_path, "detection")
    assert [(case.id, case.patient, case.labeled) for case in cases.values()] == [
        ("007", "NA", True),
        ("None", "1e3", False),
    ]
    assert np.c_[cases["007"].lesions.centers, cases["007"].lesions.sizes].tolist() == [
        [-110.125, 70.5, -290, 6.25, 6.25, 6.25]
    ]


def test_a_one_hot_table_with_a_note_column_and_a_bad_cell(tmp_path):
    for k in range(4):
        picture(tmp_path / f"{k}.png", k)
    table = "image;MEL;NV;note\n0;1,0;0;seen twice\n1;0.0E+00;1.0E+00;\n2;0;1;\n3;%s;0;\n"
    (tmp_path / "truth.csv").write_text(table % "1")
    assert class_counts(load(tmp_path, "classification")) == {"MEL": 2, "NV": 2}
    (tmp_path / "truth.csv").write_text(table % "n/a")
    assert "truth.csv line 5: MEL must be yes or no, or 1 or 0, got 'n/a'" in problems_of(tmp_path, "classification")
