"""Plans, the cache, and the data sets and samplers that training draws from."""

from monai_ssl_plugin.data.cache import CaseDataset
from monai_ssl_plugin.data.patches import PatchDataset, collate_patches

__all__ = ["CaseDataset", "PatchDataset", "collate_patches"]
