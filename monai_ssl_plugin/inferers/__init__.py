"""Calling a network on batches, whole scans and data sets."""

lazy from monai_ssl_plugin.inferers.classifier import FeatureInferer, FlipAverager
lazy from monai_ssl_plugin.inferers.ensemble import EnsembleInferer, with_views
lazy from monai_ssl_plugin.inferers.evaluator import CaseEvaluator
lazy from monai_ssl_plugin.inferers.modalities import ModalityInferer
lazy from monai_ssl_plugin.inferers.precision import AutocastInferer
lazy from monai_ssl_plugin.inferers.replay import ReplayInferer
lazy from monai_ssl_plugin.inferers.tiled_detector import TiledDetector
lazy from monai_ssl_plugin.inferers.tiled_segmenter import TiledSegmenter

__all__ = [
    "AutocastInferer",
    "CaseEvaluator",
    "EnsembleInferer",
    "FeatureInferer",
    "FlipAverager",
    "ModalityInferer",
    "ReplayInferer",
    "TiledDetector",
    "TiledSegmenter",
    "with_views",
]
