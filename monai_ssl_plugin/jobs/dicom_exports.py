"""``OUT/dicom/``: a file for each DICOM scan, to send to a PACS."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
lazy import pydicom

from monai_ssl_plugin.cases.case import Case
from monai_ssl_plugin.errors import InputError, as_cause, require_extra
from monai_ssl_plugin.formats.dicom_files import is_dicom
from monai_ssl_plugin.formats.dicom_seal import is_sealed, write_sealed
from monai_ssl_plugin.formats.file_names import file_stem
from monai_ssl_plugin.formats.images import tile_files
from monai_ssl_plugin.formats.marks import Marks
from monai_ssl_plugin.progress import log

if TYPE_CHECKING:
    from monai_ssl_plugin.formats.dicom_results import DicomResults

NAME = "dicom"


class DicomExports:
    """A part of a job's ``Exports``. What keeps it from writing is an error only if the user has asked for it by name.

    Args:
        options: the job's, with ``exports`` and ``output_dir``.
        algorithm: the name that the files give as their author's.
        cases: those that will be predicted.
    """

    def __init__(self, options: Any, algorithm: str, cases: Sequence[Case]) -> None:
        self.folder, self.algorithm = options.output_dir / NAME, algorithm
        self.is_demanded = NAME in options.exports and "exports" in options.model_fields_set
        self.scans = set(filter(_is_dicom_scan, cases)) if NAME in options.exports else set()
        self.unusual: set[Case] = set()
        self.written = 0

    def begin(self) -> None:
        """Call it before anything of an earlier inference is removed, since it may refuse."""
        if self.scans or self.is_demanded:
            try:
                require_extra("highdicom", NAME)
            except InputError as error:
                if self.is_demanded:
                    raise
                log.info(f"No results are written as DICOM, since {error}")
                self.scans.clear()
        for path in filter(is_sealed, list(self.folder.glob("*.dcm"))):
            path.unlink()

    def set_aside(self, case: Case) -> None:
        """The case's file will say that it is unlike the training data."""
        self.unusual.add(case)

    def add_mask(self, case: Case, labels: np.ndarray, segments: Mapping[int, tuple[str, Sequence[int]]]) -> None:
        """
        Args:
            labels: on the grid of the case's first image, with 0 as the background.
            segments: each value's name and 8-bit color.
        """
        self._add(case, lambda results: results.segmentation(labels, segments))

    def add_detections(self, case: Case, marks: Marks, threshold: float) -> None:
        self._add(case, lambda results: results.report(marks, threshold))

    def _add(self, case: Case, encode: Callable[[DicomResults], bytes]) -> None:
        if case not in self.scans:
            return
        from monai_ssl_plugin.formats.dicom_results import DicomResults
        from monai_ssl_plugin.formats.dicom_source import DicomSource

        path = self.folder / f"{file_stem(case.id)}.dcm"
        try:
            if path.exists():
                raise InputError(f"{path} is not as an earlier inference left it, so it is kept")
            # What an anonymizer has left in the scan is copied as it is, with no warning for each value.
            with pydicom.config.disable_value_validation():
                source = DicomSource(case.path, case.header.grid)
                content = encode(DicomResults(source, self.algorithm, case in self.unusual))
        except Exception as error:
            if self.is_demanded:
                raise
            log.warning(f"{case.id} gets no result as DICOM: {as_cause(error)}")
            return
        write_sealed(path, content)
        self.written += 1

    def finish(self) -> None:
        if self.written:
            log.info(f"Results of {self.written} scans as DICOM, for a PACS: {self.folder.resolve()}")
        elif self.is_demanded and not self.scans:
            log.warning("No scan is DICOM, so no result is written as DICOM.")


def _is_dicom_scan(case: Case) -> bool:
    return not tile_files(case.path) if case.path.is_dir() else is_dicom(case.path)
