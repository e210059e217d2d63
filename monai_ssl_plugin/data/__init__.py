"""Plans, the cache, and the data sets and samplers that training draws from."""

from monai_ssl_plugin.data.cache import CaseDataset
from monai_ssl_plugin.data.loader import epoch_loader
from monai_ssl_plugin.data.modality_mix import ModalitySampler
from monai_ssl_plugin.data.patches import LesionPatches, collate_patches
from monai_ssl_plugin.data.targets import TargetDataset, class_weights, cohort_sampler
from monai_ssl_plugin.data.two_stream import TwoStreamSampler

__all__ = [
    "CaseDataset",
    "LesionPatches",
    "ModalitySampler",
    "TargetDataset",
    "TwoStreamSampler",
    "class_weights",
    "cohort_sampler",
    "collate_patches",
    "epoch_loader",
]
