"""One training step of each method."""

from monai_ssl_plugin.methods.focalmix import FocalMixLoss, FocalMixStep
from monai_ssl_plugin.methods.grading_batch import GradingStep
from monai_ssl_plugin.methods.mgiml import GradingMethod
from monai_ssl_plugin.methods.stsc import STSCLoss, STSCStep

__all__ = ["FocalMixLoss", "FocalMixStep", "GradingMethod", "GradingStep", "STSCLoss", "STSCStep"]
