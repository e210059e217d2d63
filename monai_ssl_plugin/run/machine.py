"""What `auto` means on this machine."""

import os
from typing import Any

import torch

from monai_ssl_plugin import distributed
from monai_ssl_plugin.data.loader import WITH_OWN_MEMORY
from monai_ssl_plugin.errors import InputError
from monai_ssl_plugin.jobs.options import Options
lazy from monai_ssl_plugin.inferers.precision import has_fast_bf16

MAX_WORKERS = 8
# What the largest of the `medium` recipes needs at its own batch size. An estimate: it has not run on a GPU.
MEDIUM_BYTES = 10 * 2**30


def fit_machine[AnyOptions: Options](options: AnyOptions) -> AnyOptions:
    options.device = device = choose_device(options.device)
    if options.amp == "auto":
        options.amp = has_fast_bf16(device)
    if options.num_workers == "auto":
        options.num_workers = default_workers(device)
    return options


def default_workers(device: torch.device) -> int:
    cores = (os.cpu_count() or 1) // int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    # On a CPU, workers would only take cores from the network.
    return 0 if device.type == "cpu" else min(MAX_WORKERS, cores)


def free_memory(device: torch.device) -> float:
    return torch.accelerator.get_memory_info(device)[0] if device.type in WITH_OWN_MEMORY else float("inf")


def fitted_batch(batch_size: int, device: torch.device) -> int:
    """`medium`'s batch, halved until it fits the rank with the least free memory."""
    room = batch_size * min(distributed.gather(free_memory(device))) / MEDIUM_BYTES
    while batch_size > max(room, 4):
        batch_size //= 2
    return batch_size


def default_size(device: Any) -> str:
    return "small" if choose_device(device).type == "cpu" else "medium"


def choose_device(name: Any) -> torch.device:
    accelerator = torch.accelerator.current_accelerator(check_available=True)
    try:
        device = torch.device((accelerator or "cpu") if name == "auto" else name)
    except RuntimeError, TypeError:
        raise InputError(
            f"device is {name!r}: it should be auto, cpu, or one such as cuda, cuda:1, mps or xpu"
        ) from None
    if device.type == "cpu":
        return device
    count = torch.accelerator.device_count() if accelerator and accelerator.type == device.type else 0
    index = int(os.environ.get("LOCAL_RANK", 0)) if device.index is None else device.index
    if index >= count:
        raise InputError(f"device is {name!r}: torch sees {count} {device.type} devices")
    return torch.device(device.type, index)
