"""Detection from MONAI's own parts, around our network."""

from collections.abc import Sequence
from typing import Any

import torch
from monai import transforms as mt
from monai.apps.detection.networks.retinanet_detector import RetinaNetDetector
from monai.apps.detection.transforms import dictionary as bt
from monai.apps.detection.utils.anchor_utils import AnchorGeneratorWithAnchorShape
from monai.data import CacheDataset
from torch import nn

from benchmarks.scans import HIGH, LOW, Scan
from monai_ssl_plugin.geometry.boxes import NMS_IOU
from monai_ssl_plugin.networks import PyramidDetector


def small_network() -> PyramidDetector:
    """That of ``size: small``."""
    torch.manual_seed(0)
    return PyramidDetector(1, 1, 2, [16, 32, 64], [1, 1, 1], 16)


class LevelMaps(nn.Module):
    """Our network's output in the form of MONAI's ``RetinaNet``."""

    spatial_dims, num_classes, num_anchors, size_divisible = 3, 1, 2, (8, 8, 8)
    cls_key, box_reg_key = "classification", "box_regression"

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, images: torch.Tensor) -> dict[str, list[torch.Tensor]]:
        shapes = [(2, *(length // stride for length in images.shape[2:])) for stride in (2, 4, 8)]
        output = self.network(images.contiguous(memory_format=torch.channels_last_3d)).float()
        parts = output.split([torch.Size(shape).numel() for shape in shapes], dim=2)
        maps = [part.unflatten(2, shape).transpose(1, 2) for part, shape in zip(parts, shapes, strict=True)]
        return {self.cls_key: [m[:, :, 0] for m in maps], self.box_reg_key: [m[:, :, 1:].flatten(1, 2) for m in maps]}


def retina_net(network: nn.Module) -> RetinaNetDetector:
    anchors = AnchorGeneratorWithAnchorShape((1, 2, 4), ((4, 4, 4), (6, 6, 6)))
    detector = RetinaNetDetector(LevelMaps(network), anchors)
    detector.set_regular_matcher(0.3, 0.1)
    detector.set_hard_negative_sampler(64, 0.3)
    detector.set_target_keys("box", "label")
    detector.set_box_selector_parameters(0.02, 1000, NMS_IOU, 100)
    return detector


def zoo_patches(scans: Sequence[Scan], patch: Sequence[int], count: int) -> CacheDataset:
    """The steps and rates of the model zoo's lung nodule bundle, with all before the first random one cached."""
    boxes: dict[str, Any] = {"box_keys": "box", "box_ref_image_keys": "image"}
    both: dict[str, Any] = {"image_keys": "image", **boxes}
    masks: dict[str, Any] = {"box_keys": "box", "label_keys": "label", "box_mask_keys": "mask", "min_fg_label": 0}
    steps = [
        mt.LoadImaged("image", ensure_channel_first=True),
        mt.EnsureTyped(["image", "box", "label"], dtype=(torch.float, torch.float, torch.long)),
        mt.Orientationd("image", "RAS", labels=None),
        mt.ScaleIntensityRanged("image", LOW, HIGH, 0, 1, clip=True),
        bt.ConvertBoxToStandardModed("box", "cccwhd"),
        bt.AffineBoxToImageCoordinated(**boxes, affine_lps_to_ras=True),
        bt.RandCropBoxByPosNegLabeld("image", "box", "label", patch, num_samples=count),
        bt.RandZoomBoxd(**both, prob=0.2, min_zoom=0.7, max_zoom=1.4, padding_mode="constant"),
        bt.ClipBoxToImaged(**boxes, label_keys="label", remove_empty=True),
        *(bt.RandFlipBoxd(**both, prob=0.5, spatial_axis=axis) for axis in range(3)),
        bt.RandRotateBox90d(**both, prob=0.75),
        bt.BoxToMaskd(**masks, box_ref_image_keys="image", ellipse_mask=True),
        mt.RandRotated(["image", "mask"], 0.5236, 0.5236, 0.5236, prob=0.2, mode="nearest", padding_mode="zeros"),
        bt.MaskToBoxd(**masks),
        mt.DeleteItemsd("mask"),
        mt.RandGaussianNoised("image", 0.1),
        mt.RandGaussianSmoothd("image", (0.5, 1), (0.5, 1), (0.5, 1), prob=0.1),
        mt.RandScaleIntensityd("image", 0.25, 0.15),
        mt.RandShiftIntensityd("image", 0.1, prob=0.15),
        mt.RandAdjustContrastd("image", 0.3, (0.7, 1.5)),
        mt.EnsureTyped(["image", "box", "label"], dtype=(torch.float, torch.float, torch.long), track_meta=False),
    ]
    return CacheDataset(
        [scan.entry() for scan in scans], mt.Compose(steps).set_random_state(0), progress=False, copy_cache=False
    )
