"""Transforms for any MONAI pipeline."""

from monai_ssl_plugin.transforms.affine import RandBatchAffine
from monai_ssl_plugin.transforms.cube_symmetry import CubeSymmetry, CubeSymmetryd, RandCubeSymmetry, RandCubeSymmetryd
from monai_ssl_plugin.transforms.intensity import RandBatchIntensity
from monai_ssl_plugin.transforms.mixup import AnchorMixUp, AnchorMixUpd, ObjectMixUp, ObjectMixUpd
from monai_ssl_plugin.transforms.two_views import TwoViews, TwoViewsd

__all__ = [
    "AnchorMixUp",
    "AnchorMixUpd",
    "CubeSymmetry",
    "CubeSymmetryd",
    "ObjectMixUp",
    "ObjectMixUpd",
    "RandBatchAffine",
    "RandBatchIntensity",
    "RandCubeSymmetry",
    "RandCubeSymmetryd",
    "TwoViews",
    "TwoViewsd",
]
