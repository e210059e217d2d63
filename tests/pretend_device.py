"""A pretend accelerator, which notes where a real one would make the host wait.

Its tensors are ordinary CPU tensors with a mark on their storage. Torch's Python functions show them as being on
``DEVICE``, and the mark passes from an operator's inputs to its results.
"""

import traceback
from contextlib import contextmanager
from pathlib import Path

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

import monai_ssl_plugin

# A type that autocast and the fused optimizers know, and for which torch never starts a driver unasked.
DEVICE = torch.device("mps", 0)
PACKAGE = str(Path(monai_ssl_plugin.__file__).parent)
VALUE_TAGS = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
# CUDA's kernels for these read an error code, a norm or a count on the host.
HIDDEN_WAITS = {
    "_linalg_check_errors",
    "_linalg_det",
    "_linalg_eigh",
    "_linalg_slogdet",
    "_linalg_svd",
    "linalg_eig",
    "linalg_lstsq",
    "linalg_matrix_exp",
    "linalg_pinv",
    "masked_scatter_backward",
}
FROM_PYTHON = {torch.tensor, torch.as_tensor, torch.asarray, Tensor.new_tensor}


def tensors_in(values):
    for value in values:
        if isinstance(value, Tensor):
            yield value
        elif isinstance(value, list | tuple):
            yield from tensors_in(value)


def is_there(value):
    with torch._C.DisableTorchFunction():
        return isinstance(value, Tensor) and hasattr(value.untyped_storage(), "pretended")


def mark(result):
    with torch._C.DisableTorchFunction():
        for tensor in tensors_in([result]):
            tensor.untyped_storage().pretended = True
    return result


def is_device(value):
    return isinstance(value, str | torch.device) and str(value).partition(":")[0] == DEVICE.type


def is_host_array(value):
    """A single number travels as a kernel's argument, and needs no copy."""
    if isinstance(value, Tensor):
        return value.ndim > 0 and not is_there(value)
    return isinstance(value, list) or getattr(value, "ndim", 0) > 0


class Waits(list):
    def note(self, what):
        ours = [frame for frame in traceback.extract_stack() if frame.filename.startswith(PACKAGE)]
        self.append(f"{what} at {ours[-1].filename.removeprefix(PACKAGE)}:{ours[-1].lineno}" if ours else what)


class Transfers(TorchFunctionMode):
    """Sees what moves between the host and the device."""

    def __init__(self, waits):
        super().__init__()
        self.waits = waits

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs, name = kwargs or {}, getattr(func, "__name__", "")
        there = bool(args) and is_there(args[0])
        if name == "__get__":
            shown = {"device": DEVICE, "is_cpu": False}
            return (
                shown[func.__self__.__name__]
                if there and getattr(func.__self__, "__name__", "") in shown
                else func(*args)
            )
        if func is Tensor.to:
            return self.move(*args, **kwargs)
        if func is Tensor.cpu:
            return self.move(args[0], "cpu")
        if func is torch._C._nn._parse_to or func is torch.device:
            return func(*args, **kwargs)
        if func in FROM_PYTHON and (is_device(kwargs.get("device")) or (there and func is Tensor.new_tensor)):
            made = func(*args, **kwargs | {"device": "cpu"})
            return made if there and func is not Tensor.new_tensor else self.upload(made, False)
        if is_device(kwargs.get("device")):
            return mark(func(*args, **kwargs | {"device": "cpu"}))
        if there and name in ("tolist", "numpy", "__array__"):
            self.waits.note(name)
        if name in ("copy_", "__setitem__"):
            source, blocks = args[1 if name == "copy_" else 2], not (kwargs.get("non_blocking") or args[-1] is True)
            if blocks and (is_host_array(source) if there else is_there(source)):
                self.waits.note("a blocking copy")
        if there and name in ("__getitem__", "__setitem__"):
            indices = args[1] if isinstance(args[1], tuple) else [args[1]]
            if any(map(is_host_array, indices)):
                self.waits.note("an index from the host")
        result = func(*args, **kwargs)
        return mark(result) if there and name == "__deepcopy__" else result

    def move(self, tensor, *args, copy=False, **kwargs):
        device, dtype, non_blocking, layout = torch._C._nn._parse_to(*args, **kwargs)
        goes_there = is_there(args[0]) if args and isinstance(args[0], Tensor) else is_device(device)
        result = tensor.to(dtype or tensor.dtype, copy=copy, memory_format=layout or torch.preserve_format)
        if device is None or goes_there == is_there(tensor):
            return result
        if goes_there:
            return self.upload(result, non_blocking)
        if not non_blocking:
            self.waits.note("a blocking download")
        result = result.clone()
        del result.untyped_storage().pretended
        return result

    def upload(self, tensor, non_blocking):
        if not non_blocking:
            self.waits.note("a blocking upload")
        return mark(tensor.clone())


class Operators(TorchDispatchMode):
    """Sees the operators that need a value, also those inside other functions and in the backward pass."""

    def __init__(self, waits):
        super().__init__()
        self.waits = waits

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs, name = kwargs or {}, func.overloadpacket.__name__
        result = func(*args, **kwargs)
        if not any(map(is_there, tensors_in([*args, *kwargs.values()]))):
            return result
        if name in ("index", "index_put", "index_put_", "_index_put_impl_"):
            if any(index.dtype == torch.bool and is_there(index) for index in tensors_in(args[1])):
                self.waits.note("a mask as an index")
        elif name in HIDDEN_WAITS or (VALUE_TAGS.intersection(func.tags) and not kwargs.get("output_size")):
            self.waits.note(name)
        return result if name == "copy_" else mark(result)


@contextmanager
def pretend_device():
    """Gives the list of waits, which grows as they happen."""
    waits = Waits()
    with Transfers(waits), Operators(waits):
        yield waits
