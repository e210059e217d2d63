"""Contests of single parts."""

from itertools import product
from typing import Any

import numpy as np
import torch
from monai import transforms as mt
from monai.data import MetaTensor
from monai.data.box_utils import non_max_suppression

from benchmarks import scans
from benchmarks.stock_detection import retina_net, small_network, zoo_patches
from benchmarks.timing import Contest, Setting
from monai_ssl_plugin.data import CaseDataset, LesionPatches, collate_patches, epoch_loader
from monai_ssl_plugin.geometry import nms
from monai_ssl_plugin.inferers import TiledDetector
from monai_ssl_plugin.inferers.precision import place
from monai_ssl_plugin.transforms import CubeSymmetry, RandBatchIntensity

# The zoo's pipeline zooms a fifth of its patches and rotates a fifth. It blurs a tenth, and adds noise to a tenth.
ZOO_RESAMPLED, ZOO_DEGRADED = 1 - 0.8**2, 0.1


def patches(setting: Setting, resampled: float = ZOO_RESAMPLED, degraded: float = ZOO_DEGRADED) -> Contest:
    """24 patches of equal volume: 192x192x80 against 144^3, or 32^3 on both sides."""
    scan = scans.Scan.write(setting.folder / "scan.nii", (512, 512, 260))
    plan = scans.plan(144 if setting.large else 32)
    ours = LesionPatches(CaseDataset([scan.case], plan, setting.folder), plan, 6, 4, zoom=1.4, resampled=resampled)
    ours.scans.fill_cache()
    loader = epoch_loader(ours, collate_fn=collate_patches, device=setting.device)
    stock, augment = (
        zoo_patches([scan], (192, 192, 80) if setting.large else (32, 32, 32), 4),
        RandBatchIntensity(prob=degraded),
    )

    def our_means() -> list[float]:
        return [float(augment(batch["image"])[..., ::4, ::4, ::4].median()) for batch in loader]

    def stock_means() -> list[float]:
        batches = (torch.stack([item["image"] for item in stock[0]]) for _ in range(6))
        return [float(batch.to(setting.device)[..., ::4, ::4, ::4].median()) for batch in batches]

    return Contest(our_means, stock_means, lambda a, b: np.testing.assert_allclose(np.mean(a), np.mean(b), atol=0.12))


def patches_at_our_rates(setting: Setting) -> Contest:
    return patches(setting, 0.7, 1.0)


def read_and_resample(setting: Setting, name: str = "scan.nii.gz") -> Contest:
    size = (512, 512, 260) if setting.large else (200, 200, 90)
    case = scans.Scan.write(setting.folder / name, size, (0.7, 0.7, 1.25)).case
    stock = mt.Compose([mt.LoadImage(ensure_channel_first=True), mt.Orientation("LPS", labels=None), mt.Spacing(1.0)])

    def check(ours: np.ndarray, theirs: torch.Tensor) -> None:
        common = np.minimum(ours.shape[:0:-1], theirs.shape[1:])
        a, b = (np.asarray(image)[tuple(map(slice, common))][::3, ::3, ::3] for image in (ours[0].T, theirs[0]))
        assert np.abs(a.astype(float) * (scans.HIGH - scans.LOW) + scans.LOW - b).mean() < 12

    return Contest(lambda: scans.plan().decode(case), lambda: stock(case.path), check)


def read_and_resample_uncompressed(setting: Setting) -> Contest:
    return read_and_resample(setting, "scan.nii")


def cube_symmetry(setting: Setting) -> Contest:
    """All 48."""
    probe, chains = torch.arange(8).view(1, 2, 2, 2), {}
    for flips, k, j, axes in product(
        [(0,), (), (1,), (2,), (0, 1), (0, 2), (1, 2)], range(4), range(4), [(1, 2), (0, 2)]
    ):
        chain = mt.Compose([mt.Rotate90(k, (0, 1)), mt.Rotate90(j, axes), mt.Flip(flips)])
        chains.setdefault(tuple(chain(probe).flatten().tolist()), chain)
    ours = [CubeSymmetry(index) for index in range(48)]
    stock = [chains[tuple(turn(probe).flatten().tolist())] for turn in ours]
    image = MetaTensor(torch.rand(1, *[160 if setting.large else 40] * 3, device=setting.device))

    def corners(turns: list[Any]) -> list[float]:
        return [float(turn(image).contiguous().as_tensor()[0, 1, 2, 3]) for turn in turns]

    return Contest(lambda: corners(ours), lambda: corners(stock), np.testing.assert_array_equal)


def _boxes(count: int, extent: float, device: torch.device) -> torch.Tensor:
    sizes = 4 + 16 * torch.rand(count, 3)
    low = torch.rand(count, 3) * (extent - sizes)
    return torch.cat([low, low + sizes], 1).to(device)


def non_maximum_suppression(setting: Setting) -> Contest:
    count = 3000 if setting.large else 300
    boxes, scores = _boxes(count, 200, setting.device), torch.rand(count, device=setting.device)
    return Contest(
        lambda: nms(boxes, scores, 0.1), lambda: non_max_suppression(boxes, scores, 0.1), torch.testing.assert_close
    )


def anchor_targets(setting: Setting) -> Contest:
    """Eight patches of 96^3 or 32^3, with three boxes each."""
    side, device = 96 if setting.large else 32, setting.device
    boxes, labels = _boxes(24, side, device).view(8, 3, 6), torch.zeros(8, 3, dtype=torch.long, device=device)
    grid, detector = scans.plan().anchor_grid(), retina_net(small_network()).to(device)
    images = torch.zeros(8, 1, side, side, side, device=device)
    maps = [images[..., ::stride, ::stride, ::stride] for stride in grid.strides]
    anchors, counts = detector.anchor_generator(images, maps), [level[0].numel() for level in maps]
    targets = [{"box": box, "label": label} for box, label in zip(boxes, labels, strict=True)]

    def stock() -> list[torch.Tensor]:
        matches = detector.compute_anchor_matched_idxs(anchors, targets, counts)
        for match, box in zip(matches, boxes, strict=True):
            detector.box_coder.encode_single(box[match[match >= 0]], anchors[0][match >= 0])
        return matches

    def check(ours: Any, matches: list[torch.Tensor]) -> None:
        for value, match in ((1, torch.stack(matches) >= 0), (-1, torch.stack(matches) == -2)):
            torch.testing.assert_close((ours.scores == value).sum(), match.sum(), rtol=0.01, atol=2)

    return Contest(lambda: grid.targets(boxes, labels, (side,) * 3, 1), stock, check)


def whole_scan(setting: Setting) -> Contest:
    """One view. Both sides have windows of 160, and MONAI's overlap by its default quarter."""
    scan = torch.zeros(1, 1, *((360, 360, 325) if setting.large else (176, 176, 120)), device=setting.device)
    scan[..., 70:78, 81:89, 50:58] = 1
    network = place(small_network(), setting.device).eval().requires_grad_(False)
    # With positive weights, an untrained network answers to the bright box.
    for module in network.modules():
        if isinstance(module, torch.nn.Conv3d):
            module.weight.abs_().mul_(2 / module.weight[0].sum())
    network.head.weight[2:] = 0
    network.head.weight.mul_(3 / (network(scan[..., 48:104, 56:112, 24:80])[:, 0].max() + 4.6))
    ours, detector = TiledDetector(scans.plan().anchor_grid(), 1, amp=setting.amp), retina_net(network).eval()
    detector.set_sliding_window_inferer([min(160, length) for length in scan.shape[2:]], overlap=0.25)

    @torch.no_grad()
    def stock() -> torch.Tensor:
        with torch.autocast(setting.device.type, torch.bfloat16, setting.amp):
            return detector([scan[0]], use_inferer=True)[0]["box"][0]

    def check(a: torch.Tensor, b: torch.Tensor) -> None:
        torch.testing.assert_close(a.view(2, 3).mean(0), b.float().view(2, 3).mean(0), atol=4, rtol=0)

    return Contest(lambda: ours(scan, network)[0][0, :6], stock, check)
