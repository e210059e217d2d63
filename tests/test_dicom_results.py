"""DICOM SEG and reports, read back with plain pydicom and laid on the source files' own pixels."""

import logging
import shutil
import sys

import numpy as np
import pydicom
import pytest
from helpers import DIRECTIONS
from pydantic import BaseModel
from pydicom import uid
from test_dicom import ORIGIN, SHAPE, SPACING, item, noise, place, write

from monai_ssl_plugin.cases.case import Case
from monai_ssl_plugin.errors import InputError
from monai_ssl_plugin.formats.images import find_images, read_header, read_image
from monai_ssl_plugin.formats.marks import NO_MARKS, Marks
from monai_ssl_plugin.jobs.dicom_exports import DicomExports

STUDY = {"StudyInstanceUID": "1.2.9", "FrameOfReferenceUID": "1.2.8"}
SEGMENTS = {2: ("liver", (200, 0, 0)), 5: ("absent", (0, 200, 0)), 300: ("tumor", (0, 0, 200))}
TILTED = np.array([[1, 0, 0], [0, np.cos(0.4), np.sin(0.4)], [0, -np.sin(0.4), np.cos(0.4)]])
EVEN, UNEVEN = np.arange(8) * 2.0, np.cumsum([0, 3, 3, 3, 1, 1, 1, 1.0])
# The slices' axes, the table's direction, the heights, and the frames in a file.
SCANS = {name: (axes, axes[:, 2], EVEN, 1) for name, axes in DIRECTIONS.items()} | {
    "descending": (np.eye(3), np.array([0, 0, -1.0]), EVEN, 1),
    "uneven": (DIRECTIONS["oblique"], DIRECTIONS["oblique"][:, 2], UNEVEN, 1),
    "tilted": (TILTED, np.array([0, 0, 1.0]), EVEN, 1),
    "tilted and uneven": (TILTED, np.array([0, 0, 1.0]), UNEVEN, 1),
    "multi-frame": (DIRECTIONS["sagittal"], DIRECTIONS["sagittal"][:, 2], EVEN, 8),
    "two multi-frame files": (TILTED, np.array([0, 0, 1.0]), UNEVEN, 4),
}
SHUFFLED = [4, 0, 7, 2, 5, 1, 6, 3]


class Keys(BaseModel):
    output_dir: object
    exports: list[str] = ["dicom"]


def write_scan(folder, kind="plain", planes=None, **tags):
    """Returns each frame's index into ``planes``, by its SOP instance UID and its frame number."""
    axes, travel, heights, count = SCANS[kind]
    planes, frames = painted() if planes is None else planes, {}
    for start in range(0, 8, count):
        own, instance = SHUFFLED[start : start + count], f"1.2.7.{start}"
        places = [place(heights[k], axes, travel) for k in own]
        layout = places[0] if count == 1 else enhanced(places)
        write(folder / f"IM{start}", planes[own], **layout | STUDY | {"SOPInstanceUID": instance} | tags)
        frames |= {(instance, number if count > 1 else None): k for number, k in enumerate(own, 1)}
    return frames


def enhanced(places):
    groups = {"PlanePosition": "ImagePositionPatient", "PlaneOrientation": "ImageOrientationPatient"}
    groups["PixelMeasures"] = "PixelSpacing"
    frames = [item(**{f"{g}Sequence": [item(**{tag: at[tag]})] for g, tag in groups.items()}) for at in places]
    tags = {"SOPClassUID": uid.EnhancedCTImageStorage, "NumberOfFrames": len(places)}
    return tags | {"PerFrameFunctionalGroupsSequence": frames}


def painted():
    """Pixels that are their own labels, so the right mask is the scan as we read it. The first slice has none."""
    planes = np.array([0, 2, 300], np.uint16)[noise(8, *SHAPE, top=3)]
    planes[0] = 0
    return planes


def case_of(path, name="scan"):
    return Case(name, {"image": path}, headers={"image": read_header(path)})


def begun(out, *cases, **keys):
    exports = DicomExports(Keys(output_dir=out, **keys), "test_bundle", cases)
    exports.begin()
    return exports


def export_mask(scan, out, segments=SEGMENTS):
    begun(out, case := case_of(scan), exports=["dicom"]).add_mask(case, read_image(scan)[0], segments)
    return pydicom.dcmread(out / "dicom/scan.dcm")


def export_detections(scan, out, marks):
    begun(out, case := case_of(scan), exports=["dicom"]).add_detections(case, marks, 0.5)
    return pydicom.dcmread(out / "dicom/scan.dcm")


def referenced(references):
    (only,) = references
    return only.ReferencedSOPInstanceUID, only.get("ReferencedFrameNumber")


def seg_frames(seg):
    """Each frame's functional groups, its segment's name and its pixels."""
    bits = np.unpackbits(np.frombuffer(seg.PixelData, np.uint8), bitorder="little")
    planes = bits[: seg.NumberOfFrames * seg.Rows * seg.Columns].reshape(-1, seg.Rows, seg.Columns)
    names = {segment.SegmentNumber: segment.SegmentLabel for segment in seg.SegmentSequence}
    for own, plane in zip(seg.PerFrameFunctionalGroupsSequence, planes, strict=True):
        groups = item(**{e.keyword: e.value for e in (*seg.SharedFunctionalGroupsSequence[0], *own)})
        yield groups, names[groups.SegmentIdentificationSequence[0].ReferencedSegmentNumber], plane


def named(content, meaning):
    """The content items with this name, at any depth."""
    found = []
    for child in content.get("ContentSequence", []):
        found += [child] * (child.ConceptNameCodeSequence[0].CodeMeaning == meaning) + named(child, meaning)
    return found


def number(group, meaning):
    return named(group, meaning)[0].MeasuredValueSequence[0].NumericValue


@pytest.mark.parametrize("kind", SCANS)
def test_a_mask_lies_on_the_source_s_own_frames(tmp_path, kind):
    frames, (axes, travel, heights, _) = write_scan(tmp_path / "scan", kind), SCANS[kind]
    write(tmp_path / "scan/A0", noise(9, 9), ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"], **place(0))
    write(tmp_path / "scan/A1", None, SOPClassUID=uid.BasicTextSRStorage, SeriesInstanceUID="1.5")
    seg, found = export_mask(tmp_path / "scan", tmp_path), np.zeros((8, *SHAPE), int)
    for groups, name, plane in seg_frames(seg):
        k = frames[referenced(groups.DerivationImageSequence[0].SourceImageSequence)]
        found[k] += plane.astype(int) * {"liver": 2, "tumor": 300}[name]
        assert np.allclose(
            groups.PlanePositionSequence[0].ImagePositionPatient, ORIGIN + heights[k] * travel, atol=1e-4
        )
        assert np.allclose(groups.PlaneOrientationSequence[0].ImageOrientationPatient, axes.T[:2].ravel(), atol=1e-5)
        assert groups.PixelMeasuresSequence[0].PixelSpacing == list(SPACING)
    assert np.array_equal(found, painted())
    (series,), kinds = seg.ReferencedSeriesSequence, {pydicom.dcmread(tmp_path / "scan/IM0").SOPClassUID}
    assert (seg.StudyInstanceUID, seg.FrameOfReferenceUID, series.SeriesInstanceUID) == ("1.2.9", "1.2.8", "1.2.3")
    assert sorted(referenced([r]) for r in series.ReferencedInstanceSequence) == sorted({(i, None) for i, _ in frames})
    assert {e.value for e in seg.iterall() if e.keyword == "ReferencedSOPClassUID"} == kinds


@pytest.mark.parametrize("kind", SCANS)
def test_a_detection_is_a_rectangle_on_its_own_slice(tmp_path, kind):
    frames, (axes, travel, heights, _) = write_scan(tmp_path / "scan", kind), SCANS[kind]
    spots = {2: (9, 4), 5: (6, 8), 6: (0, 13)}
    centers = [
        ORIGIN + heights[k] * travel + column * SPACING[1] * axes[:, 0] + row * SPACING[0] * axes[:, 1]
        for k, (column, row) in spots.items()
    ]
    labels, scores = ["lesion", "cyst", "lesion", "lesion"], [0.9, 0.8, 0.7, 0.3]
    marks = Marks.of([*centers, centers[0]], [(2.4, 4.8, 5)] * 4, labels, scores, axes)
    report = export_detections(tmp_path / "scan", tmp_path, marks)
    groups = named(report, "Measurement Group")
    for group, (k, spot), label, score in zip(groups, spots.items(), labels[:3], scores[:3], strict=True):
        (region,) = named(group, "Image Region")
        corners = np.reshape(region.GraphicData, (5, 2))
        assert frames[referenced(region.ContentSequence[0].ReferencedSOPSequence)] == k
        # A pixel's center is half a pixel from its corner, and a region ends at the image's edge.
        expected = np.clip(np.add(spot, 0.5) + np.array([(-2, -3), (2, 3)]), 0, SHAPE[::-1])
        assert np.allclose(corners[[0, 2]], expected, atol=0.01) and np.array_equal(corners[0], corners[4])
        assert [number(group, side) for side in ("Width", "Height", "Depth")] == [2.4, 4.8, 5]
        assert number(group, "Certainty of Finding") == pytest.approx(100 * score)
        assert named(group, "Finding")[0].ConceptCodeSequence[0].CodeMeaning.lower() == label
    (library,), (evidence,) = named(report, "Image Library Group"), report.CurrentRequestedProcedureEvidenceSequence
    assert {frames[referenced(entry.ReferencedSOPSequence)] for entry in library.ContentSequence} == set(spots)
    (series,) = evidence.ReferencedSeriesSequence
    assert (evidence.StudyInstanceUID, series.SeriesInstanceUID) == ("1.2.9", "1.2.3")
    assert sorted(referenced([r]) for r in series.ReferencedSOPSequence) == sorted({(i, None) for i, _ in frames})


@pytest.mark.parametrize(
    "tags",
    [
        {"SOPClassUID": uid.DigitalXRayImageStorageForPresentation, "FrameOfReferenceUID": None},
        {"SOPClassUID": uid.ComputedRadiographyImageStorage, "PixelSpacing": list(SPACING)},
        {"SOPClassUID": "1.3.46.670589.2.3.1.1"},
        place(3, DIRECTIONS["oblique"]),
    ],
)
def test_a_2d_image_gets_a_mask_of_its_own_pixels(tmp_path, tags):
    path = write(tmp_path / "x.dcm", painted()[1], SOPInstanceUID="1.2.7", **STUDY | tags)
    seg = export_mask(path, tmp_path)
    for (groups, _, plane), value in zip(seg_frames(seg), (2, 300), strict=True):
        assert np.array_equal(plane, painted()[1] == value)
        assert referenced(groups.DerivationImageSequence[0].SourceImageSequence) == ("1.2.7", None)
        assert ("PlanePositionSequence" in groups) == ("ImagePositionPatient" in tags) != ("PatientOrientation" in seg)
        assert groups.get("PixelMeasuresSequence", [{}])[0].get("PixelSpacing") == tags.get("PixelSpacing")


def test_an_export_below_the_scans_is_no_scan(tmp_path):
    path = write(tmp_path / "x.dcm", painted()[0], **STUDY)
    export_mask(path, tmp_path / "out")
    assert find_images(tmp_path) == [path]


def test_no_finding_is_a_result_and_all_results_say_what_they_are(tmp_path):
    write_scan(tmp_path / "scan", planes=np.zeros((8, *SHAPE), np.uint16))
    seg, report = export_mask(tmp_path / "scan", tmp_path), export_detections(tmp_path / "scan", tmp_path, NO_MARKS)
    assert [(name, plane.any()) for _, name, plane in seg_frames(seg)] == [("No finding", False)]
    assert named(report, "Image Region") == [] and named(report, "Comment")[-1].TextValue.endswith("above 0.5: 0.")
    assert (report.ContentTemplateSequence[0].TemplateIdentifier, report.SOPClassUID) == (
        "1500",
        uid.ComprehensiveSRStorage,
    )
    assert (report.VerificationFlag, report.PreliminaryFlag) == ("UNVERIFIED", "PRELIMINARY")
    assert named(report, "Observer Type")[0].ConceptCodeSequence[0].CodeMeaning == "Device"
    assert seg.SegmentSequence[0].SegmentAlgorithmType == "AUTOMATIC"
    for result in (seg, report):
        assert result.ContentQualification == "RESEARCH" and "(research, unverified)" in result.SeriesDescription
        assert result.PatientName == result.PatientID == result.StudyDate == result.ReferringPhysicianName == ""


def test_an_unusual_scan_s_result_says_so(tmp_path):
    write_scan(tmp_path / "scan")
    exports = begun(tmp_path, case := case_of(tmp_path / "scan"))
    exports.set_aside(case)
    exports.add_detections(case, NO_MARKS, 0.5)
    report = pydicom.dcmread(tmp_path / "dicom/scan.dcm")
    assert report.SeriesDescription.startswith("UNUSUAL") and "unreliable" in named(report, "Comment")[1].TextValue


@pytest.mark.parametrize("label", ["liver", "печень\\肝 " * 9])
@pytest.mark.parametrize(
    ("name", "characters"),
    [("Müller^Jörg", "ISO_IR 100"), ("Иванов^Иван", "ISO_IR 144"), ("Yamada^T=山田^太郎", ["", "ISO 2022 IR 87"])],
)
def test_names_keep_their_letters(tmp_path, name, characters, label):
    others = [item(PatientID=name, TypeOfPatientID="TEXT")]
    write_scan(
        scan := tmp_path / "scan", PatientName=name, SpecificCharacterSet=characters, OtherPatientIDsSequence=others
    )
    seg = export_mask(scan, tmp_path, {2: (label, (9, 9, 9))})
    report = export_detections(scan, tmp_path, Marks.of(ORIGIN, (2, 2, 2), [label]))
    shown = seg.SegmentSequence[0].SegmentLabel
    assert shown == named(report, "Finding")[0].ConceptCodeSequence[0].CodeMeaning
    assert label.replace("\\", "_").startswith(shown) and 5 <= len(shown.encode()) <= 64
    for result in (seg, report):
        assert result.PatientName == name == result.OtherPatientIDsSequence[0].PatientID
        assert result.SpecificCharacterSet == (characters if label.isascii() else "ISO_IR 192")


def test_what_an_anonymizer_leaves_is_copied(tmp_path):
    odd = {"PatientSex": "U", "PatientBirthDate": "00000000", "StudyDate": "ANON", "StudyInstanceUID": "1.02.abc"}
    with pydicom.config.disable_value_validation():
        write_scan(scan := tmp_path / "scan", **odd, FrameOfReferenceUID=None, PatientIdentityRemoved="YES")
        for result in (export_mask(scan, tmp_path), export_detections(scan, tmp_path, NO_MARKS)):
            assert {name: result.get(name) for name in odd} == odd and result.PatientIdentityRemoved == "YES"


@pytest.mark.parametrize("tags", [{"StudyInstanceUID": None}, {"SOPInstanceUID": "1.2.7"}])
def test_a_scan_without_uids_fails_only_if_dicom_is_asked_for(tmp_path, tags, caplog):
    write_scan(tmp_path / "scan", **tags)
    begun(tmp_path, case := case_of(tmp_path / "scan")).add_detections(case, NO_MARKS, 0.5)
    assert "scan gets no result as DICOM" in caplog.text and not (tmp_path / "dicom").exists()
    with pytest.raises(InputError, match="UID"):
        export_detections(tmp_path / "scan", tmp_path, NO_MARKS)


def test_without_highdicom_the_default_says_how_to_install_and_a_demand_is_refused(tmp_path, monkeypatch, caplog):
    write_scan(tmp_path / "scan")
    export_detections(tmp_path / "scan", tmp_path, NO_MARKS)
    monkeypatch.setitem(sys.modules, "highdicom", None)
    case, earlier = case_of(tmp_path / "scan"), tmp_path / "dicom/scan.dcm"
    with pytest.raises(InputError, match=r"monai_ssl_plugin\[dicom\]"):
        begun(tmp_path, case, exports=["dicom"])
    assert earlier.exists()
    with caplog.at_level(logging.INFO, "monai_ssl_plugin"):
        begun(tmp_path, Case("other", {"image": tmp_path / "other.nii.gz"}))
        begun(tmp_path, case).add_detections(case, NO_MARKS, 0.5)
    assert caplog.text.count('pip install "monai_ssl_plugin[dicom]"') == 1 and not earlier.exists()


def test_a_reused_folder_loses_old_exports_and_no_other_file(tmp_path):
    write_scan(tmp_path / "scan")
    cases, folder = [case_of(tmp_path / "scan", name) for name in ("gone", "../é/1", "edited")], tmp_path / "dicom"
    exports = begun(tmp_path, *cases)
    for case in cases:
        exports.add_detections(case, NO_MARKS, 0.5)
    assert len(list(folder.glob("*.dcm"))) == 3
    edited = pydicom.dcmread(folder / "edited.dcm")
    edited.VerificationFlag = "VERIFIED"
    edited.save_as(folder / "edited.dcm")
    shutil.copy(folder / "gone.dcm", folder / "copy.dcm")
    shutil.copy(tmp_path / "scan/IM0", folder / "slice.dcm")
    begun(tmp_path, cases[2]).add_detections(cases[2], NO_MARKS, 0.5)
    assert sorted(path.name for path in folder.iterdir()) == ["copy.dcm", "edited.dcm", "slice.dcm"]
    assert pydicom.dcmread(folder / "edited.dcm").VerificationFlag == "VERIFIED"
