"""Scans beside annotations.csv, with no cases.csv: a LUNA16 download, or folders of DICOM series."""

import re

from monai_ssl_plugin.cases.case import Case
from monai_ssl_plugin.cases.layouts.image_folders import plain_images
from monai_ssl_plugin.cases.layouts.source import UNLABELED_FOLDERS, Source
from monai_ssl_plugin.errors import nearest_name
from monai_ssl_plugin.formats.annotations import Kind, read_marks
from monai_ssl_plugin.formats.dicom import series_identity
from monai_ssl_plugin.formats.marks import NO_MARKS, Marks
from monai_ssl_plugin.formats.tables import find_table
from monai_ssl_plugin.progress import log

TABLE_FOLDERS = (".", "CSVFILES", "evaluationScript/annotations")


def read(source: Source) -> list[Case] | None:
    if not source.path.is_dir():
        return None
    folders = sorted(path for path in source.path.iterdir() if path.is_dir())
    subsets = [path for path in folders if re.fullmatch(r"subset\d+", path.name)]
    if not subsets and not has_annotations(source):
        return None
    if subsets:
        # LUNA16 keeps lung masks beside its subsets, under the scans' own names.
        pools = [path for path in folders if path.name.casefold() in UNLABELED_FOLDERS]
        cases = [case for folder in subsets + pools for case in plain_images(folder, source.path)]
    else:
        cases = plain_images(source.path, source.path)
        cases = [case for case in cases if case.path.relative_to(source.path).parts[:1] != ("masks",)]
    if source.labels:
        for case in cases:
            case.labeled, top = (
                not source.is_unlabeled(case),
                source.path.joinpath(*case.path.relative_to(source.path).parts[:1]),
            )
            case.fold = int(top.name.removeprefix("subset")) if top in subsets else None
        # A part of LUNA16 comes with the tables of the whole.
        annotated = add_annotations(cases, source, known=None if subsets else set())
        if not subsets and (healthy := sum(case.labeled and case.id not in annotated for case in cases)):
            log.warning(f"{healthy} scans have no annotation, so they are healthy. Unread ones belong in unlabeled/.")
    return cases


def has_annotations(source: Source) -> bool:
    return any(find_table(source.folder / folder, "annotations") for folder in TABLE_FOLDERS)


def add_annotations(cases: list[Case], source: Source, known: set[str] | None) -> set[str]:
    """Give labeled cases their rows, by id or by DICOM series UID. Returns the ids that have a lesion.

    Args:
        known: the other ids that the table may have. None allows any.
    """
    uids = {case.id: series_identity(case.path)[0] for case in cases if case.path.is_dir()}
    unlabeled = {name for case in cases if not case.labeled for name in (case.id, uids.get(case.id)) if name}

    def marks(stem: str, kind: Kind) -> dict[str, Marks]:
        path = next(filter(None, (find_table(source.folder / folder, stem) for folder in TABLE_FOLDERS)), None)
        found = read_marks(path, kind, source.problems, skip=unlabeled) if path else {}
        ids = {uid: name for name, uid in uids.items() if uid and name not in found}
        return {ids.get(name, name): rows for name, rows in found.items()}

    if not has_annotations(source):
        source.problems.append(f"{source.folder} has no annotations.csv")
    lesions, excluded = marks("annotations", "lesions"), marks("annotations_excluded", "excluded")
    if known is not None:
        known = known | {case.id for case in cases}
        for count, name in enumerate(name for name in lesions if name not in known):
            hint = nearest_name(name, sorted(known)) if count < 3 else ""
            source.problems.append(f"case '{name}': it is in annotations.csv, but no case has this id.{hint}")
    for case in cases:
        if case.labeled:
            case.lesions, case.excluded = lesions.get(case.id, NO_MARKS), excluded.get(case.id, NO_MARKS)
            case.frame = source.frame
    return set(lesions)
