"""Running a network in its fastest layout and precision."""

from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import torch
from monai.inferers import Inferer
from torch.overrides import TorchFunctionMode

CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}


def has_fast_bf16(device: torch.device) -> bool:
    if device.type in ("cuda", "xpu"):
        return torch.get_device_module(device).is_bf16_supported(including_emulation=False)
    wide = device.type == "cpu" and torch.backends.cpu.get_cpu_capability() == "AVX512"
    return wide and (torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported())


def place(network: torch.nn.Module, device: torch.device) -> torch.nn.Module:
    """Move a network to its device, with its convolutions channels-last."""
    for module in network.to(device).modules():
        if isinstance(module, torch.nn.Conv2d | torch.nn.Conv3d):
            module.to(memory_format=CHANNELS_LAST[module.weight.ndim])  # type: ignore[call-overload]
    return network


class _OneDnnConvolutions(TorchFunctionMode):
    """For one fp32 volume on a CPU, torch picks a convolution that is three times slower than oneDNN's."""

    def __torch_function__(self, func: Callable, types: Any, args: tuple = (), kwargs: dict | None = None) -> Any:
        if func is torch.conv3d and len(args) == 7 and not isinstance(args[4], str):
            images, weight, bias, stride, padding, dilation, groups = args
            return torch.mkldnn_convolution(images, weight, bias, padding, stride, dilation, groups)
        return func(*args, **(kwargs or {}))


class AutocastInferer(Inferer):
    """Calls the network channels-last and, with ``amp``, in bf16, on CPUs too. A tensor result comes back as fp32."""

    def __init__(self, amp: bool = False) -> None:
        self.amp = amp

    def __call__(self, inputs: torch.Tensor, network: Callable, *args: Any, **kwargs: Any) -> Any:
        if inputs.ndim in CHANNELS_LAST:
            inputs = inputs.contiguous(memory_format=CHANNELS_LAST[inputs.ndim])
        is_slow = inputs.ndim == 5 and len(inputs) == 1 and inputs.is_cpu and not self.amp
        route = _OneDnnConvolutions() if is_slow and torch.backends.mkldnn.is_available() else nullcontext()
        with torch.autocast(inputs.device.type, torch.bfloat16, enabled=self.amp), route:
            output = network(inputs, *args, **kwargs)
        return output.float() if isinstance(output, torch.Tensor) else output
