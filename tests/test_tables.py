"""What a table's columns and labels mean, in each layout that has a table."""

import logging
import tracemalloc
from zipfile import ZIP_DEFLATED, ZipFile

import openpyxl
import pytest
from helpers import lesion_row, write_rows

from monai_ssl_plugin.cases.layouts.source import Source
from monai_ssl_plugin.errors import InputError, refuse
from monai_ssl_plugin.formats import tables
from monai_ssl_plugin.jobs.registry import find_job

NAMES = "abcd"


def read(folder, job="classification", **keys):
    """The cases by id. No image is opened, so empty files do."""
    source = Source(folder, **keys)
    cases = find_job(job).reader.read(source)
    refuse(source.problems)
    return {case.id: case for case in cases}


def touch(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()


def with_columns(rows, columns):
    return [row | {name: cells[k] for name, cells in columns.items()} for k, row in enumerate(rows)]


def as_cases(folder, columns):
    write_rows(folder / "cases.csv", with_columns([{"image": f"{n}.png", "label": "x"} for n in NAMES], columns))
    return read(folder)


def as_one_hot(folder, columns):
    touch(folder, *(f"{name}.png" for name in NAMES))
    write_rows(folder / "truth.csv", with_columns([{"image": n, "x": 1, "y": 0, "z": 0} for n in NAMES], columns))
    return read(folder)


def as_nih(folder, columns):
    touch(folder, *(f"{name}.png" for name in NAMES))
    rows = [{"Image Index": f"{name}.png", "Finding Labels": "x"} for name in NAMES]
    write_rows(folder / "Data_Entry.csv", with_columns(rows, columns))
    return read(folder)


def as_class_folders(folder, columns):
    touch(folder, "x/a.png", "x/b.png", "y/c.png", "y/d.png")
    write_rows(folder / "metadata.csv", with_columns([{"image_id": name} for name in NAMES], columns))
    return read(folder)


def as_annotations(folder, columns):
    touch(folder, *(f"{name}.nii" for name in NAMES))
    write_rows(folder / "annotations.csv", with_columns([lesion_row(name, [0, 0, 0]) for name in NAMES], columns))
    return read(folder, "detection")


LAYOUTS = [as_cases, as_one_hot, as_nih, as_class_folders, as_annotations]
every_layout = pytest.mark.parametrize("layout", LAYOUTS)


def column(cases, field):
    return [getattr(case, field) for case in cases.values()]


@every_layout
def test_a_patient_column_by_any_usual_name(tmp_path, layout):
    names = "Patient-ID,Patient No.,Patient #,patient_name,Patient's Name,MRN,pid,Subject,participant_id,AnonPatID"
    for name in names.split(","):
        assert column(layout(tmp_path, {name: "0011"}), "patient") == list("0011"), name


@every_layout
def test_a_split_column_by_any_usual_name(tmp_path, layout):
    for name in ("subset", "Data Split", "partition", "group"):
        cases = layout(tmp_path, {name: ["Train", "validation", "test", "test"]})
        assert column(cases, "split") == ["train", "val", "test", "test"], name


def test_the_column_that_holds_the_splits_comes_first(tmp_path):
    cases = as_cases(tmp_path, {"split": [""] * 4, "subset": "0123", "phase": ["test"] * 4})
    assert column(cases, "split") == ["test"] * 4


@every_layout
@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"patient": ["p", "", "q", ""]}, "line 3 has no 'patient'. Is it 'p'"),
        ({"MRN": ["p", "p", "q", ""]}, "line 5 has no 'MRN'. Is it 'q'"),
        ({"patient": ["p", '"', "q", "q"]}, "line 3 has no 'patient'"),
        ({"patient_visit_id": "pqrs"}, "is 'patient_visit_id' the patient"),
        ({"subset": "0123"}, "subset must be train, val, test or empty, got '0'"),
        ({"is_test": ["x", "", "", ""]}, "has the column 'is_test'"),
    ],
)
def test_what_could_leak_is_refused_by_name(tmp_path, layout, columns, message):
    with pytest.raises(InputError, match=message):
        layout(tmp_path, columns)


@every_layout
def test_unused_columns_are_listed(tmp_path, layout, caplog):
    cases = layout(tmp_path, {"Patient Age": ["60"] * 4, "pT": "2233", "MRN": "ppqq"})
    assert column(cases, "patient") == list("ppqq")
    assert "are not used: Patient Age, pT." in caplog.text


@pytest.mark.parametrize(
    ("columns", "patients"),
    [
        ({"patient": ["", "p", "p", ""]}, "appd"),
        ({"patient": [""] * 4, "MRN": "ppqq"}, "ppqq"),
        ({"patient_name": "xxxx", "Patient ID": "ppqq"}, "ppqq"),
        ({"patient": ["p", "P", "7.0", "7"]}, "PP77"),
        ({"patient": ["007", "7", "NA", "1e3"]}, ["007", "7", "NA", "1e3"]),
        ({"lesion_id": ["p", "p", "q", ""]}, "ppqd"),
        ({"study_id": "tttt"}, "abcd"),
    ],
)
def test_who_counts_as_one_patient(tmp_path, columns, patients):
    assert column(as_cases(tmp_path, columns), "patient") == list(patients)


def test_a_pool_s_merged_patients_are_filled_down(tmp_path):
    write_rows(tmp_path / "cases.csv", with_columns([{"image": n} for n in NAMES], {"pid": ["p", "", "", "q"]}))
    assert column(read(tmp_path, labels=False), "patient") == list("pppq")


def test_a_workbook_s_merged_cells(tmp_path):
    book = openpyxl.Workbook()
    for row in (["patient", "image", "label"], ["p", "a.png", "x"], [None, "b.png"], ["q", "c.png"]):
        book.active.append(row)
    book.active.merge_cells("A2:A3")
    book.active.merge_cells("C2:C3")
    book.save(tmp_path / "cases.xlsx")
    assert [(case.patient, case.labels) for case in read(tmp_path).values()] == [("p", ("x",))] * 2 + [("q", ())]


def test_annotations_that_give_only_some_scans_a_patient(tmp_path):
    touch(tmp_path, "healthy.nii")
    with pytest.raises(InputError, match="no row to say whose scan 'healthy' is"):
        as_annotations(tmp_path, {"patient": "ppqq"})


@pytest.mark.parametrize("layout", LAYOUTS[:3])
def test_labeled_no_hides_a_label(tmp_path, layout):
    for columns in ({"labeled": ["yes", "no", "", "0"]}, {"is_unlabelled": "0101"}):
        cases = layout(tmp_path, columns)
        assert [(case.labeled, case.labels) for case in cases.values()] == [(True, ("x",)), (False, ())] * 2


@pytest.mark.parametrize(
    ("typed", "labels"),
    [
        (["1", "1.0", "2,00", "1.0|1|0"], [("1",), ("1",), ("2",), ("1", "0")]),
        (["Unlabelled", "not labeled", "?", "-"], [None, None, None, ()]),
        (["NA", "007", "None", "1.5"], [("NA",), ("007",), ("None",), ("1.5",)]),
        (["1.0", "2.0", "unlabeled", ""], [("1.0",), ("2.0",), None, None]),
    ],
)
def test_labels(tmp_path, typed, labels):
    assert [case.labels if case.labeled else None for case in as_cases(tmp_path, {"label": typed}).values()] == labels


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"label": ["3.1", "3.10", "x", "x"]}, "the labels '3.1' and '3.10'"),
        ({"label": ["cyst", "cyst.", "x", "x"]}, "the labels 'cyst' and 'cyst.'"),
        ({"label": ["#N/A", "x", "x", "x"]}, "failed formula"),
        ({"label": ["x|unlabeled", "x", "x", "x"]}, "both gives a class"),
        ({"label": ["", "x", "x", "x"], "labeled": "yyyy"}, "line 2: labeled is 'y', but there is no label"),
    ],
)
def test_doubtful_labels_are_refused(tmp_path, columns, message):
    with pytest.raises(InputError, match=message):
        as_cases(tmp_path, columns)


def test_the_labels_of_lesions(tmp_path):
    def classes(*typed):
        return [name for case in as_annotations(tmp_path, {"label": typed}).values() for name in case.lesions.labels]

    assert classes("1", "1.0", "NA", "007") == ["1", "1", "NA", "007"]
    assert classes("unlabeled", "", "", "") == ["lesion"] * 4
    with pytest.raises(InputError, match="line 3: the label 'unlabeled' is no class"):
        classes("x", "unlabeled", "x", "x")


def annotate(folder, *names, table="annotations"):
    write_rows(folder / f"{table}.csv", [lesion_row(name, [0, 0, 0]) for name in names])


@pytest.mark.parametrize("table", ["annotations", "annotations_excluded"])
@pytest.mark.parametrize("typed", ["SCAN_07", "scan_07.mhd", "scan-7", "subset0\\scan_07"])
def test_a_misspelled_id_is_refused_in_a_part_of_luna16(tmp_path, table, typed):
    touch(tmp_path, "subset0/scan_07.mhd", "subset0/other.mhd")
    annotate(tmp_path, "other")
    annotate(tmp_path, "other", typed, table=table)
    with pytest.raises(InputError, match=f"{table}.csv, but no case has this id. Did you mean 'scan_07'"):
        read(tmp_path, "detection")


def test_rows_for_absent_scans_pass_only_in_a_part_of_luna16(tmp_path, caplog):
    touch(tmp_path, *(f"subset{k}/s{k}.mhd" for k in range(9)))
    annotate(tmp_path, "absent")
    with pytest.raises(InputError, match="no scan has a row"):
        read(tmp_path, "detection")
    annotate(tmp_path, "s0", "absent")
    assert all(column(read(tmp_path, "detection"), "labeled"))
    assert "rows for 1 scans that are not in the data set, such as 'absent'" in caplog.text
    assert sum(column(read(tmp_path, "detection", unannotated="unlabeled"), "labeled")) == 1
    touch(tmp_path, "subset9/s9.mhd")
    with pytest.raises(InputError, match="case 'absent'"):
        read(tmp_path, "detection")


def test_a_lesion_with_no_scan_id(tmp_path):
    touch(tmp_path, "subset0/a.mhd")
    annotate(tmp_path, "a", "")
    with pytest.raises(InputError, match="line 3: seriesuid is empty"):
        read(tmp_path, "detection")


@pytest.mark.parametrize("has_table", [False, True])
def test_scans_with_no_annotation_need_a_decision(tmp_path, has_table, caplog):
    touch(tmp_path, "a.nii", "b.nii")
    annotate(tmp_path, "a")
    if has_table:
        write_rows(tmp_path / "cases.csv", [{"image": "a.nii"}, {"image": "b.nii"}])
    with pytest.raises(InputError, match=r"1 scans have no annotation, such as 'b'.*--unannotated healthy.*'labeled'"):
        read(tmp_path, "detection")
    assert column(read(tmp_path, "detection", unannotated="healthy"), "labeled") == [True, True]
    assert column(read(tmp_path, "detection", unannotated="unlabeled"), "labeled") == [True, False]
    assert not [record for record in caplog.records if record.levelno >= logging.WARNING]


def test_what_the_data_says_comes_before_unannotated(tmp_path):
    touch(tmp_path, "a.nii", "b.nii", "unlabeled/c.nii")
    annotate(tmp_path, "a")
    assert column(read(tmp_path, "detection", unannotated="healthy"), "labeled") == [True, True, False]
    write_rows(tmp_path / "cases.csv", with_columns([{"image": f"{n}.nii"} for n in "abc"], {"labeled": "yyn"}))
    for unannotated in ("healthy", "unlabeled"):
        assert column(read(tmp_path, "detection", unannotated=unannotated), "labeled") == [True, True, False]


def test_a_scan_with_no_mask_is_healthy_if_the_user_says_so(tmp_path):
    touch(tmp_path, "images/a.nii", "images/b.nii", "masks/a.nii")
    for _ in ("folders", "table"):
        assert column(read(tmp_path, "detection"), "labeled") == [True, False]
        assert column(read(tmp_path, "detection", unannotated="healthy"), "labeled") == [True, True]
        rows = [{"image": "images/a.nii", "mask": "masks/a.nii"}, {"image": "images/b.nii", "mask": ""}]
        write_rows(tmp_path / "cases.csv", rows)


def long_text(folder, count, end="\n"):
    (folder / "cases.csv").write_bytes(f"image,label{end}".encode() + f"a,x{end}".encode() * (count - 1) + b"a,x")


def long_workbook(folder, count):
    """Its sheet is not valid past the row count, which must be all that is read."""
    with ZipFile(folder / "cases.xlsx", "w", ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("xl/worksheets/sheet1.xml", b"<sheetData>" + b"<row></row>" * (count + 1) + b"</sheetData>")


@pytest.mark.parametrize("write", [long_text, long_workbook])
def test_a_table_past_the_limit_is_refused_in_little_memory(tmp_path, write):
    write(tmp_path, tables.MAX_ROWS + 1)
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match="more than the limit of 5,000,000 rows"):
            read(tmp_path)
        assert tracemalloc.get_traced_memory()[1] < 20 * 2**20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_the_row_limit_is_exact(tmp_path, monkeypatch, end):
    monkeypatch.setattr(tables, "MAX_ROWS", 5)
    long_text(tmp_path, 5, end)
    assert len(find_job("classification").reader.read(Source(tmp_path))) == 5
    long_text(tmp_path, 6, end)
    with pytest.raises(InputError, match="limit of 5 rows"):
        read(tmp_path)
