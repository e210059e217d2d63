"""The masks that inference writes, also for other tools and for the next round of training."""

import json
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from monai_ssl_plugin.cases.case import Case
from monai_ssl_plugin.cases.label_maps import voxel_grid
from monai_ssl_plugin.cases.layouts.corrected_masks import FOLDER as SLICER_FOLDER
from monai_ssl_plugin.errors import InputError
from monai_ssl_plugin.files import atomic
from monai_ssl_plugin.formats import segmentations
from monai_ssl_plugin.formats.file_names import file_stem
from monai_ssl_plugin.formats.images import digest
from monai_ssl_plugin.formats.volumes import itk_geometry
from monai_ssl_plugin.jobs.dicom_exports import DicomExports
from monai_ssl_plugin.jobs.segmentation.nnunet import NnUnetDataset
from monai_ssl_plugin.jobs.segmentation.options import SegmentationPredictionOptions
from monai_ssl_plugin.jobs.segmentation.plan import SegmentationPlan
from monai_ssl_plugin.jobs.segmentation.report import color_of
from monai_ssl_plugin.jobs.task import Exports
from monai_ssl_plugin.progress import log

WRITTEN = "masks/.written"
"""A line for each mask, with its hash, by which a later inference knows that nobody has corrected it."""


def mask_name(case: Case) -> str:
    return f"masks/{file_stem(case.id)}{'.png' if case.header.grid is None else '.nii.gz'}"


def label_image(case: Case, values: np.ndarray) -> sitk.Image:
    image, (origin, spacing, direction) = sitk.GetImageFromArray(values), itk_geometry(voxel_grid(case))
    image.SetOrigin(origin)
    image.SetSpacing(spacing)
    image.SetDirection(direction)
    return image


class SegmentationExports(Exports):
    """
    Args:
        labeled: the cases that keep their true masks in an exported data set.
        as_labels: gives a prediction's outputs on the image's own grid.
    """

    def __init__(
        self,
        plan: SegmentationPlan,
        options: SegmentationPredictionOptions,
        labeled: Sequence[Case],
        as_labels: Callable[[Case, np.ndarray], np.ndarray],
        dicom: DicomExports,
    ) -> None:
        self.plan, self.folder, self.as_labels, self.dicom = plan, options.output_dir, as_labels, dicom
        self.to_slicer = "slicer" in options.exports
        self.nnunet = NnUnetDataset(self.folder, plan, labeled) if "nnunet" in options.exports else None
        self.unusual: set[Case] = set()

    def begin(self, is_reused: bool) -> None:
        if self.nnunet and self.nnunet.folder.exists():
            raise InputError(f"{self.nnunet.folder} exists already. Remove it, or choose another output_dir")
        record = self.folder / WRITTEN
        lines = record.read_text("utf-8").splitlines() if record.exists() else []
        written = {self.folder / "masks" / Path(name).name: known for name, known in map(json.loads, lines)}
        ours = {path for path, known in written.items() if path.is_file() and digest([path]) == known}
        # Any other file there is a corrected mask, or a data set's own.
        for path in sorted({*self.folder.glob("masks/[!.]*")} - ours):
            raise InputError(
                f"{path} is not as an earlier inference wrote it, and may be lost. Choose another output_dir"
            )
        self.dicom.begin()
        exported = filter(segmentations.is_exported, self.folder.glob(f"{SLICER_FOLDER}/*{segmentations.SUFFIX}"))
        for path in [*ours, *exported, record]:
            path.unlink(missing_ok=True)

    def set_aside(self, case: Case) -> None:
        self.unusual.add(case)
        self.dicom.set_aside(case)

    def add(self, case: Case, prediction: np.ndarray) -> None:
        labels = self.as_labels(case, prediction)
        image, path = label_image(case, self.plan.as_values(labels)), self.folder / mask_name(case)
        if path.exists():
            raise InputError(f"another case has the file {path.name}")
        # `atomic` keeps only the last suffix, by which ITK can't tell the format.
        partial = path.with_name(f".partial-{path.name}")
        path.parent.mkdir(parents=True, exist_ok=True)
        sitk.WriteImage(image[:, :, 0] if self.plan.takes_pictures else image, partial)
        with (self.folder / WRITTEN).open("a", encoding="utf-8") as record:
            record.write(json.dumps([path.name, digest([partial])]) + "\n")
        partial.replace(path)
        if self.to_slicer:
            self._write_segmentation(case, image)
        if self.nnunet and case not in self.unusual:
            self.nnunet.add(case, labels)
        self.dicom.add_mask(case, labels, {k: (name, color_of(k)) for k, name in enumerate(self.plan.value_names, 1)})

    def _write_segmentation(self, case: Case, image: sitk.Image) -> None:
        path = self.folder / SLICER_FOLDER / f"{file_stem(case.id)}{segmentations.SUFFIX}"
        if path.exists():
            log.warning(f"{path} has been saved in Slicer, so it is left as it is.")
            return
        entries = enumerate(zip(self.plan.values, self.plan.value_names, strict=True), 1)
        with atomic(path, durable=False) as partial:
            segmentations.write_segmentation(partial, image, {v: (name, color_of(k)) for k, (v, name) in entries})

    def finish(self) -> None:
        self.dicom.finish()
        if self.nnunet:
            self.nnunet.finish()
