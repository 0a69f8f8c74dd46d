"""Converts what callers pass to the tensors that the registered ops take."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

import rowkit as rk

from . import _bridge

_HALVES = (torch.float16, torch.bfloat16)
_TRACEABLE = (list, tuple, range, np.ndarray)


def _convert(given: Any, wanted: torch.dtype | None = None, device: torch.device | str | None = None) -> Tensor:
    """Read a number, a list or another library's array as rowkit's own ops do."""
    is_traced = torch.compiler.is_compiling() or torch._C._len_torch_dispatch_stack()
    if isinstance(given, int | float) or (is_traced and (type(given) in _TRACEABLE or isinstance(given, np.generic))):
        return torch.as_tensor(given, dtype=wanted, device=device)
    return (_read_untraced if torch.compiler.is_compiling() else _read)(given, wanted, device)


def _read(given: Any, wanted: torch.dtype | None, device: torch.device | str | None) -> Tensor:
    tensor = rk.asarray(given, None if wanted is None else _bridge.dtype_name(wanted))
    if wanted is None and tensor.dtype is rk.float32 and isinstance(given, list | tuple):
        tensor = rk.asarray(given, "float64") if torch.get_default_dtype() is torch.float64 else tensor
    # PyTorch has no negative strides.
    if tensor.device == "cpu" and min(tensor.numpy().strides, default=0) < 0:
        tensor = tensor.copy()
    return torch.as_tensor(torch.from_dlpack(tensor), device=device)


# Unlike torch.compiler.disable, this does not import the compiler until it is called.
_read_untraced = torch._disable_dynamo(_read)


def data(given: Any) -> Tensor:
    return given if isinstance(given, Tensor) else _convert(given)


def ids(given: Any, beside: Tensor | None = None) -> Tensor:
    """Convert ids or offsets. If they are on the host, move them to the device of `beside`."""
    if not isinstance(given, Tensor):
        given = _convert(given, device="cpu")
        given = given if given.numel() else given.long()
    return given.to(beside.device) if beside is not None and given.is_cpu and not beside.is_cpu else given


def values(given: Any, like: Tensor, dtype: torch.dtype | None = None) -> Tensor:
    """Convert a list, a number or a result of autocast to `dtype`, which defaults to that of `like`."""
    dtype = dtype or like.dtype
    if isinstance(given, int | float | list | tuple):
        if not dtype.is_floating_point and (found := _convert(given)).is_floating_point() and found.numel():
            raise TypeError(f"floats cannot be converted to {dtype}")
        return _convert(given, dtype, like.device)
    given = data(given)
    may_be_autocast = given.dtype != like.dtype and (given.dtype in _HALVES or like.dtype in _HALVES)
    if may_be_autocast and given.is_floating_point() and dtype.is_floating_point and _is_autocast(like):
        return given.to(dtype)
    return given


def weights(given: Any, table: Tensor, result: torch.dtype | None = None) -> Tensor:
    """Convert a bag's weights as `values` does, to the dtype in which the bag is summed, which never has 16 bits."""
    terms = table.dtype if table.is_floating_point() or result is None else result
    return values(given, table, torch.float32 if terms in _HALVES else terms)


def _is_autocast(tensor: Tensor) -> bool:
    return not tensor.is_meta and bool(torch.is_autocast_enabled(tensor.device.type))


def scalar(name: str, given: Any, wanted: torch.dtype) -> Tensor:
    if not isinstance(given, Tensor):
        return torch.tensor(given, dtype=wanted, device="cpu")
    if given.dtype != wanted:
        raise TypeError(f"{name}: a value is {given.dtype}, but the result is {wanted}")
    return given.detach()


def dtype(given: Any) -> Any:
    """A torch dtype, from one, from one of rowkit's, or from a name. None stays None."""
    if given is None or isinstance(given, torch.dtype):
        return given
    found = getattr(torch, str(given), None)
    if not isinstance(found, torch.dtype):
        raise TypeError(f"{given!r} is not a dtype")
    return found
