"""The jobs that the bundles do."""

from monai_ssl_plugin.tasks.detection import DetectionTask
from monai_ssl_plugin.tasks.task import Task

TASKS: dict[str, type[Task]] = {task.job: task for task in (DetectionTask,)}

__all__ = ["TASKS", "Task"]
