"""Running the bundles as users do, and writing small data sets."""

import csv
import json
import subprocess
import sys
from pathlib import Path

import monai.bundle
import numpy as np
import pytest
import SimpleITK as sitk
from scipy.spatial.transform import Rotation

from monai_ssl_plugin.cases.layouts.source import Source
from monai_ssl_plugin.errors import InputError
from monai_ssl_plugin.jobs.registry import find_job

ROOT = Path(__file__).resolve().parents[1]
SHARED = ROOT.parent / "shared"
PAPER_BUNDLES = ["focalmix", "stsc", "mgiml"]
BUNDLES = [*PAPER_BUNDLES, "pseudolabel"]
BRIEF = {"epochs": 2, "steps_per_epoch": 3}
DIRECTIONS = {
    "plain": np.eye(3),
    "flipped": np.diag([-1.0, -1.0, 1.0]),
    "sagittal": np.array([[0.0, 0, -1], [1, 0, 0], [0, -1, 0]]),
    "oblique": Rotation.from_euler("xyz", [20, -15, 35], degrees=True).as_matrix(),
}
needs_shared = pytest.mark.skipif(not SHARED.exists(), reason="the shared data is absent")


def train_config(bundle):
    return find_job(bundle).folder / "configs/train.yaml"


def run_config(config, **keys):
    """In this process. A refusal comes as the InputError whose message a user would see."""
    keys = {key: str(value) if isinstance(value, Path) else value for key, value in keys.items()}
    try:
        monai.bundle.run(config_file=str(config), **keys)
    except Exception as error:
        cause = error
        while cause and not isinstance(cause, InputError):
            cause = cause.__cause__
        raise (cause or error) from None


def train(bundle, run, **keys):
    run_config(train_config(bundle), output_dir=run, **{"size": "tiny", "device": "cpu", "amp": False} | keys)
    return run


def predict(run, data, out, **keys):
    run_config(run / "configs/inference.json", dataset_dir=data, output_dir=out, **{"amp": False} | keys)
    return read_rows(out / "predictions.csv")


def command(config, **keys):
    return ["-m", "monai.bundle", "run", f"--config_file={config}", *(f"--{k}={v}" for k, v in keys.items())]


def python(*arguments, **options):
    return subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True, **options)


def read_json(path):
    return json.loads(path.read_text("utf-8"))


def history(run):
    return read_json(run / "eval/training.json")["history"]


def read_rows(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def write_rows(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)


def load(path, job, unlabeled_dir=None, **keys):
    """The cases by id, which must have no problem."""
    cases, problems = find_job(job).reader.read_checked(Source(path, **keys), unlabeled_dir)
    assert problems == []
    return {case.id: case for case in cases}


def problems_of(path, job, **keys):
    return "\n".join(find_job(job).reader.read_checked(Source(path, **keys))[1])


def blank_scan(direction="plain", size=(36, 32, 24), spacing=(1.0, 1.0, 1.5), origin=(-120.0, 60.0, -300.0)):
    image = sitk.Image(size, sitk.sitkInt16)
    image.SetSpacing(spacing)
    image.SetOrigin(origin)
    image.SetDirection(DIRECTIONS[direction].ravel().tolist())
    return image


def like(image, voxels):
    result = sitk.GetImageFromArray(voxels)
    result.CopyInformation(image)
    return result


def ball_scan(rng, direction="plain", diameter=8.0, index=None, **geometry):
    """A noisy scan with one bright ball, its mask, and its center. Positions are SimpleITK's, not ours."""
    image = blank_scan(direction, **geometry)
    index = rng.uniform(0.25, 0.75, 3) * image.GetSize() if index is None else np.array(index, float)
    center = np.array(image.TransformContinuousIndexToPhysicalPoint(index.tolist()))
    grid = sitk.PhysicalPointSource(
        sitk.sitkVectorFloat64, image.GetSize(), image.GetOrigin(), image.GetSpacing(), image.GetDirection()
    )
    inside = np.linalg.norm(sitk.GetArrayFromImage(grid) - center, axis=-1) < diameter / 2
    voxels = (inside * 900 - 850 + rng.normal(0, 30, inside.shape)).astype(np.int16)
    return like(image, voxels), like(image, inside.astype(np.uint8)), center


def write_image(image, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    sitk.WriteImage(image, str(path))
    return path


def write_dicom(image, folder, uid="1.2.3.4", patient="anonymous"):
    """The files' names are not in the slices' order."""
    folder.mkdir(parents=True, exist_ok=True)
    writer, direction = sitk.ImageFileWriter(), np.reshape(image.GetDirection(), (3, 3))
    writer.KeepOriginalImageUIDOn()
    for z in range(image.GetDepth()):
        plane = image[:, :, z]
        tags = {"0008|0060": "CT", "0010|0020": patient, "0020|000e": uid, "0020|000d": "1.2.9"}
        tags["0020|0032"] = "\\".join(f"{v:.5f}" for v in image.TransformIndexToPhysicalPoint((0, 0, z)))
        tags["0020|0037"] = "\\".join(f"{v:.7f}" for v in direction[:, :2].T.ravel())
        for key, value in tags.items():
            plane.SetMetaData(key, value)
        writer.SetFileName(str(folder / f"{uid}-{z * 7 % 101}.dcm"))
        writer.Execute(plane)


def lesion_row(name, center, diameter=8.0, **more):
    return {
        "seriesuid": name,
        **dict(zip(("coordX", "coordY", "coordZ"), center, strict=True)),
        "diameter_mm": diameter,
        **more,
    }


def ball_cohort(folder, count=8, suffix=".nii.gz"):
    rng, cases, lesions = np.random.default_rng(0), [], []
    for k in range(count):
        diameter = rng.uniform(6, 10)
        image, _, center = ball_scan(rng, diameter=diameter)
        write_image(image, folder / f"s{k}{suffix}")
        cases.append({"id": f"s{k}", "image": f"s{k}{suffix}", "labeled": "yes", "split": "train", "patient": f"p{k}"})
        lesions.append(lesion_row(f"s{k}", center, diameter))
    write_rows(folder / "cases.csv", cases)
    write_rows(folder / "annotations.csv", lesions)
    return folder


def edit_rows(path, change):
    rows = read_rows(path)
    write_rows(path, change(rows) or rows)


def center_of(row):
    return np.array([float(row[name]) for name in ("coordX", "coordY", "coordZ")])
