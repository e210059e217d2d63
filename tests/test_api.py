import shutil

import numpy as np
import pytest
import SimpleITK as sitk
from helpers import BRIEF, PAPER_BUNDLES, ball_scan, center_of, edit_rows, predict, read_json, read_rows, train
from PIL import Image

import monai_ssl_plugin as ssl
from monai_ssl_plugin import Predictor
from monai_ssl_plugin.cli import main
from monai_ssl_plugin.errors import InputError


def assert_same_row(answer, row, **tolerance):
    assert list(answer) == list(row)
    for key in list(row)[1:]:
        value = answer[key]
        assert value == (
            row[key] if isinstance(value, str) else pytest.approx(float(row[key]), **tolerance or {"abs": 1e-5})
        )


def test_train_is_the_bundle_s_training(trained, tmp_path):
    run = tmp_path / "$run#1"
    assert ssl.train("classification", None, str(run), size="tiny", method="paper", amp=False) == read_json(
        trained("stsc") / "eval/metrics.json"
    )
    for name in ("models/model.pt", "configs/inference.json"):
        assert (run / name).read_bytes() == (trained("stsc") / name).read_bytes()
    with pytest.raises(InputError, match="Did you mean 'epochs'"):
        ssl.train("stsc", None, tmp_path / "other", epocs=1)


def test_a_picture_as_a_path_an_array_or_an_image(trained, tmp_path):
    run = trained("stsc")
    main(["pack", str(run), str(tmp_path / "a.zip")])
    path = run / "eval/generated_data/images/generated_100.png"
    (row,), predictor = predict(run, path, tmp_path / "out"), Predictor(tmp_path / "a.zip", amp=False)
    for image in (path, str(path), np.array(Image.open(path)), Image.open(path), sitk.ReadImage(path)):
        assert_same_row(predictor(image), row)
    assert predictor(path)["id"] == "generated_100"
    assert_same_row(predictor(np.array(Image.open(path).convert("L"))), predictor(Image.open(path).convert("LA")))
    with pytest.raises(InputError, match="does not exist"):
        predictor("nothing.png")


def test_a_scan_as_a_path_an_image_or_an_array(ball_run, tmp_path):
    image, _, center = ball_scan(np.random.default_rng(5), spacing=(0.75, 1, 1.5))
    sitk.WriteImage(image, tmp_path / "a.nii.gz")
    rows, predictor = predict(ball_run, tmp_path / "a.nii.gz", tmp_path / "out"), Predictor(ball_run, amp=False)
    for answers in (predictor(tmp_path / "a.nii.gz"), predictor(image)):
        for answer, row in zip(answers, rows, strict=True):
            assert_same_row(answer, row)
    best = predictor(sitk.GetArrayFromImage(image), spacing=image.GetSpacing())[0]
    np.testing.assert_allclose(center_of(best) + image.GetOrigin(), center_of(rows[0]), atol=0.01)
    assert np.linalg.norm(center_of(rows[0]) - center) < 1.5
    with pytest.raises(InputError, match="needs spacing"):
        predictor(sitk.GetArrayFromImage(image))


def test_a_patient_with_either_modality(trained, tmp_path):
    data, predictor = trained("mgiml") / "eval/generated_data", Predictor(trained("mgiml"), amp=False)
    for case, row in zip(read_rows(data / "cases.csv")[:3], predict(trained("mgiml"), data, tmp_path), strict=False):
        images = {name: np.array(Image.open(data / case[name])) for name in ("pathology", "radiology") if case[name]}
        assert_same_row(predictor(**images), row)
    with pytest.raises(InputError, match="grading takes radiology="):
        predictor(data / case["radiology"])


def test_detectors_with_different_plans_are_fused(ball_run, trained):
    image, _, center = ball_scan(np.random.default_rng(6), "oblique")
    runs = ball_run, trained("focalmix")
    assert len({read_json(run / "configs/inference.json")["plan"]["spacing"] for run in runs}) == 2
    alone, fused = [Predictor(run)(image)[0] for run in runs], Predictor(*runs)(image)[0]
    assert fused["probability"] == pytest.approx(np.mean([best["probability"] for best in alone]), abs=1e-4)
    assert np.linalg.norm(center_of(fused) - center) < 1.5
    with pytest.raises(InputError, match="can't be averaged"):
        Predictor(ball_run, trained("stsc"))


@pytest.mark.parametrize("bundle", PAPER_BUNDLES)
def test_cross_validation(trained, tmp_path, quick_starts, bundle):
    data, out = shutil.copytree(trained(bundle) / "eval/generated_data", tmp_path / "data"), tmp_path / "out"
    has_test = bundle == "stsc"
    edit_rows(data / "cases.csv", lambda rows: rows if has_test else [row | {"split": ""} for row in rows[:20]])
    if bundle == "focalmix":
        edit_rows(data / "annotations.csv", lambda rows: [row for row in rows if row["seriesuid"] < "generated_20"])
    keys = BRIEF | {"size": "tiny", "folds": 2, "amp": "false", "test_views": 1}
    arguments = ["cross-validate", bundle, str(data), str(out), *(f"--{key}={value}" for key, value in keys.items())]
    assert main(arguments) == 0
    folds = [out / "fold0", out / "fold1"]
    assert len({str(read_json(run / "state/run.json")["plan"]) for run in [out, *folds]}) == 1

    # Each labeled case is predicted once, by the model for which it was test.
    cohort = {row["id"]: row for row in read_rows(out / "eval/splits.csv")}
    held_out = [
        row for fold in folds for row in read_rows(fold / "eval/predictions_test.csv")
        if cohort[next(iter(row.values()))]["split"] == "train"
    ]  # fmt: skip
    pooled, metrics = read_rows(out / "eval/predictions_out_of_fold.csv"), read_json(out / "eval/metrics.json")
    for row, own in zip(pooled, sorted(held_out, key=lambda row: next(iter(row.values()))), strict=True):
        column = next(name for name in row if name.startswith(("p_", "prob")))
        assert float(row[column]) == pytest.approx(float(own[column]), abs=1e-5)
    labeled = {name for name, row in cohort.items() if (row["split"], row["labeled"]) == ("train", "yes")}
    assert {next(iter(row.values())) for row in pooled} == labeled
    assert "_interval" in str(metrics["out_of_fold"]) and bool(metrics["test"]) == has_test

    # The bundle, packed or not, is the ensemble of the folds.
    assert main(["pack", str(out), str(tmp_path / "all.zip")]) == 0
    case = read_rows(data / "cases.csv")[2]
    images = {name: data / case[name] for name in ("image", "radiology", "pathology") if name in case}
    row = next(row for row in predict(out, data, tmp_path / "new") if case.get("id", "generated_002") in row.values())
    for runs in (folds, [tmp_path / "all.zip"]):
        answer = Predictor(*runs, amp=False)(**images)
        first = answer[0] if isinstance(answer, list) else answer
        # The bundle knows what is usual to its last fold, and a list of runs asks them all.
        assert_same_row(first | ({"unusual": row["unusual"]} if runs is folds else {}), row, abs=1e-3)

    if has_test:
        alone = [Predictor(fold, amp=False)(**images)["p_fine"] for fold in folds]
        assert answer["p_fine"] == pytest.approx(np.mean(alone), abs=1e-6) != alone[0]
        written = (folds[0] / "models/model.pt").stat().st_mtime_ns
        shutil.rmtree(folds[1])
        assert main(arguments) == 0 and read_json(out / "eval/metrics.json") == metrics
        assert (folds[0] / "models/model.pt").stat().st_mtime_ns == written
        with pytest.raises(InputError, match="holds a model but no checkpoint"):
            train(bundle, out, dataset_dir=data)
