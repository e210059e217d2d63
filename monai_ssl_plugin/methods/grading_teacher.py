"""Labels for unlabeled patients, from all the modalities that they have."""

import numpy as np
import torch
from torch import nn

from monai_ssl_plugin.methods.grading_batch import GradingBatch, path_grader

MATCHING_ROUNDS = 3


class GradingTeacher:
    """A ``GradingStep``'s teacher. Each of the student's paths learns its answer, so each modality teaches the other.

    Args:
        network: the student's weight average.
        truth: the labeled patients' ``(cases, classes)`` booleans. A batch's answers are scaled toward their shares.
        class_weights: those of the network's loss, whose pull on the probabilities is undone.
        temperature: below 1, answers are sharpened.
    """

    def __init__(
        self,
        network: nn.Module,
        truth: np.ndarray,
        class_weights: torch.Tensor,
        temperature: float = 0.5,
        amp: bool = False,
    ) -> None:
        self.network, self.class_weights = network, class_weights
        self.class_shares = torch.tensor(truth.mean(0)).to(class_weights)
        self.temperature, self.amp, self.rounds = temperature, amp, MATCHING_ROUNDS

    @torch.no_grad()
    def __call__(self, patients: torch.Tensor, batch: GradingBatch) -> torch.Tensor:
        with torch.autocast(patients.device.type, torch.bfloat16, enabled=self.amp):
            logits = self._logits(patients, batch)
        guesses = ((logits - self.class_weights.log()) / self.temperature).softmax(1)
        for _ in range(self.rounds):
            guesses = guesses * self.class_shares / guesses.mean(0).clamp(min=1e-8)
            guesses = guesses / guesses.sum(1, keepdim=True)
        return guesses

    def _logits(self, patients: torch.Tensor, batch: GradingBatch) -> torch.Tensor:
        """A complete patient gets the mean of both modalities together and of each alone."""
        grade, complete = path_grader(self.network, patients, batch), batch.rows(0, 1)
        logits = grade(batch.rows(), batch.shown).float()
        if count := batch.counts[1]:
            for alone in torch.eye(2, dtype=torch.bool, device=patients.device):
                logits[complete] += grade(complete, alone.expand(count, 2)).float()
            logits[complete] /= 3
        return logits
