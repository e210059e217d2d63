"""What a run says of itself is true, and what it ships is its own."""

import json
import shutil
import sys
from zipfile import ZipFile

import fire  # noqa: F401 (a host program that has imported it)
import pytest
import torch
import yaml
from helpers import BRIEF, ball_cohort, ball_scan, predict, read_json, run_config, train, write_image, write_rows
from numpy.random import default_rng

from monai_ssl_plugin.cli import main
from monai_ssl_plugin.errors import InputError


@pytest.fixture
def finished(trained, tmp_path):
    return shutil.copytree(trained("stsc"), tmp_path / "run")


def files(run):
    return {path: path.read_bytes() for path in run.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"epochs": 1, "learning_rate": 0.5}, "has finished 4 epochs, and fewer epochs can't change them"),
        ({"learning_rate": 0.5}, "another learning_rate can't change them"),
        (
            {"epochs": 5, "train#augment#transforms#1#noise": 0.5},
            "train#augment#transforms#1#noise was 0.02, and is now 0.5",
        ),
        ({"epochs": 5, "loss#confidence": 0.1}, "loss#confidence was"),
        ({"epochs": 5, "labeled_fraction": 0.5}, "labeled_fraction was 1"),
    ],
)
def test_a_change_that_the_weights_would_not_show_is_refused(finished, keys, message):
    before = files(finished)
    with pytest.raises(InputError, match=message):
        train("stsc", finished, method="paper", **keys)
    assert files(finished) == before


def test_a_changed_schedule_is_on_the_model_card_and_the_user_s_edits_are_kept(finished):
    (finished / "docs/README.md").write_text("My notes")
    (finished / "LICENSE").write_text("My license")
    card = (train("stsc", finished, method="paper", epochs=5, learning_rate=0.001) / "docs/README.md").read_text(
        "utf-8"
    )
    assert "After epoch 4, learning_rate was changed from 0.003 to 0.001" in card.replace("\\", "")
    assert [path.read_text() for path in finished.glob("state/replaced/*/*/*")] == ["My notes"]
    assert (finished / "LICENSE").read_text() == "My license"


def test_a_changed_grading_mask_is_refused(tmp_path):
    rows = []
    for k in range(4):
        image, mask, _ = ball_scan(default_rng(k))
        write_image(image[:, :, 0], tmp_path / f"{k}.dcm")
        paths = {
            "radiology": write_image(image, tmp_path / f"{k}.mha"),
            "mask": write_image(mask, tmp_path / f"m{k}.mha"),
        }
        rows.append(paths | {"pathology": f"{k}.dcm", "label": k % 2})
    write_rows(tmp_path / "cases.csv", rows)
    train("mgiml", tmp_path / "run", dataset_dir=tmp_path, **BRIEF)
    shutil.copy(tmp_path / "m0.mha", tmp_path / "m1.mha")
    with pytest.raises(InputError, match="the data set's masks changed"):
        train("mgiml", tmp_path / "run", dataset_dir=tmp_path, **BRIEF | {"epochs": 3})


def test_the_user_s_inferer_and_configs_reach_the_run(tmp_path):
    main(["bundle", "focalmix", str(tmp_path / "own")])
    inference = tmp_path / "own/configs/inference.json"
    inference.write_text(json.dumps(read_json(inference) | {"exports": ["nndetection"]}))
    data, run = ball_cohort(tmp_path / "data", 3), tmp_path / "run"
    keys = {
        "inferer#max_detections": "$@most",
        "most": 2,
        "inferer#keep_above": 1,
        "size": "tiny",
        "amp": False,
        **BRIEF,
    }
    run_config(tmp_path / "own/configs/train.yaml", dataset_dir=data, output_dir=run, **keys)
    rows = predict(run, data, tmp_path / "out")
    assert len(rows) == 6 and not (tmp_path / "out/slicer").exists()
    assert predict(run, data, tmp_path / "out", test_views=1) != rows
    assert yaml.safe_load((run / "configs/evaluate.yaml").read_text("utf-8"))["inferer"]["max_detections"] == 2
    run_config(inference, bundle_root=run, dataset_dir=data, output_dir=tmp_path / "again", amp=False)
    assert (tmp_path / "again/predictions.csv").read_text("utf-8").count("\n") == 7


def test_an_archive_keeps_nothing_of_its_author_s_data(trained, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "drsmith").mkdir()
    weights = torch.load(trained("stsc") / "models/model.pt")
    torch.save({name[9:]: value for name, value in weights.items() if "backbone" in name}, "drsmith/w.pth")
    keys = {"labeled_fraction": 0.2, "fold": 1, "network_def#pretrained": "drsmith/w.pth"}
    assert main(["pack", str(train("stsc", tmp_path / "run", **keys, **BRIEF)), "a.zip"]) == 0
    ZipFile("a.zip").extractall()
    assert not any(b"drsmith" in content for content in files(tmp_path / "a").values())
    run_config(tmp_path / "a/configs/train.yaml", output_dir=tmp_path / "colleague", amp=False)
    assert read_json(tmp_path / "colleague/eval/bootstrap.json")["counts"]["labeled"] == 18
    with pytest.raises(InputError, match="has the values of method auto written in"):
        run_config(tmp_path / "a/configs/train.yaml", output_dir=tmp_path / "other", method="supervised")


@pytest.mark.parametrize("text", ["ward7/list", "$open('notes.txt')", "C:\\Users\\smith", "smith.pt"])
def test_a_relative_path_is_not_packed(finished, tmp_path, capsys, text):
    config = finished / "configs/train.yaml"
    config.write_text(yaml.safe_dump(yaml.safe_load(config.read_text("utf-8")) | {"mine": {"file": text}}))
    assert main(["pack", str(finished), str(tmp_path / "a.zip")]) == 1
    assert "in mine#file" in capsys.readouterr().err


def test_a_host_program_s_arguments_and_hook_are_its_own(trained, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["host.py", "--output_dir", str(tmp_path / "host"), "--dataset_dir", "nowhere"])
    hook = sys.excepthook
    assert predict(trained("stsc"), trained("stsc") / "eval/generated_data", tmp_path / "out")
    assert sys.excepthook is hook and not (tmp_path / "host").exists()
