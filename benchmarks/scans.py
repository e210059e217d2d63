"""Generated scans of any size, as a data set of ours and as a MONAI datalist."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F

from monai_ssl_plugin.cases.case import Case
from monai_ssl_plugin.cases.checks import read_lesions
from monai_ssl_plugin.data.volume_prep import Window
from monai_ssl_plugin.formats.grid import Grid
from monai_ssl_plugin.formats.marks import Marks
from monai_ssl_plugin.formats.volumes import write_volume
from monai_ssl_plugin.jobs.detection.plan import DetectionPlan

LOW, HIGH = -1024.0, 300.0


@dataclass
class Scan:
    case: Case

    @classmethod
    def write(cls, path: Path, size: tuple[int, int, int], spacing: tuple[float, float, float] = (1, 1, 1)) -> Scan:
        """Smooth anatomy with noise, and three bright boxes."""
        torch.manual_seed(0)
        shape, affine = size[::-1], np.diag([*spacing, 1.0])[:, [2, 1, 0, 3]]
        voxels = F.interpolate(torch.rand(1, 1, 9, 9, 9), shape, mode="trilinear")[0, 0] * 700 - 950
        voxels = (voxels + 10 * torch.randn(shape)).short().numpy()
        low = np.rint(np.array([[0.3], [0.5], [0.7]]) * shape).astype(int)
        high = low + np.array([[5], [8], [12]])
        for start, stop in zip(low, high, strict=True):
            voxels[tuple(map(slice, start, stop))] = 200
        write_volume(path, voxels, grid := Grid(shape, affine))
        case = Case(path.name, {"image": path}, labeled=True, lesions=Marks.in_grid(np.c_[low, high], grid))
        read_lesions(case)
        return cls(case)

    def entry(self) -> dict[str, Any]:
        lesions = self.case.lesions
        return {"image": str(self.case.path), "box": np.c_[lesions.centers, lesions.sizes], "label": [0] * len(lesions)}


def plan(patch_size: int = 32) -> DetectionPlan:
    return DetectionPlan(
        channels=["image"],
        classes=["lesion"],
        windows=[Window(modality="CT", low=LOW, high=HIGH)],
        spacing=1.0,
        patch_size=patch_size,
        strides=[2, 4, 8],
        anchor_sizes=[[4, 6], [8, 12], [16, 24]],
    )
