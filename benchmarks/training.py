"""Contests of training. Random pipelines can't give equal losses, so the check is that both sides learn."""

from collections.abc import Callable, Iterable
from copy import deepcopy
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from ignite.engine import Events
from monai import transforms as mt
from monai.data import CacheDataset, DataLoader
from monai.engines import SupervisedTrainer
from PIL import Image

import monai_ssl_plugin as ssl
from benchmarks import scans
from benchmarks.stock_detection import retina_net, small_network, zoo_patches
from benchmarks.timing import Contest, Setting
from monai_ssl_plugin.cases.case import Case, Cohort
from monai_ssl_plugin.inferers.precision import place
from monai_ssl_plugin.jobs.classification.plan import plan_classification
from monai_ssl_plugin.jobs.registry import find_job

STEPS = 20


def _epoch(setting: Setting, network: Any, loader: Iterable, loss: Callable, prepare: Callable, infer: Any) -> Callable:
    """One epoch of MONAI's trainer, giving its losses."""
    optimizer = torch.optim.AdamW(network.parameters(), 1e-3, fused=True)

    def run() -> list[float]:
        losses = []
        trainer = SupervisedTrainer(
            setting.device,
            1,
            loader,
            network,
            optimizer,
            loss,
            STEPS,
            prepare_batch=prepare,
            inferer=infer,
            decollate=False,
        )
        trainer.logger.disabled = True
        trainer.add_event_handler(
            Events.ITERATION_COMPLETED, lambda: losses.append(trainer.state.output["loss"].detach())
        )  # type: ignore[call-overload, index]
        trainer.run()
        return torch.stack(losses).tolist()

    return run


def _both_learn(*sides: list[float]) -> None:
    assert all(np.mean(losses[-8:]) < np.mean(losses[:4]) for losses in sides), sides


def detection_epoch(setting: Setting) -> Contest:
    """20 steps of eight patches, of 64^3 from 512x512x260 scans or of 32^3 from 128^3 scans."""
    scan = scans.Scan.write(setting.folder / "scan.nii", (512, 512, 260) if setting.large else (128, 128, 128))
    plan, device = scans.plan(64 if setting.large else 32), setting.device
    patches = ssl.LesionPatches(ssl.CaseDataset([scan.case], plan, setting.folder), plan, STEPS, 8)
    patches.scans.fill_cache()
    network = place(small_network(), device)
    step = ssl.FocalMixStep(plan.anchor_grid(), 1, network, image_mixup=False, object_mixup=False)
    loader = ssl.epoch_loader(patches, collate_fn=ssl.collate_patches, device=device)
    ours = _epoch(setting, network, loader, ssl.FocalMixLoss(), step, ssl.AutocastInferer(setting.amp))

    def prepare(batch: list[dict], *_: Any, **__: Any) -> tuple:
        targets = [{key: item[key].to(device) for key in ("box", "label")} for item in batch]
        return torch.stack([item["image"] for item in batch]).to(device), None, (targets,), {}

    def infer(images: torch.Tensor, detector: Any, targets: list[dict]) -> torch.Tensor:
        with torch.autocast(device.type, torch.bfloat16, setting.amp):
            return sum(detector(images, targets).values())

    samples = DataLoader(zoo_patches([scan], [plan.patch_size] * 3, 8), collate_fn=lambda items: items[0])
    detector = retina_net(place(small_network(), device))
    return Contest(ours, _epoch(setting, detector, samples, lambda loss, _: loss, prepare, infer), _both_learn)


def classification_epoch(setting: Setting) -> Contest:
    """20 steps of 32 images through ResNet-18, at 128 or 64 pixels."""
    size, rng, cases = 128 if setting.large else 64, np.random.default_rng(0), []
    for k in range(128):
        Image.fromarray(rng.integers(100 + 100 * (k % 2), size=(150, 200, 3), dtype=np.uint8)).save(
            setting.folder / f"{k}.jpg"
        )
        cases.append(
            Case(str(k), {"image": setting.folder / f"{k}.jpg"}, split="train", labeled=True, labels=("ab"[k % 2],))
        )
    find_job("classification").reader.inspect(cases)
    plan = plan_classification(Cohort(cases), size, 0)
    images, network = ssl.CaseDataset(cases, plan, setting.folder), ssl.image_classifier("resnet18", plan.shape, 3, 2)
    images.fill_cache()
    sampler, infer = ssl.cohort_sampler(cases, 32, STEPS), ssl.AutocastInferer(setting.amp)
    loader = torch.utils.data.DataLoader(ssl.TargetDataset(images, plan.truth(cases)), batch_sampler=sampler)
    augment = mt.Compose([ssl.RandBatchAffine(flips=True), ssl.RandBatchIntensity()])

    def prepare(batch: dict, *_: Any, **__: Any) -> tuple:
        return augment(batch["image"].to(setting.device).float()), batch["label"].to(setting.device)

    def stock_prepare(batch: dict, *_: Any, **__: Any) -> tuple:
        return batch["image"].to(setting.device), batch["label"].to(setting.device)

    steps = [
        mt.LoadImaged("image", ensure_channel_first=True),
        mt.ScaleIntensityRanged("image", 0, 255, 0, 1),
        mt.Resized("image", (size, size)),
        *(mt.RandFlipd("image", 0.5, axis) for axis in range(2)),
        mt.RandAffined("image", (size, size), 1, 0.35, None, [size * 0.08] * 2, [0.2] * 2, cache_grid=True),
        mt.RandGaussianSmoothd("image", (0.3, 0.7), (0.3, 0.7), prob=0.5),
        mt.RandScaleIntensityd("image", 0.1, 1),
        mt.RandShiftIntensityd("image", 0.04, prob=1),
        mt.RandGaussianNoised("image", 1, std=0.03),
        mt.EnsureTyped("image", track_meta=False),
    ]
    cached = CacheDataset(
        [{"image": str(c.path), "label": k % 2} for k, c in enumerate(cases)], steps, progress=False, copy_cache=False
    )
    twins = [place(deepcopy(network), setting.device) for _ in range(2)]
    stock = _epoch(setting, twins[1], DataLoader(cached, batch_sampler=sampler), F.cross_entropy, stock_prepare, infer)
    return Contest(_epoch(setting, twins[0], loader, F.cross_entropy, prepare, infer), stock, _both_learn)


class _PerCase(ssl.RGHomogenize):
    """The literal step one: each case's gradient on the shared encoder is taken and rotated on its own."""

    def _shared_gradient(self, features: torch.Tensor, gradient: torch.Tensor) -> list[torch.Tensor]:
        total: list[Any] = [0] * len(self.shared)
        for case, part in zip(features, gradient, strict=True):
            total = [a + b for a, b in zip(total, super()._shared_gradient(case, part), strict=True)]
        return total


def mgiml_step(setting: Setting) -> Contest:
    """ResNet-18 at 64 pixels, with 32 or 8 patients. Both sides train the RotEblock in the step."""
    count, device = 32 if setting.large else 8, setting.device
    cases = {"image": torch.rand(count, 6, 1, 64, 64), "label": torch.eye(2)[torch.arange(count) % 2]}
    cases["image"][::3, :3] = cases["image"][1::3, 3:] = -1
    patients, _, (batch,), _ = ssl.GradingStep(lambda tiles: tiles, tiles=1)(cases, device)

    def side(literal: bool) -> Callable:
        torch.manual_seed(0)
        network = place(ssl.grader("resnet18", 2, 64, dropout=0, memory_items=64), device)
        method = ssl.GradingMethod(network, torch.ones(2, device=device))
        rotation: Any = method.rotation
        rotation.__class__ = _PerCase if literal else ssl.RGHomogenize
        optimizer, infer = torch.optim.AdamW(network.parameters(), fused=True), ssl.AutocastInferer(setting.amp)

        def step() -> torch.Tensor:
            optimizer.zero_grad()
            loss = method(infer(patients, method.paths, batch))
            rotation.step()
            loss.backward()
            optimizer.step()
            return torch.stack([loss.detach(), rotation.figures["cosine_after"]])

        return step

    return Contest(side(False), side(True), lambda a, b: torch.testing.assert_close(a, b, atol=0.02, rtol=0.01))
