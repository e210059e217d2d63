import importlib
import pkgutil
import sys
import tomllib

import pytest
from helpers import BUNDLES, ROOT, python, read_json
from monai.bundle import ComponentLocator, ConfigParser

import monai_ssl_plugin
from monai_ssl_plugin.cli import main

PUBLIC = ["data", "geometry", "handlers", "inferers", "losses", "methods", "metrics", "networks", "transforms"]
STATE = """
import logging, os, random, sys, warnings
import monai, numpy, torch, scipy.ndimage, scipy.stats, sklearn.metrics

def state():
    return [dict(os.environ), list(logging.root.handlers), logging.root.level, sys.excepthook, list(warnings.filters),
            random.getstate(), numpy.random.get_state()[1].tolist(), torch.get_rng_state().tolist(),
            torch.get_num_threads(), torch.get_default_dtype(), torch.is_grad_enabled(), monai.data.get_track_meta()]

before = state()
import monai_ssl_plugin
print([k for k, (a, b) in enumerate(zip(before, state())) if a != b])
print(type(monai.bundle.ConfigParser({"x": {"_target_": "SoftFocalLoss"}}).get_parsed_content("x")).__name__)
"""


def test_public_names_are_at_the_top_documented_and_not_monai_s():
    names = [name for part in PUBLIC for name in importlib.import_module(f"monai_ssl_plugin.{part}").__all__]
    manual, locator = (ROOT / "docs/api.md").read_text("utf-8"), ComponentLocator(excludes=["monai_ssl_plugin"])
    assert locator.get_component_module_name("FocalLoss")
    assert [name for name in names if not hasattr(monai_ssl_plugin, name) or f"`{name}" not in manual] == []
    assert [name for name in names if locator.get_component_module_name(name)] == []


def test_importing_changes_no_global_state_and_short_names_resolve():
    assert python("-c", STATE).stdout.split() == ["[]", "SoftFocalLoss"]


def test_help_does_not_load_torch():
    result = python("-m", "monai_ssl_plugin", "--help", env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert "compare" in result.stdout
    assert "argparse" in result.stderr and "torch" not in result.stderr and "numpy" not in result.stderr


def test_the_wheel_lists_every_package():
    setup = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["tool"]["setuptools"]
    found = {m.name for m in pkgutil.walk_packages(monai_ssl_plugin.__path__, "monai_ssl_plugin.") if m.ispkg}
    assert {name for name in found if ".jobs." not in name} <= set(setup["packages"])


@pytest.mark.parametrize("bundle", BUNDLES)
def test_a_copied_bundle_is_whole(tmp_path, bundle):
    assert main(["bundle", bundle, str(tmp_path / "copy")]) == 0
    assert main(["bundle", bundle, str(tmp_path / "copy")]) == 1
    config = ConfigParser(ConfigParser.load_config_file(tmp_path / "copy/configs/train.yaml"))
    assert config["train#trainer#_target_"] == "monai.engines.SupervisedTrainer"
    assert all(key in config for key in ("network_def", "train#dataset", "train#inferer", "train#handlers"))
    assert (tmp_path / "copy/docs/README.md").exists() and (tmp_path / "copy/LICENSE").exists()


@pytest.mark.draws
def test_compare_gives_paired_verdicts_and_resumes(trained, tmp_path, capsys, quick_starts):
    data, out = trained("stsc") / "eval/generated_data", tmp_path / "out"
    arguments = ["compare", "stsc", str(data), str(out), "--seeds=2", "--other-seeds=1", "--unlabeled-fractions", "0.5"]
    arguments += ["--size", "tiny", "--epochs", "2", "--steps_per_epoch", "3", "--labeled_fraction", "0.5"]
    capsys.readouterr()
    assert main(arguments) == 0
    printed, written = capsys.readouterr().out, (out / "auto/seed1/models/model.pt").stat().st_mtime_ns
    rows = {row["name"]: row for row in read_json(out / "results.json")["rows"] if row["figure"] == "auc"}
    seeds = {name: row["seeds"] for name, row in rows.items()}
    assert seeds == {"supervised": 2, "auto's teacher ensemble": 2, "auto": 2, "all labels": 1}
    assert rows["auto"]["values"][1] == read_json(out / "auto/seed1/eval/metrics.json")["test"]["auc"]
    assert rows["auto"]["difference"][0] == pytest.approx(rows["auto"]["score"][0] - rows["supervised"]["score"][0])
    assert "the supervised baseline" in printed and "count of unlabeled cases" in (out / "report.html").read_text(
        "utf-8"
    )
    assert main(arguments) == 0
    assert (capsys.readouterr().out, (out / "auto/seed1/models/model.pt").stat().st_mtime_ns) == (printed, written)
    assert main([*arguments, "--batch_size", "8"]) == 1
    assert "batch_size was 16, and is now 8" in capsys.readouterr().err
    record = out / "auto/seed1/state/run.json"
    record.write_text(record.read_text("utf-8").replace('"weight_decay": 0.01', '"weight_decay": 0.1'), "utf-8")
    assert main(arguments) == 0
    assert main([*arguments, "--methods", "auto", "paper"]) == 1
    assert "began when weight_decay was 0.1 by default" in capsys.readouterr().err


def test_a_missing_extra_gives_its_install_line(tmp_path, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "openpyxl", None)
    (tmp_path / "cases.xlsx").touch()
    assert main(["check", str(tmp_path)]) == 1
    assert 'pip install "monai_ssl_plugin[excel]"' in capsys.readouterr().err
