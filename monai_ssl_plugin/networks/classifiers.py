"""The classification bundle's default networks."""

from collections import OrderedDict
from collections.abc import Sequence
from pathlib import Path

from monai.networks import nets
from torch import nn

from monai_ssl_plugin.errors import InputError
from monai_ssl_plugin.networks.backbones import Standardize, timm_network
from monai_ssl_plugin.networks.fine_tuning import vision_transformer
from monai_ssl_plugin.networks.weights import load_tensors, take_weights
from monai_ssl_plugin.progress import log


def image_classifier(
    backbone: str,
    shape: Sequence[int],
    in_channels: int,
    classes: int,
    pretrained: bool | str | Path = False,
    dropout: float = 0.2,
    width: float = 1.0,
    key: str = "pretrained",
) -> nn.Module:
    """A network from images in [0, 1] to logits.

    Args:
        backbone: in 2D, any of timm's networks. In 3D, MONAI's ``resnet*``, ``DenseNet*`` or ``SE*``.
        pretrained: true, false or a file. 3D networks have no weights to download.
        width: for MONAI's ResNets, a factor on the channels.
        key: the one by which a user gives a file of weights, for messages.
    """
    if len(shape) == 2:
        network = timm_network(
            backbone, pretrained, shape[0], key, in_chans=in_channels, num_classes=classes, drop_rate=dropout
        )
        if pretrained and (vit := vision_transformer(network)):
            nn.init.zeros_(vit.head.weight)  # the gradients of a random head would spoil the pretrained blocks
        return nn.Sequential(OrderedDict(standardize=Standardize(network, in_channels), backbone=network))
    build = getattr(nets, backbone, None)
    if not callable(build) or not backbone.startswith(("resnet", "DenseNet", "SE")):
        raise InputError(f"backbone_3d must be one of MONAI's resnet*, DenseNet* or SE* networks, got '{backbone}'")
    if backbone.startswith("resnet"):
        network = build(
            spatial_dims=3, n_input_channels=in_channels, num_classes=classes, widen_factor=width, conv1_t_size=3
        )
    elif backbone.startswith("DenseNet"):
        network = build(spatial_dims=3, in_channels=in_channels, out_channels=classes, dropout_prob=dropout)
    else:
        network = build(spatial_dims=3, in_channels=in_channels, num_classes=classes)
    if not isinstance(pretrained, bool):
        take_weights(network, load_tensors(Path(pretrained)))
    elif pretrained:
        log.warning(f"There are no pretrained weights for a 3D {backbone}, so it starts from random ones.")
    return network
