import shutil

import numpy as np
import processes
import pytest
import SimpleITK as sitk
from helpers import (
    BRIEF,
    ball_cohort,
    ball_scan,
    command,
    edit_rows,
    load,
    problems_of,
    python,
    read_rows,
    train,
    train_config,
    write_dicom,
    write_image,
    write_rows,
)

from monai_ssl_plugin.cases.cohort import split_cohort
from monai_ssl_plugin.cli import main
from monai_ssl_plugin.errors import InputError
from monai_ssl_plugin.jobs.classification.generated import generate_classification


def change(table, row=1, **cells):
    return lambda data: edit_rows(data / f"{table}.csv", lambda rows: rows[row].update(cells))


def cut_short(data, name="s1.nii.gz"):
    (data / name).write_bytes((data / name).read_bytes()[:20_000])


def dicom(spoil):
    def write(data):
        image = ball_scan(np.random.default_rng(0))[0]
        write_dicom(image, data / "series")
        spoil(data / "series", image)
        change("cases", image="series")(data)

    return write


def too_large(data):
    (data / "huge.mha").write_text(
        "NDims = 3\nDimSize = 4000 4000 4000\nElementType = MET_SHORT\nElementDataFile = LOCAL\n"
    )
    change("cases", image="huge.mha")(data)


FAULTS = {
    "case 's1': s1.nii.gz is unreadable": lambda data: (data / "s1.nii.gz").write_text("junk"),
    "case 's1': s1.nii.gz is unreadable or cut short": cut_short,
    "case 's1': .*s1.nii.gz does not exist": lambda data: (data / "s1.nii.gz").unlink(),
    "case 's1': the lesion at .* is outside its scan": change("annotations", coordX=500),
    "case 'S1': it is in annotations.csv, but no case has this id. Did you mean 's1'": change(
        "annotations", seriesuid="S1"
    ),
    "case 's1': annotations.csv line 3: coordY must be a number, got 'abc'": change("annotations", coordY="abc"),
    "'1,250' is ambiguous": change("annotations", diameter_mm="1,250"),
    "patient 'p0' is in two splits: train .case 's0'. and test .case 's1'.": change(
        "cases", patient="p0", split="test"
    ),
    "case 's0': 2 cases have this id": change("cases", id="s0"),
    "labeled must be yes or no": change("cases", labeled="maybe"),
    "case 's1': the DICOM series in series has a gap": dicom(lambda folder, _: (folder / "1.2.3.4-35.dcm").unlink()),
    "case 's1': the folder series mixes 2 DICOM series": dicom(lambda folder, image: write_dicom(image, folder, "1.5")),
    "case 's1': huge.mha .* above the limit": too_large,
    "cases.csv is not UTF-8 text": lambda data: (data / "cases.csv").write_bytes("id,image\né,x".encode("cp1252")),
}


@pytest.fixture
def data(tmp_path):
    return ball_cohort(tmp_path / "data", 3)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("message", FAULTS)
def test_bad_data_is_refused_and_output_stays(data, ball_run, tmp_path, message):
    FAULTS[message](data)
    with pytest.raises(InputError, match=message):
        train("focalmix", tmp_path / "new", dataset_dir=data)
    assert not (tmp_path / "new/models").exists()
    before = contents(ball_run)
    with pytest.raises(InputError):
        train("focalmix", ball_run, dataset_dir=data)
    assert contents(ball_run) == before


@pytest.mark.parametrize("suffix", [".nii", ".mha", ".nrrd"])
def test_a_cut_file_of_any_format_is_noticed(tmp_path, suffix):
    cut_short(ball_cohort(tmp_path, 2, suffix), f"s1{suffix}")
    with pytest.raises(InputError, match=r"case 's1'.*cut short"):
        train("focalmix", tmp_path / "run", dataset_dir=tmp_path)


def test_a_mask_that_does_not_match(tmp_path):
    image, mask, _ = ball_scan(np.random.default_rng(0))
    moved = sitk.Image(mask)
    moved.SetOrigin((0, 0, 0))
    for name, wrong in {"small": mask[:-1], "moved": moved, "alone": mask}.items():
        write_image(wrong, tmp_path / f"masks/{name}.mha")
        write_image(image, tmp_path / f"images/{name.replace('alone', 'other')}.mha")
    problems = problems_of(tmp_path, "detection")
    assert "case 'small': its mask has (35, 32, 24) voxels, but its image has (36, 32, 24)" in problems
    assert "case 'moved': its mask and its image differ in origin" in problems
    assert "case 'alone': masks has its mask, but images has no such image" in problems


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"epocs": 3}, "no config key is called 'epocs'. Did you mean 'epochs'?"),
        ({"train#augment#nois": 0}, "'train#augment#nois'. Did you mean 'noise'?"),
        ({"method": "papr"}, "Did you mean 'paper'?"),
        ({"epochs": 0}, "epochs is 0"),
        ({"patch_size": 30}, "multiple of the largest stride"),
    ],
)
def test_a_bad_override_is_refused(data, tmp_path, keys, message):
    with pytest.raises(InputError, match=message):
        train("focalmix", tmp_path / "run", dataset_dir=data, **keys)


@pytest.mark.parametrize(
    ("keys", "ending"),
    [({"frame": "RAS"}, "It would fit with --frame LPS."), ({"network_def#in_channels": 2}, "channels instead")],
)
def test_errors_are_short_and_end_with_the_cause(data, tmp_path, keys, ending):
    start = python if "frame" in keys else processes.run
    result = start(
        *command(train_config("focalmix"), dataset_dir=data, output_dir=tmp_path / "run", size="tiny", **keys)
    )
    assert result.returncode == 1
    assert len((result.stdout + result.stderr).splitlines()) <= 60
    assert result.stderr.strip().endswith(ending)


def test_a_nan_loss_keeps_the_last_good_checkpoint(data, tmp_path):
    run = train("focalmix", tmp_path / "run", dataset_dir=data, **BRIEF)
    before = contents(run / "models"), (run / "state/checkpoint.pt").read_bytes()
    with pytest.raises(InputError, match=r"NaN or infinite in epoch 3\. The checkpoint of epoch 2 is kept"):
        train("focalmix", run, dataset_dir=data, **BRIEF | {"epochs": 3, "learning_rate": 1e30})
    assert (contents(run / "models"), (run / "state/checkpoint.pt").read_bytes()) == before


def test_check_lists_every_problem_in_one_pass(tmp_path, capsys):
    data = ball_cohort(tmp_path / "data", 6)
    cut_short(data)
    change("annotations", 2, coordZ=0)(data)
    change("cases", 3, patient="p0", split="val")(data)
    assert main(["check", str(data), "--output", str(tmp_path / "page.html"), "--size", "tiny"]) == 1
    printed = capsys.readouterr().out
    assert all(part in printed for part in ("Job: detection", "case 's1'", "case 's2'", "'p0'", "Problems: 3"))
    assert "s2" in (tmp_path / "page.html").read_text("utf-8")


@pytest.mark.parametrize(
    ("bundle", "job"), [("focalmix", "detection"), ("stsc", "classification"), ("mgiml", "grading")]
)
def test_check_passes_good_data(trained, tmp_path, capsys, bundle, job):
    assert main(["check", str(trained(bundle) / "eval/generated_data"), f"--output={tmp_path}/page.html"]) == 0
    printed = capsys.readouterr().out
    assert f"Job: {job}" in printed and "Plan" in printed and "<figure>" in (tmp_path / "page.html").read_text("utf-8")


def test_check_names_a_class_with_no_training_label(tmp_path, capsys):
    generate_classification(tmp_path)
    change("cases", -1, label="rare")(tmp_path)
    main(["check", str(tmp_path), f"--output={tmp_path}/page.html"])
    assert "No labeled training case has the class rare" in capsys.readouterr().out


def test_a_copy_in_two_splits_is_used_in_test_only(tmp_path, caplog):
    generate_classification(tmp_path)
    for twin in ("000", "030", "070"):
        shutil.copy(tmp_path / "images/generated_100.png", tmp_path / f"images/generated_{twin}.png")
    cohort = split_cohort(list(load(tmp_path, "classification").values()))
    assert len(cohort) == 102 and "generated_100" in [case.id for case in cohort]
    assert "Case 'generated_070' (val) is left out: 'generated_100' (test) has the same image" in caplog.text


def test_splits_are_by_patient_seeded_and_free_of_row_order(tmp_path):
    generate_classification(tmp_path)
    rows = [
        {"image": row["image"], "label": "ab"[k // 3 % 2], "patient": k // 3}
        for k, row in enumerate(read_rows(tmp_path / "cases.csv"))
    ]

    def split(rows, **keys):
        write_rows(tmp_path / "cases.csv", rows)
        cohort = split_cohort(list(load(tmp_path, "classification").values()), **keys)
        patients = {(case.patient, case.split, case.labeled) for case in cohort}
        assert len(patients) == 35
        return patients

    assert (
        split(rows, labeled_fraction=0.25)
        == split(rows[::-1], labeled_fraction=0.25)
        != split(rows, seed=1, labeled_fraction=0.25)
    )
    assert sum(labeled for _, name, labeled in split(rows, labeled_fraction=0.25) if name == "train") in (5, 6, 7)
    tested = [patient for fold in range(5) for patient, name, _ in split(rows, fold=fold) if name == "test"]
    assert len(tested) == len(set(tested)) == 35


def test_a_class_in_two_spellings_is_refused(tmp_path):
    generate_classification(tmp_path)
    change("cases", 3, label="Fine")(tmp_path)
    assert "spelled 'fine' (case 'generated_000') and 'Fine' (case 'generated_003')" in problems_of(
        tmp_path, "classification"
    )
