"""Masks as DICOM SEG and detections as TID 1500 reports. Importing this needs highdicom."""

import hashlib
import io
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import highdicom as hd
import numpy as np
from highdicom import sr
from pydicom.sr.codedict import codes
from pydicom.sr.coding import Code
from pydicom.uid import generate_uid

from monai_ssl_plugin.formats.dicom_source import DicomSource
from monai_ssl_plugin.formats.marks import DEFAULT_LABEL, Marks
from monai_ssl_plugin.version import __version__

type Segments = Mapping[int, tuple[str, Sequence[int]]]

MAKER = "monai_ssl_plugin"
NOTICE = "Made by an algorithm. Unverified. For research use only."
UNUSUAL = "This scan is unlike the training data, so the result is unreliable."
NO_FINDING = "No finding"
# Above a scanner's own series, so that viewers list results last.
SEG_SERIES, REPORT_SERIES = 9001, 9002
LONG_STRING_BYTES = 64
PRIVATE_SCHEME = "99MONAISSL"
MILLIMETER, PERCENT = Code("mm", "UCUM", "millimeter"), Code("%", "UCUM", "percent")
EVALUATIONS = Code("C0034375", "UMLS", "Qualitative Evaluations")
SIDES = codes.SCT.Width, codes.DCM.Height, codes.SCT.Depth
CLOSED_SQUARE = np.array([(-1, -1), (1, -1), (1, 1), (-1, 1), (-1, -1)]) / 2


@dataclass(frozen=True)
class DicomResults:
    """Encodes the results of one scan, each as the bytes of a file with a series of its own."""

    source: DicomSource
    algorithm: str
    is_unusual: bool = False

    def segmentation(self, labels: np.ndarray, segments: Segments) -> bytes:
        """
        Args:
            labels: on the scan's grid, with 0 as the background.
            segments: each value's name and 8-bit color. Those that the scan has become segments, in this order.
        """
        frames, images = self.source.on_frames(labels), self.source.stand_ins
        numbered = np.zeros(frames.shape, np.min_scalar_type(len(segments)))
        found: list[tuple[str, Sequence[int]]] = []
        for value, segment in segments.items():
            if value and (inside := frames == value).any():
                found.append(segment)
                numbered[inside] = len(found)
        if not found:  # a SEG must have a segment and a frame
            found, numbered, images = [(NO_FINDING, (128, 128, 128))], numbered[:1], images[:1]
        result = hd.seg.Segmentation(
            images,
            numbered,
            "BINARY",
            [self._segment(number, *segment) for number, segment in enumerate(found, 1)],
            omit_empty_frames=bool(numbered.any()),
            content_label="AI_RESEARCH",
            content_description=NOTICE,
            **self._series("segmentation", SEG_SERIES),
        )
        result.ContentCreatorName = ""  # which DCMTK, and so Slicer, asks for
        return self._encoded(result, [name for name, _ in found])

    def _segment(self, number: int, name: str, color: Sequence[int]) -> Any:
        algorithm = hd.AlgorithmIdentificationSequence(self.algorithm, codes.DCM.ArtificialIntelligence, __version__)
        return hd.seg.SegmentDescription(
            number,
            _long_string(name),
            codes.SCT.Tissue,
            codes.SCT.Tissue,
            "AUTOMATIC",
            algorithm,
            display_color=hd.color.CIELabColor.from_rgb(*map(int, color)),
        )

    def report(self, marks: Marks, threshold: float) -> bytes:
        """Each detection above the threshold as a rectangle on its middle slice: viewers draw one region a group."""
        marks, images = marks[marks.scores > threshold], self.source.stand_ins
        device = sr.DeviceObserverIdentifyingAttributes(
            generate_uid(entropy_srcs=[MAKER, self.algorithm]), self.algorithm, MAKER
        )
        observer = sr.ObservationContext(observer_device_context=sr.ObserverContext(codes.DCM.Device, device))
        groups = [self._detection(marks[[k]], k + 1) for k in range(len(marks))] or [
            sr.MeasurementsAndQualitativeEvaluations(sr.TrackingIdentifier(generate_uid(None), NO_FINDING))
        ]
        content = sr.MeasurementReport(observer, codes.SCT.ImagingProcedure, groups)[0]
        # OHIF needs an image library, and highdicom's would describe the stand-ins.
        shown = sorted({self.source.locate(center)[0] for center in marks.centers}) or [0]
        entries = [sr.ImageContentItem(codes.SCT.Source, *_reference(images[k]), None, None, "CONTAINS") for k in shown]
        library = _container(codes.DCM.ImageLibrary, [_container(codes.DCM.ImageLibraryGroup, entries)])
        count = f"Detections with a score above {threshold:g}: {len(marks)}."
        comments = [NOTICE, *[UNUSUAL] * self.is_unusual, count]
        texts = [sr.TextContentItem(codes.DCM.Comment, text, "CONTAINS") for text in comments]
        *context, measurements = content.ContentSequence
        content.ContentSequence = [*context, library, measurements, _container(EVALUATIONS, texts)]
        result = sr.ComprehensiveSR(images, content, is_complete=True, **self._series("detections", REPORT_SERIES))
        return self._encoded(result, marks.labels)

    def _detection(self, mark: Marks, number: int) -> Any:
        source, label, score = self.source, _long_string(mark.labels[0]), float(mark.scores[0])
        assert source.grid is not None
        frame, center = source.locate(mark.centers[0])
        voxels = np.ptp(mark.boxes(source.grid).reshape(2, 3), axis=0)
        corners = np.clip(center + CLOSED_SQUARE * voxels[:0:-1], 0, source.shape[::-1])
        sizes = (voxels * source.grid.spacing)[::-1].round(2).tolist()
        return sr.PlanarROIMeasurementsAndQualitativeEvaluations(
            sr.TrackingIdentifier(generate_uid(None), f"#{number} {label} ({score:.2f})"),
            sr.ImageRegion("POLYLINE", corners, sr.SourceImageForRegion(*_reference(source.stand_ins[frame]))),
            finding_type=_finding(label),
            # We don't know the organ, but Slicer loads no box without a site.
            finding_sites=[sr.FindingSite(codes.SCT.AnatomicalStructure)],
            algorithm_id=sr.AlgorithmIdentification(self.algorithm, __version__),
            measurements=[
                sr.Measurement(codes.DCM.CertaintyOfFinding, round(100 * score, 2), PERCENT),
                *(sr.Measurement(side, size, MILLIMETER) for side, size in zip(SIDES, sizes, strict=True)),
            ],
            geometric_purpose=codes.SCT.BoundedBy,
        )

    def _series(self, title: str, number: int) -> dict[str, Any]:
        now = datetime.now()
        return {
            "series_instance_uid": generate_uid(None),
            "series_number": number,
            "series_description": f"{'UNUSUAL SCAN: ' * self.is_unusual}AI {title} (research, unverified)",
            "series_date": now.date(),
            "series_time": now.time().replace(microsecond=0),
            "sop_instance_uid": generate_uid(None),
            "instance_number": 1,
            "content_qualification": "RESEARCH",
            "manufacturer": MAKER,
            "manufacturer_model_name": self.algorithm,
            "software_versions": __version__,
            "device_serial_number": "none",
        }

    def _encoded(self, result: Any, names: Any) -> bytes:
        self.source.tie(result, all(name.isascii() for name in names))
        result.save_as(content := io.BytesIO(), enforce_file_format=True)
        return content.getvalue()


def _reference(image: Any) -> tuple[str, str]:
    return image.SOPClassUID, image.SOPInstanceUID


def _container(name: Code, items: Sequence[Any]) -> Any:
    container = sr.ContainerContentItem(name, is_content_continuous=False, relationship_type="CONTAINS")
    container.ContentSequence = items  # type: ignore[assignment]
    return container


def _finding(label: str) -> Code:
    """A user's class has no standard code, so it gets a private one."""
    if label == DEFAULT_LABEL:
        return codes.SCT.Lesion
    return Code(hashlib.sha256(label.encode()).hexdigest()[:16], PRIVATE_SCHEME, label)


def _long_string(text: str) -> str:
    """A backslash would split the value in two."""
    return re.sub(r"[\\\x00-\x1f\x7f]", "_", text).encode()[:LONG_STRING_BYTES].decode(errors="ignore").strip() or "_"
