"""Classification's entry in the registry."""

from monai_ssl_plugin.jobs.classification.options import ClassificationOptions
from monai_ssl_plugin.jobs.classification.reader import ClassificationReader
from monai_ssl_plugin.jobs.job import Job
from monai_ssl_plugin.jobs.options import Options
lazy from monai_ssl_plugin.jobs.classification.generated import generate_classification
lazy from monai_ssl_plugin.jobs.classification.task import ClassificationTask

CLASSIFICATION = Job(
    name="classification",
    bundle="stsc_classification",
    reader=ClassificationReader(),
    training_options=ClassificationOptions,
    prediction_options=Options,
    import_task=lambda: ClassificationTask,
    generate=lambda folder: generate_classification(folder),
)
