"""Plans, the cache, and the data sets and samplers that training draws from."""

lazy from monai_ssl_plugin.data.cache import CaseDataset
lazy from monai_ssl_plugin.data.loader import epoch_loader
lazy from monai_ssl_plugin.data.mask_patches import MaskPatches, collate_masked
lazy from monai_ssl_plugin.data.modality_mix import ModalitySampler
lazy from monai_ssl_plugin.data.patches import LesionPatches, collate_patches
lazy from monai_ssl_plugin.data.targets import TargetDataset, class_weights, cohort_sampler
lazy from monai_ssl_plugin.data.two_stream import TwoStreamSampler

__all__ = [
    "CaseDataset",
    "LesionPatches",
    "MaskPatches",
    "ModalitySampler",
    "TargetDataset",
    "TwoStreamSampler",
    "class_weights",
    "cohort_sampler",
    "collate_masked",
    "collate_patches",
    "epoch_loader",
]
