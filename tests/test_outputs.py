"""Nothing of the user's is overwritten, no case's failure loses another's result, and nothing stale stays."""

import shutil

import pytest
import torch
from helpers import predict, read_rows, run_config, train

from monai_ssl_plugin import FlipAverager, TiledDetector
from monai_ssl_plugin.errors import InputError


@pytest.fixture
def scans(ball_run, tmp_path):
    (tmp_path / "new").mkdir()
    for k, name in enumerate(["a", "b", "я" * 48, "щ" * 124]):
        shutil.copy(ball_run.parent / f"data/s{k}.nii.gz", tmp_path / f"new/{name}.nii.gz")
    return tmp_path / "new"


def predicted(out):
    return {next(iter(row.values())) for row in read_rows(out / "predictions.csv")}


@pytest.mark.parametrize("name", ["LICENSE", "docs/README.md", "configs/train.yaml", "eval/report.html"])
def test_training_refuses_a_folder_with_the_user_s_file(tmp_path, name):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text("mine")
    with pytest.raises(InputError, match=f"holds {name}"):
        train("stsc", tmp_path)
    assert [path.read_text() for path in tmp_path.rglob("*") if path.is_file()] == ["mine"]


def test_evaluation_leaves_a_run_s_results(trained):
    with pytest.raises(InputError, match="holds a run, whose own results would be lost"):
        run_config(trained("stsc") / "configs/evaluate.yaml", output_dir=trained("stsc"))


def test_long_names_are_exported(ball_run, scans, tmp_path):
    predict(ball_run, scans, tmp_path / "out", test_views=1)
    assert len(predicted(tmp_path / "out")) == 4
    assert [len(list((tmp_path / "out" / name).iterdir())) for name in ("slicer", "nndetection")] == [4, 4]


def test_results_are_written_as_they_come_and_a_scan_that_runs_out_of_memory_is_one_row(
    ball_run, scans, tmp_path, monkeypatch
):
    out, detect, written = tmp_path / "out", TiledDetector.__call__, []

    def greedy(self, *arguments):
        written.append(predicted(out) if written else set())
        return torch.empty(2**50) if len(written) == 2 else detect(self, *arguments)

    monkeypatch.setattr(TiledDetector, "__call__", greedy)
    with pytest.raises(InputError, match="not every case was predicted"):
        predict(ball_run, scans, out, test_views=1)
    assert [len(names) for names in written] == [0, 1, 1, 2] and len(predicted(out)) == 3
    assert read_rows(out / "failures.csv") == [{"id": "b", "cause": "it needs more memory than is free"}]


@pytest.mark.parametrize("workers", [0, 2])
def test_a_failure_costs_no_other_case_of_its_batch(trained, tmp_path, monkeypatch, workers):
    data, average = (
        shutil.copytree(trained("stsc") / "eval/generated_data/images", tmp_path / "new"),
        FlipAverager.__call__,
    )
    (data / "generated_001.png").write_bytes((data / "generated_001.png").read_bytes()[:2000])
    (data / "generated_002.png").unlink()
    (data / "generated_002.pgm.png").write_bytes(b"P5 8 8 255 " + bytes(64))

    def fussy(self, images, network):
        return average(self, images, network) if images.flatten(1).any(1).all() else 1 / 0

    monkeypatch.setattr(FlipAverager, "__call__", fussy)
    with pytest.raises(InputError, match="not every case was predicted"):
        predict(trained("stsc"), data, tmp_path / "out", num_workers=workers)
    assert {row["id"] for row in read_rows(tmp_path / "out/failures.csv")} == {"generated_001", "generated_002.pgm"}
    assert len(predicted(tmp_path / "out")) == 103


def test_a_reused_folder_keeps_nothing_stale(ball_run, scans, tmp_path):
    out = tmp_path / "out"
    predict(ball_run, scans, out, test_views=1)
    (out / "slicer/b.mrk.json").write_text('{"markups": []}')
    with pytest.raises(InputError, match="does not exist"):
        predict(ball_run, tmp_path / "mistyped", out)
    assert len(predicted(out)) == 4
    for path in scans.iterdir():
        path.write_text("junk")
    with pytest.raises(InputError, match="not every case was predicted"):
        predict(ball_run, scans, out)
    assert {path.name for path in out.rglob("*") if path.is_file()} == {"failures.csv", "report.html", "b.mrk.json"}


def test_running_out_of_memory_in_training_names_the_key(tmp_path):
    greedy = {"imports": ["$import monai_ssl_plugin", "$import torch"], "loss": "$lambda *_: torch.empty(2**50)"}
    with pytest.raises(InputError, match=r"ran out of memory\. Lower --batch_size, which is 4"):
        train("focalmix", tmp_path, **greedy)
