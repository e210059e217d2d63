"""A folder for each class, and ``unlabeled/``; perhaps inside ``train/``, ``val/`` and ``test/``."""

from monai_ssl_plugin.cases.case import Case
from monai_ssl_plugin.cases.layouts.image_folders import parts_below, plain_images
from monai_ssl_plugin.cases.layouts.source import SPLIT_NAMES, UNLABELED_FOLDERS, Source, leave_out
from monai_ssl_plugin.progress import log

# Fewer folders inside the classes' are more likely kinds of image, such as subtypes or magnifications.
MIN_PATIENT_FOLDERS = 10


def read(source: Source) -> list[Case] | None:
    if not source.labels or not source.path.is_dir():
        return None
    cases: list[Case] = []
    hidden: list[Case] = []
    used: set[str] = set()
    inner: dict[Case, str] = {}
    for case in plain_images(source.path, source.path):
        folders = parts_below(case.path, source.path)[:-1]
        used.update(folders)
        split = SPLIT_NAMES.get(folders[0].casefold()) if folders else None
        folders = folders[bool(split) :]
        if folders and folders[0].casefold() not in UNLABELED_FOLDERS:
            case.labeled, case.labels = True, (folders[0],)
        case.split = split
        if len(folders) > 1 and case.patient == case.id:
            inner[case] = f"{split}/{folders[1]}" if split else folders[1]
        (cases if folders else hidden).append(case)
    if len({case.labels for case in cases if case.labeled}) < 2:
        return None
    if len({name.rpartition("/")[2] for name in inner.values()}) >= MIN_PATIENT_FOLDERS:
        log.info("Each folder inside a class's folder is taken as one patient.")
        for case, name in inner.items():
            case.patient = name
    for folder in source.path.iterdir():
        if folder.is_dir() and folder.name not in used and not folder.name.startswith((".", "__")):
            log.warning(f"The folder '{folder.name}' holds no image, so that class has no labels.")
    if hidden:
        leave_out(len(hidden), hidden[0].path.parent)
    return cases
