"""MONAI metrics."""

from monai_ssl_plugin.metrics.froc import FROCMetric

__all__ = ["FROCMetric"]
