"""The gradient of a keyed table, as a tensor that autograd can accumulate.

A sparse tensor cannot be indexed by every int64. So this is a tensor of no elements that carries the keys and their
rows, does on those rows what training loops do to a gradient, and refuses every other op.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NoReturn

import torch
from torch import Tensor

import rowkit as rk

from .._bridge import on_stream, to_rowkit, to_torch

aten = torch.ops.aten

_MAPS = {aten.mul, aten.div, aten.neg, aten.abs, aten.pow, aten.clamp, aten.nan_to_num, aten.clone, aten._to_copy}
_MAPS_IN_PLACE = {aten.mul_, aten.div_, aten.neg_, aten.clamp_, aten.clamp_min_, aten.clamp_max_, aten.nan_to_num_}
_TESTS = {aten.isnan, aten.isinf, aten.isfinite}


@dataclass
class _Rows:
    """Distinct keys, ascending, and their rows. A gradient shares this with its `detach()` and its `data`."""

    keys: Tensor
    values: Tensor


class KeyedGradient(Tensor):  # type: ignore[misc]
    """As in a sparse tensor, `values()` has a row for each of `indices()`, which are the keys."""

    _rows: _Rows
    # Whether the other ranks have the gradient's other rows.
    _is_partial: bool

    def __new__(cls, rows: _Rows, is_partial: bool) -> KeyedGradient:
        values = rows.values
        gradient: KeyedGradient = Tensor._make_wrapper_subclass(
            cls, (0, values.shape[1]), dtype=values.dtype, device=values.device
        )
        gradient._rows, gradient._is_partial = rows, is_partial
        return gradient

    @classmethod
    def from_rows(cls, rows: rk.RowTensor, dtype: torch.dtype, is_partial: bool = False) -> KeyedGradient:
        """Round coalesced rows to the table's dtype."""
        return cls(_Rows(to_torch(rows.indices), to_torch(rows.values).to(dtype)), is_partial)

    def to_rows(self) -> rk.RowTensor:
        return _row_tensor(self._rows.keys, self._rows.values)

    def indices(self) -> Tensor:
        return self._rows.keys

    def values(self) -> Tensor:
        # A loss on them would otherwise be taken for a constant.
        if self.requires_grad and torch.is_grad_enabled():
            raise RuntimeError("rowkit has no gradient of a keyed layer's gradient; call detach() first")
        return self._rows.values

    def coalesce(self) -> KeyedGradient:
        return self

    def to_dense(self, *args: Any, **kwargs: Any) -> NoReturn:
        _refuse("to_dense")

    def __repr__(self) -> str:
        return f"KeyedGradient(indices={self.indices()}, values={self._rows.values})"

    def __deepcopy__(self, memo: dict[int, object]) -> Tensor:
        return self.clone()

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return KeyedGradient, (self._rows, self._is_partial)

    @classmethod
    @torch._disable_dynamo  # type: ignore[untyped-decorator]
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        op, kwargs = func.overloadpacket, kwargs or {}
        if op is aten._amp_foreach_non_finite_check_and_unscale_:
            return func([each._rows.values if isinstance(each, cls) else each for each in args[0]], *args[1:])
        if op in (aten.add, aten.add_) and all(isinstance(each, cls) for each in args) and not kwargs:
            return args[0]._add(args[1], in_place=op is aten.add_)
        others = [*args[1:], *kwargs.values()]
        if not isinstance(args[0], cls) or any(isinstance(other, Tensor) and other.numel() != 1 for other in others):
            _refuse(op.__name__)
        return args[0]._apply(op, lambda values: func(values, *args[1:], **kwargs))

    def _add(self, other: KeyedGradient, in_place: bool) -> KeyedGradient:
        own, added = self._rows, other._rows
        keys, values = torch.cat([own.keys, added.keys]), torch.cat([own.values, added.values])
        with on_stream(self.device):
            total = self.from_rows(_row_tensor(keys, values).coalesce(), self.dtype, self._is_partial)
        if not in_place:
            return total
        own.keys, own.values = total._rows.keys, total._rows.values
        return self

    def _apply(self, op: Any, run: Callable[[Tensor], Tensor]) -> Tensor:
        """Serve an op whose other arguments are numbers. `run` calls it on a plain tensor."""
        rows = self._rows
        if op in (aten.detach, aten.alias):
            return KeyedGradient(rows, self._is_partial)
        if op is aten.zero_:
            rows.keys, rows.values = rows.keys[:0].clone(), rows.values[:0].clone()
            return self
        if op in _MAPS_IN_PLACE:
            run(rows.values)
            return self
        if op in _MAPS:
            values = run(rows.values)
            return KeyedGradient(_Rows(rows.keys.to(values.device), values), self._is_partial)
        if op in _TESTS:
            return run(rows.values)
        if op in (aten.linalg_vector_norm, aten.norm, aten.sum):
            if self._is_partial:
                raise RuntimeError(
                    "this gradient holds one rank's rows of a sharded keyed table, so each rank would get another "
                    "norm; call rowkit.torch.clip_grad_norm_ on every rank. For this rank's rows, use grad.values()"
                )
            # No rows have no maximum, and a row of zeros has the right one.
            result = run(rows.values if len(rows.values) else rows.values.new_zeros(1, self.shape[1]))
            if result.numel() == 1:
                return result
        _refuse(op.__name__)


@functools.cache
def explain_to_sparse_adam() -> None:
    """Have `torch.optim.SparseAdam` refuse a keyed layer as the other optimizers do.

    It calls no op on the gradient, but takes it for a dense one and advises `torch.optim.Adam`, which fails too.
    A global step hook would slow every optimizer, so its `step` is wrapped.
    """
    original = torch.optim.SparseAdam.step

    @functools.wraps(original)
    def step(optimizer: torch.optim.Optimizer, *args: Any, **kwargs: Any) -> Any:
        try:
            return original(optimizer, *args, **kwargs)
        except RuntimeError as error:
            grads = (param.grad for group in optimizer.param_groups for param in group["params"])
            if "dense gradients" not in str(error) or not any(isinstance(grad, KeyedGradient) for grad in grads):
                raise
        _refuse("torch.optim.SparseAdam")

    torch.optim.SparseAdam.step = step


def _row_tensor(keys: Tensor, values: Tensor) -> rk.RowTensor:
    return rk.RowTensor(to_rowkit(keys), to_rowkit(values), (None, values.shape[1]))


def _refuse(op: str) -> NoReturn:
    raise TypeError(
        f"the gradient of a keyed layer does not support {op}. Only the optimizers of rowkit.torch.optim can apply it, "
        "and not those of torch.optim. Its indices() and values() are plain tensors of the keys and their rows"
    )
