"""Cube symmetries, boxes and anchors, on plain tensors."""

lazy from monai_ssl_plugin.geometry.anchors import AnchorGrid, AnchorTargets
lazy from monai_ssl_plugin.geometry.boxes import nms
lazy from monai_ssl_plugin.geometry.symmetry import Symmetry

__all__ = ["AnchorGrid", "AnchorTargets", "Symmetry", "nms"]
