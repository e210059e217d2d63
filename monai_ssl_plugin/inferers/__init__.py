"""Calling a network on batches, whole scans and data sets."""

from monai_ssl_plugin.inferers.classifier import FeatureInferer, FlipAverager
from monai_ssl_plugin.inferers.ensemble import EnsembleInferer, with_views
from monai_ssl_plugin.inferers.evaluator import CaseEvaluator
from monai_ssl_plugin.inferers.modalities import ModalityInferer
from monai_ssl_plugin.inferers.precision import AutocastInferer
from monai_ssl_plugin.inferers.replay import ReplayInferer
from monai_ssl_plugin.inferers.tiled_detector import TiledDetector

__all__ = [
    "AutocastInferer",
    "CaseEvaluator",
    "EnsembleInferer",
    "FeatureInferer",
    "FlipAverager",
    "ModalityInferer",
    "ReplayInferer",
    "TiledDetector",
    "with_views",
]
