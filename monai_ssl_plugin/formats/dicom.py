"""A folder of DICOM slices as one volume."""

from pathlib import Path

import numpy as np
import SimpleITK as sitk

from monai_ssl_plugin.errors import InputError

GAP_TOLERANCE = 0.2
SERIES_UID, PATIENT_ID = "0020|000e", "0010|0020"


def is_dicom(path: Path) -> bool:
    if not path.is_file() or path.name.upper() == "DICOMDIR":
        return False
    with path.open("rb") as file:
        return path.suffix.lower() == ".dcm" or file.read(132)[128:] == b"DICM"


def series_identity(folder: Path) -> tuple[str, str]:
    """The series UID and the patient id of the folder's first slice. Empty where they can't be read."""
    reader = sitk.ImageFileReader()
    reader.SetFileName(str(next((path for path in sorted(folder.glob("[!.]*")) if is_dicom(path)), "")))
    try:
        reader.ReadImageInformation()
    except RuntimeError:  # the checks will say why
        return "", ""
    return _tag(reader, SERIES_UID), _tag(reader, PATIENT_ID)


def _tag(reader: sitk.ImageFileReader, key: str) -> str:
    return reader.GetMetaData(key).strip(" \0") if reader.HasMetaDataKey(key) else ""


def series_files(folder: Path) -> list[Path]:
    """The slices in order. ITK would take the first of several series, and stretch a series across its gaps."""
    files = sorted(path for path in folder.iterdir() if not path.name.startswith(".") and is_dicom(path))
    if not files:
        raise InputError(f"the folder {folder.name} holds no DICOM files")
    reader, series, origins = sitk.ImageFileReader(), set(), []
    reader.SetImageIO("GDCMImageIO")
    for file in files:
        reader.SetFileName(str(file))
        reader.ReadImageInformation()
        series.add((_tag(reader, SERIES_UID), reader.GetSize()))
        origins.append(reader.GetOrigin())
    if len(series) > 1:
        raise InputError(f"the folder {folder.name} mixes {len(series)} DICOM series. Keep one series per folder")
    heights = np.array(origins) @ np.reshape(reader.GetDirection(), (3, 3))[:, 2]
    steps = np.diff(np.sort(heights))
    if len(steps) and steps.min() < 1e-3:
        raise InputError(f"the DICOM series in {folder.name} has two slices at one position")
    if len(steps) and np.ptp(steps) > GAP_TOLERANCE * np.median(steps):
        raise InputError(
            f"the DICOM series in {folder.name} has a gap: slices are {steps.min():.3g} to {steps.max():.3g} mm apart"
        )
    return [files[i] for i in np.argsort(heights)]
