"""What users stored with each release opens in this one."""

import shutil
from zipfile import ZipFile

import numpy as np
import pytest
from helpers import PAPER_BUNDLES, ROOT, edit_rows, history, predict, read_json, read_rows, run_config, train

from monai_ssl_plugin import Predictor
from monai_ssl_plugin.cli import main
from monai_ssl_plugin.errors import InputError
from monai_ssl_plugin.run.record import FORMAT_VERSION

STORED = sorted(path.stem for path in ROOT.glob("tests/stored/format*.zip"))


def unpacked(name, bundle, folder):
    archive = ZipFile(ROOT / f"tests/stored/{name}.zip")
    archive.extractall(folder, [member for member in archive.namelist() if member.startswith(bundle)])
    return folder / bundle


def test_every_format_is_stored():
    assert {f"format{version}" for version in range(1, FORMAT_VERSION + 1)} <= set(STORED)


def test_a_stored_segmentation_run_predicts_and_resumes(tmp_path):
    run = unpacked("format3", "pseudolabel", tmp_path)
    volumes = (
        [float(cell) for row in rows for name, cell in row.items() if name not in ("id", "mask", "unusual")]
        for rows in (read_rows(run / "expected.csv"), predict(run, run / "data", tmp_path / "out"))
    )
    np.testing.assert_allclose(*volumes, rtol=0.02, atol=0.02)
    assert main(["pack", str(run), str(tmp_path / "a.zip")]) == 0
    keys = read_json(run / "keys.json") | {"epochs": 3}
    assert len(history(train("pseudolabel", run, dataset_dir=run / "data", **keys))) == 3


@pytest.mark.parametrize("bundle", PAPER_BUNDLES)
@pytest.mark.parametrize("name", STORED)
def test_a_stored_run_predicts_packs_and_resumes(tmp_path, name, bundle):
    run = unpacked(name, bundle, tmp_path)
    stored, now = read_rows(run / "expected.csv"), predict(run, run / "data", tmp_path / "out")
    column = next(name for name in stored[0] if name.startswith(("p_", "prob")))
    # A detector's list may have grown at its end.
    now = [
        row
        for key in dict.fromkeys(r.get("seriesuid") for r in now)
        for row in [r for r in now if r.get("seriesuid") == key][:100]
    ]
    np.testing.assert_allclose(*([float(row[column]) for row in rows] for rows in (stored, now)), atol=1e-3)

    assert main(["pack", str(run), str(tmp_path / "a.zip")]) == 0
    case = read_rows(run / "data/cases.csv")[0]
    images = {key: run / "data" / case[key] for key in ("image", "radiology", "pathology") if case.get(key)}
    answer = Predictor(tmp_path / "a.zip", amp=False)(**images)
    assert (answer[0] if bundle == "focalmix" else answer)[column] == pytest.approx(float(stored[0][column]), abs=1e-3)

    run_config(run / "configs/evaluate.yaml", dataset_dir=run / "data", output_dir=tmp_path / "evaluation")
    shutil.copytree(run, tmp_path / "copy")
    # A run's own train.yaml is its release's bundle, with the options written in.
    run_config(run / "configs/train.yaml", dataset_dir=run / "data", output_dir=run, epochs=3)
    keys = read_json(run / "keys.json") | {"epochs": 3}
    assert len(history(train(bundle, tmp_path / "copy", dataset_dir=run / "data", **keys))) == len(history(run)) == 3
    assert read_json(run / "state/run.json")["format_version"] == FORMAT_VERSION


def test_an_unfinished_run_resumes_with_its_recorded_splits_and_options(tmp_path):
    run = unpacked("format1", "stsc", tmp_path)
    for folder in ("configs", "models", "docs"):
        shutil.rmtree(run / folder)
    recorded = [row["split"] for row in read_rows(run / "eval/splits.csv")]
    edit_rows(run / "data/cases.csv", lambda rows: [row | {"split": ""} for row in rows])
    keys = read_json(run / "keys.json") | {"epochs": 3, "dataset_dir": run / "data"}
    with pytest.raises(InputError, match=r"vit_rate was 0\.04, and is now 0\.03"):
        train("stsc", run, vit_rate=0.03, **keys)
    train("stsc", run, **keys)
    assert [row["split"] for row in read_rows(run / "eval/splits.csv")] == recorded
    options = read_json(run / "state/run.json")["options"]
    assert (options["vit_rate"], options["vit_head_rate"], options["patch_dropout"]) == (0.04, 1, 0)


@pytest.mark.parametrize("bundle", PAPER_BUNDLES)
def test_a_copy_of_an_earlier_bundle_trains_and_predicts(tmp_path, bundle):
    data = unpacked("format2", bundle, tmp_path) / "data"
    ZipFile(ROOT / "tests/stored/bundles_0.2.0.zip").extractall(tmp_path / "bundles")
    (copy,), run = tmp_path.glob(f"bundles/{bundle}*"), tmp_path / "run"
    keys = {"size": "tiny", "epochs": 2, "sizes#tiny#steps_per_epoch": 3, "amp": False}
    run_config(copy / "configs/train.yaml", dataset_dir=data, output_dir=run, **keys)
    assert read_json(run / "state/run.json")["options"]["steps_per_epoch"] == 3
    run_config(copy / "configs/inference.json", bundle_root=run, dataset_dir=data, output_dir=tmp_path / "a", amp=False)
    assert read_rows(tmp_path / "a/predictions.csv") == predict(run, data, tmp_path / "b")
