"""What callers pass, as the tensors that the registered ops take."""

from typing import Any

import torch
from torch import Tensor

_HALVES = (torch.float16, torch.bfloat16)


def data(given: Any) -> Tensor:
    return given if isinstance(given, Tensor) else torch.as_tensor(given)


def ids(given: Any, beside: Tensor | None = None) -> Tensor:
    """Ids or offsets. Those on the host follow the data to its device."""
    if not isinstance(given, Tensor):
        given = torch.as_tensor(given, device="cpu")
        given = given if given.numel() else given.long()
    return given.to(beside.device) if beside is not None and given.is_cpu and not beside.is_cpu else given


def values(given: Any, like: Tensor) -> Tensor:
    """Lists and numbers take the dtype that they meet. So does a tensor whose dtype autocast may have chosen."""
    if isinstance(given, int | float | list | tuple):
        if not like.is_floating_point() and (found := torch.as_tensor(given)).is_floating_point() and found.numel():
            raise TypeError(f"floats cannot be converted to {like.dtype}")
        return torch.as_tensor(given, dtype=like.dtype, device=like.device)
    given = data(given)
    may_be_autocast = given.dtype in _HALVES or like.dtype in _HALVES
    if may_be_autocast and given.is_floating_point() and like.is_floating_point() and _is_autocast(like):
        return given.to(like.dtype)
    return given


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
