import shutil

import numpy as np
import pytest
import SimpleITK as sitk
import torch
from helpers import (
    BRIEF,
    ball_cohort,
    ball_scan,
    center_of,
    edit_rows,
    history,
    lesion_row,
    like,
    load,
    predict,
    read_json,
    read_rows,
    train,
    write_image,
    write_rows,
)

from monai_ssl_plugin import CaseDataset, LesionPatches
from monai_ssl_plugin.errors import InputError
from monai_ssl_plugin.geometry.boxes import centers_and_sizes
from monai_ssl_plugin.jobs.detection.plan import plan_detection


def test_the_top_mark_is_on_the_ball_in_any_format_and_orientation(ball_run, tmp_path):
    rng, centers = np.random.default_rng(1), {}
    for k, suffix in enumerate([".nii", ".nii.gz", ".mhd", ".mha", ".nrrd"]):
        for direction in ("plain", "flipped", "sagittal", "oblique"):
            image, _, centers[f"{direction}{k}"] = ball_scan(rng, direction, spacing=(0.8, 0.9, 1.0 + k / 4))
            write_image(image, tmp_path / f"new/{direction}{k}{suffix}")
    image, _, centers["padded"] = ball_scan(rng)
    write_image(sitk.ConstantPad(image, (13, 0, 5), (2, 21, 0), -3024), tmp_path / "new/padded.nii.gz")
    image, _, centers["thin"] = ball_scan(rng, size=(50, 40, 7), index=(20, 25, 3))
    write_image(image, tmp_path / "new/thin.mha")
    write_image(ball_scan(rng, diameter=0)[0], tmp_path / "new/healthy.mha")
    top = {row["seriesuid"]: row for row in reversed(predict(ball_run, tmp_path / "new", tmp_path / "out"))}
    assert "findings" not in top["healthy"]["unusual"]
    errors = {name: np.linalg.norm(center_of(top[name]) - center) for name, center in centers.items()}
    assert max(errors.values()) < 1.5, errors
    assert float(top["healthy"]["probability"]) < 0.5 < min(float(top[name]["probability"]) for name in centers)
    assert list(top["thin"])[:9] == "seriesuid,coordX,coordY,coordZ,probability,label,sizeX,sizeY,sizeZ".split(",")  # noqa: SIM905
    assert float(top["oblique0"]["sizeX"]) == pytest.approx(8, abs=2)


def test_no_unlabeled_case_means_supervised_training(ball_run):
    assert "no unlabeled cases, so training is supervised" in (ball_run / "eval/train.log").read_text("utf-8")


def test_the_paper_s_method_learns_and_logs_its_health(trained):
    rows = history(trained("focalmix"))
    assert read_json(trained("focalmix") / "eval/metrics.json")["test"]["cpm"] > 0.7
    assert 0 < rows[-1]["background_guess"] < 0.2
    assert any(row.get("labeled_lesions_per_scan") == 1 and "guessed_lesions_per_scan" in row for row in rows)


def test_an_unlabeled_case_s_rows_are_never_read(tmp_path):
    data = ball_cohort(tmp_path / "data", 4)
    edit_rows(data / "cases.csv", lambda rows: rows[3].update(labeled="no"))
    first = train("focalmix", tmp_path / "first", dataset_dir=data, **BRIEF)
    edit_rows(data / "annotations.csv", lambda rows: rows[3].update(coordX="nonsense", diameter_mm=90))
    second = train("focalmix", tmp_path / "second", dataset_dir=data, **BRIEF)
    assert (first / "models/model.pt").read_bytes() == (second / "models/model.pt").read_bytes()


def test_lesions_land_anywhere_in_their_patches_and_boxes_follow(tmp_path):
    cases = list(load(ball_cohort(tmp_path, 2), "detection").values())
    plan, centers = plan_detection(cases, 24, 3, 2), []
    for patch in LesionPatches(CaseDataset(cases, plan, tmp_path / "cache"), plan, 150, 4):
        for center in centers_and_sizes(patch["box"])[0]:
            if ((center > 0) & (center < 24)).all():
                assert patch["image"][(0, *center.long())] > 0.6
                centers.append(center)
    centers = torch.stack(centers)
    assert (centers.mean(0) - 12).abs().max() < 1
    assert centers.amin(0).max() < 3 and centers.amax(0).min() > 21
    assert max(plan.anchor_sizes[-1]) * plan.spacing > 2 * max(case.lesions.sizes.max() for case in cases)


def test_mr_with_two_channels_and_two_classes(tmp_path):
    rng, cases, lesions = np.random.default_rng(0), [], []
    for k in range(12):
        image, mask, center = ball_scan(rng)
        inside, gain = sitk.GetArrayFromImage(mask).astype(int), 10.0 ** rng.uniform(0, 3)
        for name, contrast in (("t1", 1), ("t2", 1 if k % 2 else -1)):
            voxels = (2 + contrast * inside + rng.normal(0, 0.1, inside.shape)) * gain
            write_image(like(image, voxels.astype(np.float32)), tmp_path / f"{k}_{name}.mha")
        split = "test" if k >= 8 else "train"
        cases.append({"id": k, "image_t2": f"{k}_t2.mha", "image_t1": f"{k}_t1.mha", "labeled": "yes", "split": split})
        lesions.append(lesion_row(k, center, label=("dark", "bright")[k % 2]))
    write_rows(tmp_path / "cases.csv", cases)
    write_rows(tmp_path / "annotations.csv", lesions)
    run = train("focalmix", tmp_path / "run", dataset_dir=tmp_path, steps_per_epoch=200)
    assert [window["modality"] for window in read_json(run / "configs/inference.json")["plan"]["windows"]] == ["MR"] * 2
    assert [part["cpm"] for part in read_json(run / "eval/metrics.json")["test"]["per_class"].values()] == [1, 1]


def test_one_bad_scan_does_not_lose_the_others(ball_run, tmp_path):
    data = shutil.copytree(ball_run.parent / "data", tmp_path / "data")
    (data / "s1.nii.gz").write_bytes((data / "s1.nii.gz").read_bytes()[:9000])
    (data / "s2.nii.gz").write_text("not an image")
    with pytest.raises(InputError, match="not every case was predicted"):
        predict(ball_run, data, tmp_path / "out")
    assert {row["id"] for row in read_rows(tmp_path / "out/failures.csv")} == {"s1", "s2"}
    assert len({row["seriesuid"] for row in read_rows(tmp_path / "out/predictions.csv")}) == 6


def test_a_healthy_pool_gets_no_pseudo_labels(ball_run, tmp_path):
    rng = np.random.default_rng(2)
    for k in range(4):
        write_image(ball_scan(rng, diameter=0)[0], tmp_path / f"pool/{k}.mha")
    keys = {"dataset_dir": ball_run.parent / "data", "unlabeled_dir": tmp_path / "pool", "start_from": ball_run}
    run = train("focalmix", tmp_path / "run", learning_rate=1e-4, **keys, **BRIEF)
    assert history(run)[-1]["pseudo_labels_per_scan"] == 0
    assert "guesses 0.00 lesions per unlabeled scan" in (run / "eval/train.log").read_text("utf-8")
