"""What inference writes for other tools, and for the next round of training."""

from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np

from monai_ssl_plugin.cases.case import Case
from monai_ssl_plugin.data.volume_prep import read_channels
from monai_ssl_plugin.errors import InputError
from monai_ssl_plugin.files import write_csv
from monai_ssl_plugin.formats import markups
from monai_ssl_plugin.formats.images import image_name
from monai_ssl_plugin.formats.marks import Marks
from monai_ssl_plugin.jobs.detection import nndetection
from monai_ssl_plugin.jobs.detection.options import DetectionPredictionOptions
from monai_ssl_plugin.jobs.detection.plan import DetectionPlan
from monai_ssl_plugin.jobs.dicom_exports import DicomExports
from monai_ssl_plugin.jobs.task import Exports
from monai_ssl_plugin.progress import log

SELECTED = "selected/cases.csv"


class DetectionExports(Exports):
    """
    Args:
        cases: those that will be predicted.
        labeled: the cases that keep their true lesions in an exported task.
    """

    def __init__(
        self,
        plan: DetectionPlan,
        options: DetectionPredictionOptions,
        cases: Sequence[Case],
        labeled: Sequence[Case],
        as_marks: Callable[[Case, np.ndarray], Marks],
        dicom: DicomExports,
    ) -> None:
        self.plan, self.options, self.folder = plan, options, options.output_dir
        self.labeled, self.as_marks, self.dicom = labeled, as_marks, dicom
        self.file_names = Counter(image_name(case.path) for case in cases)
        self.nndetection_names = dict(zip(cases, nndetection.case_names(cases), strict=True))
        self.selected: dict[Case, Marks] = {}
        self.unusual: set[Case] = set()

    def begin(self, is_reused: bool) -> None:
        task = self.folder / nndetection.TASK_NAME
        if "nndetection_task" in self.options.exports and task.exists():
            raise InputError(f"{task} exists already. Remove it, or choose another output_dir")
        earlier = [*self.folder.glob("nndetection/*_boxes.pkl"), *self.folder.glob(SELECTED)]
        if earlier and not is_reused:
            raise InputError(
                f"{earlier[0]} is not from an earlier inference, and may be lost. Choose another output_dir"
            )
        self.dicom.begin()
        markups.remove_exported(self.folder / "slicer")
        for path in earlier:
            path.unlink()

    def set_aside(self, case: Case) -> None:
        self.unusual.add(case)
        self.dicom.set_aside(case)

    def add(self, case: Case, prediction: np.ndarray) -> None:
        marks, options = self.as_marks(case, prediction), self.options
        if len(sure := marks[marks.scores > options.select_above]) and case not in self.unusual:
            self.selected[case] = sure
        if "slicer" in options.exports:
            name = image_name(case.path) if self.file_names[image_name(case.path)] == 1 else case.id
            markups.write_markups(self.folder / "slicer", name, marks[marks.scores > options.show_above])
        if "nndetection" in options.exports:
            path = self.folder / f"nndetection/{self.nndetection_names[case]}_boxes.pkl"
            nndetection.write_boxes(path, case, marks, self.plan.classes)
        self.dicom.add_detections(case, marks, options.show_above)

    def finish(self) -> None:
        self.dicom.finish()
        plan, folder = self.plan, self.folder
        columns = ["image"] if len(plan.channels) == 1 else [f"image_{name}" for name in plan.channels]
        rows = ([case.id, case.patient, *(path.resolve() for path in case.images.values())] for case in self.selected)
        write_csv(folder / SELECTED, ["id", "patient", *columns], rows)
        log.info(
            f"{len(self.selected)} scans have a detection above {self.options.select_above}: {folder / 'selected'}"
        )
        if "nndetection_task" in self.options.exports:
            lesions = {case: case.lesions for case in self.labeled} | self.selected
            classes = list(dict.fromkeys([*plan.classes, *(name for c in self.labeled for name in c.lesions.labels)]))
            modalities = [window.modality for window in plan.windows]
            nndetection.write_task(
                folder, lesions, classes, modalities, lambda case: read_channels(case, plan.channels)
            )
