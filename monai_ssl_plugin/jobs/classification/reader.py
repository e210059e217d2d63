"""Where classification finds its images and labels."""

from pathlib import Path

from monai_ssl_plugin.cases.case import Case
from monai_ssl_plugin.cases.layouts import case_table, class_folders, label_tables, medmnist
from monai_ssl_plugin.cases.layouts.source import Source
from monai_ssl_plugin.cases.reader import Reader
from monai_ssl_plugin.formats.tables import Table


class ClassificationReader(Reader):
    subject = "classification"
    layouts = medmnist.read, label_tables.read, class_folders.read

    def fit(self, path: Path, table: Table | None) -> int:
        # Any folder of folders may be one of classes.
        return int(table is None or "label" in table)

    def from_table(self, table: Table, source: Source) -> list[Case]:
        return case_table.read(table, source, case_table.channel_columns(table), ["label"], case_table.add_classes)
