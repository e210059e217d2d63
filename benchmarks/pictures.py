"""Contests of the jobs that take 2D images: classification, and grading with a picture for each modality."""

from collections.abc import Sequence
from copy import deepcopy
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from monai import transforms as mt
from monai.data import CacheDataset, DataLoader, Dataset
from PIL import Image

import monai_ssl_plugin as ssl
from benchmarks.timing import Contest, Setting
from benchmarks.training import STEPS, both_learn, epoch
from monai_ssl_plugin.cases.case import MODALITIES, Case, Cohort
from monai_ssl_plugin.data.modality_mix import ModalitySampler
from monai_ssl_plugin.inferers.precision import place
from monai_ssl_plugin.jobs.classification.plan import plan_classification
from monai_ssl_plugin.jobs.grading.plan import BagDataset, plan_grading
from monai_ssl_plugin.jobs.registry import find_job

BATCH, FILES = 32, 64


def _cases(setting: Setting, job: str, names: Sequence[str], count: int = 128) -> list[Case]:
    """Smooth photographs of 600x450 or 200x150, whose brightness is their class."""
    rng, size = np.random.default_rng(0), (600, 450) if setting.large else (200, 150)
    for k in range(FILES):
        coarse = Image.fromarray(rng.integers(100 + 100 * (k % 2), size=(15, 20, 3), dtype=np.uint8))
        coarse.resize(size, Image.Resampling.BICUBIC).save(setting.folder / f"{k}.jpg")
    paths = [dict.fromkeys(names, setting.folder / f"{k % FILES}.jpg") for k in range(count)]
    cases = [Case(str(k), own, split="train", labeled=True, labels=("ab"[k % 2],)) for k, own in enumerate(paths)]
    find_job(job).reader.inspect(cases)
    return cases


def _side(setting: Setting) -> int:
    return (128 if setting.device.type == "cpu" else 224) if setting.large else 64


def _entries(cases: Sequence[Case]) -> list[dict[str, Any]]:
    return [{name: str(path) for name, path in case.images.items()} | {"label": k % 2} for k, case in enumerate(cases)]


def _stock_steps(keys: Sequence[str], size: int, augment: bool) -> mt.Compose:
    fixed = [
        mt.LoadImaged(keys, ensure_channel_first=True, reverse_indexing=False),
        mt.ScaleIntensityRanged(keys, 0, 255, 0, 1),
        mt.Resized(keys, (size, size)),
    ]
    random = [
        *(mt.RandFlipd(keys, 0.5, axis) for axis in range(2)),
        mt.RandAffined(keys, (size, size), 1, 0.35, None, [size * 0.08] * 2, [0.2] * 2, cache_grid=True),
        mt.RandGaussianSmoothd(keys, (0.3, 0.7), (0.3, 0.7), prob=0.5),
        mt.RandScaleIntensityd(keys, 0.1, 1),
        mt.RandShiftIntensityd(keys, 0.04, prob=1),
        mt.RandGaussianNoised(keys, 1, std=0.03),
    ]
    return mt.Compose([*fixed, *(random if augment else ()), mt.EnsureTyped(keys, track_meta=False)])


def _stock_input(batch: dict[str, Any], device: torch.device) -> torch.Tensor:
    if "image" in batch:
        return batch["image"].to(device, non_blocking=True)
    return torch.cat([batch[name].to(device, non_blocking=True) for name in MODALITIES], 1).clamp(0, 1)[:, :, None]


def _stock_epoch(setting: Setting, cases: list[Case], network: torch.nn.Module, sampler: Any) -> Any:
    steps = _stock_steps(list(cases[0].images), _side(setting), augment=True)
    cached = CacheDataset(_entries(cases), steps, progress=False, copy_cache=False)

    def prepare(batch: dict, *_: Any, **__: Any) -> tuple:
        return _stock_input(batch, setting.device), batch["label"].to(setting.device, non_blocking=True)

    loader = DataLoader(cached, batch_sampler=sampler, **setting.stock_loading)
    return epoch(setting, place(deepcopy(network), setting.device), loader, F.cross_entropy, prepare, stock=True)


def _augment() -> mt.Compose:
    return mt.Compose([ssl.RandBatchAffine(flips=True), ssl.RandBatchIntensity()])


def _classification(setting: Setting, count: int = 128) -> tuple[list[Case], Any, torch.nn.Module]:
    cases = _cases(setting, "classification", ["image"], count)
    plan = plan_classification(Cohort(cases), _side(setting), 0)
    return cases, plan, ssl.image_classifier("resnet18", plan.shape, 3, 2)


def _grading(setting: Setting, count: int = 128) -> tuple[list[Case], Any, torch.nn.Module]:
    cases, side = _cases(setting, "grading", MODALITIES, count), _side(setting)
    plan = plan_grading(Cohort(cases), None, None, "auto", image_size=side, tiles=1, tile_mpp=1, slide_mpp=None)
    return cases, plan, ssl.grader("resnet18", 2, side, late_fusion=True)


def classification_epoch(setting: Setting) -> Contest:
    """Steps of 32 images through ResNet-18."""
    (cases, plan, network), device, augment = _classification(setting), setting.device, _augment()
    images, sampler = ssl.CaseDataset(cases, plan, setting.folder), ssl.cohort_sampler(cases, BATCH, STEPS[device.type])
    images.fill_cache()
    loader = ssl.epoch_loader(ssl.TargetDataset(images, plan.truth(cases)), sampler, None, setting.workers, device)

    def prepare(batch: dict, *_: Any, **__: Any) -> tuple:
        return augment(batch["image"].to(device, non_blocking=True).float()), batch["label"].to(
            device, non_blocking=True
        )

    stock = _stock_epoch(setting, cases, network, sampler)
    return Contest(epoch(setting, place(network, device), loader, F.cross_entropy, prepare), stock, both_learn)


def grading_epoch(setting: Setting) -> Contest:
    """Steps of 32 complete patients through a ResNet-18 for each modality."""
    (cases, plan, network), device = _grading(setting), setting.device
    images, sampler = BagDataset(cases, plan, setting.folder), ModalitySampler(cases, BATCH, STEPS[device.type])
    images.fill_cache()
    dataset, stock = ssl.TargetDataset(images, plan.truth(cases)), _stock_epoch(setting, cases, network, sampler)
    loader = ssl.epoch_loader(dataset, sampler, images.collate, setting.workers, device)
    method = ssl.GradingMethod(place(network, device), torch.ones(2, device=device), "separate", magnitude=False)
    return Contest(epoch(setting, method.paths, loader, method, ssl.GradingStep(_augment(), 1)), stock, both_learn)


def _prediction(setting: Setting, job: str, images: ssl.CaseDataset, network: torch.nn.Module, inferer: Any) -> Contest:
    """From the files to probabilities, with one view."""
    cases, device, task = images.cases, setting.device, find_job(job).import_task()
    network = place(network, device).eval()
    ours = ssl.CaseEvaluator(images, network, inferer, device, task.batch_size, setting.workers)
    steps = _stock_steps(list(cases[0].images), _side(setting), augment=False)
    loader = DataLoader(Dataset(_entries(cases), steps), batch_size=BATCH, **setting.stock_loading)
    forward = ssl.AutocastInferer(setting.amp)

    @torch.no_grad()
    def stock() -> np.ndarray:
        return torch.cat([forward(_stock_input(batch, device), network).softmax(1) for batch in loader]).cpu().numpy()

    def check(rows: dict[int, np.ndarray], theirs: np.ndarray) -> None:
        np.testing.assert_allclose([row.reshape(-1, 2)[0] for row in rows.values()], theirs, atol=0.03)

    return Contest(ours.predict, stock, check)


def classification_prediction(setting: Setting) -> Contest:
    cases, plan, network = _classification(setting, 128 * max(1, setting.workers))
    return _prediction(
        setting, "classification", ssl.CaseDataset(cases, plan), network, ssl.FlipAverager(amp=setting.amp)
    )


def grading_prediction(setting: Setting) -> Contest:
    cases, plan, network = _grading(setting, 128 * max(1, setting.workers))
    inferer = ssl.ModalityInferer(amp=setting.amp, each_modality=False)
    return _prediction(setting, "grading", BagDataset(cases, plan), network, inferer)
