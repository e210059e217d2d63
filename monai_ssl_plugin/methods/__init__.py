"""One training step of each method."""

from monai_ssl_plugin.methods.focalmix import FocalMixLoss, FocalMixStep

__all__ = ["FocalMixLoss", "FocalMixStep"]
