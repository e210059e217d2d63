import errno
import os
import signal
import time

import numpy as np
import processes
import pytest
import torch
from filelock import FileLock
from helpers import (
    BRIEF,
    BUNDLES,
    ball_cohort,
    ball_scan,
    command,
    edit_rows,
    history,
    load,
    predict,
    read_json,
    run_config,
    train,
    train_config,
    write_image,
)

from monai_ssl_plugin import CaseDataset
from monai_ssl_plugin.errors import InputError
from monai_ssl_plugin.jobs.classification.options import ClassificationOptions
from monai_ssl_plugin.jobs.detection.plan import plan_detection
from monai_ssl_plugin.metrics.bootstrap import without_draws


def assert_same_weights(first, second):
    torch.testing.assert_close(*(torch.load(run / "models/model.pt") for run in (first, second)), rtol=0, atol=0)
    parts = [torch.load(run / "state/checkpoint.pt")["parts"] for run in (first, second)]
    torch.testing.assert_close(*({"student": p["network"], "teacher": p["teacher"]} for p in parts), rtol=0, atol=0)


def kill_during(arguments, run, rng):
    """Kill the run at a random moment in the epoch after its next checkpoint."""
    checkpoint = run / "state/checkpoint.pt"

    def version():
        return checkpoint.exists() and checkpoint.stat().st_mtime_ns

    before = version()
    process = processes.start(arguments, run.parent)
    while version() == before and process.is_alive():
        time.sleep(0.01)
    time.sleep(rng.uniform(0, 0.1))
    os.killpg(process.pid, signal.SIGKILL)
    process.join()
    assert process.exitcode == -signal.SIGKILL


@pytest.mark.parametrize(
    ("bundle", "method", "workers"),
    [(bundle, method, workers) for bundle in BUNDLES for method, workers in (("paper", 0), ("auto", 2))],
)
def test_a_killed_run_resumes_bit_for_bit(tmp_path, bundle, method, workers):
    keys = {"size": "tiny", "method": method, "epochs": 6, "steps_per_epoch": 6, "device": "cpu", "amp": "false"}
    keys |= {"test_views": 1, "cache_dir": tmp_path / "cache"}
    arguments = command(train_config(bundle), output_dir=tmp_path / "killed", num_workers=workers, **keys)
    rng = np.random.default_rng(workers)
    for _ in range(2):
        kill_during(arguments, tmp_path / "killed", rng)
    train(bundle, tmp_path / "killed", num_workers=workers, **keys)
    assert "Resuming after epoch" in (tmp_path / "killed/eval/train.log").read_text("utf-8")
    assert_same_weights(tmp_path / "killed", train(bundle, tmp_path / "whole", **keys))


def test_more_epochs_extend_a_run_and_another_experiment_is_refused(tmp_path):
    data = ball_cohort(tmp_path / "data", 3)
    run = train("focalmix", tmp_path / "run", dataset_dir=data, **BRIEF)
    first = history(run)
    assert history(train("focalmix", run, dataset_dir=data, **BRIEF | {"epochs": 3}))[:-1] == first
    with pytest.raises(InputError, match="method was auto, and is now paper"):
        train("focalmix", run, dataset_dir=data, method="paper", **BRIEF)
    with FileLock(run / "state/lock"), pytest.raises(InputError, match="in use by another process"):
        train("focalmix", run, dataset_dir=data, **BRIEF)
    edit_rows(data / "annotations.csv", lambda rows: rows[0].update(diameter_mm=5))
    with pytest.raises(InputError, match="the data set's labels changed"):
        train("focalmix", run, dataset_dir=data, **BRIEF)


def test_a_run_resumes_with_the_defaults_that_it_began_with(tmp_path, monkeypatch):
    train("stsc", tmp_path, **BRIEF)
    monkeypatch.setitem(ClassificationOptions.SIZES["tiny"], "backbone", "test_vit")
    monkeypatch.setitem(ClassificationOptions.METHODS["auto"], "pseudo_label_weight", 1)
    assert len(history(train("stsc", tmp_path, **BRIEF | {"epochs": 3}))) == 3
    settings = read_json(tmp_path / "state/run.json")["options"]
    assert (settings["backbone"], settings["pseudo_label_weight"]) == ("test_resnet", 3)
    with pytest.raises(InputError, match="steps_per_epoch was 3, and is now 15"):
        train("stsc", tmp_path)


def test_a_full_disk_keeps_the_last_checkpoint(tmp_path, monkeypatch):
    checkpoint = train("stsc", tmp_path, **BRIEF) / "state/checkpoint.pt"
    before = checkpoint.read_bytes()

    def fill_up(content, file):
        file.write(b"a part")
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(torch, "save", fill_up)
    with pytest.raises(RuntimeError):
        train("stsc", tmp_path, **BRIEF | {"epochs": 3})
    assert checkpoint.read_bytes() == before
    assert not list(tmp_path.rglob(".partial*"))


def test_a_changed_image_gets_no_stale_cache_entry(tmp_path):
    def cached():
        cases = list(load(tmp_path, "detection").values())
        return CaseDataset(cases, plan, tmp_path / "cache").array(0), plan.decode(cases[0])

    plan = plan_detection(list(load(ball_cohort(tmp_path, 1, ".mhd"), "detection").values()), 24, 3, 2)
    old, times = cached()[0], (tmp_path / "s0.raw").stat()
    write_image(ball_scan(np.random.default_rng(9))[0], tmp_path / "s0.mhd")
    os.utime(tmp_path / "s0.raw", ns=(times.st_atime_ns, times.st_mtime_ns))
    new, decoded = cached()
    assert np.array_equal(new, decoded) and not np.array_equal(new, old)


@pytest.mark.parametrize("bundle", BUNDLES)
def test_evaluation_repeats_training_s_figures(trained, tmp_path, bundle):
    run_config(trained(bundle) / "configs/evaluate.yaml", output_dir=tmp_path, amp=False)
    assert read_json(tmp_path / "eval/metrics.json") == without_draws(read_json(trained(bundle) / "eval/metrics.json"))


def test_a_run_s_own_config_trains_the_same_model(tmp_path):
    first = train("stsc", tmp_path / "first", method="src", tensorboard=True, **BRIEF)
    run_config(first / "configs/train.yaml", output_dir=tmp_path / "second", amp=False)
    assert_same_weights(first, tmp_path / "second")
    assert list(first.glob("eval/tensorboard/events.*"))


@pytest.mark.cuda
@pytest.mark.parametrize("method", ["paper", "auto"])
@pytest.mark.parametrize("bundle", BUNDLES)
def test_on_a_gpu(tmp_path, bundle, method):
    run = train(bundle, tmp_path / "run", method=method, device="cuda", amp="auto")
    run_config(run / "configs/evaluate.yaml", output_dir=tmp_path / "evaluation", device="cuda")
    test = read_json(tmp_path / "evaluation/eval/metrics.json")["test"]
    assert (test.get("cpm") or test.get("both", test)["auc"]) > 0.7
    on_gpu, on_cpu = (predict(run, run / "eval/generated_data", tmp_path / d, device=d)[0] for d in ("cuda", "cpu"))
    column = next(name for name in on_gpu if name.startswith(("p_", "prob")))
    assert float(on_gpu[column]) == pytest.approx(float(on_cpu[column]), abs=0.02)
