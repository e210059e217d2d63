"""Transforms for any MONAI pipeline."""

lazy from monai_ssl_plugin.transforms.affine import RandBatchAffine
lazy from monai_ssl_plugin.transforms.cube_symmetry import (
    CubeSymmetry,
    CubeSymmetryd,
    RandCubeSymmetry,
    RandCubeSymmetryd,
)
lazy from monai_ssl_plugin.transforms.intensity import RandBatchIntensity
lazy from monai_ssl_plugin.transforms.mixup import AnchorMixUp, AnchorMixUpd, ObjectMixUp, ObjectMixUpd
lazy from monai_ssl_plugin.transforms.two_views import TwoViews, TwoViewsd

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
