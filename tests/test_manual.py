"""The examples, the docstrings and the manual's code blocks, run as they are written."""

import doctest
import importlib
import math
import pkgutil
import re
import runpy
import shlex
import shutil
from pathlib import Path

import pytest
import torch
from helpers import BRIEF, ROOT, predict, read_json, run_config, train
from monai.utils import set_determinism

import monai_ssl_plugin
from monai_ssl_plugin.cli import build_parser, main

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *sorted(ROOT.glob("bundles/*/docs/README.md"))]
TUTORIAL = ROOT / "docs/tutorial.md"


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text("utf-8"), re.DOTALL)


def lines(block):
    return [shlex.split(line, comments=True) for line in block.replace("\\\n", " ").splitlines()]


def commands(page):
    return [words for block in blocks(page, "sh") for words in lines(block)]


def follow(words, **training):
    if words[:4] == ["python", "-m", "monai.bundle", "run"]:
        keys = {key[2:]: value for key, value in zip(words[4::2], words[5::2], strict=True)}
        config = keys.pop("config_file")
        run_config(config, **keys, **training if config.endswith("train.yaml") else {})
    elif words[:1] == ["monai-ssl"] and words[1] != "compare":
        assert main(words[1:]) == 0


def test_the_detection_pipeline(capsys):
    runpy.run_path(ROOT / "examples/detection_pipeline.py")
    losses = re.findall(r"loss (\S+)", capsys.readouterr().out)
    assert len(losses) == 2 and all(math.isfinite(float(loss)) for loss in losses)


def test_the_segmentation_workflow(capsys):
    runpy.run_path(ROOT / "examples/segmentation.py")
    set_determinism(None)
    assert float(capsys.readouterr().out.split()[-1]) > 0.9


@pytest.mark.parametrize(
    ("bundle", "method", "network"),
    [
        ("focalmix", "paper", {"_target_": "own_networks.Detector", "strides": "$@plan.strides"}),
        ("stsc", "paper", {"_target_": "own_networks.Classifier"}),
        ("mgiml", "modality_dropout", {"_target_": "own_networks.Grader"}),
    ],
)
def test_a_user_s_own_network(tmp_path, monkeypatch, bundle, method, network):
    monkeypatch.syspath_prepend(ROOT / "examples")
    run = train(
        bundle, tmp_path / "run", method=method, network_def=network | {"classes": "$len(@plan.classes)"}, **BRIEF
    )
    assert network["_target_"] in (run / "configs/inference.json").read_text("utf-8")
    assert predict(run, run / "eval/generated_data", tmp_path / "out")


def test_docstring_examples():
    names = [found.name for found in pkgutil.walk_packages(monai_ssl_plugin.__path__, "monai_ssl_plugin.")]
    known = {"torch": torch, **vars(monai_ssl_plugin)}
    results = [doctest.testmod(importlib.import_module(name), extraglobs=known) for name in names]
    assert sum(result.failed for result in results) == 0 < sum(result.attempted for result in results)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())
def test_a_page_s_python_runs_and_its_commands_and_links_exist(page):
    for block in blocks(page, "python") if page != TUTORIAL else ():
        exec(block, {})
    for words in commands(page):
        if words[:1] == ["monai-ssl"]:
            assert build_parser().parse_known_args(words[1:])[0].command == words[1]
    for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text("utf-8")):
        assert (page.parent / target).exists(), target


@pytest.mark.draws
def test_the_tutorial_runs_as_written(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for language, block in re.findall(r"```(sh|python)\n(.*?)```", TUTORIAL.read_text("utf-8"), re.DOTALL):
        if language == "python":
            exec(block, {})
        for words in lines(block) if language == "sh" else ():
            follow(words)
    first, second = read_json(tmp_path / "round2/eval/rounds.json")
    assert second["Labeled training cases"] == first["Labeled training cases"] + 3
    assert read_json(tmp_path / "round2/eval/metrics.json")["test"]["cpm"] > 0.7
    assert "<img" in (tmp_path / "found/report.html").read_text("utf-8")


def test_the_readme_s_commands(tmp_path, trained, monkeypatch):
    """With `size: tiny`, and generated scans as the user's data."""
    monkeypatch.chdir(tmp_path)
    shutil.copytree(ROOT / "bundles", "bundles")
    for name in ("DATA", "NEW"):
        shutil.copytree(trained("focalmix") / "eval/generated_data", name)
    for words in commands(ROOT / "README.md"):
        follow(words, size="tiny", **BRIEF)
    assert all(
        Path(name).exists() for name in ("check.html", "RUN/eval/report.html", "OUT/predictions.csv", "my_detector.zip")
    )
