"""Segmentations that a person has saved in 3D Slicer, as a layout of its own and as corrections to any other."""

from pathlib import Path

from monai_ssl_plugin.cases.case import Case
from monai_ssl_plugin.cases.layouts.image_folders import plain_images
from monai_ssl_plugin.cases.layouts.masked_scans import read_legend, scan_of, without_segmentations
from monai_ssl_plugin.cases.layouts.source import Source
from monai_ssl_plugin.formats.file_names import file_stem
from monai_ssl_plugin.formats.images import image_name
from monai_ssl_plugin.formats.segmentations import SUFFIX, is_exported
from monai_ssl_plugin.progress import log

FOLDER = "slicer"


def segmented_images(source: Source) -> list[Case] | None:
    """The images of a folder that has segmentations, still unlabeled. ``add_corrections`` labels them."""
    if not source.path.is_dir() or not any(source.path.rglob(f"[!.]*{SUFFIX}")):
        return None
    return without_segmentations(plain_images(source.path, source.path)) or None


def add_corrections(cases: list[Case], source: Source) -> None:
    """From ``slicer/``, by the case's id, or from beside an image, by that or by the image's name."""
    files = _saved_files(cases, source)
    if files:
        legend = next((case.legend for case in cases if case.legend), None) or read_legend(source.folder)
        log.info(f"Segmentations saved in Slicer are the masks of {len(files)} cases.")
        for case, path in files.items():
            case.labeled, case.mask, case.legend = True, path, legend
    for case in cases:
        if case.mask and case.mask.name.endswith(SUFFIX) and case.mask.is_file() and is_exported(case.mask):
            # Scored against its own prediction, a model would look perfect.
            if case.split in ("val", "test"):
                source.note(case.id, f"its mask is an uncorrected prediction, so it can't be in {case.split}")
            case.split, case.is_scored = case.split or "train", False


def _saved_files(cases: list[Case], source: Source) -> dict[Case, Path]:
    by_id = {file_stem(case.id): case for case in cases}
    folders: dict[Path, dict[str, Case]] = {source.folder / FOLDER: by_id}
    for case in cases:
        folders.setdefault(case.path.parent, {}).update(
            dict.fromkeys([image_name(case.path), file_stem(case.id)], case)
        )
    listed, files = {case.mask for case in cases}, dict[Case, Path]()
    for folder, owners in folders.items():
        for path in sorted(folder.glob(f"[!.]*{SUFFIX}")):
            if path in listed or is_exported(path):
                continue
            if (owner := scan_of(image_name(path), owners)) is None:
                log.warning(f"{path} is named after no case, so it is not used.")
            elif files.setdefault(owner, path) != path:
                source.note(owner.id, f"it has two corrected masks, {files[owner]} and {path}. Keep one")
    return files
