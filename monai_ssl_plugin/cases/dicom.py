"""A folder of DICOM slices as one volume."""

from pathlib import Path

import numpy as np
import SimpleITK as sitk

from monai_ssl_plugin.errors import InputError

GAP_TOLERANCE = 0.1


def is_dicom(path: Path) -> bool:
    if not path.is_file() or path.name.upper() == "DICOMDIR":
        return False
    with path.open("rb") as file:
        return path.suffix.lower() == ".dcm" or file.read(132)[128:] == b"DICM"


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
        uid = reader.GetMetaData("0020|000e") if reader.HasMetaDataKey("0020|000e") else ""
        series.add((uid, reader.GetSize()))
        origins.append(reader.GetOrigin())
    if len(series) > 1:
        raise InputError(f"the folder {folder.name} mixes {len(series)} DICOM series. Keep one series per folder")
    heights = np.array(origins) @ np.reshape(reader.GetDirection(), (3, 3))[:, 2]
    steps = np.diff(np.sort(heights))
    if len(steps) and steps.min() < 1e-3:
        raise InputError(f"the DICOM series in {folder.name} has two slices at one position")
    if len(steps) and np.ptp(steps) > GAP_TOLERANCE * np.median(steps) * 2:
        raise InputError(
            f"the DICOM series in {folder.name} has a gap: slices are {steps.min():.3g} to {steps.max():.3g} mm apart"
        )
    return [files[i] for i in np.argsort(heights)]
