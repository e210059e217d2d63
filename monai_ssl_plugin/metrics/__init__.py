"""Scores and their intervals."""

# `monai-ssl score` needs only NumPy, and MONAI takes seconds to import.
lazy from monai_ssl_plugin.metrics.froc_metric import FROCMetric

__all__ = ["FROCMetric"]
