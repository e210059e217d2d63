"""What has no stock counterpart: each command as users call it, and each public transform and loss."""

import subprocess
import sys
from collections.abc import Callable, Iterator
from functools import partial
from itertools import count
from typing import Any

import torch

import monai_ssl_plugin as ssl
from benchmarks.timing import Setting
from monai_ssl_plugin.cases.layouts.source import Source
from monai_ssl_plugin.jobs.registry import JOBS, find_job
from monai_ssl_plugin.run.record import GENERATED_DATA

Calls = Iterator[tuple[str, Callable[[], Any]]]


def commands(setting: Setting) -> Calls:
    """Start-up included, with ``size: tiny`` on the generated sets."""

    def call(*words: Any, status: int = 0) -> None:
        result = subprocess.run([sys.executable, "-m", *map(str, words)], capture_output=True, cwd=setting.folder)
        assert result.returncode == status, result.stderr

    def run(config: Any, output: str, *words: Any, numbers: Iterator[int]) -> None:
        call("monai.bundle", "run", "--config_file", config, "--output_dir", f"{output}{next(numbers)}", *words)

    cli, data = partial(call, "monai_ssl_plugin"), "detection0/eval/generated_data"
    yield "monai-ssl --help", partial(cli, "--help")
    yield "monai-ssl bundle", partial(cli, "bundle", "stsc")
    for job in (entry.name for entry in JOBS):
        yield (
            f"train, {job}",
            partial(run, find_job(job).folder / "configs/train.yaml", job, "--size=tiny", numbers=count()),
        )
        yield f"inference, {job}", partial(run, f"{job}0/configs/inference.json", f"new_{job}", numbers=count())
    yield "monai-ssl check", partial(cli, "check", data)
    (setting.folder / "cases.csv").write_text("picture,label\na.png,1\n")
    yield "monai-ssl check, refusing a table", partial(cli, "check", "cases.csv", status=1)
    yield (
        "monai-ssl score",
        partial(cli, "score", "new_detection0/predictions.csv", f"--annotations={data}/annotations.csv"),
    )
    yield "monai-ssl pack", partial(cli, "pack", "detection0", "packed.zip")


def predictors(setting: Setting) -> Calls:
    """A warm ``Predictor`` at ``size: tiny``, on a case of the generated set, given by its paths."""
    for job in JOBS:
        run = setting.folder / job.name
        ssl.train(job.name, None, run, size="tiny", method="supervised", epochs=1, steps_per_epoch=20, amp=setting.amp)
        cases = job.reader.read(Source(run / GENERATED_DATA, labels=False))
        images = max((case.images for case in cases), key=len)
        yield f"Predictor, {job.name}", partial(ssl.Predictor(run, device=setting.device, amp=setting.amp), **images)


def transforms_and_losses(setting: Setting) -> Calls:
    """Eight volumes of 96^3 or 32^3, and 48 or 8 cases of 50,176 features."""
    side, cases = (96, 48) if setting.large else (32, 8)
    rand = partial(torch.rand, device=setting.device)
    images, maps, features = rand(8, 1, side, side, side), rand(8, 1, side**3 // 4), rand(cases, 1024, 7, 7)
    boxes, logits = [torch.tensor([[2, 2, 2, 12 + k, 12, 12]]) for k in range(8)], rand(cases, 7)
    calls: list[tuple[Any, tuple]] = [
        (ssl.RandCubeSymmetry(), (images[:, 0],)),
        (ssl.AnchorMixUp(), (images, maps)),
        (ssl.ObjectMixUp(), (images, boxes)),
        (ssl.RandBatchAffine(), (images,)),
        (ssl.RandBatchIntensity(), (images,)),
        (ssl.SoftFocalLoss(), (maps, maps.flip(0))),
        (ssl.PredictionConsistencyLoss(), (logits, logits)),
        (ssl.PseudoLabelLoss(), (logits, logits)),
        (ssl.RelationConsistencyLoss(), (features, features)),
        (ssl.TemporalConsistencyLoss(), (features, torch.arange(cases))),
    ]
    for part, arguments in calls:
        yield type(part).__name__, partial(part, *arguments)
