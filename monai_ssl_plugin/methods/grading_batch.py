"""A grading batch, arranged on the host so that the device finds each kind of patient in a known place."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from monai.engines import PrepareBatch

from monai_ssl_plugin.cases.case import MODALITIES
from monai_ssl_plugin.data.cache import CaseDataset
from monai_ssl_plugin.data.modality_mix import cases_by_kind, kind_weights
from monai_ssl_plugin.data.sampling import evenly
from monai_ssl_plugin.networks.graders import ABSENT, modality_bags, present_tiles

RADIOLOGY_ONLY, COMPLETE, PATHOLOGY_ONLY = range(3)
COUNTED_BAGS = 64


class GradingBatch(NamedTuple):
    """All about a batch but its images. The radiology-only patients come first, then the complete ones."""

    labels: torch.Tensor
    """Class indices."""
    weights: torch.Tensor
    shown: torch.Tensor
    """``(batch, 2)`` booleans: the modalities to use. Dropout may hide one of a patient in the complete rows."""
    counts: tuple[int, ...]
    """Of radiology-only, complete and pathology-only patients."""
    tiles: tuple[int, ...]
    """Of each modality, for every patient who has it."""

    def rows(self, *sides: int) -> slice:
        """The patients who have all of these modalities."""
        first, complete, last = self.counts
        return slice(first if 1 in sides else 0, first + complete + (0 if 0 in sides else last))

    def bags(self, patients: torch.Tensor) -> list[torch.Tensor]:
        """Views of each modality's images, with nothing absent."""
        return [bags[self.rows(side), :, : self.tiles[side]] for side, bags in enumerate(modality_bags(patients))]

    def truth(self, *sides: int) -> tuple[torch.Tensor, torch.Tensor]:
        """The labels and loss weights of a path that needs these modalities."""
        rows, weights = self.rows(*sides), self.weights
        for side in sides:
            weights = weights * self.shown[:, side]
        return self.labels[rows], weights[rows]


class GradingStep(PrepareBatch):
    """Draws a few of each patient's slices and tiles, and augments them. With a ``ModalitySampler`` no shape varies.

    Args:
        tiles: the most that a step uses of each modality. Every patient gets as many as the average one has, up to
            this. One who has fewer repeats some, augmented anew.
        modality_dropout: the chance that a complete case loses one of its modalities.
        images: the training cases of a ``ModalitySampler``. They fix the count of tiles, and each kind of patient
            weighs in the loss as it does among them. Without them, each batch stands for itself.
    """

    def __init__(
        self, augment: Callable, tiles: int, modality_dropout: float = 0.0, images: CaseDataset | None = None
    ) -> None:
        self.augment, self.tiles, self.modality_dropout = augment, tiles, modality_dropout
        self.kind_sizes: list[int] = []
        self.fixed_tiles: list[int] = []
        if images is not None:
            self.kind_sizes = [len(members) for members in cases_by_kind(images.cases)]
            self.fixed_tiles = [self._average_count(_bag_sizes(images, side)) for side in range(2)]

    def __call__(  # type: ignore[override]
        self, batchdata: dict[str, Any], device: Any = None, non_blocking: bool = False, **kwargs: Any
    ) -> tuple:
        def upload(tensor: torch.Tensor) -> torch.Tensor:
            # CUDA copies in the background only from pinned memory.
            pinned = tensor.pin_memory() if non_blocking and torch.device(device or "cpu").type == "cuda" else tensor
            return pinned.to(device, non_blocking=non_blocking)

        patients, present = batchdata["image"], present_tiles(batchdata["image"])
        shown = present.any(2)
        kinds = shown[:, 1].long() + ~shown[:, 0]
        weights = torch.tensor(kind_weights(self.kind_sizes, len(kinds)) if self.kind_sizes else [1.0] * 3)[kinds]
        if self.modality_dropout:
            self._drop_modalities(kinds, shown)
        order = kinds.argsort(stable=True)
        batch = GradingBatch(
            upload(batchdata["label"].argmax(1)[order]),
            upload(weights[order]),
            upload(shown[order]),
            tuple(kinds.bincount(minlength=3).tolist()),
            tuple(self.fixed_tiles or map(self._average_count, present.sum(2).T)),
        )
        drawn = [
            _draw_tiles(bags, present[:, side], order[batch.rows(side)], batch.tiles[side])
            for side, bags in enumerate(modality_bags(patients))
        ]
        augmented = self.augment(upload(torch.cat(drawn)).float()).clamp(0, 1)
        patients = augmented.new_full((len(order), 6, max(batch.tiles), *augmented.shape[2:]), ABSENT)
        for bags, tiles in zip(batch.bags(patients), augmented.split([len(part) for part in drawn]), strict=True):
            bags.copy_(tiles.unflatten(0, (len(bags), bags.shape[2])).transpose(1, 2))
        return patients, batch.labels, (batch,), {}

    def _average_count(self, sizes: torch.Tensor) -> int:
        """With the largest bag's count, one volume among a thousand pictures would multiply the cost of a step."""
        return int(sizes[sizes > 0].clamp(max=self.tiles).float().mean().nan_to_num(1) + 0.5)

    def _drop_modalities(self, kinds: torch.Tensor, shown: torch.Tensor) -> None:
        """A fixed count of complete cases become one-sided. What is left of the chance hides encoded features."""
        complete = (kinds == COMPLETE).nonzero()[:, 0]
        due = len(complete) * self.modality_dropout / 2
        first, second, rest = complete[torch.randperm(len(complete))].tensor_split([int(due), 2 * int(due)])
        kinds[first], kinds[second] = RADIOLOGY_ONLY, PATHOLOGY_ONLY
        shown[first, 1] = shown[second, 0] = False
        hidden = rest[torch.rand(len(rest)) * len(rest) < 2 * (due % 1)]
        shown[hidden, torch.randint(2, hidden.shape)] = False


def _bag_sizes(images: CaseDataset, side: int) -> torch.Tensor:
    """Of some of the cases that have this modality."""
    owners = [index for index, case in enumerate(images.cases) if MODALITIES[side] in case.images]
    corners = (torch.tensor(images.array(index)[None, ..., :1, :1]) for index in evenly(owners, COUNTED_BAGS))
    return torch.tensor([int(present_tiles(corner)[0, side].sum()) for corner in corners])


def _draw_tiles(bags: torch.Tensor, present: torch.Tensor, rows: torch.Tensor, count: int) -> torch.Tensor:
    """``(rows * count, 3, height, width)``. A tile comes twice only when all of its bag have come."""
    present = present[rows]
    shuffled = (torch.rand(present.shape) + present).argsort(1, descending=True)
    chosen = shuffled.gather(1, torch.arange(count) % present.sum(1, keepdim=True))
    return bags[rows[:, None], :, chosen].flatten(0, 1)
