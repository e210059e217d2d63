"""``python -m benchmarks.time_to_score [DATA]``: how soon does classification reach a stock training's best val AUC?

Both sides learn from the labeled cases alone, at `size: small`, on a CPU. Each clock starts before the images are read.
The stock side has MONAI's cache, transforms and trainer, and all else that it can share with ours: the network, the
frozen blocks, the learning rates and their schedule, the class weights, the layout and the precision. What is left to
ours is its input pipeline, patch dropout and the weight average.
"""

import argparse
import logging
import tempfile
import time
from math import inf, pi
from pathlib import Path
from typing import Any, NamedTuple

import torch
from ignite.engine import Engine, Events
from monai import transforms as mt
from monai.data import CacheDataset, DataLoader
from monai.engines import SupervisedTrainer
from monai.metrics import compute_roc_auc
from monai.networks import eval_mode
from monai.utils import set_determinism

import monai_ssl_plugin as ssl
from monai_ssl_plugin.bundle.config import Config
from monai_ssl_plugin.inferers.heap import reused_memory
from monai_ssl_plugin.jobs.registry import find_job
from monai_ssl_plugin.run.training import Run
from monai_ssl_plugin.shipped import TRAIN

TARGET = 2
# The generated set is learned within a few steps.
GENERATED_STEPS = 4


class Point(NamedTuple):
    auc: float
    seconds: float
    processor_seconds: float


class Curve(list[Point]):
    """Its clocks start when it is made."""

    def __init__(self, side: str) -> None:
        self.side, self.began = side, (time.perf_counter(), time.process_time())

    def add(self, auc: float) -> None:
        self.append(point := Point(auc, time.perf_counter() - self.began[0], time.process_time() - self.began[1]))
        print(f"| {self.side} | {len(self)} | {auc:.4f} | {point[1]:.1f} | {point[2]:.1f} |", flush=True)


def stock_dataset(run: Run, split: str) -> CacheDataset:
    size, flips, cases = run.plan.shape, run.plan.flips, run.cases.labeled(split)
    steps: list[Any] = [
        mt.LoadImaged("image", ensure_channel_first=True),
        mt.ScaleIntensityRanged("image", 0, 255, 0, 1),
        mt.Resized("image", size, mode="bilinear", anti_aliasing=True),
        mt.EnsureTyped("image", track_meta=False),
    ]
    if split == "train":
        steps += [
            *(mt.RandFlipd("image", 0.5 * flips, axis) for axis in range(2)),
            mt.RandAffined(
                "image", size, 1, pi if flips else 0.35, None, [size[0] * 0.08] * 2, [0.34] * 2, cache_grid=True
            ),
            mt.RandGaussianSmoothd("image", (0.3, 0.7), (0.3, 0.7), prob=0.5),
            mt.RandScaleIntensityd("image", 0.25, 1),
            mt.RandScaleIntensityd("image", 0.1, 1, channel_wise=True),
            mt.RandShiftIntensityd("image", 0.1, prob=1),
            mt.RandGaussianNoised("image", 1, std=0.02),
            mt.EnsureTyped("image", track_meta=False),
        ]
    labels = torch.tensor(run.plan.truth(cases)).float()
    rows = [{"image": str(case.path), "label": label} for case, label in zip(cases, labels, strict=True)]
    return CacheDataset(rows, steps, progress=False, copy_cache=False)


def stock(run: Run) -> Curve:
    """The run gives the splits and the options. Nothing that it has read or cached is used."""
    options, plan, curve = run.options, run.plan, Curve("stock")
    set_determinism(options.seed)
    training, val = stock_dataset(run, "train"), DataLoader(stock_dataset(run, "val"), batch_size=32)
    network = run.prepare_network(
        ssl.image_classifier(options.backbone, plan.shape, 3, len(plan.classes), options.pretrained, options.dropout)
    )
    rates = options.model_dump(include={"learning_rate", "pretrained", "vit_rate", "vit_frozen", "vit_head_rate"})
    optimizer = torch.optim.AdamW(ssl.parameter_groups(network, **rates), weight_decay=options.weight_decay, fused=True)
    weights = ssl.class_weights(plan.truth(run.cases.labeled()), False, options.class_weight_power)
    sampler = ssl.cohort_sampler(run.cases.labeled(), options.batch_size, options.steps_per_epoch, seed=options.seed)
    infer = ssl.AutocastInferer(options.amp)
    trainer = SupervisedTrainer(
        options.device,
        options.epochs,
        DataLoader(training, batch_sampler=sampler),
        network,
        optimizer,
        torch.nn.CrossEntropyLoss(weights),
        inferer=infer,
        train_handlers=[ssl.CosineSchedule(optimizer)],
        decollate=False,
    )

    @trainer.on(Events.EPOCH_COMPLETED)
    def validate() -> None:
        with eval_mode(network):
            pairs = [(infer(batch["image"], network), batch["label"]) for batch in val]
        logits, labels = (torch.cat(part) for part in zip(*pairs, strict=True))
        present = labels.any(0)
        curve.add(float(compute_roc_auc((logits - weights.log()).softmax(1)[:, present], labels[:, present])))  # type: ignore[arg-type]

    trainer.run()
    set_determinism(None)
    return curve


def ours(keys: dict[str, Any], target: float) -> Curve:
    """The bundle's own training, until it reaches the target."""
    curve, config = Curve("ours"), Config.load(find_job("classification").folder / TRAIN, keys)

    def note(engine: Engine) -> None:
        curve.add(engine.state.metrics["val_auc"])
        if curve[-1].auc >= target:
            engine.terminate()

    with config.in_use():
        run, trainer = config.value("experiment"), config.value("train#trainer")
        trainer.add_event_handler(Events.EPOCH_COMPLETED, note)
        with reused_memory(run.options.device):
            trainer.run()
        run.close()
    return curve


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "data", nargs="?", type=Path, help="8-bit color pictures with one label each (default: generated)"
    )
    parser.add_argument("--amp", action="store_true", help="bf16 on both sides")
    parser.add_argument("--steps-per-epoch", type=int, help="for a shorter schedule on both sides")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    keys = {"method": "supervised", "size": "small", "device": "cpu", "amp": arguments.amp, "seed": arguments.seed}
    steps = arguments.steps_per_epoch or (None if arguments.data else GENERATED_STEPS)
    keys |= {"dataset_dir": arguments.data, "steps_per_epoch": steps}
    print("| side | epoch | val AUC | seconds | processor seconds |\n" + "|---" * 5 + "|")
    with tempfile.TemporaryDirectory() as folder:
        run = Run("classification", output_dir=Path(folder, "stock"), **keys)
        best = max(stock(run), key=lambda point: point.auc)
        run.close()
        curve = ours(keys | {"output_dir": Path(folder, "ours")}, best.auc)
    reached = next((point for point in curve if point.auc >= best.auc), Point(0, inf, inf))
    print(
        f"\nTo a val AUC of {best.auc:.4f}: {best.seconds / reached.seconds:.1f}x as fast, and "
        f"{best.processor_seconds / reached.processor_seconds:.1f}x in processor time. The target is {TARGET}x."
    )


if __name__ == "__main__":
    main()
