"""Handlers for MONAI's trainers."""

from monai_ssl_plugin.handlers.checkpoints import BestModel, Checkpointer, DivergenceGuard
from monai_ssl_plugin.handlers.history import History
from monai_ssl_plugin.handlers.relations import RelationSnapshots
from monai_ssl_plugin.handlers.schedules import CosineSchedule, EpochSeeder, WeightRamp
from monai_ssl_plugin.handlers.scout import Scout
from monai_ssl_plugin.handlers.teacher import EMATeacher, best_so_far

__all__ = [
    "BestModel",
    "Checkpointer",
    "CosineSchedule",
    "DivergenceGuard",
    "EMATeacher",
    "EpochSeeder",
    "History",
    "RelationSnapshots",
    "Scout",
    "WeightRamp",
    "best_so_far",
]
