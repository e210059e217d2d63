"""What inference writes for other tools, and for the next round of training."""

from collections import Counter
from collections.abc import Mapping, Sequence

from monai_ssl_plugin.cases.case import Case
from monai_ssl_plugin.data.volume_prep import read_channels
from monai_ssl_plugin.files import write_csv
from monai_ssl_plugin.formats import markups
from monai_ssl_plugin.formats.images import image_name
from monai_ssl_plugin.formats.marks import Marks
from monai_ssl_plugin.jobs.detection import nndetection
from monai_ssl_plugin.jobs.detection.plan import DetectionPlan
from monai_ssl_plugin.jobs.options import Options
from monai_ssl_plugin.progress import log


def export_detections(
    found: Mapping[Case, Marks], labeled: Sequence[Case], plan: DetectionPlan, options: Options
) -> None:
    """
    Args:
        labeled: the cases that keep their true lesions in an exported task.
    """
    folder = options.output_dir
    sure = {case: marks[marks.scores > options.select_above] for case, marks in found.items()}
    selected = {case: marks for case, marks in sure.items() if len(marks)}
    columns = ["image"] if len(plan.channels) == 1 else [f"image_{name}" for name in plan.channels]
    rows = ([case.id, case.patient, *(path.resolve() for path in case.images.values())] for case in selected)
    write_csv(folder / "selected/cases.csv", ["id", "patient", *columns], rows)
    log.info(f"{len(selected)} scans have a detection above {options.select_above}: {folder / 'selected'}")
    if "slicer" in options.exports:
        counts = Counter(image_name(case.path) for case in found)
        for case, marks in found.items():
            name = image_name(case.path) if counts[image_name(case.path)] == 1 else case.id
            markups.write_markups(folder / "slicer", name, marks[marks.scores > options.show_above])
    classes = plan.classes
    if "nndetection" in options.exports:
        for name, (case, marks) in zip(nndetection.case_names(list(found)), found.items(), strict=True):
            nndetection.write_boxes(folder / f"nndetection/{name}_boxes.pkl", case, marks, classes)
    if "nndetection_task" in options.exports:
        lesions = {case: case.lesions for case in labeled} | selected
        classes = list(dict.fromkeys([*classes, *(name for case in labeled for name in case.lesions.labels)]))
        modalities = [window.modality for window in plan.windows]
        nndetection.write_task(folder, lesions, classes, modalities, lambda case: read_channels(case, plan.channels))
