"""Contests of segmentation. Both sides have the same network, channels-last, and the same precision."""

from copy import deepcopy
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from monai import transforms as mt
from monai.data import CacheDataset, DataLoader
from monai.inferers import sliding_window_inference
from monai.losses import DiceCELoss
from monai.networks.nets import DynUNet

import monai_ssl_plugin as ssl
from benchmarks.timing import Contest, Setting
from benchmarks.training import STEPS, both_learn, epoch
from monai_ssl_plugin.cases.case import Case, Cohort
from monai_ssl_plugin.cases.masks import MaskLegend
from monai_ssl_plugin.data.mask_patches import MaskPatches, collate_masked
from monai_ssl_plugin.formats.grid import Grid
from monai_ssl_plugin.formats.volumes import write_volume
from monai_ssl_plugin.inferers.precision import place
from monai_ssl_plugin.inferers.tiled_segmenter import TiledSegmenter
from monai_ssl_plugin.jobs.registry import find_job
from monai_ssl_plugin.jobs.segmentation.plan import MaskDecoder, SegmentationPlan
from monai_ssl_plugin.jobs.segmentation.planner import plan_segmentation
from monai_ssl_plugin.methods.segmentation import SegmentationLoss, SegmentationStep
from monai_ssl_plugin.run.options import training_options
from monai_ssl_plugin.transforms.shading import RandBatchShading
from monai_ssl_plugin.transforms.warp import RandBatchWarp

CLASSES, BATCH = 10, 4
LOW, HIGH = -1000.0, 1000.0


def write_case(folder: Path, shape: tuple[int, int, int], spacing: tuple[float, float, float]) -> Case:
    """Ten blobs of ten brightnesses, in air."""
    torch.manual_seed(0)
    coarse = torch.zeros(1, 1, 8, 8, 8, dtype=torch.uint8)
    coarse[0, 0, 2:6, 2:6, 2:6] = torch.arange(64).view(4, 4, 4) // 2 % (CLASSES + 1)
    mask = F.interpolate(coarse, shape)[0, 0].numpy()
    voxels = mask * np.int16(180) + np.random.default_rng(0).integers(-920, -880, shape, dtype=np.int16)
    grid = Grid.of_centers(shape, np.diag(spacing), np.zeros(3))
    write_volume(folder / "scan.nii", voxels, grid)
    write_volume(folder / "mask.nii", mask, grid)
    legend = MaskLegend([(str(value), (value,)) for value in range(1, CLASSES + 1)])
    case = Case(
        "scan", {"image": folder / "scan.nii"}, "", "train", labeled=True, mask=folder / "mask.nii", legend=legend
    )
    find_job("segmentation").reader.inspect_case(case)
    return case


def planned(case: Case, folder: Path, **keys: Any) -> tuple[SegmentationPlan, DynUNet]:
    """`size: small`, with all parts kept."""
    keys |= {"output_dir": folder, "size": "small", "largest_part": False}
    plan = plan_segmentation(Cohort([case]), training_options(find_job("segmentation"), keys))
    plan.windows[0].low, plan.windows[0].high = LOW, HIGH
    return plan, DynUNet(
        3, 1, CLASSES + 1, plan.kernels, plan.strides, plan.strides[1:], plan.widths, norm_name="batch"
    )


def segmentation_epoch(setting: Setting) -> Contest:
    """Steps of four patches with ten classes, of about 64^3 from a 256^3 scan or of 32x48x32 from a 128^3 one."""
    case, device = write_case(setting.folder, (256 if setting.large else 128,) * 3, (1, 1, 1)), setting.device
    plan, network = planned(case, setting.folder, spacing=1, patch_voxels=64**3 if setting.large else None)
    scans, masks = (ssl.CaseDataset([case], decoder, setting.folder) for decoder in (plan, MaskDecoder(plan)))
    patches = MaskPatches(scans, masks, [plan.shape(case)], plan.patch, plan.block, STEPS[device.type], BATCH)
    loader = ssl.epoch_loader(patches, collate_fn=collate_masked, num_workers=setting.workers, device=device)
    step = SegmentationStep(RandBatchWarp(plan.patch, CLASSES + 1, symmetries=range(8), degrees=15), RandBatchShading())
    ours = epoch(setting, place(deepcopy(network), device), loader, SegmentationLoss(), step)

    keys, modes = ["image", "label"], ["bilinear", "nearest"]
    steps = [
        mt.LoadImaged(keys, ensure_channel_first=True),
        mt.ScaleIntensityRanged("image", LOW, HIGH, 0, 1, clip=True),
        mt.FgBgToIndicesd("label"),
        mt.RandCropByPosNegLabeld(
            keys, "label", plan.block, 3, 1, BATCH, None, 0, "label_fg_indices", "label_bg_indices"
        ),
        mt.SelectItemsd(keys),
        mt.Rand3DElasticd(keys, (5, 7), (50, 150), plan.patch, 0.85, [0.26] * 3, None, None, [0.3] * 3, modes, "zeros"),
        *(mt.RandFlipd(keys, 0.5, axis) for axis in range(3)),
        mt.RandAdjustContrastd("image", 1, (0.6, 1.65)),
        mt.RandHistogramShiftd("image", 5, 1),
        mt.RandBiasFieldd("image", prob=1),
        mt.RandGaussianSmoothd("image", (0.3, 0.7), (0.3, 0.7), (0.3, 0.7), prob=0.5),
        mt.RandScaleIntensityd("image", 0.2, 1),
        mt.RandShiftIntensityd("image", 0.06, prob=1),
        mt.RandGaussianNoised("image", 1, std=0.04),
        mt.EnsureTyped(keys, track_meta=False),
    ]
    cached = CacheDataset([{"image": case.path, "label": case.mask}], steps, progress=False, copy_cache=False)
    samples = DataLoader(cached, sampler=[0] * STEPS[device.type], **setting.stock_loading)

    def prepare(batch: dict, *_: Any, **__: Any) -> tuple:
        return tuple(batch[key].to(device, non_blocking=True) for key in keys)

    loss = DiceCELoss(include_background=False, to_onehot_y=True, softmax=True, batch=True)
    return Contest(ours, epoch(setting, place(network, device), samples, loss, prepare, stock=True), both_learn)


def segmentation_scan(setting: Setting) -> Contest:
    """From a file to ten classes on its own grid, in one view. The scan is 512x512x200 or 192x192x64, and is resampled.

    MONAI's windows are as large as our tiles, and overlap by its default quarter.
    """
    shape = (200, 512, 512) if setting.large else (64, 192, 192)
    case, device = write_case(setting.folder, shape, (0.8, 0.8, 2.0)), setting.device
    plan, network = planned(case, setting.folder, spacing=1.2)
    network = place(_by_brightness(network), device)
    inferer, forward = TiledSegmenter(plan.patch, plan.stride, amp=setting.amp), ssl.AutocastInferer(setting.amp)

    def ours() -> np.ndarray:
        return plan.restored(case, inferer(torch.from_numpy(plan.decode(case))[None].to(device), network)[0].numpy())

    before = mt.Compose(
        [
            mt.LoadImaged("image", ensure_channel_first=True),
            mt.ScaleIntensityRanged("image", LOW, HIGH, 0, 1, clip=True),
            mt.EnsureTyped("image", device=device),
            mt.Spacingd("image", plan.spacing[::-1], dtype=torch.float32),
        ]
    )
    after = mt.Compose(
        [
            mt.Activationsd("pred", softmax=True),
            mt.Invertd("pred", before, "image", nearest_interp=False),
            mt.AsDiscreted("pred", argmax=True),
        ]
    )

    @torch.no_grad()
    def stock() -> np.ndarray:
        item = before({"image": case.path})
        window = [min(inferer.tile, 8 * -(-side // 8)) for side in item["image"].shape[1:]]
        logits = sliding_window_inference(item["image"][None].as_tensor(), window, 1, lambda x: forward(x, network))
        return after(item | {"pred": logits[0]})["pred"][0].byte().cpu().numpy().T

    def check(a: np.ndarray, b: np.ndarray) -> None:
        assert len(np.unique(a)) == CLASSES + 1 and (a == b)[(a > 0) | (b > 0)].mean() > 0.7

    return Contest(ours, stock, check)


@torch.no_grad()
def _by_brightness(network: DynUNet) -> DynUNet:
    """With no training: the first channel carries the image to the last layer, which picks the nearest brightness."""
    last = network.upsamples[-1].conv_block
    carriers = network.input_block.conv1, network.input_block.conv2, last.conv1, last.conv2
    for layer, source in zip(carriers, (0, 0, network.filters[0], 0), strict=True):
        weight = layer.conv.weight
        weight[0] = 0
        weight[0, source, *(side // 2 for side in weight.shape[2:])] = 1
    levels, head = (torch.arange(CLASSES + 1) * 180 - 900 - LOW) / (HIGH - LOW), network.output_block.conv.conv
    head.weight.zero_()
    head.weight[:, 0, 0, 0, 0], head.bias[:] = 400 * (levels - 0.5), 200 * (0.25 - levels**2)
    return network.eval()
