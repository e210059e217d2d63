"""Contests of training. Random pipelines can't give equal losses, so the check is that both sides learn."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import nullcontext
from operator import itemgetter
from typing import Any

import numpy as np
import torch
from ignite.engine import Events
from monai.data import DataLoader
from monai.engines import SupervisedTrainer

import monai_ssl_plugin as ssl
from benchmarks import scans
from benchmarks.stock_detection import retina_net, small_network, zoo_patches
from benchmarks.timing import Contest, Setting
from monai_ssl_plugin.inferers.heap import reused_memory
from monai_ssl_plugin.inferers.precision import place

STEPS = defaultdict(lambda: 64, cpu=20)


def epoch(
    setting: Setting,
    network: Any,
    loader: Iterable,
    loss: Callable,
    prepare: Callable,
    infer: Any = None,
    stock: bool = False,
) -> Callable:
    """One epoch of MONAI's trainer, giving its losses. As in a run, ours reuses memory or, on a GPU, replays."""
    optimizer = torch.optim.AdamW(network.parameters(), 1e-3, fused=True)
    infer = infer or ssl.AutocastInferer(setting.amp)
    infer = ssl.ReplayInferer(infer) if setting.device.type == "cuda" and not stock else infer

    def run() -> list[float]:
        losses = []
        trainer = SupervisedTrainer(
            setting.device,
            1,
            loader,
            network,
            optimizer,
            loss,
            STEPS[setting.device.type],
            non_blocking=True,
            optim_set_to_none=True,
            prepare_batch=prepare,
            inferer=infer,
            decollate=False,
        )
        trainer.logger.disabled = True
        trainer.add_event_handler(
            Events.ITERATION_COMPLETED, lambda: losses.append(trainer.state.output["loss"].detach())
        )  # type: ignore[call-overload, index]
        with nullcontext() if stock else reused_memory(setting.device):
            trainer.run()
        return torch.stack(losses).tolist()

    return run


def both_learn(*sides: list[float]) -> None:
    assert all(np.mean(losses[-8:]) < np.mean(losses[:4]) for losses in sides), sides


def detection_epoch(setting: Setting) -> Contest:
    """Steps of eight patches, of 64^3 from 512x512x260 scans or of 32^3 from 128^3 scans."""
    scan = scans.Scan.write(setting.folder / "scan.nii", (512, 512, 260) if setting.large else (128, 128, 128))
    plan, device = scans.plan(64 if setting.large else 32), setting.device
    patches = ssl.LesionPatches(ssl.CaseDataset([scan.case], plan, setting.folder), plan, STEPS[device.type], 8)
    patches.scans.fill_cache()
    network = place(small_network(), device)
    step = ssl.FocalMixStep(plan.anchor_grid(), 1, network, image_mixup=False, object_mixup=False)
    loader = ssl.epoch_loader(patches, collate_fn=ssl.collate_patches, num_workers=setting.workers, device=device)
    ours = epoch(setting, network, loader, ssl.FocalMixLoss(), step)

    def prepare(batch: list[dict], *_: Any, **__: Any) -> tuple:
        targets = [{key: item[key].to(device) for key in ("box", "label")} for item in batch]
        return torch.stack([item["image"] for item in batch]).to(device), None, (targets,), {}

    def infer(images: torch.Tensor, detector: Any, targets: list[dict]) -> torch.Tensor:
        with torch.autocast(device.type, torch.bfloat16, setting.amp):
            return sum(detector(images, targets).values())

    stock_patches, draws = zoo_patches([scan], [plan.patch_size] * 3, 8), [0] * STEPS[device.type]
    samples = DataLoader(stock_patches, sampler=draws, collate_fn=itemgetter(0), **setting.stock_loading)
    detector = retina_net(place(small_network(), device))
    return Contest(
        ours, epoch(setting, detector, samples, lambda loss, _: loss, prepare, infer, stock=True), both_learn
    )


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
