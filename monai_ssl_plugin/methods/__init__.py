"""One training step of each method."""

lazy from monai_ssl_plugin.methods.focalmix import FocalMixLoss, FocalMixStep
lazy from monai_ssl_plugin.methods.grading_batch import GradingStep
lazy from monai_ssl_plugin.methods.mgiml import GradingMethod
lazy from monai_ssl_plugin.methods.segmentation import SegmentationLoss, SegmentationStep
lazy from monai_ssl_plugin.methods.stsc import STSCLoss, STSCStep

__all__ = [
    "FocalMixLoss",
    "FocalMixStep",
    "GradingMethod",
    "GradingStep",
    "STSCLoss",
    "STSCStep",
    "SegmentationLoss",
    "SegmentationStep",
]
