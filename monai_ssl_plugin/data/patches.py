"""Where training patches are cut, and what their boxes are."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from torch.nn.utils.rnn import pad_sequence

from monai_ssl_plugin.cases.case import Case
from monai_ssl_plugin.data.cache import CaseDataset
from monai_ssl_plugin.data.drawn import DrawnPatches
from monai_ssl_plugin.data.outlines import Outlines, read_outlines
from monai_ssl_plugin.data.scan_store import Cut, ScanStore
from monai_ssl_plugin.data.turns import Turns
from monai_ssl_plugin.formats.grid import Grid, turned_sizes
from monai_ssl_plugin.formats.marks import Marks
from monai_ssl_plugin.geometry.anchors import IGNORED, PADDING
from monai_ssl_plugin.geometry.boxes import centers_and_sizes, corner_boxes
from monai_ssl_plugin.geometry.symmetry import allowed_symmetries

ON_LESION, ON_FALSE_ALARM = 0.5, 0.35
# Degrees about each axis: where the anatomy must stay upright, and where a long lesion's turned box is only guessed.
TILT, UNKNOWN_SHAPE_TILT = 20, 8


class PatchPlan(Protocol):
    classes: list[str]
    patch_size: int
    symmetries: list[int] | None
    round_lesions: bool

    def grid(self, case: Case) -> Grid: ...

    def boxes(self, case: Case, marks: Marks) -> np.ndarray: ...


@dataclass
class Stream:
    """Where the patches of one kind of scan are cut. A spot is a row ``(scan, x, y, z)``."""

    scans: list[int] = field(default_factory=list)
    lesions: np.ndarray = field(default_factory=lambda: np.empty((0, 4)))
    false_alarms: np.ndarray = field(default_factory=lambda: np.empty((0, 4)))

    def draw(self, rng: np.random.Generator) -> tuple[int, np.ndarray | None]:
        """A scan, and the point that the patch must hold, if any. Every lesion is as likely as any other."""
        kind = rng.random()
        spots = self.lesions if kind < ON_LESION else self.false_alarms if kind < ON_LESION + ON_FALSE_ALARM else ()
        if len(spots):
            spot = spots[rng.integers(len(spots))]
            return int(spot[0]), spot[1:]
        return self.scans[rng.integers(len(self.scans))], None


class Patch(NamedTuple):
    """All of a patch but its voxels."""

    cut: Cut
    boxes: np.ndarray
    labels: np.ndarray
    annotated: bool


class LesionPatches(DrawnPatches):
    """An epoch of patches, in batch order. A patch depends only on the seed, rank, step and the streams.

    Args:
        scans: the labeled and unlabeled training scans.
        batch_size: patches per step.
        unlabeled_per_batch: how many of them, the last ones, are unlabeled, from ``first_unlabeled_step`` on.
        zoom: the largest factor by which a patch is enlarged or shrunk. Anatomy, which is not round and keeps to its
            side, varies less in size than lesions do, and gets the square root.
        rotate: turn resampled patches as freely as the plan and the labels allow, and not only by cube symmetries.
        resampled: the share of patches that are turned and zoomed. The others are crops under a cube symmetry: a
            network that never saw a scan's border parallel to its axes finds lesions along it.
    """

    def __init__(
        self,
        scans: CaseDataset,
        plan: PatchPlan,
        steps_per_epoch: int,
        batch_size: int,
        unlabeled_per_batch: int = 0,
        first_unlabeled_step: int = 0,
        zoom: float = 1.5,
        rotate: bool = True,
        seed: int = 0,
        resampled: float = 0.7,
    ) -> None:
        super().__init__(steps_per_epoch, batch_size, seed)
        self.scans, self.plan, self.zoom, self.rotate = scans, plan, zoom, rotate
        self.unlabeled_per_batch, self.first_unlabeled_step = unlabeled_per_batch, first_unlabeled_step
        self.resampled, self.shapes = resampled, [plan.grid(case).shape for case in scans.cases]
        self.stores = {"image": ScanStore(scans.array, len(scans), [plan.patch_size] * 3)}
        self.annotations: dict[int, tuple[np.ndarray, np.ndarray]] = {}
        """Each scan's boxes and their labels: a class or ``IGNORED``. Pseudo-labels are put here too."""
        self.turns = Turns(allowed_symmetries(3, plan.symmetries))
        if self.turns.is_sided and not plan.round_lesions:
            self.zoom = zoom**0.5
        self.outlines: dict[int, Outlines] = {}
        for index, case in enumerate(scans.cases):
            if case.labeled:
                labels = [plan.classes.index(name) for name in case.lesions.labels] + [IGNORED] * len(case.excluded)
                boxes = np.concatenate([plan.boxes(case, case.lesions), plan.boxes(case, case.excluded)])
                self.annotations[index] = boxes, np.array(labels, int)
                if rotate and (outlines := read_outlines(case, plan.grid(case))):
                    self.outlines[index] = outlines
        lesions = [spots(i, boxes[labels >= 0]) for i, (boxes, labels) in self.annotations.items()]
        sides = np.concatenate([centers_and_sizes(b[labels >= 0])[1] for b, labels in self.annotations.values()])
        self.inset = float(
            np.clip(np.median(sides) / 2 if len(sides) else 0, plan.patch_size / 16, plan.patch_size / 3)
        )
        """How far inside its patch a spot lies at least. A lesion that is cut off doesn't show its box."""
        self.labeled = Stream(list(self.annotations), np.concatenate(lesions))
        self.unlabeled = Stream([index for index, case in enumerate(scans.cases) if not case.labeled])

    def __getitem__(self, index: int | Patch) -> dict[str, Any]:
        """A drawn patch's ``image`` is only read, and left for ``epoch_loader`` to cut on its device."""
        patch, store = index if isinstance(index, Patch) else self.draw(index), self.stores["image"]
        cut = store.read(patch.cut)
        return {
            "image": cut if patch is index else store.cut([cut], torch.device("cpu"))[0],
            "box": torch.from_numpy(patch.boxes).float(),
            "label": torch.from_numpy(patch.labels),
            "annotated": patch.annotated,
        }

    def draw(self, index: int) -> Patch:
        step, slot, rng = self._place(index)
        is_late_slot = step >= self.first_unlabeled_step and slot >= self.batch_size - self.unlabeled_per_batch
        scan, point = (self.unlabeled if is_late_slot and self.unlabeled.scans else self.labeled).draw(rng)
        size = self.plan.patch_size
        is_crop = rng.random() >= self.resampled
        to_scan = self._linear_map(rng, scan, is_crop)
        if point is None:
            point = rng.uniform(0, self.shapes[scan])
        origin = point - to_scan @ rng.uniform(self.inset, size - self.inset, 3)
        origin = origin.round() if is_crop else origin

        boxes, labels = self.annotations.get(scan, (np.empty((0, 6)), np.empty(0, int)))
        centers, sizes = centers_and_sizes(boxes)
        to_patch = np.linalg.inv(to_scan)
        boxes = corner_boxes((centers - origin) @ to_patch.T, turned_sizes(sizes, to_patch))
        if outlines := self.outlines.get(scan):
            # No turned lesion reaches further from its ellipsoid's box than that box is long.
            reach = (boxes[:, 3:] - boxes[:, :3]).max(1, keepdims=True)
            near = np.flatnonzero((labels >= 0) & ((boxes[:, 3:] > -reach) & (boxes[:, :3] < size + reach)).all(1))
            boxes[near] = outlines.boxes(near, origin, to_patch)
        touching = ((boxes[:, 3:] > 0) & (boxes[:, :3] < size)).all(1)
        cut = self.stores["image"].order(scan, origin, to_scan)
        return Patch(cut, boxes[touching], labels[touching], scan in self.annotations)

    def _linear_map(self, rng: np.random.Generator, scan: int, is_crop: bool) -> np.ndarray:
        """From steps in the patch to steps in the scan."""
        # The boxes of an ignored region cover it only if upright.
        if is_crop or not self.rotate or self.scans.cases[scan].excluded.region is not None:
            turn = self.turns.upright(rng)
        elif self.plan.round_lesions or scan in self.outlines:
            turn = self.turns.free(rng, TILT)
        else:
            turn = self.turns.tilted(rng, UNKNOWN_SHAPE_TILT)
        zoom = 1 if is_crop else self.zoom
        return turn * zoom ** rng.uniform(-1, 1) * (zoom**0.3) ** rng.uniform(-1, 1, 3)


def spots(scan: int, boxes: np.ndarray) -> np.ndarray:
    return np.c_[np.full(len(boxes), scan), centers_and_sizes(boxes[:, :6])[0]]


def collate_patches(items: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """Stack patches and pad their boxes. ``annotated`` counts the leading patches whose boxes are known."""
    images = [item["image"] for item in items]
    return {
        "image": images if isinstance(images[0], Cut) else torch.stack(images),
        "box": pad_sequence([item["box"] for item in items], batch_first=True),
        "label": pad_sequence([item["label"] for item in items], batch_first=True, padding_value=PADDING),
        "annotated": sum(item["annotated"] for item in items),
    }
