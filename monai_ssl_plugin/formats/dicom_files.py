"""One DICOM file, through pydicom: what it holds, where its frames lie, and their values."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
lazy import pydicom

from monai_ssl_plugin.errors import InputError
from monai_ssl_plugin.formats.guards import reading
lazy from monai_ssl_plugin.formats import dicom_codecs

AXIAL = (1.0, 0.0, 0.0, 0.0, 1.0, 0.0)
# Screenshots, segmentations and doses, by the start of their SOP class UID.
COMPANION_CLASSES = tuple(f"1.2.840.10008.5.1.4.1.1.{end}." for end in ("7", "66", "481.2"))


def is_dicom(path: Path) -> bool:
    if not path.is_file() or path.name.upper() == "DICOMDIR":
        return False
    if path.suffix.lower() == ".dcm":
        return True
    with reading(path), path.open("rb") as file:
        return file.read(132)[128:] == b"DICM"


@dataclass(frozen=True)
class Frame:
    position: np.ndarray | None
    """Of the first pixel's center. Radiographs and videos have none."""
    orientation: np.ndarray
    """The directions along a row and along a column."""
    spacing: np.ndarray
    """Between rows, and between columns."""
    slope: float
    intercept: float
    is_scout: bool


class DicomFile:
    def __init__(self, path: Path, pixels: bool = False) -> None:
        self.path = path
        with reading(path):
            # Old files have no preamble, and so don't name their transfer syntax.
            self._tags = tags = pydicom.dcmread(path, stop_before_pixels=not pixels, force=True)
            self.series, self.instance = _text(tags, "SeriesInstanceUID"), _text(tags, "SOPInstanceUID")
            kind = _text(tags, "SOPClassUID")
            self.is_companion = f"{kind}.".startswith(COMPANION_CLASSES)
            self.is_segmentation = kind == pydicom.uid.SegmentationStorage
            self.has_pixels = "BitsAllocated" in tags and bool(tags.get("Rows"))
            if not self.has_pixels and (not self.series or "Image" in pydicom.uid.UID(kind).name):
                raise EOFError("it describes no image")
            self.shape = (int(tags.Rows), int(tags.Columns)) if self.has_pixels else (0, 0)
            self._colors = _text(tags, "PhotometricInterpretation")
            self.channels = 3 if self._colors == "PALETTE COLOR" else int(tags.get("SamplesPerPixel") or 1)
            self.frame_count = int(_number(tags, "NumberOfFrames") or 1) * self.has_pixels
            self.is_volume = self.frame_count > 1 and "PerFrameFunctionalGroupsSequence" in tags

    @property
    def patient(self) -> str:
        """In the file's own character set."""
        with reading(self.path):
            return str(self._tags.get("PatientID") or "").strip()

    @cached_property
    def frames(self) -> list[Frame]:
        with reading(self.path):
            if self.frame_count > self.path.stat().st_size:
                raise EOFError(f"it claims {self.frame_count:,} frames")
            return [self._frame(index) for index in range(self.frame_count)]

    def _group(self, index: int, name: str) -> Any:
        """An enhanced file keeps an attribute in a group of each frame, or in one for all frames."""
        for sequence, at in (("PerFrameFunctionalGroupsSequence", index), ("SharedFunctionalGroupsSequence", 0)):
            if (groups := self._tags.get(sequence)) and (items := groups[at].get(name)):
                return items[0]
        return self._tags

    def _frame(self, index: int) -> Frame:
        tags = self._tags
        # Nuclear medicine gives the first frame's place for each detector.
        detector = (tags.get("DetectorInformationSequence") or [tags])[0]
        placed, turned = self._group(index, "PlanePositionSequence"), self._group(index, "PlaneOrientationSequence")
        measures, scale = (
            self._group(index, name) for name in ("PixelMeasuresSequence", "PixelValueTransformationSequence")
        )
        cosines = _numbers(turned, "ImageOrientationPatient") or _numbers(detector, "ImageOrientationPatient")
        orientation = np.reshape(cosines if any(cosines) else AXIAL, (2, 3))
        orientation = orientation / np.linalg.norm(orientation, axis=1, keepdims=True)
        point = _numbers(placed, "ImagePositionPatient") or _numbers(detector, "ImagePositionPatient")
        position = np.reshape(point, 3) if point else None
        if self.frame_count > 1 and (placed is tags or not self.is_volume):
            offsets = _numbers(tags, "GridFrameOffsetVector")
            height = (
                offsets[index] - offsets[0] if offsets else index * (_number(measures, "SpacingBetweenSlices") or 1)
            )
            position = np.add(point or 0, height * np.cross(*orientation))
        spacing = _numbers(measures, "PixelSpacing")
        return Frame(
            position,
            orientation,
            np.reshape(spacing if spacing and min(spacing) > 0 else (1.0, 1.0), 2),
            _number(scale, "RescaleSlope") or _number(tags, "DoseGridScaling") or 1.0,
            _number(scale, "RescaleIntercept"),
            "LOCALIZER" in _text(tags, "ImageType") and self.frame_count == 1,
        )

    def take_pixels(self) -> np.ndarray:
        """``(frames, channels, rows, columns)``: stored values, with white highest. It can be called once."""
        tags, uid = self._tags, pydicom.uid
        with reading(self.path):
            unnamed = uid.ImplicitVRLittleEndian if tags.original_encoding[0] else uid.ExplicitVRLittleEndian
            syntax = tags.file_meta.setdefault("TransferSyntaxUID", unnamed).value
            if syntax not in (*dicom_codecs.SYNTAXES, *uid.UncompressedTransferSyntaxes):
                raise InputError(f"{self.path.name} is stored as {syntax.name}, which is not read")
            plugin = dicom_codecs.PLUGIN if syntax.is_compressed else ""
            pixels = pydicom.pixels.pixel_array(tags, decoding_plugin=plugin, allow_excess_frames=False)
            pixels = pixels.astype(pixels.dtype.newbyteorder("="), copy=False)
            if self._colors == "PALETTE COLOR":
                pixels = pydicom.pixels.apply_color_lut(pixels, tags)[..., :3]
                pixels = (pixels >> 8 if pixels.max() > 255 else pixels).astype(np.uint8)
            elif tags.BitsAllocated == 1:
                pixels = pixels * 255
            elif self._colors == "MONOCHROME1":
                pixels = ~pixels if pixels.dtype.kind == "i" else (1 << tags.BitsStored) - 1 - pixels
            tags.pop("PixelData", None)
            return np.moveaxis(pixels.reshape(self.frame_count, *self.shape, self.channels), -1, 1)


def _text(tags: Any, keyword: str) -> str:
    """An ASCII value as it is stored. pydicom's conversion is slow, and warns of each UID that an anonymizer made."""
    element = tags.get_item(pydicom.datadict.tag_for_keyword(keyword), keep_deferred=True)
    return (element.value or b"").decode("latin-1").strip(" \0") if element is not None else ""


def _numbers(tags: Any, keyword: str) -> list[float]:
    return [float(part) for part in _text(tags, keyword).split("\\") if part.strip()]


def _number(tags: Any, keyword: str) -> float:
    return (_numbers(tags, keyword) or [0.0])[0]
