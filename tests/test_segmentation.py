"""The segmentation bundle, from a user's folder to masks and back."""

import re
import shutil

import numpy as np
import pytest
import SimpleITK as sitk
import torch
from helpers import BRIEF, edit_rows, history, load, predict, read_json, read_rows, run_config, train, write_image
from PIL import Image

from monai_ssl_plugin import Predictor
from monai_ssl_plugin.cli import main
from monai_ssl_plugin.errors import InputError
from monai_ssl_plugin.handlers.checkpoints import Checkpointer
from monai_ssl_plugin.jobs.segmentation.generated import generate_segmentation
from monai_ssl_plugin.metrics.overlap import dice

UNLABELED, TESTED = "generated_006", "generated_020"


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    generate_segmentation(folder := tmp_path_factory.mktemp("cavities"))
    return folder


@pytest.fixture(scope="module")
def run(data, tmp_path_factory):
    return train("segmentation", tmp_path_factory.mktemp("segmentation") / "run", dataset_dir=data, test_views=2)


def voxels(path):
    return sitk.GetArrayFromImage(sitk.ReadImage(path))


def test_it_learns_with_pseudo_masks_and_reports_by_class(run):
    test = read_json(run / "eval/metrics.json")["test"]
    assert test["dice_interval"][0] < test["dice"] < test["dice_interval"][1] and test["dice"] > 0.7
    assert list(test["per_class"]) == ["wall", "cavity"] and test["hd95"] < 4
    assert [row.get("pseudo_masks") for row in history(run)] == [None, 3, 7, None]
    page = (run / "eval/report.html").read_text("utf-8")
    assert "The worst cases" in page and "The median cases" in page


def test_masks_lie_on_each_input_s_own_grid(run, data, tmp_path):
    def restated(image, interpolator):
        return sitk.Flip(sitk.PermuteAxes(sitk.Expand(image, [2, 1, 2], interpolator), [2, 0, 1]), [True, False, False])

    scan = restated(sitk.ReadImage(data / f"images/{TESTED}.nii.gz"), sitk.sitkLinear)
    truth = sitk.GetArrayFromImage(restated(sitk.ReadImage(data / f"masks/{TESTED}.nii.gz"), sitk.sitkNearestNeighbor))
    path = write_image(scan, tmp_path / "new/a.mha")
    (row,) = predict(run, path.parent, tmp_path / "out")
    mask = sitk.ReadImage(tmp_path / "out" / row["mask"])
    assert row["mask"] == "masks/a.nii.gz" and mask.IsSameImageGeometryAs(scan, 1e-4, 1e-4)
    found = sitk.GetArrayFromImage(mask)
    assert dice(found == 2, truth == 2) > 0.7
    assert float(row["ml_cavity"]) == pytest.approx((found == 2).sum() * np.prod(scan.GetSpacing()) / 1000, 1e-4)
    for runs in ([run], [run, run]):
        assert (sitk.GetArrayFromImage(Predictor(*runs, amp=False)(scan)) == found).mean() > 0.999


def test_a_prediction_saved_in_slicer_is_a_label_and_is_never_overwritten(run, data, tmp_path):
    data, out = shutil.copytree(data, tmp_path / "data"), tmp_path / "out"
    new = data / f"images/{UNLABELED}.nii.gz"
    predict(run, new, out)
    shutil.copytree(out / "slicer", data / "slicer")
    assert not load(data, "segmentation")[UNLABELED].labeled
    for folder in (data, out):
        path = folder / f"slicer/{UNLABELED}.seg.nrrd"
        path.write_bytes(saved := re.sub(rb"writtenBy:=.*\n", b"", path.read_bytes()))
    assert load(data, "segmentation")[UNLABELED].labels == ("wall", "cavity")
    predict(run, new, out)
    assert path.read_bytes() == saved
    write_image(sitk.ReadImage(mask := out / f"masks/{UNLABELED}.nii.gz") * 0, mask)
    for folder in (out, data):
        with pytest.raises(InputError, match="may be lost"):
            predict(run, new, folder)
    assert not voxels(mask).any()


def test_the_nnunet_export_holds_out_only_true_masks_and_reads_back(run, data, tmp_path):
    assert len(predict(run, data, tmp_path, exports="nnunet")) == 8
    task = tmp_path / "Dataset900_PseudoLabels"
    names = {row["name"]: row for row in read_rows(task / "names.csv")}
    assert read_json(task / "dataset.json")["labels"] == {"background": 0, "wall": 1, "cavity": 2}
    assert read_json(task / "dataset.json")["numTraining"] == len(list(task.glob("labelsTr/*"))) == 6 + 8 + 3
    held_out = [name for fold in read_json(task / "splits_final.json") for name in fold["val"]]
    assert len(set(held_out)) == 9 and all(names[name]["labeled"] == "yes" for name in held_out)
    (case,) = (case for name, case in load(task, "segmentation").items() if names[name]["id"] == TESTED)
    assert case.split == "test" and np.array_equal(voxels(case.mask), voxels(data / f"masks/{TESTED}.nii.gz"))


def test_evaluation_goes_by_the_classes_names(run, data, tmp_path):
    data = shutil.copytree(data, tmp_path / "data")
    edit_rows(data / "cases.csv", lambda rows: rows[-2:])
    for row in read_rows(data / "cases.csv"):
        write_image(sitk.ChangeLabel(sitk.ReadImage(data / row["mask"]), {1: 2, 2: 1}), data / row["mask"])
    (data / "dataset.json").write_text('{"labels": {"cavity": 1, "wall": 2}}')
    run_config(run / "configs/evaluate.yaml", dataset_dir=data, output_dir=tmp_path / "out", amp=False)
    assert read_json(tmp_path / "out/eval/metrics.json")["test"]["dice"] > 0.7
    (data / "dataset.json").write_text('{"labels": {"liver": 1, "tumor": 2}}')
    with pytest.raises(InputError, match="the masks have liver, tumor, but the model segments wall, cavity"):
        run_config(run / "configs/evaluate.yaml", dataset_dir=data, output_dir=tmp_path / "other")


def test_pictures_train_a_mean_teacher_and_give_pngs(tmp_path):
    rng = np.random.default_rng(0)
    for k in range(8):
        shape = rng.integers(30, 44, 2)
        inside = np.linalg.norm(np.indices(shape).T - rng.uniform(10, 20, 2), axis=-1).T < 8
        pixels = (inside[..., None] * [120, 40, 0] + rng.uniform(40, 80, (*shape, 3))).astype(np.uint8)
        for folder, picture in [("images", pixels), ("masks", inside * np.uint8(255))][: 1 + (k < 6)]:
            (tmp_path / "data" / folder).mkdir(parents=True, exist_ok=True)
            Image.fromarray(picture).save(tmp_path / f"data/{folder}/p{k}.png")
    run = train("segmentation", tmp_path / "run", dataset_dir=tmp_path / "data", method="mean_teacher", epochs=2)
    assert history(run)[-1]["consistency"] > 0
    row = predict(run, tmp_path / "data/images", tmp_path / "out")[-1]
    mask = np.array(Image.open(tmp_path / "out/masks/p7.png"))
    assert dice(mask == 255, inside) > 0.8 and int(row["pixels_255"]) == (mask == 255).sum()
    assert np.array_equal(sitk.GetArrayFromImage(Predictor(run, amp=False)(pixels)), mask)
    with pytest.raises(InputError, match="it is a volume, but the model takes 2D pictures"):
        Predictor(run)(np.zeros((8, 8, 8)), spacing=(1, 1, 1))


def test_a_run_resumes_with_its_pseudo_masks(data, tmp_path, monkeypatch):
    class Killed(BaseException): ...

    def save_and_die(self, engine, save=Checkpointer.save):
        save(self, engine)
        if engine.state.epoch == 2:
            raise Killed

    keys = BRIEF | {"dataset_dir": data, "epochs": 3, "rounds": 1, "test_views": 1}
    with monkeypatch.context() as patch, pytest.raises(Killed):
        patch.setattr(Checkpointer, "save", save_and_die)
        train("segmentation", tmp_path / "killed", **keys)
    runs = [train("segmentation", tmp_path / name, **keys) for name in ("killed", "whole")]
    assert "pseudo_masks" in history(runs[0])[1]
    torch.testing.assert_close(
        *(torch.load(r / "state/checkpoint.pt")["parts"]["network"] for r in runs), rtol=0, atol=0
    )


def test_cross_validation_leaves_the_ensemble_of_its_folds(data, tmp_path, quick_starts):
    data, out = shutil.copytree(data, tmp_path / "data"), tmp_path / "out"
    edit_rows(data / "cases.csv", lambda rows: [row | {"split": ""} for row in rows[:8]])
    keys = ["--size=tiny", "--folds=2", "--epochs=1", "--amp=false", "--test_views=1", "--method=supervised"]
    assert main(["cross-validate", "segmentation", str(data), str(out), *keys]) == 0
    held_out = [row for fold in (0, 1) for row in read_rows(out / f"fold{fold}/eval/predictions_test.csv")]
    assert read_rows(out / "eval/predictions_out_of_fold.csv") == sorted(held_out, key=lambda row: row["id"])
    scan = data / f"images/{TESTED}.nii.gz"
    (row,) = predict(out, scan, tmp_path / "new")
    merged = sitk.GetArrayFromImage(Predictor(out / "fold0", out / "fold1", amp=False)(scan))
    assert merged.any() and np.array_equal(merged, voxels(tmp_path / "new" / row["mask"]))
