"""The parameter and the gradient of a table that spans several ranks.

Both compute as plain tensors of this rank's rows. They refuse the calls in which PyTorch would take them for the whole.
"""

from __future__ import annotations

import copy
import sys
from collections.abc import Callable
from typing import Any, NoReturn

import torch
import torch.distributed as dist

from ._ranks import Ranks, refuse_to_save

# What get_total_norm calls, and so clip_grad_norm_.
_TOTAL_NORMS = (torch.linalg.vector_norm, torch._foreach_norm)
# What clipping that is written by hand calls.
_NORMS = (torch.linalg.norm, torch.norm, torch.Tensor.norm)
_SQUARES = (torch.pow, torch.square, torch.Tensor.pow, torch.Tensor.square, torch.Tensor.__pow__)
_SAME_GRADIENT = (
    torch.Tensor.detach,
    torch.Tensor.coalesce,
    torch.Tensor.data.__get__,
    torch.Tensor.float,
    torch.Tensor.double,
)


def is_dtensor(value: object) -> bool:
    """Whether `value` is a DTensor, without the cost of importing that class."""
    module = sys.modules.get("torch.distributed.tensor")
    return module is not None and isinstance(value, module.DTensor)


def _refuse_norm() -> NoReturn:
    # Summing over the ranks here would hang a program in which only one of them asks.
    raise RuntimeError(
        "this gradient holds one rank's rows of a sharded rowkit table, so each rank would get another norm; call "
        "rowkit.torch.clip_grad_norm_ on every rank (in Lightning, from configure_gradient_clipping). With "
        "max_norm=math.inf it only measures. For this rank's rows alone, use grad.coalesce().values()"
    )


class ShardedGradient(torch.Tensor):  # type: ignore[misc]
    """The gradient of this rank's rows."""

    _norms: tuple[Callable[..., Any], ...] = _NORMS

    @classmethod
    def __torch_function__(cls, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in _TOTAL_NORMS:
            _refuse_norm()
        with torch._C.DisableTorchFunctionSubclass():
            result = func(*args, **(kwargs or {}))
        if func in cls._norms and not result.dim():  # A norm of each row is the same however they are sharded.
            _refuse_norm()
        if func in _SAME_GRADIENT:
            result.__class__ = cls
        elif func in _SQUARES and type(result) is torch.Tensor:
            result.__class__ = _SquaredGradient
        return result

    def _plain(self) -> torch.Tensor:
        with torch._C.DisableTorchFunctionSubclass():
            return self.detach()

    def __deepcopy__(self, memo: dict[int, object]) -> torch.Tensor:
        return copy.deepcopy(self._plain(), memo)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self._plain().__reduce_ex__(protocol)


class _SquaredGradient(ShardedGradient):
    """A power of a sharded gradient, whose sum is a norm by another name."""

    _norms = (*_NORMS, torch.sum, torch.Tensor.sum, torch._sparse_sum)


class ShardedWeight(torch.nn.Parameter):  # type: ignore[misc]
    """This rank's rows of a table of `num_rows`."""

    ranks: Ranks
    num_rows: int

    @classmethod
    def adopt(cls, parameter: torch.nn.Parameter, ranks: Ranks, num_rows: int) -> None:
        """Changes the class of `parameter` in place, so that optimizers and ties that hold it stay valid."""
        parameter.__class__ = cls
        parameter.ranks, parameter.num_rows = ranks, num_rows

    @property
    def _rowkit_group(self) -> dist.ProcessGroup | None:
        """Tells clip_grad_norm_ where the other rows are."""
        return self.ranks.group

    @property
    def grad(self) -> torch.Tensor | None:
        # Marking it when it is read covers autograd's gradients and assigned ones alike.
        gradient = torch.Tensor.grad.__get__(self)
        if type(gradient) is torch.Tensor:
            gradient.__class__ = ShardedGradient
        return gradient

    @grad.setter
    def grad(self, gradient: torch.Tensor | None) -> None:
        torch.Tensor.grad.__set__(self, gradient)

    @grad.deleter
    def grad(self) -> None:
        self.grad = None

    def __deepcopy__(self, memo: dict[int, object]) -> torch.nn.Parameter:
        twin = super().__deepcopy__(memo)
        self.adopt(twin, self.ranks, self.num_rows)
        return twin

    def __reduce_ex__(self, protocol: Any) -> NoReturn:
        refuse_to_save()

    def __create_write_items__(self, key: str, value: object) -> NoReturn:
        """torch.distributed.checkpoint would take the ranks' rows for replicas, and keep one of them."""
        refuse_to_save()
