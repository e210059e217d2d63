"""Scans with the .mrk.json files that 3D Slicer saved for them."""

import re
from collections import defaultdict
from pathlib import Path
from urllib.parse import unquote

from monai_ssl_plugin.cases.case import Case
from monai_ssl_plugin.cases.layouts.image_folders import plain_images
from monai_ssl_plugin.cases.layouts.source import Source
from monai_ssl_plugin.formats.marks import DEFAULT_LABEL
from monai_ssl_plugin.formats.markups import SUFFIX, read_markups


def read(source: Source) -> list[Case] | None:
    files = sorted(path for path in source.path.rglob(f"*{SUFFIX}") if not path.name.startswith("."))
    # What inference wrote into a folder below the scans is no label.
    files = [
        path for path in files if not (path.parent.name == "slicer" and (path.parents[1] / "predictions.csv").exists())
    ]
    if not files:
        return None
    # A saved scene has its screenshot and its segmentations beside the scan.
    cases = [c for c in plain_images(source.path, source.path) if not c.path.name.endswith((".png", ".seg.nrrd"))]
    if not source.labels:
        return cases
    by_name, by_folder, owned = {case.id: case for case in cases}, defaultdict(list), defaultdict(list)
    for case in cases:
        for folder in (case.path, *case.path.parents):
            by_folder[folder].append(case)
    for file in files:
        if owner := _owner(file, by_name, by_folder):
            owned[owner].append(file)
        else:
            source.problems.append(f"{file} belongs to no scan. Name it after its scan, or give each scan a folder")
    for case, paths in owned.items():
        with source.noting(case.id):
            case.labeled, case.lesions = True, read_markups(paths)
    classes = {name for case in owned for name in case.lesions.labels} - {""}
    for case in owned:
        if len(classes) > 1 and not all(case.lesions.labels):
            source.problems.append(
                f"case '{case.id}': an ROI has no class. Type one as its control point's description"
            )
        case.lesions.labels[case.lesions.labels == ""] = min(classes, default=DEFAULT_LABEL)
    return cases


def _owner(file: Path, by_name: dict[str, Case], by_folder: dict[Path, list[Case]]) -> Case | None:
    """The only scan in the file's folder, else the scan with the longest name that starts the file's."""
    if len(by_folder[file.parent]) == 1 and by_folder[file.parent][0].path.parent == file.parent:
        return by_folder[file.parent][0]
    name = unquote(file.name.removesuffix(SUFFIX))
    starts = [name[: match.start()] for match in re.finditer(r"[ _.-]|$", name)]
    named = next((by_name[start] for start in reversed(starts) if start in by_name), None)
    return named or (by_folder[file.parent][0] if len(by_folder[file.parent]) == 1 else None)
