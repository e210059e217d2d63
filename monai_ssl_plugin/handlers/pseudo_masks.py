"""Between epochs, the teacher segments whole unlabeled scans, and the masks that it is surest of become labels."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from ignite.engine import Engine, Events

from monai_ssl_plugin.data.mask_patches import MaskPatches, PseudoMask
from monai_ssl_plugin.geometry.label_maps import box_of, keep_largest
from monai_ssl_plugin.geometry.top_two import WHOLE, TopTwo
from monai_ssl_plugin.inferers.evaluator import CaseEvaluator


class PseudoMasker:
    """Gives a ``MaskPatches`` its pseudo-masks, anew in each round.

    Args:
        evaluator: predicts the scans of ``patches`` with the teacher.
        classes: without the background.
        connected: groups of classes that keep only their largest part.
        warmup: the share of the run before the first round.
        rounds: how many there are. With 0, nothing is done.
        shares: of the scans that were read, how many are used in the first round and in the last.
        megavoxels: the most that one round reads. A larger pool is read in turns.
    """

    def __init__(
        self,
        patches: MaskPatches,
        evaluator: CaseEvaluator,
        classes: int,
        connected: Sequence[Sequence[int]] = (),
        warmup: float = 0.25,
        rounds: int = 4,
        shares: Sequence[float] = (0.4, 0.9),
        megavoxels: float = 20,
    ) -> None:
        self.patches, self.evaluator, self.classes, self.connected = patches, evaluator, classes, connected
        self.warmup, self.rounds, self.shares, self.budget = warmup, rounds, shares, megavoxels * 1e6
        self.chosen: dict[int, np.ndarray] = {}
        """The packed predictions that are in use."""
        self.read = 0
        """Scans, in all rounds so far."""

    def attach(self, engine: Engine) -> None:
        engine.add_event_handler(Events.EPOCH_STARTED, self)

    def __call__(self, engine: Engine) -> None:
        epoch, epochs = engine.state.epoch - 1, engine.state.max_epochs or 1
        first = max(1, int(np.ceil(round(self.warmup * epochs, 6))))
        starts = [first + (epochs - first) * k // self.rounds for k in range(self.rounds)]
        if not self.patches.pool or epoch < first or epoch not in starts:
            return
        predictions = self.evaluator.predict(self._next_scans())
        masks, trust = {}, {}
        for scan, packed in predictions.items():
            masks[scan], trust[scan] = self._judged(packed)
        share = np.interp(epoch, [first, max(starts[-1], first + 1)], self.shares)
        chosen = sorted(predictions, key=lambda scan: -trust[scan])[: max(1, round(share * len(predictions)))]
        self.chosen = {scan: predictions[scan] for scan in chosen}
        self.patches.use({scan: masks[scan] for scan in chosen})
        engine.state.metrics.update(pseudo_masks=len(chosen), pseudo_mask_trust=float(np.mean([*trust.values()])))

    def _next_scans(self) -> list[int]:
        order = np.roll(np.random.default_rng(self.patches.seed).permutation(self.patches.pool), -self.read)
        count = max(1, int((np.cumsum(self.patches.shapes[order].prod(1)) <= self.budget).sum()))
        self.read += count
        return order[:count].tolist()

    def _judged(self, packed: np.ndarray) -> tuple[PseudoMask, float]:
        """The mask, and its Dice with the teacher's own probabilities.

        That falls where the symmetries disagree, where a part was cut away, and where a class is missing.
        """
        found = TopTwo.unpack(packed)
        labels, box = keep_largest(found.best.copy(), self.connected), box_of(found.best | found.doubt)
        scores = []
        for index in range(1, self.classes + 1):
            shares, inside = found.shares(index, box), labels[box] == index
            scores.append(2 * float(shares[inside].sum()) / max(float(shares.sum() + WHOLE * inside.sum()), 1))
        return PseudoMask.of(labels), float(np.mean(scores))

    def state_dict(self) -> dict[str, Any]:
        return {"read": self.read, "chosen": {scan: torch.from_numpy(packed) for scan, packed in self.chosen.items()}}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.read, self.chosen = state["read"], {scan: packed.numpy() for scan, packed in state["chosen"].items()}
        if self.chosen:
            self.patches.use({scan: self._judged(packed)[0] for scan, packed in self.chosen.items()})
