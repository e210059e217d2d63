"""The images below a folder, as cases."""

import re
from collections import Counter
from pathlib import Path

from monai_ssl_plugin.cases.case import Case
from monai_ssl_plugin.errors import InputError
from monai_ssl_plugin.formats import pictures
from monai_ssl_plugin.formats.dicom import series_identity
from monai_ssl_plugin.formats.dicom_files import is_dicom
from monai_ssl_plugin.formats.images import find_images, image_name, is_image

CHANNEL_FOLDERS = ("imagesTr", "imagesTs")


def plain_images(path: Path, root: Path) -> list[Case]:
    """Unlabeled cases, named after their files; or after their paths from ``root``, where names repeat."""
    paths = find_images(path) if path.is_dir() else [path] * (is_image(path) or is_dicom(path))
    if not paths:
        raise InputError(f"{path} holds no image")
    if path.name in CHANNEL_FOLDERS and all(re.search(r"_\d{4}$", image_name(image)) for image in paths):
        return _joined_channels(paths)
    names = [image_name(image) for image in paths]
    counts = Counter(names)
    cases = [
        Case(name if counts[name] == 1 else "/".join(parts_below(image, root)) or ".", {"image": image})
        for name, image in zip(names, paths, strict=True)
    ]
    scans = [case for case in cases if not case.path.name.lower().endswith(pictures.SUFFIXES)]
    patients = {case: series_identity(case.path)[1] for case in scans if case.path.is_dir() or is_dicom(case.path)}
    # Some anonymizers give all patients one id.
    if len(set(patients.values())) > 1:
        for case, patient in patients.items():
            case.patient = patient or case.id
    return cases


def parts_below(path: Path, root: Path) -> tuple[str, ...]:
    """``Path.relative_to`` takes as long as reading a small image's header."""
    return path.parts[len(root.parts) :]


def _joined_channels(paths: list[Path]) -> list[Case]:
    """nnU-Net's and nnDetection's names: ``case_0000`` is the first channel of ``case``."""
    cases: dict[str, Case] = {}
    for path in paths:
        name, _, channel = image_name(path).rpartition("_")
        cases.setdefault(name, Case(name, {})).images[channel] = path
    return list(cases.values())
