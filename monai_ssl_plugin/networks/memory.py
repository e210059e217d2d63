"""MGIML's memory-driven completion of a missing modality (MH-Complete)."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import nn

from monai_ssl_plugin import distributed
from monai_ssl_plugin.losses.memory import cmb_loss, fmc_loss, one_hot

WINDOW = 7
# At a fine-tuning's learning rate, a gate could not open within a run.
GATE_SPEED = 10.0


class ClassMemory(nn.Module):
    """Typical tokens of one modality, ``items`` for each class. A buffer: saved with the model, and never optimized.

    Args:
        momentum: the share of an item that an update keeps.
        temperature: of the softmax over cosine similarities.
        learned_keys: tokens and items are compared after a linear layer, which starts as the identity.
    """

    items: torch.Tensor

    def __init__(
        self,
        channels: int,
        classes: int,
        items: int = 512,
        momentum: float = 0.99,
        temperature: float = 0.1,
        learned_keys: bool = False,
    ) -> None:
        super().__init__()
        self.momentum, self.temperature = momentum, temperature
        self.register_buffer("items", torch.zeros(classes, items, channels))
        self.keys: nn.Module = nn.Identity()
        if learned_keys:
            self.keys = nn.Linear(channels, channels, bias=False)
            nn.init.eye_(self.keys.weight)

    def similarity(self, tokens: torch.Tensor) -> torch.Tensor:
        """Cosines of ``(batch, tokens, channels)`` with all items: ``(batch, tokens, classes * items)``."""
        return (F.normalize(self.keys(tokens), dim=-1) @ F.normalize(self.keys(self._table()), dim=-1).t()).float()

    def attention(self, similarity: torch.Tensor) -> torch.Tensor:
        return (similarity / self.temperature).softmax(-1)

    def forward(self, attention: torch.Tensor) -> torch.Tensor:
        """The read-out, over all classes."""
        return attention @ self._table()

    def _table(self) -> torch.Tensor:
        """A copy, since ``update`` may change the items before the backward pass."""
        return self.items.flatten(0, 1).clone()

    @torch.no_grad()
    def update(self, tokens: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        """In training, move items toward the tokens that match them best, in each case's own class.

        Empty items take tokens as they are. With random items, the first to move would match every later token.
        Returns the count of tokens that each item got. Under DDP every rank must call it.
        """
        classes, size, channels = self.items.shape
        if not self.training:
            return self.items.new_zeros(classes, size)
        with torch.autocast(tokens.device.type, enabled=False):
            owners = labels.repeat_interleave(tokens.shape[1])
            best = (tokens.float() @ F.normalize(self.items, dim=-1)[labels].mT).argmax(-1).flatten()
            empty = ~self.items.any(-1)
            arrival = one_hot(owners, classes).cumsum(0).gather(1, owners[:, None])[:, 0] - 1
            next_empty = (~empty).sum(1)[owners] + arrival
            slots = owners * size + torch.where(next_empty < size, next_empty, best)
            rows = F.pad(tokens.float().flatten(0, 1), (0, 1), value=1)
            totals = self.items.new_zeros(classes * size, channels + 1).index_add_(0, slots, rows)
            distributed.average([totals])
            sums, counts = totals.view(classes, size, -1).split([channels, 1], dim=-1)
            rate = torch.where(empty[..., None], 1, 1 - self.momentum) * (counts > 0)
            self.items.lerp_(sums / counts.clamp(min=1e-6), rate)
        return counts[..., 0]


class MHComplete(nn.Module):
    """Stands in for a missing modality's features with a read-out of that modality's memory.

    Features are ``(batch, channels, height, width)``. ``forward`` never sees a label; ``learn`` is for training.

    Args:
        map_size: the features' height and width.
        items: per class and modality.
        guarded: spare pretrained encoders. No gradient of the memories reaches them, so CMB trains the memories' own
            keys; and a read-out passes a learned gate, which starts closed.

    Example:
        >>> complete, radiology = MHComplete(32, classes=3, map_size=4, items=8), torch.rand(2, 32, 4, 4)
        >>> tuple(torch.cat([radiology, complete(radiology, 0)], dim=1).shape)
        (2, 64, 4, 4)
    """

    def __init__(
        self,
        channels: int,
        classes: int,
        map_size: int,
        items: int = 512,
        momentum: float = 0.99,
        guarded: bool = False,
    ) -> None:
        from timm.models.swin_transformer import SwinTransformerBlock

        super().__init__()
        heads = channels // 32 if channels % 32 == 0 else 1
        self.memories: Any = nn.ModuleList(
            ClassMemory(channels, classes, items, momentum, learned_keys=guarded) for _ in range(2)
        )
        self.translators = nn.ModuleList(
            SwinTransformerBlock(channels, (map_size, map_size), heads, window_size=min(WINDOW, map_size))
            for _ in range(2)
        )
        self.classes, self.gates = classes, nn.Parameter(torch.zeros(2, channels, 1, 1)) if guarded else None
        self.gate_speed = GATE_SPEED
        self.figures: dict[str, torch.Tensor] = {}

    def forward(self, features: torch.Tensor, side: int) -> torch.Tensor:
        """The other modality's features, as those of ``side`` (0 or 1) recall them."""
        return self._gated(self.recall(features, side)[0], side)

    def _gated(self, recalled: torch.Tensor, side: int) -> torch.Tensor:
        gates = self.gates
        return recalled if gates is None else recalled * (self.gate_speed * gates[side]).to(recalled.dtype)

    def recall(self, features: torch.Tensor, side: int) -> tuple[torch.Tensor, torch.Tensor]:
        """The read-out, and the attention behind it."""
        queries = (features if self.gates is None else features.detach()).permute(0, 2, 3, 1)
        if side == 0:
            attention = self.memories[1].attention(
                self.memories[1].similarity(self.translators[0](queries).flatten(1, 2))
            )
            recalled = self.memories[1](attention)
        else:
            attention = self.memories[0].attention(
                self.memories[0].similarity(self.translators[1](queries).flatten(1, 2))
            )
            recalled = self.memories[0](attention)
        return recalled.reshape(queries.shape).permute(0, 3, 1, 2).to(features.dtype), attention

    def learn(
        self, features: Sequence[torch.Tensor], present: torch.Tensor, labels: torch.Tensor
    ) -> tuple[list[torch.Tensor], torch.Tensor, torch.Tensor]:
        """Read both memories, then update them. Returns each side's read-out, the CMB loss and the FMC loss.

        In the other order, a case would find its own features under its own label, which no new case can.

        Args:
            features: for each modality, those of the cases that have it, in batch order. There may be none.
            present: ``(batch, 2)`` booleans.
            labels: ``(batch,)`` class indices.
        """
        complete = [present[present[:, d], 1 - d] for d in range(2)]
        return self.learn_sides(features, [labels[has_it] for has_it in present.T], complete)

    def learn_sides(
        self, features: Sequence[torch.Tensor], labels: Sequence[torch.Tensor], complete: Sequence[slice | torch.Tensor]
    ) -> tuple[list[torch.Tensor], torch.Tensor, torch.Tensor]:
        """``learn``, given each modality's labels and its rows of the complete cases. Slices make no device wait."""
        tokens = [(side if self.gates is None else side.detach()).flatten(2).mT for side in features]
        recalled, own, across, cmb = list(features), {}, {}, features[0].new_zeros((), dtype=torch.float)
        for d, memory in enumerate(self.memories):
            if len(features[d]):
                similarity = memory.similarity(tokens[d])
                cmb = cmb + cmb_loss(similarity.unflatten(-1, (self.classes, -1)), labels[d])
                recalled[d], attention = self.recall(features[d], d)
                own[d], across[1 - d] = memory.attention(similarity.detach()[complete[d]]), attention[complete[d]]
        fmc = sum((fmc_loss(own[d], across[d]) for d in own if d in across), torch.zeros_like(cmb))
        counts = [memory.update(tokens[d], labels[d]) for d, memory in enumerate(self.memories)]
        self.figures = {"memory_used": (torch.stack(counts) > 0).float().mean()}
        self.figures["recall_gain"] = _recall_gain(recalled, features, complete)
        if self.gates is not None:
            self.figures["recall_gate"] = self.gate_speed * self.gates.detach().abs().mean()
        return [self._gated(side, d) for d, side in enumerate(recalled)], cmb, fmc


@torch.no_grad()
def _recall_gain(
    recalled: Sequence[torch.Tensor], features: Sequence[torch.Tensor], complete: Sequence[slice | torch.Tensor]
) -> torch.Tensor:
    """On complete cases: 1 if read-outs are the hidden features, and 0 if they are as near as the batch's mean."""
    errors = []
    for d in range(2):
        guess, hidden = recalled[d].float().mean((2, 3))[complete[d]], features[1 - d].float().mean((2, 3))
        errors.append(torch.stack([(own - hidden[complete[1 - d]]).square().sum() for own in (guess, hidden.mean(0))]))
    error, plain_error = errors[0] + errors[1]
    return (1 - error / plain_error).where(plain_error > 0, torch.nan)
