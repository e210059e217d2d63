"""The DICOM scan that a result is about: where its frames lie in our grid, and how a result refers to them."""

from collections import defaultdict
from collections.abc import Sequence
from copy import deepcopy
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pydicom
from pydicom import Dataset, uid
from pydicom.valuerep import DSfloat

from monai_ssl_plugin.errors import InputError
from monai_ssl_plugin.formats import dicom
from monai_ssl_plugin.formats.grid import Grid, regridded

# Its frame of reference is optional, and it has all the modules of the patient and the study.
STAND_IN_CLASS = uid.SecondaryCaptureImageStorage
# What highdicom reads first and later replaces, by the source's own values if there are any.
BLANK = ("PatientID", "PatientName", "PatientBirthDate", "PatientSex", "AccessionNumber")
BLANK_OF_STUDY = ("StudyID", "StudyDate", "StudyTime", "ReferringPhysicianName")
LOSSY = ("LossyImageCompression", "LossyImageCompressionRatio", "LossyImageCompressionMethod")
LAST_COPIED_GROUP = 0x0040


class DicomSource:
    """highdicom refuses many scans that we read, such as several multi-frame files, or a sex of ``U``.

    So it is given one plain stand-in for each frame, and ``tie`` then points its result to the real files.

    Args:
        grid: as the scan's header has it. None for a 2D image.
    """

    def __init__(self, path: Path, grid: Grid | None) -> None:
        slices = dicom.series_slices(path, pixels=False)
        normal = np.cross(*slices[0].frame.orientation)
        self.slices = sorted(slices, key=lambda part: np.asarray(part.frame.position) @ normal) if grid else slices
        self.grid, self.stored = grid, grid and (grid.sheared or grid)
        self.shape = slices[0].file.shape
        self._tags = tags = _read_tags(self.slices[0].file.path)
        files = {part.file for part in slices}
        if not all(tags.get(name) for name in ("StudyInstanceUID", "SeriesInstanceUID", "SOPClassUID")):
            raise InputError("it has no UID of its study, series or SOP class")
        if len({file.instance for file in files} - {""}) < len(files):
            raise InputError("its files have no SOP instance UIDs of their own")

    @property
    def depths(self) -> np.ndarray:
        """Of the frames, as indices along the grid's first axis."""
        return np.zeros(1) if self.stored is None or self.stored.slice_depths is None else self.stored.slice_depths

    def on_frames(self, labels: np.ndarray) -> np.ndarray:
        """``(frames, rows, columns)``, from labels on the grid. It undoes the reader's shear and choice of slices."""
        if self.grid is None or self.stored is None:
            return labels.reshape(1, *self.shape)
        if self.grid.shape != self.stored.shape:
            labels = regridded(labels, self.grid, self.stored, 0)
        return labels[np.rint(self.depths).astype(int)]

    def locate(self, point: np.ndarray) -> tuple[int, np.ndarray]:
        """An LPS point's nearest frame, and its column and row there, counted from the first pixel's corner."""
        assert self.stored is not None
        voxel = self.stored.to_voxels(point)
        return int(np.abs(self.depths + 0.5 - voxel[0]).argmin()), voxel[:0:-1]

    @cached_property
    def stand_ins(self) -> list[Dataset]:
        """One for each frame. Its SOP instance UID is its index."""
        tags, first = self._tags, self.slices[0].frame
        shared: dict[str, Any] = dict.fromkeys((*BLANK, *BLANK_OF_STUDY), "")
        shared |= {name: tags.get(name) for name in ("StudyInstanceUID", "SeriesInstanceUID", *LOSSY) if tags.get(name)}
        shared |= {"SOPClassUID": STAND_IN_CLASS, "Rows": self.shape[0], "Columns": self.shape[1]}
        if first.position is not None:
            made_up = uid.generate_uid(entropy_srcs=[tags.SeriesInstanceUID])
            shared["FrameOfReferenceUID"] = tags.get("FrameOfReferenceUID") or made_up
            shared["ImageOrientationPatient"] = _decimals(first.orientation.ravel().round(8))
            thickness = self.grid.spacing[0] if self.grid else tags.get("SliceThickness") or 1
            (shared["SliceThickness"],) = _decimals([thickness])
        if first.position is not None or tags.get("PixelSpacing"):
            shared["PixelSpacing"] = _decimals(first.spacing)
        if self.grid and np.abs(self.depths - np.arange(len(self.depths))).max() <= dicom.EVEN_WITHIN:
            shared["SpacingBetweenSlices"] = shared["SliceThickness"]
        images = []
        for index, part in enumerate(self.slices):
            place = {} if part.frame.position is None else {"ImagePositionPatient": _decimals(part.frame.position)}
            images.append(image := Dataset())
            image.update(shared | place | {"SOPInstanceUID": str(index)})  # type: ignore[arg-type]
        return images

    def tie(self, result: Any, is_ascii: bool) -> None:
        """Give a result that highdicom made from ``stand_ins`` the real references, patient and study.

        Args:
            is_ascii: whether its own text is. Then the source's character set stays, so that names match in a PACS.
        """
        sequences = [element for element in result.iterall() if element.VR == "SQ" and element.value]
        # highdicom shares items between sequences, so all are read before any is changed.
        lists = [element for element in sequences if "ReferencedSOPInstanceUID" in element.value[0]]
        for element, items in [(element, self._references(element.value)) for element in lists]:
            element.value = items
        patient = deepcopy(self._tags)
        patient.SOPClassUID = STAND_IN_CLASS
        result.copy_patient_and_study_information(patient)
        if result.Modality == "SEG" and self.slices[0].frame.position is None:
            result.PatientOrientation = self._tags.get("PatientOrientation")
        if characters := self._tags.get("SpecificCharacterSet") if is_ascii else "ISO_IR 192":
            result.SpecificCharacterSet = characters

    def _references(self, items: Sequence[Dataset]) -> list[Dataset]:
        """One for each file. It has frame numbers unless it means all of the file's frames."""
        numbers = defaultdict(list)
        for item in items:
            part = self.slices[int(item.ReferencedSOPInstanceUID)]
            numbers[part.file].append(part.index + 1)
        references = []
        for file, own in numbers.items():
            references.append(reference := Dataset())
            reference.update(items[0])
            reference.add_new("ReferencedSOPClassUID", "UI", self._tags.SOPClassUID)
            reference.add_new("ReferencedSOPInstanceUID", "UI", file.instance)
            if len(own) < file.frame_count:
                reference.ReferencedFrameNumber = sorted(own)
        return references


def _read_tags(path: Path) -> Dataset:
    """With all text decoded, in sequences too, since the result may have another character set."""
    tags = pydicom.dcmread(path, stop_before_pixels=True, force=True)
    for tag in [tag for tag in tags.keys() if tag.is_private or tag.group > LAST_COPIED_GROUP]:  # noqa: SIM118
        del tags[tag]
    tags.decode()
    return tags


def _decimals(values: Any) -> list[DSfloat]:
    return [DSfloat(float(value), auto_format=True) for value in values]
