"""Between epochs, the teacher reads whole training scans, and tells the patch data set where to look."""

from math import prod
from typing import Any

import numpy as np
import torch
from ignite.engine import Engine, Events

from monai_ssl_plugin.data.patches import LesionPatches, Stream, spots
from monai_ssl_plugin.geometry.anchors import IGNORED
from monai_ssl_plugin.geometry.boxes import centers_and_sizes
from monai_ssl_plugin.inferers.evaluator import CaseEvaluator
from monai_ssl_plugin.progress import log

FALSE_ALARMS_PER_SCAN = 8
SUSPICIOUS_RATIO = 10
# A pool in which the first reading finds less than this share of the labeled scans' rate is taken as nearly healthy.
HEALTHY_SHARE = 0.25
LABELED_SHARE_OF_BUDGET = 0.1


class Scout:
    """Finds hard negatives in labeled scans, and candidates or pseudo-labels in unlabeled ones.

    Args:
        evaluator: predicts the scans of ``patches`` with the teacher.
        unlabeled: ``"random"`` leaves unlabeled patches where they fall; ``"candidates"`` places them on the best
            detections; ``"pseudo_labels"`` also makes those the scans' lesions.
        rounds: how often the unlabeled scans are read in the run.
        megavoxels: the most that one round reads. A larger pool is read in turns.
        lesion_factor: the most pseudo-labels of a class, as a multiple of the count that the labeled scans predict.
        floor: the score that a pseudo-label needs besides, so that a healthy pool gets few.
        doubt_factor: down to this multiple, the detections that come next are ignored.
    """

    def __init__(
        self,
        patches: LesionPatches,
        evaluator: CaseEvaluator,
        hard_negatives: bool = True,
        unlabeled: str = "candidates",
        rounds: int = 2,
        megavoxels: float = 250,
        *,
        lesion_factor: float = 1.4,
        floor: float = 0.5,
        doubt_factor: float = 5,
    ) -> None:
        self.patches, self.evaluator, self.hard_negatives, self.mode = patches, evaluator, hard_negatives, unlabeled
        self.rounds, self.budget, self.floor, self.pool = rounds, megavoxels * 1e6, floor, patches.unlabeled.scans
        self.lesion_factor, self.doubt_factor = lesion_factor, doubt_factor
        self.voxels = [prod(patches.plan.grid(case).shape) for case in patches.scans.cases]
        self.labeled_rates = self._rates([patches.annotations[scan][1] for scan in patches.labeled.scans])
        self.first_rates: np.ndarray | None = None
        """What the first reading of the pool guessed. Later teachers have learned from it, and confirm its mistakes."""
        self.found: dict[int, np.ndarray] = {}
        """Each scan's latest detections, with the scan read longest ago first."""
        self._revise()

    def attach(self, engine: Engine) -> None:
        engine.add_event_handler(Events.EPOCH_STARTED, self)

    def __call__(self, engine: Engine) -> None:
        epoch, epochs = engine.state.epoch - 1, engine.state.max_epochs or 1
        if epoch == 0:
            return
        if self.hard_negatives:
            self._read(self.patches.labeled.scans, self.budget * LABELED_SHARE_OF_BUDGET)
        first = max(1, -(-self.patches.first_unlabeled_step // self.patches.steps_per_epoch))
        is_round = self.pool and epoch in {first + (epochs - first) * k // self.rounds for k in range(self.rounds)}
        if is_round:
            self._read(self.pool, self.budget)
            self.first_rates = self._guessed_rates() if self.first_rates is None else self.first_rates
        self._revise()
        if is_round:
            self._report(engine)

    def _read(self, scans: list[int], budget: float) -> None:
        age = {scan: position for position, scan in enumerate(self.found)}
        queue = sorted(
            np.random.default_rng(self.patches.seed).permutation(scans).tolist(), key=lambda s: age.get(s, -1)
        )
        count = max(1, int((np.cumsum([self.voxels[scan] for scan in queue]) <= budget).sum()))
        for scan, rows in self.evaluator.predict(queue[:count]).items():
            self.found.pop(scan, None)
            self.found[scan] = rows

    def _rates(self, labels: list[np.ndarray]) -> np.ndarray:
        """Lesions of each class per scan, from each scan's labels."""
        return (np.concatenate(labels)[:, None] == np.arange(len(self.patches.plan.classes))).sum(0) / len(labels)

    def _guessed_rates(self) -> np.ndarray:
        found = [self.found[scan] for scan in self.pool if scan in self.found]
        return self._rates([rows[rows[:, 6] >= self.floor, 7] for rows in found])

    def _report(self, engine: Engine) -> None:
        guessed, labeled = float(self._guessed_rates().sum()), float(self.labeled_rates.sum())
        engine.state.metrics.update(guessed_lesions_per_scan=guessed, labeled_lesions_per_scan=labeled)
        if self.mode == "pseudo_labels":
            stream = self.patches.unlabeled
            engine.state.metrics["pseudo_labels_per_scan"] = len(stream.lesions) / len(stream.scans)
        if not labeled / SUSPICIOUS_RATIO < guessed < labeled * SUSPICIOUS_RATIO:
            log.warning(
                f"The teacher guesses {guessed:.2f} lesions per unlabeled scan that score {self.floor:g} or more; "
                f"labeled ones have {labeled:.2f}."
            )

    def _revise(self) -> None:
        patches, alarms = self.patches, [np.empty((0, 4))]
        for scan in patches.labeled.scans:
            if scan in self.found:
                alarms.append(
                    spots(scan, _apart(self.found[scan], patches.annotations[scan][0])[:FALSE_ALARMS_PER_SCAN])
                )
        patches.labeled.false_alarms = np.concatenate(alarms)
        read = [scan for scan in self.pool if scan in self.found]
        if self.mode == "pseudo_labels":
            patches.unlabeled = self._pseudo_labeled(read) if read else Stream()
        elif self.mode == "candidates" and read:
            sure, _ = self._thresholds(read)
            candidates = [spots(scan, self.found[scan][_reaches(self.found[scan], sure)]) for scan in read]
            patches.unlabeled = Stream(self.pool, np.concatenate(candidates))

    def _thresholds(self, read: list[int]) -> tuple[np.ndarray, np.ndarray]:
        """For each class, the scores of the last detection taken as a lesion, and of the last that might be one."""
        rates, rows = self.labeled_rates, np.concatenate([self.found[scan] for scan in read])
        # Many labeled lesions give a rate that needs less room: two standard errors of their count.
        counts = (rates * len(self.patches.labeled.scans)).clip(min=1)
        most = rates * np.minimum(self.lesion_factor, 1 + 2 / np.sqrt(counts))
        if self.first_rates is not None:
            most = np.where(self.first_rates < HEALTHY_SHARE * rates, self.first_rates, most)
        ranks = np.ceil((np.c_[most, rates * self.doubt_factor] * len(read)).round(6)).astype(int)
        ladders = [np.r_[np.inf, -np.sort(-rows[rows[:, 7] == label, 6]), 0] for label in range(len(rates))]
        sure, doubtful = np.array([scores.take(own, mode="clip") for scores, own in zip(ladders, ranks, strict=True)]).T
        return sure.clip(min=self.floor), np.minimum(doubtful, sure).clip(max=self.floor or 1)

    def _pseudo_labeled(self, read: list[int]) -> Stream:
        """A missed lesion must not become a hard negative, so the detections next in rank are ignored."""
        sure, doubtful = self._thresholds(read)
        lesions, alarms = [], []
        for scan in read:
            rows = self.found[scan]
            kept = rows[_reaches(rows, doubtful)]
            labels = np.where(_reaches(kept, sure), kept[:, 7], IGNORED).astype(int)
            self.patches.annotations[scan] = kept[:, :6], labels
            lesions.append(spots(scan, kept[labels >= 0]))
            alarms.append(spots(scan, _apart(rows, kept[:, :6])[: FALSE_ALARMS_PER_SCAN // 2]))
        return Stream(read, np.concatenate(lesions), np.concatenate(alarms))

    def state_dict(self) -> dict[str, Any]:
        found = {scan: torch.from_numpy(rows) for scan, rows in self.found.items()}
        return {"found": found} | ({} if self.first_rates is None else {"first_rates": self.first_rates.tolist()})

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.found = {scan: rows.numpy() for scan, rows in state["found"].items()}
        self.first_rates = np.array(state["first_rates"]) if "first_rates" in state else None
        self._revise()


def _reaches(rows: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    return rows[:, 6] >= thresholds.take(rows[:, 7].astype(int), mode="clip")


def _apart(rows: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    """The detections whose centers are in none of the boxes."""
    centers = centers_and_sizes(rows[:, :6])[0][:, None]
    is_within = (centers >= boxes[:, :3]) & (centers <= boxes[:, 3:])
    return rows[~is_within.all(-1).any(1)]
