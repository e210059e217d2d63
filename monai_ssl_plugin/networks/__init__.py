"""The bundles' networks, and modules for your own."""

from monai_ssl_plugin.networks.classifiers import image_classifier
from monai_ssl_plugin.networks.pyramid import PyramidDetector

__all__ = ["PyramidDetector", "image_classifier"]
