"""One reader for each way that a data set is laid out. A reader returns None for a layout that isn't its own."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

from monai_ssl_plugin.cases.case import MODALITIES, Case, Job
from monai_ssl_plugin.cases.layouts import (
    annotated_scans,
    case_table,
    class_folders,
    datalist,
    label_tables,
    lesion_labels,
    masked_scans,
    medmnist,
    nndetection,
    slicer,
)
from monai_ssl_plugin.cases.layouts.image_folders import plain_images
from monai_ssl_plugin.cases.layouts.source import Source
from monai_ssl_plugin.errors import InputError
from monai_ssl_plugin.formats.tables import Table, find_table

READERS = {
    "detection": (nndetection.read, datalist.read, annotated_scans.read, masked_scans.read, slicer.read),
    "classification": (medmnist.read, label_tables.read, class_folders.read),
    "grading": (),
}
LAST_STEPS = {"detection": lesion_labels.finish}


def read_cases(source: Source) -> list[Case]:
    if not source.path.exists():
        raise InputError(f"dataset_dir {source.path} does not exist")
    with _no_garbage_collection():
        cases = _read_layout(source)
        if source.labels and source.job in LAST_STEPS:
            LAST_STEPS[source.job](cases, source)
    return cases


def _read_layout(source: Source) -> list[Case]:
    if (cases := case_table.read(source)) is not None:
        return cases
    for read in READERS[source.job]:
        if (cases := read(source)) is not None:
            if all(case.split != "val" for case in cases):
                # A published set's training part must also give the val split, and test if there is none.
                for case in cases:
                    case.split = None if case.split == "train" else case.split
            if source.unannotated:
                source.undecided += [case for case in cases if not case.labeled and not source.is_unlabeled(case)]
            return cases
    if source.labels:
        raise InputError(f"{source.path} has no cases.csv, and is in no other layout for {source.job} (docs/data.md)")
    cases = plain_images(source.path, source.path)
    return case_table.by_modality(cases, source) if source.job == "grading" else cases


def guess_job(source: Source) -> Job:
    if source.path.is_dir() and (path := find_table(source.path, "cases")):
        table = Table(path, case_table.COLUMNS)
        if any(name in table for name in MODALITIES):
            return "grading"
        return "classification" if "label" in table and not annotated_scans.has_annotations(source) else "detection"
    trial = Source(source.path, "detection", labels=False)
    return (
        "detection"
        if source.path.exists() and any(read(trial) is not None for read in READERS["detection"])
        else "classification"
    )


@contextmanager
def _no_garbage_collection() -> Iterator[None]:
    """A long table makes millions of objects and frees none, yet the collector would search them again and again."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
