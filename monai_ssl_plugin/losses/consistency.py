"""Losses that ask a student to agree with its teacher on each case."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import nn


def _independent_classes(logits: torch.Tensor, multi_label: bool) -> bool:
    # A softmax over one channel is always 1.
    return multi_label or logits.shape[1] == 1


def probabilities(logits: torch.Tensor, multi_label: bool) -> torch.Tensor:
    return logits.float().sigmoid() if _independent_classes(logits, multi_label) else logits.float().softmax(1)


class PredictionConsistencyLoss(nn.Module):
    """The mean squared difference of two networks' probabilities. No gradient reaches the teacher.

    Takes ``(batch, classes, ...)`` logits, so it serves segmentation too.

    Args:
        class_weights: a factor for each class.
        multi_label: use a sigmoid for each class, not a softmax over them.

    Example:
        >>> PredictionConsistencyLoss()(torch.tensor([[0.0, 0.0]]), torch.tensor([[99.0, 0.0]]))
        tensor(0.2500)
    """

    class_weights: torch.Tensor | None

    def __init__(self, class_weights: torch.Tensor | list[float] | None = None, multi_label: bool = False) -> None:
        super().__init__()
        self.register_buffer("class_weights", None if class_weights is None else torch.as_tensor(class_weights).float())
        self.multi_label = multi_label

    def forward(self, student_logits: torch.Tensor, teacher_logits: torch.Tensor) -> torch.Tensor:
        if student_logits.shape != teacher_logits.shape:
            raise ValueError(
                f"the student gave {tuple(student_logits.shape)}, the teacher {tuple(teacher_logits.shape)}"
            )
        guess = probabilities(teacher_logits.detach(), self.multi_label)
        squares = (probabilities(student_logits, self.multi_label) - guess) ** 2
        if self.class_weights is not None:
            squares = squares.movedim(1, -1) * self.class_weights.to(squares.device)
        return squares.mean()


class PseudoLabelLoss(nn.Module):
    """FixMatch's cross-entropy against the teacher's confident answers, averaged over all cases.

    Args:
        threshold: the probability that an answer needs.
        multi_label: judge each class on its own, as present or absent.
        soft: learn the teacher's probabilities, not only its answer. With threshold 0 this is distillation.
        class_weights: a case weighs as the classes that the teacher expects do, so common classes don't fill the loss.
    """

    class_weights: torch.Tensor | None

    def __init__(
        self,
        threshold: float = 0.8,
        multi_label: bool = False,
        soft: bool = False,
        class_weights: torch.Tensor | None = None,
    ) -> None:
        super().__init__()
        self.register_buffer("class_weights", class_weights, persistent=False)
        self.threshold, self.multi_label, self.soft = threshold, multi_label, soft
        self.figures: dict[str, torch.Tensor] = {}

    def forward(self, student_logits: torch.Tensor, teacher_logits: torch.Tensor) -> torch.Tensor:
        guess = probabilities(teacher_logits.detach(), self.multi_label)
        independent = _independent_classes(guess, self.multi_label)
        if independent:
            confidence, answers = torch.maximum(guess, 1 - guess), guess.round()
            cross_entropy: Callable = F.binary_cross_entropy_with_logits
        else:
            (confidence, answers), cross_entropy = guess.max(1), F.cross_entropy
        losses = cross_entropy(student_logits.float(), guess if self.soft else answers, reduction="none")
        if self.class_weights is not None:
            weighted = (guess.movedim(1, -1) * self.class_weights.to(guess.device)).movedim(-1, 1)
            losses = losses * (weighted + 1 - guess if independent else weighted.sum(1))
        confident = (confidence >= self.threshold).float()
        self.figures = {"confident_share": confident.mean()}
        return (losses * confident).mean()
