"""Losses that ask a student to agree with its teacher on each case."""

import torch
import torch.nn.functional as F
from torch import nn

ALIGNMENT_RATE = 0.05


def probabilities(logits: torch.Tensor, multi_label: bool) -> torch.Tensor:
    return logits.float().sigmoid() if multi_label else logits.float().softmax(1)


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
        # A softmax over one channel is always 1.
        sigmoid = self.multi_label or student_logits.shape[1] == 1
        squares = (probabilities(student_logits, sigmoid) - probabilities(teacher_logits.detach(), sigmoid)) ** 2
        if self.class_weights is not None:
            squares = squares.movedim(1, -1) * self.class_weights.to(squares.device)
        return squares.mean()


class PseudoLabelLoss(nn.Module):
    """Cross-entropy against the teacher's confident answers, averaged over all cases. By default it is FixMatch's.

    Args:
        threshold: the probability that an answer needs.
        class_weights: a factor for each class of a single-label answer.
        multi_label: judge each class on its own, as present or absent.
        temperature: sharpens the answers. 0 gives hard labels, and 1 leaves the teacher's probabilities.
        prior: if given, single-label answers are scaled so that their running mean is this distribution.
    """

    class_weights: torch.Tensor | None
    prior: torch.Tensor | None
    running_mean: torch.Tensor | None

    def __init__(
        self,
        threshold: float = 0.9,
        class_weights: torch.Tensor | None = None,
        multi_label: bool = False,
        temperature: float = 0.0,
        prior: torch.Tensor | None = None,
    ) -> None:
        super().__init__()
        self.register_buffer("class_weights", class_weights)
        self.register_buffer("prior", prior)
        self.register_buffer("running_mean", None if prior is None else prior.clone())
        self.threshold, self.multi_label, self.temperature = threshold, multi_label, max(temperature, 1e-4)
        self.figures: dict[str, torch.Tensor] = {}

    def forward(self, student_logits: torch.Tensor, teacher_logits: torch.Tensor) -> torch.Tensor:
        logits = teacher_logits.detach().float()
        if self.prior is not None and self.running_mean is not None and not self.multi_label:
            self.running_mean.lerp_(logits.softmax(1).mean(0), ALIGNMENT_RATE)
            logits = logits + (self.prior / self.running_mean).log()
        guess, answers = (probabilities(logits / t, self.multi_label) for t in (1, self.temperature))
        if self.multi_label:
            confidence = torch.maximum(guess, 1 - guess)
            losses = F.binary_cross_entropy_with_logits(student_logits.float(), answers, reduction="none")
        else:
            confidence = guess.amax(1)
            losses = F.cross_entropy(student_logits.float(), answers, self.class_weights, reduction="none")
        confident = (confidence >= self.threshold).float()
        self.figures = {"confident_share": confident.mean()}
        return (losses * confident).mean()
