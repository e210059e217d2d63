"""DICOM as scanners and archives write it. Places in the patient are worked out here, or by SimpleITK."""

import shutil
from pathlib import Path

import imagecodecs
import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from helpers import DIRECTIONS, load
from pydicom import uid
from pydicom.encaps import encapsulate

from monai_ssl_plugin.errors import InputError
from monai_ssl_plugin.formats.images import digest, find_images, read_header, read_image
from monai_ssl_plugin.formats.volumes import write_volume

SHAPE = (14, 18)
SPACING = (0.8, 0.6)
ORIGIN = np.array([-30.0, 12.0, 100.0])


def item(**tags):
    dataset = pydicom.Dataset()
    dataset.update({name: value for name, value in tags.items() if value is not None})
    return dataset


def write(path, pixels, syntax=uid.ExplicitVRLittleEndian, **tags):
    identity = {"SOPClassUID": uid.CTImageStorage, "SOPInstanceUID": uid.generate_uid(), "SeriesInstanceUID": "1.2.3"}
    image = {}
    if pixels is not None:
        bits, (rows, columns) = 8 * pixels.itemsize, pixels.shape[-2:]
        image = {"Rows": rows, "Columns": columns, "SamplesPerPixel": 1, "PhotometricInterpretation": "MONOCHROME2"}
        image |= {"BitsAllocated": bits, "BitsStored": bits, "HighBit": bits - 1, "PixelData": pixels.tobytes()}
        image["PixelRepresentation"] = int(pixels.dtype.kind == "i")
    dataset = item(**identity | image | tags)
    dataset.file_meta = pydicom.dataset.FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = syntax
    path.parent.mkdir(parents=True, exist_ok=True)
    dataset.save_as(path, enforce_file_format=True)
    return path


def place(height, axes=DIRECTIONS["plain"], travel=None):
    position = ORIGIN + height * (axes[:, 2] if travel is None else travel)
    return {
        "ImagePositionPatient": position.round(4).tolist(),
        "ImageOrientationPatient": axes[:, :2].T.ravel().round(6).tolist(),
        "PixelSpacing": list(SPACING),
    }


def write_series(folder, planes, heights=None, each=lambda k: {}, **tags):
    for k, pixels in enumerate(planes):
        write(folder / f"IM{k * 7 % 101}", pixels, **place(k if heights is None else heights[k]) | tags | each(k))
    return folder


def noise(*shape, top=4000, dtype=np.uint16):
    return np.random.default_rng(0).integers(0, top, shape).astype(dtype)


def bright_center(path):
    return read_header(path).grid.to_world(np.argwhere(read_image(path)[0] > 0).mean(0) + 0.5)


def write_ball(folder, heights, axes, travel, at):
    """A ball of 6 mm, centered in the slice at the height ``at``. Returns its center."""
    rows, columns = np.indices(SHAPE)[..., None]
    plane = rows * SPACING[0] * axes[:, 1] + columns * SPACING[1] * axes[:, 0]
    center = plane[7, 9] + at * travel
    planes = [(np.linalg.norm(plane + h * travel - center, axis=-1) < 3) * np.int16(900) - 800 for h in heights]
    write_series(folder, planes, each=lambda k: place(heights[k], axes, travel))
    return ORIGIN + center


@pytest.mark.parametrize("direction", DIRECTIONS)
def test_an_even_series_lies_where_simpleitk_puts_it(tmp_path, direction):
    write_series(
        tmp_path,
        noise(5, *SHAPE),
        each=lambda k: place(2.5 * k, DIRECTIONS[direction]),
        RescaleIntercept=-1024,
        RescaleSlope=1,
    )
    image, header = sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(tmp_path))), read_header(tmp_path)
    assert np.array_equal(read_image(tmp_path)[0], sitk.GetArrayFromImage(image))
    assert np.allclose(
        header.grid.to_world(np.array([4.5, 3.5, 2.5])), image.TransformIndexToPhysicalPoint((2, 3, 4)), atol=1e-3
    )
    assert header.digest == digest(sorted(tmp_path.iterdir()))


@pytest.mark.parametrize("direction", ["plain", "sagittal", "oblique"])
@pytest.mark.parametrize(
    "steps", [[1.0] * 20 + [1.2] * 20, [2.5] * 8 + [1.9] + [0.625] * 20, [1.0] * 20 + [0.2] + [3.0] * 6]
)
def test_uneven_steps_keep_a_lesion_in_place(tmp_path, steps, direction):
    heights, axes = np.cumsum([0, *steps]), DIRECTIONS[direction]
    center = write_ball(tmp_path, heights, axes, axes[:, 2], heights[16])
    assert np.linalg.norm(bright_center(tmp_path) - center) < 0.5
    assert np.allclose(read_header(tmp_path).grid.stored_to_world(np.array([16.5, 7.5, 9.5])), center, atol=0.01)


def test_rounded_positions_leave_the_slices_as_they_are(tmp_path):
    write_series(tmp_path, voxels := noise(12, *SHAPE), (np.arange(12) * 0.625).round(1))
    assert np.array_equal(read_image(tmp_path)[0], voxels)


@pytest.mark.parametrize("lost", [[5], [1], [14], [5, 7], [4, 5, 6, 7, 8, 9], [3, 9, 12]])
def test_missing_slices_are_refused(tmp_path, lost):
    write_series(tmp_path, noise(16 - len(lost), *SHAPE), np.delete(np.arange(16.0), lost))
    with pytest.raises(InputError, match="has a gap"):
        read_header(tmp_path)


@pytest.mark.parametrize(
    ("tags", "message"),
    [
        (place(2), "two slices at one position"),
        (place(3, DIRECTIONS["oblique"]), "has a gap"),
        ({"PixelSpacing": [1, 1]}, "different pixel spacings"),
        ({"ImagePositionPatient": (ORIGIN + np.array([9, 0, 3])).tolist()}, "shifted against each other"),
        ({"ImagePositionPatient": None}, "no position"),
    ],
)
def test_slices_that_make_no_volume_are_refused(tmp_path, tags, message):
    write_series(tmp_path, noise(6, *SHAPE), each=lambda k: tags if k == 3 else {})
    with pytest.raises(InputError, match=message):
        read_header(tmp_path)


def test_one_image_across_the_slices_is_left_out_and_two_are_refused(tmp_path):
    write_series(tmp_path, voxels := noise(6, *SHAPE))
    write(tmp_path / "A0", noise(9, 9), **place(2.5, DIRECTIONS["sagittal"]))
    assert np.array_equal(read_image(tmp_path)[0], voxels)
    for name in ("A0", "A1"):
        write(tmp_path / name, noise(*SHAPE), **place(int(name[1]), DIRECTIONS["oblique"]))
    with pytest.raises(InputError, match="not parallel"):
        read_header(tmp_path)


@pytest.mark.parametrize("degrees", [20, -28])
@pytest.mark.parametrize("steps", [[1.0] * 24, [2.0] * 6 + [1.0] * 18])
def test_a_tilted_scan_is_exported_in_place(tmp_path, degrees, steps):
    cos, sin, heights = np.cos(np.radians(degrees)), np.sin(np.radians(degrees)), np.cumsum([0, *steps])
    axes = np.array([[1, 0, 0], [0, cos, sin], [0, -sin, cos]])
    center = write_ball(tmp_path / "scan", heights, axes, np.array([0, 0, 1.0]), heights[18])
    grid = read_header(tmp_path / "scan").grid
    write_volume(tmp_path / "out.nii.gz", read_image(tmp_path / "scan")[0], grid)
    image = sitk.ReadImage(tmp_path / "out.nii.gz")
    voxels = sitk.GetArrayFromImage(image)
    found = image.TransformContinuousIndexToPhysicalPoint(np.argwhere(voxels > 0).mean(0)[::-1].tolist())
    assert np.linalg.norm(found - center) < 0.4 and set(np.unique(voxels)) == {-800, 100}
    assert np.allclose(grid.stored_to_world(np.array([[18.5, 7.5, 9.5]])), center, atol=0.01)


@pytest.mark.parametrize(
    "scales", [[(1, 0), (0.001, 0), (2.5, -7)], [(1, -1024), (1, 0), (2, 5)], [(1, 0), (40, 0), (1, 0)]]
)
def test_each_slice_has_its_own_depth_and_scale(tmp_path, scales):
    planes = [noise(*SHAPE, top=200, dtype=np.uint8), noise(*SHAPE), noise(*SHAPE, dtype=np.int16) - 2000]
    write_series(tmp_path, planes, each=lambda k: {"RescaleSlope": scales[k][0], "RescaleIntercept": scales[k][1]})
    expected = [
        plane.astype(float) * slope + intercept for plane, (slope, intercept) in zip(planes, scales, strict=True)
    ]
    assert np.allclose(read_image(tmp_path)[0], expected, rtol=1e-6)


@pytest.mark.parametrize("direction", ["plain", "oblique"])
def test_frames_are_sorted_and_scaled_one_by_one(tmp_path, direction):
    voxels, order, axes = noise(6, *SHAPE), [4, 0, 2, 5, 1, 3], DIRECTIONS[direction]
    shared = item(
        PlaneOrientationSequence=[item(ImageOrientationPatient=place(0, axes)["ImageOrientationPatient"])],
        PixelMeasuresSequence=[item(PixelSpacing=list(SPACING))],
    )
    frames = [
        item(
            PlanePositionSequence=[item(ImagePositionPatient=place(2 * k, axes)["ImagePositionPatient"])],
            PixelValueTransformationSequence=[item(RescaleSlope=k + 1, RescaleIntercept=0)],
        )
        for k in order
    ]
    groups = {"SharedFunctionalGroupsSequence": [shared], "PerFrameFunctionalGroupsSequence": frames}
    path = write(
        tmp_path / "one/IM1", voxels[order], SOPClassUID=uid.EnhancedCTImageStorage, NumberOfFrames=6, **groups
    )
    twin = write_series(tmp_path / "twin", voxels, each=lambda k: place(2 * k, axes) | {"RescaleSlope": k + 1})
    write(tmp_path / "one/IM0", noise(*SHAPE), ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"], **place(0))
    assert find_images(tmp_path) == [path, twin]
    assert np.array_equal(read_image(path), read_image(twin))
    assert read_header(path).grid.matches(read_header(twin).grid)


def test_frames_with_one_position_follow_each_other(tmp_path):
    tags = place(0) | {"NumberOfFrames": 4, "SpacingBetweenSlices": 3}
    path = write(tmp_path / "scan.dcm", voxels := noise(4, *SHAPE), **tags)
    assert np.array_equal(read_image(path)[0], voxels)
    assert np.allclose(read_header(path).grid.spacing, (3, *SPACING))


def test_what_an_archive_adds_to_a_series_is_passed_over(tmp_path):
    write_series(tmp_path, voxels := noise(5, *SHAPE), PatientID="Müller", SpecificCharacterSet="ISO_IR 100")
    scout = place(9, DIRECTIONS["sagittal"]) | {"ImageType": ["ORIGINAL", "PRIMARY", "LOCALIZER"]}
    write(tmp_path / "A0", noise(*SHAPE), **scout)
    for k, kind in enumerate([uid.XRayRadiationDoseSRStorage, uid.RTStructureSetStorage, "1.3.46.670589.11.0.0.12.2"]):
        write(tmp_path / f"A{k + 1}", None, SOPClassUID=kind, SeriesInstanceUID=f"1.5.{k}")
    for k, kind in enumerate([uid.SecondaryCaptureImageStorage, uid.RTDoseStorage, uid.SegmentationStorage]):
        write(tmp_path / f"B{k}", noise(8, 8), SOPClassUID=kind, SeriesInstanceUID=f"1.6.{k}")
    shutil.copy(tmp_path / "IM7", tmp_path / "IM7 (1)")
    assert find_images(tmp_path) == [tmp_path]
    assert np.array_equal(read_image(tmp_path)[0], voxels)


@pytest.mark.parametrize("length", [0, 140, 400, 460, -20])
def test_a_last_slice_that_is_cut_short_is_not_passed_over(tmp_path, length):
    last = write(write_series(tmp_path, noise(3, *SHAPE)) / "last.dcm", noise(*SHAPE), **place(3))
    last.write_bytes(last.read_bytes()[:length])
    with pytest.raises(InputError, match=r"last\.dcm is unreadable"):
        read_image(tmp_path)


@pytest.mark.parametrize("suffix", [".dcm", ""])
@pytest.mark.parametrize("is_slice", [False, True])
def test_class_folders_of_2d_files_keep_their_patients(tmp_path, suffix, is_slice):
    names = {"Müller": "ISO_IR 100", "Иванов": "ISO_IR 144", "山田": "ISO_IR 192", "Søren": "ISO_IR 100"}
    for k, (name, characters) in enumerate(names.items()):
        for view in range(2):
            tags = {"PatientID": name, "SpecificCharacterSet": characters, "SeriesInstanceUID": f"1.2.{k}"}
            write(
                tmp_path / f"{'ab'[k % 2]}/x{k}{view}{suffix}", noise(*SHAPE), **tags, **place(view) if is_slice else {}
            )
    write(tmp_path / f"a/report{suffix}", None, SOPClassUID=uid.BasicTextSRStorage)
    cases = load(tmp_path, "classification")
    assert {name: (case.patient, case.labels, case.header.shape) for name, case in cases.items()} == {
        f"x{k}{view}": (name, ("ab"[k % 2],), SHAPE) for k, name in enumerate(names) for view in range(2)
    }


def test_a_study_in_one_folder_is_not_taken_for_2d_images(tmp_path):
    for k in range(36):
        write(tmp_path / f"{k:02d}.dcm", noise(2, 2), SeriesInstanceUID=f"1.{k // 3}", **place(k))
    assert find_images(tmp_path) == [tmp_path]
    with pytest.raises(InputError, match="mixes 12 DICOM series"):
        read_header(tmp_path)


@pytest.mark.parametrize(("dtype", "bits"), [(np.uint16, 12), (np.uint16, 16), (np.int16, 16)])
def test_monochrome1_is_inverted_as_simpleitk_does(tmp_path, dtype, bits):
    tags = {"PhotometricInterpretation": "MONOCHROME1", "BitsStored": bits, "HighBit": bits - 1}
    path = write(tmp_path / "x.dcm", pixels := noise(*SHAPE, top=2000, dtype=dtype), **tags)
    assert np.array_equal(read_image(path), sitk.GetArrayFromImage(sitk.ReadImage(path)))
    assert read_image(path).argmax() == pixels.argmin()


ENCODERS = {
    uid.JPEGLosslessSV1: lambda pixels: imagecodecs.jpeg8_encode(
        pixels.view(np.uint16), lossless=True, bitspersample=16
    ),
    uid.JPEGLSLossless: lambda pixels: imagecodecs.jpegls_encode(pixels.view(np.uint16)),
    uid.JPEG2000Lossless: lambda pixels: imagecodecs.jpeg2k_encode(pixels, codecformat="J2K"),
}


@pytest.mark.parametrize("dtype", [np.uint16, np.int16])
@pytest.mark.parametrize(
    "syntax", [*ENCODERS, uid.RLELossless, uid.DeflatedExplicitVRLittleEndian, uid.ImplicitVRLittleEndian]
)
def test_every_lossless_syntax_gives_the_same_values(tmp_path, syntax, dtype):
    pixels, path = noise(*SHAPE, dtype=dtype) - dtype(1000 * (dtype == np.int16)), tmp_path / "x.dcm"
    if syntax == uid.RLELossless:
        dataset = pydicom.dcmread(write(path, pixels))
        dataset.compress(syntax)
        dataset.save_as(path)
    else:
        write(
            path, pixels, syntax, **{"PixelData": encapsulate([ENCODERS[syntax](pixels)])} if syntax in ENCODERS else {}
        )
    assert np.array_equal(read_image(path)[0], pixels)


@pytest.mark.parametrize(
    "name",
    [
        "SC_rgb_rle_2frame",
        "SC_rgb_jpeg_dcmtk",
        "SC_rgb_dcmtk_+eb+cr",
        "JPGExtended",
        "examples_palette",
        "MR_small_bigendian",
    ],
)
def test_other_writers_files_are_read_as_simpleitk_does(name):
    path = pydicom.data.get_testdata_file(f"{name}.dcm", download=False)
    image, ours = sitk.ReadImage(path), read_image(Path(path))
    expected = sitk.GetArrayFromImage(image).reshape(-1, image.GetNumberOfComponentsPerPixel()).T
    assert np.abs(ours.reshape(expected.shape).astype(int) - expected).max() <= 1


def test_a_file_without_a_preamble_is_read(tmp_path):
    dataset = pydicom.dcmread(write(tmp_path / "x.dcm", pixels := noise(*SHAPE)))
    dataset.preamble, dataset.file_meta = None, pydicom.dataset.FileMetaDataset()
    pydicom.dcmwrite(tmp_path / "x.dcm", dataset, implicit_vr=True, little_endian=True)
    assert np.array_equal(read_image(tmp_path / "x.dcm")[0], pixels)
