"""Detection's entry in the registry."""

from monai_ssl_plugin.jobs.detection.options import DetectionOptions, DetectionPredictionOptions
from monai_ssl_plugin.jobs.detection.reader import DetectionReader
from monai_ssl_plugin.jobs.job import Job
lazy from monai_ssl_plugin.jobs.detection.generated import generate_detection
lazy from monai_ssl_plugin.jobs.detection.task import DetectionTask

DETECTION = Job(
    name="detection",
    bundle="focalmix_lesion_detection",
    reader=DetectionReader(),
    training_options=DetectionOptions,
    prediction_options=DetectionPredictionOptions,
    import_task=lambda: DetectionTask,
    generate=lambda folder: generate_detection(folder),
)
