"""Where segmentation finds its images and masks."""

from pathlib import Path

from monai_ssl_plugin.cases.case import Case
from monai_ssl_plugin.cases.label_maps import read_classes, settle_legend
from monai_ssl_plugin.cases.layouts import case_table, datalist, masked_scans
from monai_ssl_plugin.cases.layouts.columns import Roles
from monai_ssl_plugin.cases.layouts.corrected_masks import add_corrections, segmented_images
from monai_ssl_plugin.cases.layouts.source import Source
from monai_ssl_plugin.cases.reader import Reader
from monai_ssl_plugin.errors import InputError
from monai_ssl_plugin.formats.tables import Table


class SegmentationReader(Reader):
    subject = "segmentation"
    layouts = datalist.read, masked_scans.read, segmented_images

    def fit(self, path: Path, table: Table | None) -> int:
        if table is not None:
            return 2 * ("mask" in table and any(name.casefold().startswith("image") for name in table.columns))
        trial = Source(path, labels=False)
        return 2 * (datalist.lists_masks(trial) or any(read(trial) is not None for read in self.layouts[1:]))

    def from_table(self, table: Table, source: Source) -> list[Case]:
        return case_table.read(table, source, case_table.channel_columns(table), ["mask"], _add_masks)

    def from_images(self, source: Source) -> list[Case]:
        return masked_scans.without_segmentations(super().from_images(source))

    def finish_labels(self, cases: list[Case], source: Source) -> None:
        add_corrections(cases, source)

    def inspect_case(self, case: Case) -> None:
        super().inspect_case(case)
        if case.labeled and not case.mask:
            raise InputError("segmentation needs a mask, but it has boxes")
        if case.labeled:
            read_classes(case)

    def settle_labels(self, cases: list[Case], source: Source) -> None:
        with source.noting(""):
            settle_legend(cases)


def _add_masks(entries: case_table.Entries, roles: Roles, source: Source) -> None:
    roles.table.require("mask")
    legend = masked_scans.read_legend(source.folder)
    for case, row in entries:
        with source.noting(case.id):
            case_table.set_labels(case, () if row["mask"] else None, row, roles)
        if case.labeled:
            case.mask, case.legend = source.resolve(row["mask"]), legend
