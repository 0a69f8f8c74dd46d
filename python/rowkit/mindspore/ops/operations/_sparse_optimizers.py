"""Primitives that take one optimizer step on rows ``indices``, in place, and return the Parameters that they updated.

Duplicate rows are summed first, and a row that the Parameter lacks is dropped.
"""

from typing import Any, ClassVar, Self

import rowkit as rk

from ... import _checks, _devices, _dtypes, _updates
from ..._tensor import with_origin
from ...common import Tensor
from ..primitive import Primitive

_Scalar = Tensor | float
_OPTION_NAMES = frozenset(
    {"lr", "learning_rate", "beta1", "beta2", "eps", "epsilon", "momentum", "weight_decay", "loss_scale"}
    | {"l1", "l2", "lr_power", "use_nesterov", "update_slots"}
)


class _SparseOptimizer(Primitive):
    _allowed: tuple[rk.DType, ...] = _dtypes.FLOATS
    _options: ClassVar[_updates.Options] = {"use_locking": "flag"}

    def __init__(self, **options: object) -> None:
        super().__init__(type(self).__name__)
        for name, value in options.items():
            self.add_prim_attr(name, _updates.checked_option(self.name, self._options, name, value, takes_int=False))

    def add_prim_attr(self, name: str, value: Any) -> Self:
        """Set an attribute. Those that the constructor takes have their effect, and another optimizer's are refused."""
        if name in self._options or name in _OPTION_NAMES:
            setattr(self, name, value)
            return self
        return super().add_prim_attr(name, value)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in self._options:
            value = self.attrs[name] = _updates.checked_option(self.name, self._options, name, value)
        elif type(self).__module__ == __name__ and name not in ("name", "attrs") and name not in self.attrs:
            raise AttributeError(f"{self.name} has no option {name!r}, only {', '.join(self._options)}")
        super().__setattr__(name, value)

    def _scalars(self, **values: _Scalar) -> dict[str, rk.Tensor]:
        return {name: _updates.scalar(self.name, name, value) for name, value in values.items()}

    def _rows(self, var: Tensor, grad: Tensor, indices: Tensor, **states: Tensor) -> rk.RowTensor:
        """Check the operands, and return the gradient on the device of ``var``."""
        _checks.tensors(self.name, var=var, **states, grad=grad, indices=indices)
        _checks.dtype(self.name, "var", var, *self._allowed)
        values: rk.Tensor = grad
        values = _dtypes.widened(values, var.dtype)
        for name, tensor in (states | {"grad": values}).items():
            _checks.dtype(self.name, name, tensor, var.dtype)
        _checks.rank(self.name, "indices", indices, 1)
        _devices.prepare_target()
        return rk.RowTensor(_devices.on(var.device, indices), _devices.on(var.device, values), var.shape)

    def _update(
        self, rule: str, written: tuple[Tensor, ...], gradient: Any, scalars: dict[str, Any], **options: Any
    ) -> tuple[Tensor, ...]:
        var, *states = ((with_origin(tensor)[0],) for tensor in written)
        rk.optim.update(rule, var, (gradient,), states, bounds="skip", **scalars, **options)
        for tensor, (updated,) in zip(written, (var, *states), strict=True):
            if updated is not tensor:
                rk.Tensor.copy_from(tensor, updated)
        return written


class _Adam(_SparseOptimizer):
    _is_lazy: bool
    use_nesterov: bool
    _options: ClassVar[_updates.Options] = {"use_locking": "flag", "use_nesterov": "flag"}

    def __init__(self, use_locking: bool = False, use_nesterov: bool = False) -> None:
        super().__init__(use_locking=use_locking, use_nesterov=use_nesterov)

    def __call__(
        self,
        var: Tensor,
        m: Tensor,
        v: Tensor,
        beta1_power: _Scalar,
        beta2_power: _Scalar,
        lr: _Scalar,
        beta1: _Scalar,
        beta2: _Scalar,
        epsilon: _Scalar,
        grad: Tensor,
        indices: Tensor,
    ) -> tuple[Tensor, ...]:
        rows = self._rows(var, grad, indices, m=m, v=v)
        rate = _updates.adam_rate(**self._scalars(lr=lr, beta1_power=beta1_power, beta2_power=beta2_power))
        scalars = self._scalars(beta1=beta1, beta2=beta2, eps=epsilon) | {"lr": rate}
        gradient = rows if self._is_lazy else _updates.on_every_row(var, rows)
        return self._update("adam", (var, m, v), gradient, scalars, nesterov=self.use_nesterov)


class FusedSparseAdam(_Adam):
    """Adam on every row: one that is not listed has a gradient of zero."""

    _is_lazy = False


class FusedSparseLazyAdam(_Adam):
    """Adam on the listed rows alone."""

    _is_lazy = True


class _Ftrl(_SparseOptimizer):
    lr: float
    l1: float
    l2: float
    lr_power: float
    _options: ClassVar[_updates.Options] = {
        "lr": "positive",
        "l1": "at least 0",
        "l2": "at least 0",
        "lr_power": "at most 0",
        "use_locking": "flag",
    }

    def __init__(self, lr: float, l1: float, l2: float, lr_power: float, use_locking: bool = False) -> None:
        super().__init__(use_locking=use_locking, lr=lr, l1=l1, l2=l2, lr_power=lr_power)

    def __call__(self, var: Tensor, accum: Tensor, linear: Tensor, grad: Tensor, indices: Tensor) -> tuple[Tensor, ...]:
        rows = self._rows(var, grad, indices, accum=accum, linear=linear)
        scalars = self._scalars(lr=self.lr, l1=self.l1, l2=self.l2, lr_power=self.lr_power)
        return self._update("ftrl", (var, accum, linear), rows, scalars)


class FusedSparseFtrl(_Ftrl):
    """FTRL-proximal on the listed rows."""


class SparseApplyFtrl(_Ftrl):
    """FTRL-proximal on the listed rows, for float16 and float32."""

    _allowed = (rk.float16, rk.float32)


class _ProximalAdagrad(_SparseOptimizer):
    def __init__(self, use_locking: bool = False) -> None:
        super().__init__(use_locking=use_locking)

    def __call__(
        self, var: Tensor, accum: Tensor, lr: _Scalar, l1: _Scalar, l2: _Scalar, grad: Tensor, indices: Tensor
    ) -> tuple[Tensor, ...]:
        rows = self._rows(var, grad, indices, accum=accum)
        return self._update("proximal_adagrad", (var, accum), rows, self._scalars(lr=lr, l1=l1, l2=l2))


class FusedSparseProximalAdagrad(_ProximalAdagrad):
    """Proximal Adagrad on the listed rows."""


class SparseApplyProximalAdagrad(_ProximalAdagrad):
    """Proximal Adagrad on the listed rows, for float16 and float32."""

    _allowed = (rk.float16, rk.float32)


class SparseApplyAdagrad(_SparseOptimizer):
    """Adagrad with no epsilon on the listed rows, for float16 and float32. ``update_slots`` lets ``accum`` grow."""

    _allowed = (rk.float16, rk.float32)
    lr: float
    update_slots: bool
    _options: ClassVar[_updates.Options] = {"lr": "finite", "update_slots": "flag", "use_locking": "flag"}

    def __init__(self, lr: float, update_slots: bool = True, use_locking: bool = False) -> None:
        super().__init__(update_slots=update_slots, use_locking=use_locking, lr=lr)

    def __call__(self, var: Tensor, accum: Tensor, grad: Tensor, indices: Tensor) -> tuple[Tensor, ...]:
        rows, scalars = self._rows(var, grad, indices, accum=accum), self._scalars(lr=self.lr)
        return self._update("proximal_adagrad", (var, accum), rows, scalars, keep_accumulator=not self.update_slots)
