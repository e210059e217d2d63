"""Where detection finds its scans and lesions."""

from pathlib import Path

import numpy as np

from monai_ssl_plugin.cases.case import Case, class_names
from monai_ssl_plugin.cases.checks import read_lesions
from monai_ssl_plugin.cases.layouts import (
    annotated_scans,
    case_table,
    datalist,
    lesion_labels,
    masked_scans,
    nndetection,
    slicer,
)
from monai_ssl_plugin.cases.layouts.columns import Roles
from monai_ssl_plugin.cases.layouts.source import Source
from monai_ssl_plugin.cases.mask_classes import settle_classes
from monai_ssl_plugin.cases.reader import Reader
from monai_ssl_plugin.errors import InputError, nearest_name
from monai_ssl_plugin.formats.tables import Table


class DetectionReader(Reader):
    subject = "detection"
    layouts = nndetection.read, datalist.read, annotated_scans.read, masked_scans.read, slicer.read

    def fit(self, path: Path, table: Table | None) -> int:
        trial = Source(path, labels=False)
        if table is None:
            return 2 * any(read(trial) is not None for read in self.layouts)
        has_images = any(name.casefold().startswith("image") for name in table.columns)
        return 2 * (has_images and (annotated_scans.has_annotations(trial) or "label" not in table))

    def from_table(self, table: Table, source: Source) -> list[Case]:
        label_columns = [] if annotated_scans.has_annotations(source) else ["mask"]
        return case_table.read(table, source, case_table.channel_columns(table), label_columns, _add_lesions)

    def finish_labels(self, cases: list[Case], source: Source) -> None:
        lesion_labels.finish(cases, source)

    def inspect_case(self, case: Case) -> None:
        read_lesions(case)

    def settle_labels(self, cases: list[Case], source: Source) -> None:
        settle_classes(cases)
        if wanted := source.lesion_classes:
            known = class_names(cases)
            source.problems += [
                f"no lesion has the class '{n}'.{nearest_name(n, known)}" for n in wanted if n not in known
            ]
            for case in cases:
                case.lesions = case.lesions[np.isin(case.lesions.labels, wanted)]


def _add_lesions(entries: case_table.Entries, roles: Roles, source: Source) -> None:
    """From annotations.csv, or else the ``mask`` column."""
    for case, row in entries:
        try:
            case.labeled = roles.is_labeled(row) if roles.labeled else True
        except InputError as error:
            source.note(case.id, error)
    if "mask" in roles.table and not annotated_scans.has_annotations(source):
        legend = masked_scans.read_legend(source.folder)
        for case, row in entries:
            if case.labeled and row["mask"]:
                case.mask, case.legend = source.resolve(row["mask"]), legend
            elif not roles.labeled:
                case.labeled = False
                source.undecided.append(case)
    else:
        cases = [case for case, _ in entries]
        bare = annotated_scans.add_annotations(cases, source, other_ids=roles.table.values("id"))
        source.undecided += [] if roles.labeled else bare
