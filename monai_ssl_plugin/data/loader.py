"""The loader that a trainer runs through once per epoch."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch.utils.data import DataLoader


def epoch_loader(
    dataset: Any,
    batch_sampler: Iterable[list] | None = None,
    collate_fn: Callable | None = None,
    num_workers: int = 0,
    device: torch.device | str | None = None,
    **dataloader_keys: Any,
) -> DataLoader:
    """A ``DataLoader`` whose workers start once, and whose batches don't depend on their number.

    A worker keeps the data set as it was at its start, so all that changes between epochs must come through the
    sampler, which runs in the main process.

    Args:
        batch_sampler: by default the data set's own ``batch_sampler``, if it has one, as ``LesionPatches`` does.
        device: where the batches are going. For an accelerator their memory is pinned.
        dataloader_keys: further arguments of ``DataLoader``.
    """
    defaults: dict[str, Any] = {
        "persistent_workers": num_workers > 0,
        # Without one, a loader draws from training's random state whenever it starts its workers.
        "generator": torch.Generator().manual_seed(torch.initial_seed()),
        "pin_memory": torch.device(device or "cpu").type in ("cuda", "xpu"),
    }
    return DataLoader(
        dataset,
        batch_sampler=getattr(dataset, "batch_sampler", None) if batch_sampler is None else batch_sampler,
        collate_fn=collate_fn,
        num_workers=num_workers,
        **defaults | dataloader_keys,
    )
