"""Getting patches to a device: from the scans that are kept there, or else by sending the block that a patch needs."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from monai_ssl_plugin.data.cutting import cut_into, needed_block
from monai_ssl_plugin.geometry.tensors import empty, sent


class Cut(NamedTuple):
    """A patch on its way. Position ``p`` in it is ``origin + to_scan @ p`` in its scan."""

    scan: int
    origin: np.ndarray
    to_scan: np.ndarray
    is_kept: bool
    block: torch.Tensor | None = None
    corner: np.ndarray | int = 0


class ScanStore:
    """A patch takes three steps: ``order`` in the main process, ``read`` in a worker, and ``cut`` on the device.

    Its voxels are the same whether its scan is kept or not.

    Args:
        array: gives a scan's ``(channels, X, Y, Z)`` voxels, best as a memory map.
        count: of scans.
        shape: of a patch.
        nearest: don't interpolate, as masks need.
    """

    def __init__(
        self, array: Callable[[int], np.ndarray], count: int, shape: Sequence[int], nearest: bool = False
    ) -> None:
        self.array, self.count, self.shape, self.nearest = array, count, tuple(shape), nearest
        self.kept: dict[int, torch.Tensor] = {}

    def __getstate__(self) -> dict[str, Any]:
        """Workers get no copy of the kept scans."""
        return self.__dict__ | {"kept": {}}

    def keep(self, device: torch.device, budget: float) -> None:
        """Hold the first scans on the device, up to ``budget`` bytes."""
        self.kept = {}
        for scan in range(self.count):
            voxels = self.array(scan)
            if (budget := budget - voxels.nbytes) < 0:
                break
            self.kept[scan] = sent(np.array(voxels), device)

    def order(self, scan: int, origin: np.ndarray, to_scan: np.ndarray) -> Cut:
        return Cut(scan, origin, to_scan, scan in self.kept)

    def read(self, cut: Cut) -> Cut:
        if cut.is_kept:
            return cut
        low, high = (corner.clip(0) for corner in needed_block(cut.origin, cut.to_scan, self.shape))
        block = np.array(self.array(cut.scan)[:, *map(slice, low, high)], order="C")
        return cut._replace(block=torch.from_numpy(block), corner=low)

    def cut(self, cuts: Sequence[Cut], device: torch.device) -> torch.Tensor:
        """``(batch, channels, *shape)`` in float32."""
        sources = [self.kept[cut.scan] if cut.block is None else cut.block for cut in cuts]
        batch = empty((len(cuts), len(sources[0]), *self.shape), device)
        for patch, source, cut in zip(batch, sources, cuts, strict=True):
            cut_into(patch, sent(source, device), cut.origin, cut.to_scan, cut.corner, self.nearest)
        return batch
