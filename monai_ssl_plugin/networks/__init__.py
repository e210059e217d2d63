"""The bundles' networks, and modules for your own."""

lazy from monai_ssl_plugin.networks.classifiers import image_classifier
lazy from monai_ssl_plugin.networks.ensemble import NetworkEnsemble
lazy from monai_ssl_plugin.networks.fine_tuning import drop_patches, parameter_groups
lazy from monai_ssl_plugin.networks.graders import LateFusionGrader, MGIMLGrader, grader
lazy from monai_ssl_plugin.networks.memory import ClassMemory, MHComplete
lazy from monai_ssl_plugin.networks.pyramid import PyramidDetector
lazy from monai_ssl_plugin.networks.rotation import RGHomogenize, RotEBlock, confidence_weights

__all__ = [
    "ClassMemory",
    "LateFusionGrader",
    "MGIMLGrader",
    "MHComplete",
    "NetworkEnsemble",
    "PyramidDetector",
    "RGHomogenize",
    "RotEBlock",
    "confidence_weights",
    "drop_patches",
    "grader",
    "image_classifier",
    "parameter_groups",
]
