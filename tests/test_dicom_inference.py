"""DICOM in and DICOM out, through inference.json."""

import sys

import numpy as np
import pydicom
import pytest
from helpers import ball_scan, center_of, predict, write_dicom, write_image
from test_dicom_results import named, referenced

from monai_ssl_plugin.errors import InputError


def test_a_detection_comes_back_on_its_slice(ball_run, tmp_path, monkeypatch):
    image, _, center = ball_scan(np.random.default_rng(3), "oblique")
    write_dicom(image, scan := tmp_path / "pool/ct")
    write_image(image, tmp_path / "pool/other.nii.gz")
    rows = predict(ball_run, scan.parent, out := tmp_path / "out")
    (path,), slices = (out / "dicom").iterdir(), {s.SOPInstanceUID: s for s in map(pydicom.dcmread, scan.iterdir())}
    region = named(pydicom.dcmread(path), "Image Region")[0]
    source = slices[referenced(region.ContentSequence[0].ReferencedSOPSequence)[0]]
    millimeters = (np.reshape(region.GraphicData, (5, 2))[:4].mean(0) - 0.5) * source.PixelSpacing[::-1]
    found = source.ImagePositionPatient + millimeters @ np.reshape(source.ImageOrientationPatient, (2, 3))
    assert np.linalg.norm(found - center_of(rows[0])) <= 0.751 and np.linalg.norm(found - center) < 2
    monkeypatch.setitem(sys.modules, "highdicom", None)
    with pytest.raises(InputError, match="highdicom is not installed"):
        predict(ball_run, scan.parent, out, exports="dicom")
    assert path.exists() and (out / "predictions.csv").exists()
    assert predict(ball_run, scan.parent, out) == rows and not path.exists()
