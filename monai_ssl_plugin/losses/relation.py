"""STSC's losses on how the cases of a batch relate to each other."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import nn


def relation_matrix(features: torch.Tensor) -> torch.Tensor:
    """R: the Gram matrix of the flattened features, each row divided by its L2 norm."""
    # A Gram matrix overflows in half precision.
    with torch.autocast(features.device.type, enabled=False):
        flat = features.flatten(1).float()
        return F.normalize(flat @ flat.T, dim=1)


def pooled_features(features: torch.Tensor) -> torch.Tensor:
    """A vector for each case that doesn't depend on where things lie: a map's mean, or a ViT's first token."""
    if features.ndim == 3:
        return F.layer_norm(features[:, 0].float(), features.shape[-1:])
    return channels_first(features).float().flatten(2).mean(2) if features.ndim > 3 else features


def channels_first(maps: torch.Tensor) -> torch.Tensor:
    """Swin keeps the channels of its square maps last."""
    return maps.movedim(-1, 1) if maps.ndim == 4 and maps.shape[1] == maps.shape[2] != maps.shape[3] else maps


class RelationConsistencyLoss(nn.Module):
    """The spatial term: the squared difference of the two relation matrices, summed and divided by the batch size.

    Takes ``(batch, ...)`` features. No gradient reaches the teacher.

    Example:
        >>> features = torch.rand(4, 8, 2, 2)
        >>> RelationConsistencyLoss()(features, 2 * features)
        tensor(0.)
    """

    def forward(self, student_features: torch.Tensor, teacher_features: torch.Tensor) -> torch.Tensor:
        if len(student_features) != len(teacher_features):
            raise ValueError(f"got {len(student_features)} student cases and {len(teacher_features)} teacher cases")
        difference = relation_matrix(student_features) - relation_matrix(teacher_features.detach())
        return difference.square().sum() / len(difference)


class TemporalConsistencyLoss(nn.Module):
    """The temporal term: the change of R, since the last call, inside each stable sub-structure.

    Only cases that were in the last batch too take part, so use a ``TwoStreamSampler`` with ``carry``. Among them, a
    pair is an edge if its relation reaches the ``quantile`` of their relations, both then and now. A stable
    sub-structure is a connected set of two or more cases. The loss is the mean, over these, of the mean squared
    change between their members. Only the last batch's R is kept.

    Args:
        per_row: multiply by the batch size. That is the spatial term's scale: a sum over a row of R.

    After a call, ``figures`` has the counts of ``edges`` and ``substructures``.
    """

    def __init__(self, quantile: float = 0.75, per_row: bool = False) -> None:
        super().__init__()
        self.quantile, self.per_row = quantile, per_row
        self.figures: dict[str, torch.Tensor] = {}
        self._last: tuple[torch.Tensor, torch.Tensor] | None = None

    def forward(self, features: torch.Tensor, case_ids: torch.Tensor) -> torch.Tensor:
        """
        Args:
            features: ``(batch, ...)``.
            case_ids: ``(batch,)`` integers, such as the cases' indices in the data set.
        """
        now, ids = relation_matrix(features), case_ids.to(features.device)
        first_call = (now.new_zeros(1, 1), ids.new_full((1,), torch.iinfo(ids.dtype).min))
        last_relation, last_ids = (part.to(now.device, non_blocking=True) for part in self._last or first_call)
        self._last = now.detach(), ids.clone()

        was_there, position = (ids[:, None] == last_ids).max(1)
        carried = was_there & ~(ids[:, None] == ids).tril(-1).any(1)
        before = last_relation[position][:, position]
        pairs = (carried[:, None] & carried).fill_diagonal_(False)
        edges = self._edges(now.detach(), pairs) & self._edges(before, pairs)
        together = _connected(edges).fill_diagonal_(False)
        # Each member of a set of n has n - 1 partners, and stands for 1 / n of the set.
        partners = together.sum(1)
        share = (partners > 0) / (partners + 1)
        change = ((now - before).square() * together).sum(1) / partners.clamp(min=1)
        self.figures = {"edges": edges.sum() // 2, "substructures": share.sum().round()}
        mean = (change * share).sum() / self.figures["substructures"].clamp(min=1)
        return mean * len(now) if self.per_row else mean

    def _edges(self, relation: torch.Tensor, pairs: torch.Tensor) -> torch.Tensor:
        mutual = (relation + relation.T) / 2
        threshold = mutual.masked_fill(~pairs.triu(), torch.nan).nanquantile(self.quantile, interpolation="lower")
        return pairs & (mutual >= threshold)

    def get_extra_state(self) -> Any:
        return self._last and tuple(part.cpu() for part in self._last)

    def set_extra_state(self, state: Any) -> None:
        self._last = state


def _connected(edges: torch.Tensor) -> torch.Tensor:
    """Which pairs a path joins. Each squaring doubles the length of the paths, with no wait for the device."""
    reach = edges | torch.eye(len(edges), dtype=torch.bool, device=edges.device)
    for _ in range((len(edges) - 1).bit_length()):
        reach = reach.float() @ reach.float() > 0
    return reach
