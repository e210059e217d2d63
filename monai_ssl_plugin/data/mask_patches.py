"""Where segmentation's training patches are cut."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import torch

from monai_ssl_plugin.cases.label_maps import IGNORED
from monai_ssl_plugin.data.cache import CaseDataset
from monai_ssl_plugin.data.drawn import DrawnPatches
from monai_ssl_plugin.data.scan_store import Cut, ScanStore
from monai_ssl_plugin.geometry.label_maps import box_of, class_boxes

ON_CLASS, JITTER = 0.75, 0.3
SPOTS_PER_CLASS = 100
# How far a patch may reach beyond its scan, as a share of its side.
OVERHANG = 1 / 8
OPEN_MASKS = 64


class PseudoMask(NamedTuple):
    """A label map, cropped to its foreground."""

    labels: np.ndarray
    corner: np.ndarray

    @classmethod
    def of(cls, labels: np.ndarray) -> PseudoMask:
        box = box_of(labels)
        return cls(labels[box].copy(), np.array([side.start for side in box]))


class MaskPatch(NamedTuple):
    """All of a patch but its voxels. A pseudo-mask travels with it, since a worker's copy would be out of date."""

    cut: Cut
    mask: np.ndarray | None


class MaskPatches(DrawnPatches):
    """An epoch of upright blocks with their masks, in batch order, from which the step takes warped patches.

    A block depends only on the seed, the rank, the step and the pseudo-masks.

    Args:
        scans: the labeled training scans, and then the unlabeled ones.
        masks: of the labeled ones.
        patch: its shape. With two sides, it is a slice.
        block: the shape that is cut around it.
        unlabeled_per_batch: how many of a batch, the last ones, are unlabeled.
        needs_masks: unlabeled scans join only once they have pseudo-masks. Otherwise all their voxels are ignored.
    """

    def __init__(
        self,
        scans: CaseDataset,
        masks: CaseDataset,
        shapes: Sequence[Sequence[int]],
        patch: Sequence[int],
        block: Sequence[int],
        steps_per_epoch: int,
        batch_size: int,
        unlabeled_per_batch: int = 0,
        needs_masks: bool = True,
        seed: int = 0,
    ) -> None:
        super().__init__(steps_per_epoch, batch_size, seed)
        self.masks, self.shapes, self.unlabeled_per_batch = masks, np.array(shapes), unlabeled_per_batch
        self.patch, self.block = (np.array([1, *sides][-3:]) for sides in (patch, block))
        self.stores = {"image": ScanStore(scans.array, len(scans), self.block.tolist())}
        self.labeled, self.pool = list(range(len(masks))), list(range(len(masks), len(scans)))
        self.unlabeled = [] if needs_masks else self.pool
        masks.fill_cache()
        self._spots = {scan: _spots(masks.array(scan)) for scan in self.labeled}
        self._pseudo: dict[int, PseudoMask] = {}

    def __getstate__(self) -> dict[str, Any]:
        """Workers get no copy of the pseudo-masks."""
        return self.__dict__ | {"_pseudo": {}, "_spots": {}}

    def use(self, masks: dict[int, PseudoMask]) -> None:
        """Take unlabeled patches from these scans only."""
        self._pseudo, self.unlabeled = masks, sorted(masks)
        self._spots = {scan: self._spots[scan] for scan in self.labeled}
        self._spots |= {scan: _spots(mask.labels) + mask.corner for scan, mask in masks.items()}

    def __getitem__(self, index: int | MaskPatch) -> dict[str, Any]:
        """A drawn patch's ``image`` is only read, and left for ``epoch_loader`` to cut on its device."""
        patch, store = index if isinstance(index, MaskPatch) else self.draw(index), self.stores["image"]
        cut, mask = store.read(patch.cut), patch.mask
        if mask is None:
            mask = _block(_opened(self.masks, cut.scan), cut.origin, self.block)
        return {
            "image": cut if patch is index else store.cut([cut], torch.device("cpu"))[0],
            "label": torch.from_numpy(mask)[None],
        }

    def draw(self, index: int) -> MaskPatch:
        _, slot, rng = self._place(index)
        is_unlabeled = bool(self.unlabeled) and slot >= self.batch_size - self.unlabeled_per_batch
        scans = self.unlabeled if is_unlabeled else self.labeled
        scan = scans[rng.integers(len(scans))]
        shape, spots, is_spread = self.shapes[scan], self._spots.get(scan, ()), self.patch > 1
        if len(spots) and rng.random() < ON_CLASS:
            center = spots[rng.integers(len(spots))] + 0.5 + rng.uniform(-JITTER, JITTER, 3) * self.patch * is_spread
        else:
            center = rng.random(3) * shape
        room = np.where(is_spread, (shape - self.patch).clip(0) / 2 + OVERHANG * self.patch, shape)
        origin = np.rint(center.clip(shape / 2 - room, shape / 2 + room) - self.block / 2).astype(int)
        cut = self.stores["image"].order(scan, origin, np.eye(3))
        if not is_unlabeled:
            return MaskPatch(cut, None)
        if (pseudo := self._pseudo.get(scan)) is None:
            return MaskPatch(cut, np.full(tuple(self.block), IGNORED, np.uint8))
        return MaskPatch(cut, _block(pseudo.labels, origin - pseudo.corner, self.block))


@lru_cache(OPEN_MASKS)
def _opened(masks: CaseDataset, scan: int) -> np.ndarray:
    """Opening a cached mask takes longer than cutting a slice from it."""
    return np.asarray(masks.array(scan))


def _spots(labels: np.ndarray) -> np.ndarray:
    """Equally many voxels of each class, so that a small one is seen as often as a large one."""
    rng, spots = np.random.default_rng(0), [np.empty((0, 3), int)]
    for index, box in class_boxes(labels).items():
        if index != IGNORED:
            picks = rng.choice(np.flatnonzero(labels[box] == index), SPOTS_PER_CLASS)
            spots.append(np.transpose(np.unravel_index(picks, labels[box].shape)) + [side.start for side in box])
    return np.concatenate(spots)


def _block(labels: np.ndarray, origin: np.ndarray, shape: np.ndarray) -> np.ndarray:
    """Outside the mask is background."""
    block = np.zeros(shape, np.uint8)
    start, stop = (np.minimum(np.maximum(corner, 0), labels.shape) for corner in (origin, origin + shape))
    if (stop > start).all():
        block[*map(slice, start - origin, stop - origin)] = labels[*map(slice, start, stop)]
    return block


def collate_masked(items: Sequence[dict[str, Any]]) -> dict[str, Any]:
    images = [item["image"] for item in items]
    return {
        "image": images if isinstance(images[0], Cut) else torch.stack(images),
        "label": torch.stack([item["label"] for item in items]),
    }
