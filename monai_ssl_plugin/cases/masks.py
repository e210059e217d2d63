"""Lesions from a mask, and a mask from lesions."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from monai_ssl_plugin.errors import InputError
from monai_ssl_plugin.formats.grid import Grid
from monai_ssl_plugin.formats.marks import DEFAULT_LABEL, Marks

MAX_LESIONS = 10_000
MAX_MASK_VALUE = 2**16


@dataclass(frozen=True)
class MaskLegend:
    """What a mask's values mean."""

    names: Mapping[int, str] | None = None
    """The class of each value. Without it, every value above 0 is a lesion."""
    instances: bool = False
    """Each value is one lesion. Otherwise each connected part of a value is one."""
    classes: tuple[str, ...] = ()
    """The data set's own order of its classes, which exported predictions keep."""

    def lesions(self, mask: np.ndarray, grid: Grid) -> Marks:
        if mask.min() < 0 or mask.max() > MAX_MASK_VALUE or (mask.dtype.kind == "f" and (mask % 1).any()):
            raise InputError(
                f"its mask must hold whole numbers from 0, but has values from {mask.min():g} to {mask.max():g}"
            )
        mask = mask.astype(np.int32) if mask.dtype.kind == "f" else mask
        corners, labels = [], []
        for value, region in enumerate(ndimage.find_objects(mask), 1):
            if region is None:
                continue
            if self.names is not None and value not in self.names:
                raise InputError(f"its mask has the value {value}, which the data set doesn't name")
            inside = mask[region] == value
            parts = inside.view(np.uint8) if self.instances else ndimage.label(inside, np.ones((3, 3, 3)))[0]
            for part in ndimage.find_objects(parts):
                corners.append([(r.start + p.start, r.start + p.stop) for r, p in zip(region, part, strict=True)])
                labels.append(DEFAULT_LABEL if self.names is None else self.names[value])
            if len(labels) > MAX_LESIONS:
                raise InputError(f"its mask has more than the limit of {MAX_LESIONS:,} lesions. Is it a mask?")
        low, high = np.array(corners, float).reshape(-1, 3, 2).transpose(2, 0, 1)
        return Marks.in_grid(np.c_[low, high], grid, labels)


def instance_mask(lesions: Marks, grid: Grid) -> np.ndarray:
    """The value ``k + 1`` on the ellipsoid in lesion ``k``'s box, touching all its sides. Small ones lie on top."""
    mask = np.zeros(grid.shape, np.uint16)
    boxes = np.rint(lesions.boxes(grid)).astype(int)
    for k in np.argsort(-lesions.sizes.prod(1)):
        low = boxes[k, :3].clip(0, np.subtract(grid.shape, 1))
        high = boxes[k, 3:].clip(low + 1, grid.shape)
        offsets = [(np.abs(np.arange(n) + 0.5 - n / 2) - 0.5).clip(0) / (n / 2) for n in high - low]
        inside = sum(offset**2 for offset in np.ix_(*offsets)) < 1
        mask[tuple(map(slice, low, high))][inside] = k + 1
    return mask
