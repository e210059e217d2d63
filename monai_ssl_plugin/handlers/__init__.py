"""Handlers for MONAI's trainers."""

lazy from monai_ssl_plugin.handlers.checkpoints import BestModel, Checkpointer, DivergenceGuard
lazy from monai_ssl_plugin.handlers.history import History
lazy from monai_ssl_plugin.handlers.pseudo_masks import PseudoMasker
lazy from monai_ssl_plugin.handlers.relations import RelationSnapshots
lazy from monai_ssl_plugin.handlers.schedules import CosineSchedule, EpochSeeder, WeightRamp
lazy from monai_ssl_plugin.handlers.scout import Scout
lazy from monai_ssl_plugin.handlers.teacher import EMATeacher, best_so_far

__all__ = [
    "BestModel",
    "Checkpointer",
    "CosineSchedule",
    "DivergenceGuard",
    "EMATeacher",
    "EpochSeeder",
    "History",
    "PseudoMasker",
    "RelationSnapshots",
    "Scout",
    "WeightRamp",
    "best_so_far",
]
