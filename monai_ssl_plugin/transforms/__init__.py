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
lazy from monai_ssl_plugin.transforms.shading import RandBatchShading
lazy from monai_ssl_plugin.transforms.two_views import TwoViews, TwoViewsd
lazy from monai_ssl_plugin.transforms.warp import RandBatchWarp

__all__ = [
    "AnchorMixUp",
    "AnchorMixUpd",
    "CubeSymmetry",
    "CubeSymmetryd",
    "ObjectMixUp",
    "ObjectMixUpd",
    "RandBatchAffine",
    "RandBatchIntensity",
    "RandBatchShading",
    "RandBatchWarp",
    "RandCubeSymmetry",
    "RandCubeSymmetryd",
    "TwoViews",
    "TwoViewsd",
]
