"""The jobs that the bundles do."""

from monai_ssl_plugin.jobs.classification.generated import generate_classification
from monai_ssl_plugin.jobs.classification.task import ClassificationTask
from monai_ssl_plugin.jobs.detection.generated import generate_detection
from monai_ssl_plugin.jobs.detection.task import DetectionTask
from monai_ssl_plugin.jobs.grading.generated import generate_grading
from monai_ssl_plugin.jobs.grading.task import GradingTask
from monai_ssl_plugin.jobs.task import Task

TASKS: dict[str, type[Task]] = {task.job: task for task in (DetectionTask, ClassificationTask, GradingTask)}
GENERATORS = {"detection": generate_detection, "classification": generate_classification, "grading": generate_grading}
