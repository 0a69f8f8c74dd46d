"""Optimizers that update tables in place, at a cost that follows the rows in the gradient and not the table.

``params`` is a float32 or float64 Tensor, or a sequence or dict of them.
"""

import math as _math
from typing import Any as _Any

from . import _constructors, _core, _dtypes, _groups, _tensors, _types

__all__ = ["SGD", "Adagrad"]


def _not_negative(name: str, value: float) -> float:
    if not (_math.isfinite(value) and value >= 0):
        raise ValueError(f"{name} is {value}, but must be finite and not negative")
    return value


class _Optimizer:
    def __init__(self, params: _groups.Tensors, lr: _types.Scalar) -> None:
        name = type(self).__name__
        self._params = _groups.Group(params, f"{name}: params")
        for param in self._params.tensors:
            if param.dtype is not _dtypes.float32 and param.dtype is not _dtypes.float64:
                raise TypeError(f"{name}: params must be float32 or float64, not {param.dtype}")
        if len(set(map(id, self._params.tensors))) < len(self._params.tensors):
            raise ValueError(f"{name}: params lists a tensor twice, which would update it twice")
        # In a tensor, so that a compiled step follows changes to it.
        self._lr = _constructors.zeros((), _dtypes.float64)
        self.lr = lr

    @property
    def lr(self) -> float:
        """The learning rate. It may be set to a number or a 0-d tensor, and compiled steps follow."""
        return float(self._lr)

    @lr.setter
    def lr(self, value: _types.Scalar) -> None:
        self._lr.copy_from(value if isinstance(value, _tensors.Tensor) else _not_negative("lr", float(value)))

    def step(self, grads: _Any) -> None:
        """Update the parameters. ``grads`` has their form, with a tensor, a RowTensor or None for each.

        All are checked before any is written. Duplicate rows are summed first, and absent rows are not touched.
        """
        self._update(self._params.match(grads, "step: grads"))

    def _update(self, grads: tuple[_Any, ...]) -> None:
        raise NotImplementedError


class SGD(_Optimizer):
    """Gradient descent: ``w -= lr * g``.

    >>> w = rk.Parameter([1.0, 1.0])
    >>> rk.optim.SGD([w], lr=0.25).step([rk.RowTensor([1], [2.0], (2,))])
    >>> w.tolist()
    [1.0, 0.5]
    """

    def _update(self, grads: tuple[_Any, ...]) -> None:
        _core.sgd_update(self._params.tensors, grads, self._lr)


class Adagrad(_Optimizer):
    """``s += g * g; w -= lr * g / (sqrt(s) + eps)``, with ``s`` starting at ``initial_accumulator``.

    >>> w = rk.Parameter([1.0, 1.0])
    >>> rk.optim.Adagrad([w], lr=0.25).step([rk.RowTensor([1], [2.0], (2,))])
    >>> w.tolist()
    [1.0, 0.75]
    """

    def __init__(
        self, params: _groups.Tensors, lr: _types.Scalar, *, eps: float = 1e-10, initial_accumulator: float = 0.0
    ) -> None:
        super().__init__(params, lr)
        self._eps = _constructors.full((), _not_negative("eps", eps), _dtypes.float64)
        start = _not_negative("initial_accumulator", initial_accumulator)
        self._accumulators = tuple(
            _constructors.full_like(param, start) if start else _constructors.zeros_like(param)
            for param in self._params.tensors
        )

    def _update(self, grads: tuple[_Any, ...]) -> None:
        _core.adagrad_update(self._params.tensors, grads, self._lr, self._accumulators, self._eps)
