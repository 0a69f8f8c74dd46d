"""Clipping by the norm of dense, sparse, keyed and sharded gradients together."""

from collections.abc import Iterable
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from ._bridge import has_rows, on_stream, to_rows, to_sparse
from ._keyed import KeyedGradient

# What PyTorch adds to the norm before it divides.
_EPSILON = 1e-6


def _elements(param: Tensor) -> Tensor:
    """Return a gradient's values. A sparse one is coalesced first, so that a row listed twice counts as its sum."""
    grad = param.grad
    if isinstance(grad, KeyedGradient):
        return grad.values()
    if not grad.is_sparse:
        # A sharded weight's gradient refuses to give its norm, and a view of it does not.
        return grad.view_as(grad)
    # The CPU finds out by itself that the indices ascend.
    if grad.is_cuda and type(grad) is Tensor and grad.is_coalesced() and grad._values().is_contiguous():
        return grad._values()
    if has_rows(grad) and not grad.is_complex():
        with on_stream(grad.device):
            param.grad = to_sparse(to_rows(grad).coalesce(), grad.dtype)
    else:
        param.grad = grad.coalesce()
    return param.grad._values()


def _norm(tensors: Iterable[Tensor], norm_type: float, device: torch.device) -> Tensor:
    """Return the joint norm in float64, so that gradients large enough to need clipping do not overflow."""
    norms = [
        torch.linalg.vector_norm(tensor, norm_type, dtype=torch.promote_types(tensor.dtype, torch.float64)).to(device)
        for tensor in tensors
        if tensor.numel()
    ]
    if not norms:
        return torch.zeros((), dtype=torch.float64, device=device)
    return torch.linalg.vector_norm(torch.stack(norms), norm_type)


def _of_every_rank(norm: Tensor, group: Any) -> Tensor:
    """Return every rank's norm. Gathering them, unlike summing, works for any norm type and keeps a NaN."""
    norms = norm.new_zeros(dist.get_world_size(group))
    norms[dist.get_rank(group)] = norm
    dist.all_reduce(norms, group=group)
    return norms


def clip_grad_norm_(
    parameters: Tensor | Iterable[Tensor],
    max_norm: float,
    norm_type: float = 2.0,
    error_if_nonfinite: bool = False,
    foreach: bool | None = None,
) -> Tensor:
    """Scale the gradients in place so that their joint norm is at most `max_norm`, and return that norm before scaling.

    It is `torch.nn.utils.clip_grad_norm_`, for sparse gradients too. With sharded layers' weights it is collective, and
    counts every rank's rows. `foreach` has no effect.

    >>> w = torch.nn.Parameter(torch.zeros(2))
    >>> w.grad = torch.sparse_coo_tensor([[0, 0]], [3.0, 4.0], (2,), check_invariants=True)
    >>> clip_grad_norm_(w, 1.0).item()
    7.0
    """
    params = [parameters] if isinstance(parameters, Tensor) else list(dict.fromkeys(parameters))
    max_norm, norm_type = float(max_norm), float(norm_type)
    if not (max_norm >= 0 and norm_type > 0):
        raise ValueError(f"clip_grad_norm_: needs max_norm >= 0 and norm_type > 0, not {max_norm} and {norm_type}")
    if not params:
        return torch.tensor(0.0)
    by_group: dict[Any, list[Tensor]] = {}
    for param in params:
        by_group.setdefault(getattr(param, "_rowkit_group", None), []).append(param)

    with torch.no_grad():
        elements, norms = [], []
        for group, members in by_group.items():
            own = [_elements(param) for param in members if param.grad is not None]
            norm = _norm(own, norm_type, members[0].device)
            norms.append(norm if group is None else _of_every_rank(norm, group))
            elements += own
        total = _norm(norms, norm_type, params[0].device)
        if error_if_nonfinite and not total.isfinite():
            raise RuntimeError(f"clip_grad_norm_: the gradients' norm is {total.item()}, so they cannot be clipped")
        factor = (max_norm / (total + _EPSILON)).clamp(max=1.0)
        for tensor in elements:
            tensor.mul_(factor.to(tensor.device))
    return total if any(param.dtype is torch.float64 for param in params) else total.float()
