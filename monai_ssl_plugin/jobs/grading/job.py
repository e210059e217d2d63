"""Grading's entry in the registry."""

from monai_ssl_plugin.jobs.grading.options import GradingOptions, GradingPredictionOptions
from monai_ssl_plugin.jobs.grading.reader import GradingReader
from monai_ssl_plugin.jobs.job import Job
lazy from monai_ssl_plugin.jobs.grading.generated import generate_grading
lazy from monai_ssl_plugin.jobs.grading.task import GradingTask

GRADING = Job(
    name="grading",
    bundle="mgiml_cancer_grading",
    reader=GradingReader(),
    training_options=GradingOptions,
    prediction_options=GradingPredictionOptions,
    import_task=lambda: GradingTask,
    generate=lambda folder: generate_grading(folder),
)
