"""A grading batch, arranged on the host so that the device finds each kind of patient in a known place."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from monai.engines import PrepareBatch

from monai_ssl_plugin.cases.case import MODALITIES
from monai_ssl_plugin.data.cache import CaseDataset
from monai_ssl_plugin.data.modality_mix import cases_by_kind, kind_weights
from monai_ssl_plugin.data.sampling import evenly
from monai_ssl_plugin.losses.memory import one_hot
from monai_ssl_plugin.networks.graders import ABSENT, Grader, modality_bags, present_tiles

RADIOLOGY_ONLY, COMPLETE, PATHOLOGY_ONLY = range(3)
COUNTED_BAGS = 64


class GradingBatch(NamedTuple):
    """All about a batch but its images. The radiology-only patients come first, then the complete ones."""

    labels: torch.Tensor
    """Class indices. For an unlabeled patient, the teacher's answer."""
    weights: torch.Tensor
    shown: torch.Tensor
    """``(batch, 2)`` booleans: the modalities to use. Dropout may hide one of a patient in the complete rows."""
    counts: tuple[int, ...]
    """Of radiology-only, complete and pathology-only patients."""
    tiles: tuple[int, ...]
    """Of each modality, for every patient who has it."""
    guesses: torch.Tensor | None = None
    """With unlabeled patients, the ``(batch, classes)`` probabilities to learn: the teacher's, or the one-hot label."""

    def rows(self, *sides: int) -> slice:
        """The patients who have all of these modalities."""
        first, complete, last = self.counts
        return slice(first if 1 in sides else 0, first + complete + (0 if 0 in sides else last))

    def bags(self, patients: torch.Tensor) -> list[torch.Tensor]:
        """Views of each modality's images, with nothing absent."""
        return [bags[self.rows(side), :, : self.tiles[side]] for side, bags in enumerate(modality_bags(patients))]

    def truth(self, *sides: int) -> tuple[torch.Tensor, torch.Tensor]:
        """The targets and loss weights of a path that needs these modalities."""
        rows, weights = self.rows(*sides), self.weights
        for side in sides:
            weights = weights * self.shown[:, side]
        return (self.labels if self.guesses is None else self.guesses)[rows], weights[rows]


class GradingStep(PrepareBatch):
    """Draws a few of each patient's slices and tiles, and augments them. With a ``ModalitySampler`` no shape varies.

    Args:
        tiles: the most that a step uses of each modality. Every patient gets as many as the average one has, up to
            this. One who has fewer repeats some, augmented anew.
        modality_dropout: the chance that a complete case loses one of its modalities.
        images: the training cases of a ``ModalitySampler``. They fix the count of tiles, and each kind of patient
            weighs in the loss as it does among them. Without them, each batch stands for itself.
        teacher: gives class probabilities for ``(patients, batch)``. It sees the unlabeled patients, not augmented.
        pathology_features: pathology is sheets of features, which are not augmented.
    """

    def __init__(
        self,
        augment: Callable,
        tiles: int,
        modality_dropout: float = 0.0,
        images: CaseDataset | None = None,
        teacher: Callable[[torch.Tensor, GradingBatch], torch.Tensor] | None = None,
        pathology_features: bool = False,
    ) -> None:
        self.augment, self.tiles, self.modality_dropout = augment, tiles, modality_dropout
        self.teacher, self.pathology_features = teacher, pathology_features
        self.kind_sizes: dict[bool, list[int]] = {}
        self.fixed_tiles: list[int] = []
        if images is not None:
            self.kind_sizes = {has: list(map(len, cases_by_kind(images.cases, has))) for has in (True, False)}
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
        kinds, labeled = shown[:, 1].long() + ~shown[:, 0], batchdata.get("labeled", shown.any(1))
        weights = self._weights(kinds, labeled)
        if self.modality_dropout:
            self._drop_modalities(kinds, shown, labeled)
        order = kinds.argsort(stable=True)
        batch = GradingBatch(
            upload(batchdata["label"].argmax(1)[order]),
            upload(weights[order]),
            upload(shown[order]),
            _counts(kinds),
            tuple(self.fixed_tiles or map(self._average_count, present.sum(2).T)),
        )
        drawn = [
            upload(_draw_tiles(bags, present[:, side], order[batch.rows(side)], batch.tiles[side])).float()
            for side, bags in enumerate(modality_bags(patients))
        ]
        if not labeled.all():
            pool = (~labeled[order]).nonzero()[:, 0]
            batch = self._with_guesses(batch, _arranged(drawn, batch), upload(pool), _counts(kinds[~labeled]))
        pictures = drawn[:1] if self.pathology_features else drawn
        if sum(map(len, pictures)):
            drawn[: len(pictures)] = self.augment(torch.cat(pictures)).clamp(0, 1).split([len(p) for p in pictures])
        return _arranged(drawn, batch), batch.labels, (batch,), {}

    def _weights(self, kinds: torch.Tensor, labeled: torch.Tensor) -> torch.Tensor:
        weights = torch.ones(len(kinds))
        for has_label, sizes in self.kind_sizes.items():
            if (members := labeled == has_label).any():
                weights[members] = torch.tensor(kind_weights(sizes, int(members.sum())))[kinds[members]]
        return weights

    def _with_guesses(
        self, batch: GradingBatch, patients: torch.Tensor, pool: torch.Tensor, counts: tuple[int, ...]
    ) -> GradingBatch:
        """
        Args:
            pool, counts: the rows of the unlabeled patients, and their count of each kind.
        """
        if self.teacher is None:
            raise ValueError("unlabeled patients need a teacher")
        unlabeled = GradingBatch(batch.labels[pool], batch.weights[pool], batch.shown[pool], counts, batch.tiles)
        guessed = self.teacher(patients[pool], unlabeled)
        guesses = one_hot(batch.labels, guessed.shape[1]).to(guessed.dtype).index_copy(0, pool, guessed)
        return batch._replace(labels=guesses.argmax(1), guesses=guesses)

    def _average_count(self, sizes: torch.Tensor) -> int:
        """With the largest bag's count, one volume among a thousand pictures would multiply the cost of a step."""
        return int(sizes[sizes > 0].clamp(max=self.tiles).float().mean().nan_to_num(1) + 0.5)

    def _drop_modalities(self, kinds: torch.Tensor, shown: torch.Tensor, labeled: torch.Tensor) -> None:
        """A fixed count of labeled, complete cases become one-sided. The rest of the chance hides encoded features."""
        complete = ((kinds == COMPLETE) & labeled).nonzero()[:, 0]
        due = len(complete) * self.modality_dropout / 2
        first, second, rest = complete[torch.randperm(len(complete))].tensor_split([int(due), 2 * int(due)])
        kinds[first], kinds[second] = RADIOLOGY_ONLY, PATHOLOGY_ONLY
        shown[first, 1] = shown[second, 0] = False
        hidden = rest[torch.rand(len(rest)) * len(rest) < 2 * (due % 1)]
        shown[hidden, torch.randint(2, hidden.shape)] = False


def path_grader(
    network: Callable, patients: torch.Tensor, batch: GradingBatch
) -> Callable[[slice, torch.Tensor], torch.Tensor]:
    """From some rows of the batch, and which modalities of theirs to use, to logits. A ``Grader`` encodes only once."""
    if not isinstance(network, Grader):
        return lambda rows, shown: network(
            patients[rows].masked_fill(~shown.repeat_interleave(3, 1)[..., None, None, None], ABSENT)
        )
    features = []
    for side, encoded in enumerate(network.encode(batch.bags(patients), dense=True)):
        features.append(encoded.new_zeros(len(patients), *encoded.shape[1:]))
        features[side][batch.rows(side)] = encoded
    return lambda rows, shown: network.fuse([side[rows] for side in features], shown, dense=True)


def _counts(kinds: torch.Tensor) -> tuple[int, ...]:
    return tuple(kinds.bincount(minlength=3).tolist())


def _arranged(drawn: list[torch.Tensor], batch: GradingBatch) -> torch.Tensor:
    """The patients, from each modality's ``_draw_tiles``."""
    patients = drawn[0].new_full((sum(batch.counts), 6, max(batch.tiles), *drawn[0].shape[2:]), ABSENT)
    for bags, tiles in zip(batch.bags(patients), drawn, strict=True):
        bags.copy_(tiles.unflatten(0, (len(bags), bags.shape[2])).transpose(1, 2))
    return patients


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
