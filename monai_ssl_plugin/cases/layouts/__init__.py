"""One reader for each way that a data set is laid out. A reader returns None for a layout that isn't its own."""

from collections import Counter
from pathlib import Path

from monai_ssl_plugin.cases.case import Case
from monai_ssl_plugin.cases.images import find_images, image_name, is_image
from monai_ssl_plugin.cases.layouts import case_table
from monai_ssl_plugin.cases.layouts.source import Source
from monai_ssl_plugin.errors import InputError

READERS = (case_table.read,)


def read_cases(source: Source) -> list[Case]:
    if not source.path.exists():
        raise InputError(f"dataset_dir {source.path} does not exist")
    for read in READERS:
        if (cases := read(source)) is not None:
            return cases
    if source.labels or source.job == "grading":
        raise InputError(f"{source.path} has no cases.csv, and is in no other layout for {source.job} (docs/data.md)")
    return plain_images(source.path)


def plain_images(path: Path) -> list[Case]:
    """Unlabeled cases, named after their files; or after their paths, where names repeat."""
    paths = find_images(path) if path.is_dir() else [path] * is_image(path)
    if not paths:
        raise InputError(f"{path} holds no image")
    counts = Counter(map(image_name, paths))
    return [
        Case(
            image_name(image) if counts[image_name(image)] == 1 else image.relative_to(path).as_posix(),
            {"image": image},
        )
        for image in paths
    ]
