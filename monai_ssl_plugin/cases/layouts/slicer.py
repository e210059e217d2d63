"""Lesions from 3D Slicer's .mrk.json files: a layout of its own, and corrections to any other."""

from collections import defaultdict
from copy import copy
from dataclasses import replace
from itertools import combinations
from pathlib import Path

from monai_ssl_plugin.cases.case import Case
from monai_ssl_plugin.cases.checks import read_lesions
from monai_ssl_plugin.cases.layouts.image_folders import plain_images
from monai_ssl_plugin.cases.layouts.markup_files import SCENE_IMAGES, Owners, find_markups
from monai_ssl_plugin.cases.layouts.source import Source
from monai_ssl_plugin.cases.mask_classes import settle_classes
from monai_ssl_plugin.errors import InputError
from monai_ssl_plugin.formats.annotations import to_lps
from monai_ssl_plugin.formats.images import read_header
from monai_ssl_plugin.formats.marks import DEFAULT_LABEL, Marks
from monai_ssl_plugin.formats.markups import is_exported, read_markups
from monai_ssl_plugin.progress import attempt_all, log


def read(source: Source) -> list[Case] | None:
    """The scans, still unlabeled. ``add_markups`` labels them."""
    if not source.path.is_dir() or not (files := find_markups(source, [])):
        return None
    cases = [case for case in plain_images(source.path, source.path) if not case.path.name.endswith(SCENE_IMAGES)]
    owners = Owners(cases)
    if not any(owners.is_beside_a_scan(file) or not is_exported(file) for file in files):
        return None
    source.exports_are_labels = True
    return cases


def has_saved_markups(source: Source, cases: list[Case]) -> bool:
    return not all(map(is_exported, find_markups(source, cases)))


def add_markups(cases: list[Case], source: Source) -> set[Case]:
    """What a person has saved replaces a scan's annotations. Returns the scans that have markups."""
    saved, exported = _files_by_case(cases, source)
    found = {}
    for case, files in (exported | saved).items():
        with source.noting(case.id):
            found[case] = _read_once(files)
    _name_rois(found, cases, source)
    if corrected := sum(case.labeled for case in found):
        log.info(f"Markups saved in Slicer replace the annotations of {corrected} scans.")
    for case, lesions in found.items():
        with source.noting(case.id):
            _replace_lesions(case, lesions)
    if unchanged := exported.keys() - saved.keys():
        log.info(f"{len(unchanged)} scans have only exported detections as labels, so they are for training only.")
    for case in unchanged:
        # Scored against its own detections, a model would look perfect.
        case.split, case.is_scored = "train", False
    return {*saved, *exported}


def _files_by_case(cases: list[Case], source: Source) -> tuple[dict[Case, list[Path]], dict[Case, list[Path]]]:
    """The files that a person saved, and the exported ones that count as labels."""
    saved: dict[Case, list[Path]] = defaultdict(list)
    exported: dict[Case, list[Path]] = defaultdict(list)
    if not (files := find_markups(source, cases)):
        return saved, exported
    strangers: list[Path] = []
    owners, ignored = Owners(cases), []
    for file in files:
        if (is_ours := is_exported(file)) and not (owners.is_beside_a_scan(file) and source.exports_are_labels):
            ignored += [file] * owners.is_beside_a_scan(file)
            continue
        with source.noting(""):
            owner = owners.of(file)
            (strangers if owner is None else (exported if is_ours else saved)[owner]).append(file)
    if ignored:
        log.info(f"{len(ignored)} exported markups files are no labels until Slicer saves them, such as {ignored[0]}.")
    if strangers:
        log.warning(f"{len(strangers)} markups files are for images outside the data set, such as {strangers[0]}.")
    return saved, exported


def _read_once(files: list[Path]) -> Marks:
    """Slicer names a file after its ROI, so a second round of corrections doesn't overwrite the first."""
    marks = {file: read_markups([file]) for file in files}
    for (first, a), (second, b) in combinations(marks.items(), 2):
        if (a.within(b) & b.within(a).T & (a.labels[:, None] == b.labels)).any():
            raise InputError(f"{first.name} and {second.name} mark the same lesion. Keep one")
    return marks[files[0]] if len(files) == 1 else read_markups(files)


def _name_rois(found: dict[Case, Marks], cases: list[Case], source: Source) -> None:
    """An ROI with no description has the data set's class, if there is only one."""
    nameless = {case: marks for case, marks in found.items() if not all(marks.labels)}
    if not nameless:
        return
    described = {name for marks in found.values() for name in marks.labels if name}
    classes = set(source.lesion_classes or described | _annotated_classes(cases))
    for case, marks in nameless.items():
        if len(classes) > 1:
            names = ", ".join(sorted(classes)[:8])
            source.note(case.id, f"an ROI has no class. Type one as its control point's description: {names}")
        marks.labels[marks.labels == ""] = min(classes, default=DEFAULT_LABEL)


def _annotated_classes(cases: list[Case]) -> set[str]:
    # Only their voxels tell which classes masks have.
    if masked := [copy(case) for case in cases if case.legend]:
        attempt_all(read_lesions, masked, "Checking")
        settle_classes(masked)
    return {name for case in (*cases, *masked) for name in case.lesions.labels}


def _replace_lesions(case: Case, lesions: Marks) -> None:
    # One frame serves a case's lesions and its excluded findings, and markups are in LPS.
    if case.frame != "LPS" and len(case.excluded) and (grid := read_header(case.path).grid):
        case.excluded = replace(case.excluded, centers=to_lps(case.excluded.centers, case.frame, grid))
    case.labeled, case.lesions, case.frame, case.mask, case.legend = True, lesions, "LPS", None, None
