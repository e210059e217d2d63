"""The three tests of the design in docs/contributing.md."""

import ast
import runpy

import pytest
import torch
import yaml
from helpers import ROOT
from monai.engines import SupervisedTrainer

import monai_ssl_plugin as ssl
from monai_ssl_plugin.jobs.options import Tag
from monai_ssl_plugin.jobs.registry import JOBS
from monai_ssl_plugin.run.training import Run

PACKAGE = ROOT / "monai_ssl_plugin"
each_job = pytest.mark.parametrize("job", JOBS, ids=lambda job: job.name)


def test_nothing_outside_jobs_asks_which_job_it_has():
    names, found = {job.name for job in JOBS} | {job.bundle for job in JOBS}, []
    # What earlier releases stored for each job is the migration's subject.
    for path in set(PACKAGE.rglob("*.py")) - {*PACKAGE.glob("jobs/**/*.py"), PACKAGE / "run/migrations.py"}:
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            compared = [node.left, *node.comparators] if isinstance(node, ast.Compare) else []
            keys = node.keys if isinstance(node, ast.Dict) else [node.value] if isinstance(node, ast.MatchValue) else []
            parts = (part for whole in filter(None, [*compared, *keys]) for part in ast.walk(whole))
            is_named = any(isinstance(part, ast.Constant) and part.value in names for part in parts)
            is_imported = isinstance(node, ast.ImportFrom) and names & set(
                node.module.partition(".jobs.")[2].split(".")
            )
            if is_named or is_imported:
                found.append(f"{path.relative_to(PACKAGE)}:{node.lineno}")
    assert found == []


@each_job
def test_a_key_has_one_default_and_one_meaning(job):
    options = job.training_options
    for key, field in options.model_fields.items():
        assert field.description, key
        if key != "output_dir":
            assert field.is_required() == all(key in size for size in options.SIZES.values()), key
    config = yaml.safe_load((job.folder / "configs/train.yaml").read_text("utf-8"))
    assert [key for key in options.model_fields.keys() - options.tagged(Tag.PATH) if config.get(key) is not None] == []


def test_the_reference_of_keys_is_current():
    writer = runpy.run_path(ROOT / "tools/write_keys.py")
    assert writer["PAGE"].read_text("utf-8") == writer["page"](), "run `make keys`"


def test_a_run_is_built_stepped_and_tested_with_no_config(tmp_path):
    run = Run("classification", output_dir=tmp_path, size="tiny", method="supervised", device="cpu")
    plan, images = run.plan, run.task.dataset(run.cases.labeled())
    network = run.prepare_network(ssl.image_classifier("test_resnet", plan.shape, plan.in_channels, len(plan.classes)))
    dataset = ssl.TargetDataset(images, plan.truth(images.cases))
    loader, inferer = ssl.epoch_loader(dataset, ssl.cohort_sampler(images.cases, 8, 20)), ssl.FlipAverager()
    best, history = run.best_model(run.evaluator(network, inferer)), ssl.History()
    trainer = SupervisedTrainer(
        "cpu",
        2,
        loader,
        network,
        torch.optim.AdamW(network.parameters(), 0.003),
        torch.nn.CrossEntropyLoss(),
        prepare_batch=lambda batch, *_, **__: (batch["image"].float(), batch["label"]),
        train_handlers=[best, history],
        decollate=False,
    )
    run.fit(trainer, best, history, inferer)
    assert history.rows[1]["loss"] < history.rows[0]["loss"]
    assert "test" in (tmp_path / "eval/metrics.json").read_text("utf-8") and (tmp_path / "models/model.pt").exists()
