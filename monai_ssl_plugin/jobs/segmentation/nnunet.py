"""A data set that nnU-Net 2 can train on: the labeled cases, and unlabeled ones with their predicted masks."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from monai_ssl_plugin.cases.case import Case
from monai_ssl_plugin.cases.label_maps import IGNORED
from monai_ssl_plugin.files import write_csv, write_json
from monai_ssl_plugin.formats.grid import Grid
from monai_ssl_plugin.formats.volumes import write_volume
from monai_ssl_plugin.jobs.segmentation.plan import SegmentationPlan
from monai_ssl_plugin.progress import log

NAME = "Dataset900_PseudoLabels"
FOLDS = 5
# nnU-Net's own mark of a 2D image.
PICTURE_THICKNESS = 999.0


class NnUnetDataset:
    """Masks hold the network's outputs, since nnU-Net wants values that count from 1 with no gap."""

    def __init__(self, out: Path, plan: SegmentationPlan, labeled: Sequence[Case]) -> None:
        self.folder, self.plan, self.labeled = out / NAME, plan, labeled
        self.names: dict[Case, str] = {}
        self.ignore, self.has_ignored = len(plan.values) + 1, False

    def add(self, case: Case, labels: np.ndarray) -> None:
        name = f"{re.sub(r'[^A-Za-z0-9_-]+', '_', case.id)[-60:]}-{len(self.names)}"
        part = "Ts" if case.split == "test" else "Tr"
        grid = case.header.grid or Grid.of_centers(labels.shape, np.diag([1, 1, PICTURE_THICKNESS]), np.zeros(3))
        for k, voxels in enumerate(self.plan.read(case)):
            write_volume(self.folder / f"images{part}/{name}_{k:04d}.nii.gz", voxels, grid)
        if (ignored := labels == IGNORED).any():
            labels, self.has_ignored = np.where(ignored, np.uint8(self.ignore), labels), True
        write_volume(self.folder / f"labels{part}/{name}.nii.gz", labels, grid)
        self.names[case] = name

    def finish(self) -> None:
        for case in self.labeled:
            self.add(case, self.plan.truth(case))
        training = {case: name for case, name in self.names.items() if case.split != "test"}
        channels = {str(k): window.modality for k, window in enumerate(self.plan.windows)}
        description = {"channel_names": channels, "numTraining": len(training), "file_ending": ".nii.gz"}
        write_json(self.folder / "dataset.json", description | self._labels())
        write_json(self.folder / "splits_final.json", _folds(training))
        rows = ([name, case.id, "yes" if case.labeled else "no"] for case, name in self.names.items())
        write_csv(self.folder / "names.csv", ["name", "id", "labeled"], rows)
        log.info(f"A data set for nnU-Net: {self.folder}")

    def _labels(self) -> dict[str, Any]:
        """nnU-Net paints regions in their order, each with a value that no later one has."""
        classes = sorted(zip(self.plan.classes, self.plan.outputs, strict=True), key=lambda pair: -len(pair[1]))
        labels = {name: outputs if len(outputs) > 1 else outputs[0] for name, outputs in classes}
        entries: dict[str, Any] = {
            "labels": {"background": 0, **labels} | ({"ignore": self.ignore} if self.has_ignored else {})
        }
        if len(classes[0][1]) > 1:
            entries["regions_class_order"] = [
                min(set(outputs).difference(*(later for _, later in classes[k + 1 :])) or outputs)
                for k, (_, outputs) in enumerate(classes)
            ]
        return entries


def _folds(names: dict[Case, str]) -> list[dict[str, list[str]]]:
    """By patient. A predicted mask is never in val, and a lone labeled patient must stay in train."""
    patients = sorted({case.patient for case in names if case.labeled and case.is_scored})
    return [
        {
            "train": [name for case, name in names.items() if case.patient not in held_out or len(patients) == 1],
            "val": [
                name for case, name in names.items() if case.patient in held_out and case.labeled and case.is_scored
            ],
        }
        for held_out in (set(patients[fold::FOLDS]) for fold in range(min(FOLDS, len(patients))))
    ]
