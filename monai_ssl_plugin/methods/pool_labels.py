"""From teachers' probabilities on the unlabeled cases to the labels that a student learns."""

import torch

ROUNDS = 50


def match_shares(
    guesses: torch.Tensor, shares: torch.Tensor, multi_label: bool = False, temperature: float = 1.0
) -> torch.Tensor:
    """Sharpen ``(cases, classes)`` probabilities, and scale each class until its mean is its share.

    Teachers that saw few cases of a class find too few more, and a student would inherit that.

    Example:
        >>> match_shares(torch.tensor([[0.9, 0.1], [0.9, 0.1]]), torch.tensor([0.75, 0.25]))[0]
        tensor([0.7500, 0.2500])
    """
    if multi_label:
        guesses, shares = (torch.stack([part, 1 - part], -1) for part in (guesses, shares))
    labels = (guesses.double().clamp(min=1e-9).log() / temperature).softmax(-1).clamp(min=1e-100)
    for _ in range(ROUNDS):
        labels = labels * shares / labels.mean(0).clamp(min=1e-100)
        labels = labels / labels.sum(-1, keepdim=True)
    return (labels[..., 0] if multi_label else labels).float()
