"""Cube symmetries, boxes and anchors, on plain tensors."""

from monai_ssl_plugin.geometry.anchors import AnchorGrid, AnchorTargets
from monai_ssl_plugin.geometry.boxes import nms
from monai_ssl_plugin.geometry.symmetry import Symmetry

__all__ = ["AnchorGrid", "AnchorTargets", "Symmetry", "nms"]
