"""The images below a folder, as cases."""

import re
from collections import Counter
from pathlib import Path

from monai_ssl_plugin.cases.case import Case
from monai_ssl_plugin.errors import InputError
from monai_ssl_plugin.formats.dicom import series_identity
from monai_ssl_plugin.formats.images import find_images, image_name, is_image

CHANNEL_FOLDERS = ("imagesTr", "imagesTs")


def plain_images(path: Path, root: Path) -> list[Case]:
    """Unlabeled cases, named after their files; or after their paths from ``root``, where names repeat."""
    paths = find_images(path) if path.is_dir() else [path] * is_image(path)
    if not paths:
        raise InputError(f"{path} holds no image")
    if path.name in CHANNEL_FOLDERS and all(re.search(r"_\d{4}$", image_name(image)) for image in paths):
        return _joined_channels(paths)
    counts = Counter(map(image_name, paths))
    cases = [
        Case(name if counts[name := image_name(image)] == 1 else image.relative_to(root).as_posix(), {"image": image})
        for image in paths
    ]
    patients = {case: series_identity(case.path)[1] for case in cases if case.path.is_dir()}
    # Some anonymizers give all patients one id.
    if len(set(patients.values())) > 1:
        for case, patient in patients.items():
            case.patient = patient or case.id
    return cases


def _joined_channels(paths: list[Path]) -> list[Case]:
    """nnU-Net's and nnDetection's names: ``case_0000`` is the first channel of ``case``."""
    cases: dict[str, Case] = {}
    for path in paths:
        name, _, channel = image_name(path).rpartition("_")
        cases.setdefault(name, Case(name, {})).images[channel] = path
    return list(cases.values())
