"""What the package needs of ``torch.distributed``. With one process, all of it does nothing."""

import os
from collections.abc import Callable, Iterable
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel
from torch.utils._pytree import tree_map_only

from monai_ssl_plugin.errors import InputError


def start(device: torch.device) -> None:
    """Join the process group, if ``torchrun`` started this process."""
    if int(os.environ.get("WORLD_SIZE", 1)) > 1 and not dist.is_initialized():
        if device.type != "cpu":
            torch.accelerator.set_device_index(device)
        # Ranks wait here while one of them plans or writes, which takes long on a large cohort.
        dist.init_process_group(dist.get_default_backend_for_device(device), timeout=timedelta(hours=6))


def stop() -> None:
    if world_size() > 1:
        dist.barrier()
        dist.destroy_process_group()


def world_size() -> int:
    return dist.get_world_size() if dist.is_available() and dist.is_initialized() else 1


def rank() -> int:
    return dist.get_rank() if world_size() > 1 else 0


def gather[Result](value: Result) -> list[Result]:
    """Every rank's value, on every rank. Tensors travel through the CPU, since a rank can't use another's device."""
    values = [value] * world_size()
    if world_size() > 1:
        dist.all_gather_object(values, tree_map_only(torch.Tensor, torch.Tensor.cpu, value))
    return values


def on_first_rank[Result](work: Callable[[], Result]) -> Result:
    """Do the work once. Every rank gets its result, or its ``InputError``."""
    outcome: Any = None
    if rank() == 0:
        try:
            outcome = work()
        except InputError as error:
            outcome = error
    outcome = gather(outcome)[0]
    if isinstance(outcome, InputError):
        raise outcome
    return outcome


def average(tensors: Iterable[torch.Tensor]) -> None:
    """Replace each tensor by its mean over the ranks, with one exchange for all."""
    if world_size() > 1 and (tensors := list(tensors)):
        flat = torch.cat([tensor.reshape(-1) for tensor in tensors])
        dist.all_reduce(flat)
        for tensor, total in zip(tensors, flat.split([t.numel() for t in tensors]), strict=True):
            tensor.copy_(total.view(tensor.shape) / world_size())


def parallel(network: torch.nn.Module, find_unused_parameters: bool = False) -> torch.nn.Module:
    """The network as the trainer should call it. Buffers are kept equal by ``EMATeacher``."""
    if world_size() == 1:
        return network
    return DistributedDataParallel(network, broadcast_buffers=False, find_unused_parameters=find_unused_parameters)
