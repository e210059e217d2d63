"""A folder of scans beside a folder of masks with the same names."""

import re
from pathlib import Path

from monai_ssl_plugin.cases.case import Case
from monai_ssl_plugin.cases.layouts.image_folders import plain_images
from monai_ssl_plugin.cases.layouts.source import Source, leave_out
from monai_ssl_plugin.cases.masks import MaskLegend
from monai_ssl_plugin.formats import segmentations
from monai_ssl_plugin.formats.documents import expecting, read_document
from monai_ssl_plugin.formats.images import find_images, image_name

FOLDERS = (
    ("images", "masks", None),
    ("images", "labels", None),
    ("imagesTr", "labelsTr", None),
    ("imagesTs", "labelsTs", "test"),
)
MASK_ENDING = re.compile(r"[ ._-](mask|seg|label|segmentation)$", re.IGNORECASE)


def read(source: Source) -> list[Case] | None:
    folders = [(source.path / images, source.path / masks, split) for images, masks, split in FOLDERS]
    pairs = [(images, masks, split) for images, masks, split in folders if images.is_dir() and masks.is_dir()]
    if not pairs:
        return None
    if not source.labels:
        present = dict.fromkeys(images for images, _, _ in folders if images.is_dir())
        return [case for images in present for case in without_segmentations(plain_images(images, source.path))]
    legend, found = read_legend(source.path), []
    for images, folder, split in pairs:
        cases = {case.id: case for case in without_segmentations(plain_images(images, source.path))}
        for mask in find_images(folder):
            name = image_name(mask)
            case = scan_of(name, cases)
            if case is None:
                source.problems.append(
                    f"case '{name}': {folder.name} has its mask, but {images.name} has no such image"
                )
            elif case.mask:
                source.problems.append(f"case '{case.id}': it has two masks, {case.mask.name} and {mask.name}")
            else:
                case.labeled, case.mask, case.legend, case.split = True, mask, legend, split
        kept = [case for case in cases.values() if case.labeled or split is None]
        leave_out(len(cases) - len(kept), images)
        found += kept
    return found


def without_segmentations(cases: list[Case]) -> list[Case]:
    """Slicer saves a segmentation beside its image, where it is no case of its own."""
    return [case for case in cases if not case.path.name.lower().endswith(segmentations.SUFFIX)]


def read_legend(folder: Path) -> MaskLegend:
    description = folder / "dataset.json"
    with expecting(description, "a data set's description"):
        return MaskLegend.described(read_document(description) if description.exists() else {})


def scan_of(name: str, cases: dict[str, Case]) -> Case | None:
    """Endings can pile up, as in Slicer's ``a_Segmentation.seg.nrrd``."""
    while name not in cases and MASK_ENDING.search(name):
        name = MASK_ENDING.sub("", name)
    return cases.get(name)
