"""Losses. All are computed in fp32, also under autocast."""

from monai_ssl_plugin.losses.soft_focal import SoftFocalLoss

__all__ = ["SoftFocalLoss"]
