"""The jobs that the bundles do."""

from monai_ssl_plugin.tasks.classification import ClassificationTask
from monai_ssl_plugin.tasks.detection import DetectionTask
from monai_ssl_plugin.tasks.grading import GradingTask
from monai_ssl_plugin.tasks.task import Task

TASKS: dict[str, type[Task]] = {task.job: task for task in (DetectionTask, ClassificationTask, GradingTask)}

__all__ = ["TASKS", "Task"]
