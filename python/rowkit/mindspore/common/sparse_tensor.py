"""Row-sparse tensors."""

from typing import Any, Self

import rowkit as rk
from rowkit.extend import wrap

from .. import _checks, _devices, _tensor
from .._tensor import Tensor, snapshot

__all__ = ["RowTensor", "RowTensorInner"]

# Unlike a Tensor's operators, these do not all give a Tensor.
_operator: Any = _tensor._operator


class RowTensorInner(rk.RowTensor):
    """Rows ``indices`` of a zero tensor of ``shape``, holding ``values``; or the same rows as ``row_tensor``.

    Sparse gradients have this type.
    """

    def __new__(
        cls,
        indices: Tensor | None = None,
        values: Tensor | None = None,
        shape: tuple[int, ...] | None = None,
        row_tensor: "RowTensorInner | None" = None,
    ) -> Self:
        if row_tensor is not None:
            if indices is not None or values is not None or shape is not None:
                raise TypeError(f"{cls.__name__}: row_tensor cannot be given with indices, values or shape")
            if not isinstance(row_tensor, rk.RowTensor):
                raise TypeError(f"{cls.__name__}: row_tensor must be a RowTensor, not {type(row_tensor).__name__}")
            return wrap(cls, row_tensor)
        _checks.tensors(cls.__name__, indices=indices, values=values)
        if not isinstance(shape, tuple | list):
            raise TypeError(f"{cls.__name__}: shape must be a tuple, not {type(shape).__name__}")
        indices, values = _devices.on_target(indices, values)
        return wrap(cls, rk.RowTensor(snapshot(indices), snapshot(values), shape))

    @property
    def indices(self) -> Tensor:
        """The row that each of the values belongs to."""
        return wrap(Tensor, super().indices)

    @property
    def values(self) -> Tensor:
        """The listed rows."""
        return wrap(Tensor, super().values)

    __add__ = _operator(rk.RowTensor.__add__)
    __sub__ = _operator(rk.RowTensor.__sub__)
    __mul__ = _operator(rk.RowTensor.__mul__)
    __truediv__ = _operator(rk.RowTensor.__truediv__)
    __radd__ = _operator(rk.RowTensor.__radd__)
    __rsub__ = _operator(rk.RowTensor.__rsub__)
    __rmul__ = _operator(rk.RowTensor.__rmul__)

    def __repr__(self) -> str:
        details = (
            f"shape={list(self.dense_shape)}, dtype={self.dtype}, indices={self.indices!r}, values={self.values!r}"
        )
        return f"RowTensor({details})"


class RowTensor(RowTensorInner):
    """The public name of :class:`RowTensorInner`, and a subclass of it."""
