"""Segmentation's entry in the registry."""

from monai_ssl_plugin.jobs.job import Job
from monai_ssl_plugin.jobs.segmentation.options import SegmentationOptions, SegmentationPredictionOptions
from monai_ssl_plugin.jobs.segmentation.reader import SegmentationReader
lazy from monai_ssl_plugin.jobs.segmentation.generated import generate_segmentation
lazy from monai_ssl_plugin.jobs.segmentation.task import SegmentationTask

SEGMENTATION = Job(
    name="segmentation",
    bundle="pseudolabel_segmentation",
    reader=SegmentationReader(),
    training_options=SegmentationOptions,
    prediction_options=SegmentationPredictionOptions,
    import_task=lambda: SegmentationTask,
    generate=lambda folder: generate_segmentation(folder),
)
