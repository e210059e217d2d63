"""The loader that a trainer runs through once per epoch."""

import multiprocessing
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import torch
from torch.utils.data import DataLoader

from monai_ssl_plugin.data.scan_store import ScanStore

WITH_OWN_MEMORY = ("cuda", "xpu")
# Room for kept scans: a share of an accelerator's free memory, or so many bytes of the host's.
KEPT_SHARE, KEPT_ON_HOST = 0.25, 256 * 2**20


def epoch_loader(
    dataset: Any,
    batch_sampler: Iterable[list] | None = None,
    collate_fn: Callable | None = None,
    num_workers: int = 0,
    device: torch.device | str | None = None,
    **dataloader_keys: Any,
) -> DataLoader:
    """A ``DataLoader`` whose workers start once, and whose batches don't depend on their number.

    A worker keeps the data set as it was at its start, so all that changes between epochs must come through the batch
    sampler, which runs in the main process. With none at all, workers start anew each epoch.

    Args:
        batch_sampler: leave it out for a data set of patches, such as ``LesionPatches``. That has its own
            ``batch_sampler``, and ``stores``: a ``ScanStore`` for each key of a batch that holds a list of cuts.
        device: where the batches are going. Patches are cut there, and for an accelerator memory is pinned.
        dataloader_keys: further arguments of ``DataLoader``.
    """
    device, stores = torch.device(device or "cpu"), {}
    if batch_sampler is None and hasattr(dataset, "stores"):
        batch_sampler, stores = dataset.batch_sampler, dataset.stores
    if num_workers and "forkserver" in multiprocessing.get_all_start_methods():
        # The server that forks the workers imports torch and MONAI once for all of them.
        multiprocessing.set_forkserver_preload(["__main__", "monai_ssl_plugin"])
    keys: dict[str, Any] = {
        "batch_sampler": batch_sampler,
        "collate_fn": collate_fn,
        "num_workers": num_workers,
        "persistent_workers": num_workers > 0 and batch_sampler is not None,
        # Without one, a loader draws from training's random state whenever it starts its workers.
        "generator": torch.Generator().manual_seed(torch.initial_seed()),
        "pin_memory": device.type in WITH_OWN_MEMORY,
    } | dataloader_keys
    return _CuttingLoader(dataset, stores, device, **keys) if stores else DataLoader(dataset, **keys)


class _CuttingLoader(DataLoader):
    def __init__(self, dataset: Any, stores: Mapping[str, ScanStore], device: torch.device, **keys: Any) -> None:
        super().__init__(dataset, **keys)
        self.stores, self.device, self.epochs_begun = stores, device, 0

    def __iter__(self) -> Iterator[dict[str, Any]]:  # type: ignore[override]
        self.epochs_begun += 1
        # After one epoch, training holds the memory that it needs, so scans get only what is left over.
        if self.epochs_begun == 2:
            has_own = self.device.type in WITH_OWN_MEMORY
            budget = torch.accelerator.get_memory_info(self.device)[0] * KEPT_SHARE if has_own else KEPT_ON_HOST
            for store in self.stores.values():
                store.keep(self.device, budget / len(self.stores))
        for batch in super().__iter__():
            yield batch | {key: store.cut(batch[key], self.device) for key, store in self.stores.items()}
