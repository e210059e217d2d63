"""Classification's entry in the registry."""

from monai_ssl_plugin.jobs.class_options import DecisionOptions
from monai_ssl_plugin.jobs.classification.options import ClassificationOptions
from monai_ssl_plugin.jobs.classification.reader import ClassificationReader
from monai_ssl_plugin.jobs.job import Job
lazy from monai_ssl_plugin.jobs.classification.generated import generate_classification
lazy from monai_ssl_plugin.jobs.classification.task import ClassificationTask

CLASSIFICATION = Job(
    name="classification",
    bundle="stsc_classification",
    reader=ClassificationReader(),
    training_options=ClassificationOptions,
    prediction_options=DecisionOptions,
    import_task=lambda: ClassificationTask,
    generate=lambda folder: generate_classification(folder),
)
