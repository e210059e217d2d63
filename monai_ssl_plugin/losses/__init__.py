"""Losses. All are computed in fp32, also under autocast."""

lazy from monai_ssl_plugin.losses.consistency import PredictionConsistencyLoss, PseudoLabelLoss
lazy from monai_ssl_plugin.losses.memory import cmb_loss, fmc_loss
lazy from monai_ssl_plugin.losses.relation import RelationConsistencyLoss, TemporalConsistencyLoss, relation_matrix
lazy from monai_ssl_plugin.losses.soft_focal import SoftFocalLoss

__all__ = [
    "PredictionConsistencyLoss",
    "PseudoLabelLoss",
    "RelationConsistencyLoss",
    "SoftFocalLoss",
    "TemporalConsistencyLoss",
    "cmb_loss",
    "fmc_loss",
    "relation_matrix",
]
