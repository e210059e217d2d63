import json
import pickle
import shutil

import numpy as np
import pytest
import SimpleITK as sitk
from helpers import ball_scan, blank_scan, center_of, like, load, predict, read_json, read_rows, write_image

from monai_ssl_plugin.errors import InputError
from monai_ssl_plugin.jobs.detection.nndetection import write_boxes


@pytest.fixture
def pool(tmp_path):
    rng = np.random.default_rng(3)
    for name, diameter in {"a.1": 8, "b": 9, "healthy": 0}.items():
        write_image(ball_scan(rng, "oblique", diameter)[0], tmp_path / f"pool/{name}.nii.gz")
    return tmp_path / "pool"


@pytest.mark.parametrize("direction", ["plain", "sagittal", "oblique"])
def test_a_perfect_prediction_has_nndetection_s_own_box(tmp_path, direction):
    """nnDetection's `get_bbox_np` gives these values for this mask, and its evaluator scores the file as perfect."""
    image, mask = blank_scan(direction), np.zeros((24, 32, 36), np.uint8)
    mask[3:7, 10:20, 25:28] = 1
    write_image(image, tmp_path / "images/a.nii.gz")
    write_image(like(image, mask), tmp_path / "masks/a.nii.gz")
    case = load(tmp_path, "detection")["a"]
    write_boxes(tmp_path / "a_boxes.pkl", case, case.lesions, ["other", "lesion"])
    content = (tmp_path / "a_boxes.pkl").read_bytes()
    result = pickle.loads(content)
    np.testing.assert_allclose(result["pred_boxes"], [[2, 9, 7, 20, 24, 28]], atol=1e-4)
    assert (result["pred_labels"].tolist(), result["original_size_of_raw_data"].tolist()) == ([1], [24, 32, 36])
    for key, value in {
        "origin": image.GetOrigin(),
        "spacing": image.GetSpacing(),
        "direction": image.GetDirection(),
    }.items():
        np.testing.assert_allclose(result[f"itk_{key}"], value, atol=1e-4)
    assert b"numpy._core" not in content


def test_markups_read_back_as_labels_and_corrections_are_kept(ball_run, pool, tmp_path):
    rows = predict(ball_run, pool, tmp_path / "out")
    shutil.copytree(tmp_path / "out/slicer", pool, dirs_exist_ok=True)
    for name, case in load(pool, "detection").items():
        shown = [row for row in rows if row["seriesuid"] == name and float(row["probability"]) > 0.5]
        assert case.labeled and len(shown) == (name != "healthy")
        np.testing.assert_allclose(case.lesions.centers.ravel(), np.ravel([center_of(row) for row in shown]), atol=0.01)
        np.testing.assert_allclose(case.lesions.lps_sizes[:, 0], [float(row["sizeX"]) for row in shown], atol=0.01)
    corrected = tmp_path / "out/slicer/b.mrk.json"
    corrected.write_text(json.dumps({"markups": []}))
    predict(ball_run, pool, tmp_path / "out")
    assert read_json(corrected) == {"markups": []}


def test_selected_scans_are_a_pool_and_doubts_are_listed(ball_run, pool, tmp_path):
    predict(ball_run, pool, tmp_path / "out", select_above=0.6)
    assert sorted(load(tmp_path / "out/selected", "detection", labels=False)) == ["a.1", "b"]
    doubts = [float(row["doubt"]) for row in read_rows(tmp_path / "out/label_next.csv")]
    assert len(doubts) == 3 and min(doubts) >= 0
    assert (tmp_path / "out/nndetection/a_1_boxes.pkl").exists()


def test_an_exported_task_has_the_labels_and_the_pseudo_labels(ball_run, pool, tmp_path):
    data, keys = ball_run.parent / "data", {"exports": "nndetection_task", "unlabeled_dir": pool, "select_above": 0.6}
    rows = predict(ball_run, data, tmp_path / "out", **keys)
    task = tmp_path / "out/Task900_PseudoLabels"
    exported, labeled = load(task, "detection"), load(data, "detection")
    assert sorted(exported) == [*sorted(labeled), "unlabeled_a_1", "unlabeled_b"]
    for name, case in labeled.items():
        np.testing.assert_allclose(exported[name].lesions.boxes(case.grid), case.lesions.boxes(case.grid), atol=0.501)
    np.testing.assert_allclose(exported["unlabeled_a_1"].lesions.centers, [center_of(rows[0])], atol=1)
    assert np.array_equal(
        *(sitk.GetArrayFromImage(sitk.ReadImage(p)) for p in (exported["s0"].path, labeled["s0"].path))
    )
    splits = pickle.loads((task / "preprocessed/splits_final.pkl").read_bytes())
    assert sorted(name for split in splits for name in split["val"]) == sorted(labeled)
    assert all("unlabeled_b" in split["train"] for split in splits)
    with pytest.raises(InputError, match="exists already"):
        predict(ball_run, data, tmp_path / "out", **keys)


def test_predictions_written_below_the_scans_are_not_taken_as_labels(ball_run, pool):
    predict(ball_run, pool, pool / "predictions")
    with pytest.raises(InputError, match="is in no other layout"):
        load(pool, "detection")
