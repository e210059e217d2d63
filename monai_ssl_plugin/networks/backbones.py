"""Image networks from timm, which take images in [0, 1]."""

from pathlib import Path
from typing import Any

import torch
from torch import nn

from monai_ssl_plugin.errors import InputError, nearest_name


def timm_network(
    name: str, pretrained: bool | str | Path, image_size: int, key: str = "pretrained", **kwargs: Any
) -> nn.Module:
    """
    Args:
        pretrained: true to download the weights, false for random ones, or a local file with them.
        key: the one by which a user gives that file.
    """
    import timm  # takes a second, which detection shouldn't pay

    if not timm.is_model(name):
        raise InputError(f"timm has no network called '{name}'.{nearest_name(name, timm.list_models())}")
    if not isinstance(pretrained, bool):
        if not Path(pretrained).is_file():
            raise InputError(f"{key} names the file {pretrained}, which does not exist")
        kwargs["pretrained_cfg_overlay"] = {"file": str(pretrained)}
    if timm.models.get_pretrained_cfg_value(name.partition(".")[0], "fixed_input_size"):
        kwargs["img_size"] = image_size
    try:
        return timm.create_model(name, pretrained=bool(pretrained), **kwargs)
    except Exception as error:
        if not pretrained:
            raise
        raise InputError(
            f"the weights of {name} could not be loaded ({str(error).partition(chr(10))[0][:150]}). With no network, "
            f"fetch huggingface.co/timm/{name} elsewhere and give --{key} FILE. "
            "For random weights: --pretrained false"
        ) from error


class Standardize(nn.Module):
    """Scales images in [0, 1] as a timm network's weights expect."""

    mean: torch.Tensor
    deviation: torch.Tensor

    def __init__(self, network: Any, channels: int = 3) -> None:
        super().__init__()
        for name, key in (("mean", "mean"), ("deviation", "std")):
            values = torch.tensor(network.pretrained_cfg[key])
            self.register_buffer(name, (values if len(values) == channels else values.mean()).reshape(-1, 1, 1))

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return (images - self.mean) / self.deviation
