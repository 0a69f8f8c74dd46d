"""PyTorch's optimizers with rowkit's update, for dense and sparse gradients together.

They have PyTorch's arguments, defaults and state dicts. A sparse gradient's absent rows are not touched, by momentum
or by decay, and nor is their state. 16-bit parameters keep float32 state and are rounded stochastically.
"""

import math as _math
from collections.abc import Sequence as _Sequence
from typing import Any as _Any

import torch as _torch

from . import _masked
from ._optimizer import Bucket as _Bucket
from ._optimizer import Group as _Group
from ._optimizer import Operands as _Operands
from ._optimizer import Optimizer as _Optimizer
from ._optimizer import Rule as _Rule
from ._optimizer import State as _State

__all__ = ["FTRL", "SGD", "Adagrad", "Adam", "AdamW", "SparseAdam"]


def _numbers(group: _Group, *names: str) -> dict[str, _Any]:
    return {name: float(group[name]) for name in names}


class SGD(_Optimizer, _torch.optim.SGD):  # type: ignore[misc]
    """`torch.optim.SGD`. Its momentum buffer is dense, and a sparse gradient moves only its own rows."""

    _identifying_options = ("momentum", "dampening")

    def _first_states(self, group: _Group) -> dict[str, float]:
        return {"momentum_buffer": 0.0} if group["momentum"] else {}

    def _rule(self, bucket: _Bucket) -> _Rule:
        group = bucket.group
        if not group["momentum"]:
            return _Rule("sgd", _numbers(group, "lr", "weight_decay"))
        # A new buffer starts as the gradient itself, so its first step is not dampened.
        names = "lr", "weight_decay", "momentum", *(() if bucket.has_new_state else ("dampening",))
        return _Rule("sgd", _numbers(group, *names) | {"nesterov": bool(group["nesterov"])})


class Adagrad(_Optimizer, _torch.optim.Adagrad):  # type: ignore[misc]
    """`torch.optim.Adagrad`. It takes `weight_decay` with sparse gradients too.

    With `rowwise`, which a group may also set, `sum` has one number for each row, which adds up mean squares.

    >>> table = _torch.nn.Parameter(_torch.zeros(1000, 16))
    >>> Adagrad([table], rowwise=True).state[table]["sum"].shape
    torch.Size([1000])
    """

    _identifying_options = ("lr_decay", "initial_accumulator_value")

    def __init__(self, params: _Any, *args: _Any, rowwise: bool = False, **kwargs: _Any) -> None:
        # PyTorch's constructor only checks the options. Given the parameters, it would make a sum of each one's size.
        super().__init__([{"params": []}], *args, **kwargs)
        _torch.optim.Optimizer.__init__(self, params, self.defaults | {"rowwise": rowwise})
        for group in self.param_groups:
            for param in group["params"]:
                self._prepare(param, group)

    def _check_saved_groups(self, saved: dict[str, _Any]) -> None:
        super()._check_saved_groups(saved)
        for number, (own, other) in enumerate(zip(self.param_groups, saved["param_groups"], strict=False)):
            if bool(own["rowwise"]) != (was_rowwise := bool(other.get("rowwise"))):
                raise ValueError(
                    f"Adagrad: group {number} has rowwise={own['rowwise']}, but its state was saved with "
                    f"rowwise={was_rowwise}"
                )

    def __setstate__(self, attributes: dict[str, _Any]) -> None:
        for group in attributes["param_groups"]:
            group.setdefault("rowwise", False)
        super().__setstate__(attributes)
        self.defaults.setdefault("rowwise", False)

    def _state_shape(self, param: _torch.Tensor, group: _Group) -> tuple[int, ...]:
        if group["rowwise"] and param.is_complex():
            raise TypeError("Adagrad: a complex parameter cannot be in a group with rowwise=True")
        return tuple(param.shape[:1] if group["rowwise"] else param.shape)

    def _first_states(self, group: _Group) -> dict[str, float]:
        return {"sum": group["initial_accumulator_value"]}

    def _rule(self, bucket: _Bucket) -> _Rule:
        numbers = _numbers(bucket.group, "lr", "eps", "weight_decay")
        numbers["lr"] /= 1 + bucket.steps_done * bucket.group["lr_decay"]
        return _Rule("adagrad", numbers | {"rowwise": bool(bucket.group["rowwise"])})


class _Adam(_Optimizer):
    _identifying_options = ("betas", "weight_decay", "amsgrad")

    def _first_states(self, group: _Group) -> dict[str, float]:
        return {"exp_avg": 0.0, "exp_avg_sq": 0.0} | ({"max_exp_avg_sq": 0.0} if group["amsgrad"] else {})

    def _rule(self, bucket: _Bucket) -> _Rule:
        group = bucket.group
        betas = {"beta1": float(group["betas"][0]), "beta2": float(group["betas"][1])}
        options = _numbers(group, "lr", "eps", "weight_decay") | betas
        options["decoupled_weight_decay"] = bool(group["decoupled_weight_decay"])
        return _Rule("amsgrad" if group["amsgrad"] else "adam", options)


class Adam(_Adam, _torch.optim.Adam):  # type: ignore[misc]
    """`torch.optim.Adam`. It takes sparse gradients too, but places `eps` differently from `SparseAdam`."""


class AdamW(_Adam, _torch.optim.AdamW):  # type: ignore[misc]
    """`torch.optim.AdamW`. It takes sparse gradients too, and decays only their rows."""

    def _is_own_rule(self, saved_group: _Group) -> bool:
        # PyTorch's loading would turn Adam's decay into the decoupled kind.
        is_coupled = saved_group.get("weight_decay") and not saved_group.get("decoupled_weight_decay", True)
        return super()._is_own_rule(saved_group) and not is_coupled


class SparseAdam(_Optimizer, _torch.optim.SparseAdam):  # type: ignore[misc]
    """`torch.optim.SparseAdam`, which adds `eps` before the bias correction. It takes dense gradients too."""

    _identifying_options = ("betas", "eps")

    def _is_own_rule(self, saved_group: _Group) -> bool:
        # Adam and all of its other relatives have this option.
        return super()._is_own_rule(saved_group) and "capturable" not in saved_group

    def _first_states(self, group: _Group) -> dict[str, float]:
        return {"exp_avg": 0.0, "exp_avg_sq": 0.0}

    def _rule(self, bucket: _Bucket) -> _Rule:
        beta1, beta2 = map(float, bucket.group["betas"])
        numbers = _numbers(bucket.group, "lr", "eps") | {"beta1": beta1, "beta2": beta2}
        if 0 <= beta2 < 1:  # the update op refuses any other
            numbers["eps"] /= _math.sqrt(1 - beta2 ** (bucket.steps_done + 1))
        return _Rule("adam", numbers)

    def _borrow(self, params: list[_torch.Tensor], states: list[_State], keys: _Sequence[str]) -> _Operands:
        borrow = _masked.borrow if any(map(_masked.has_mask, params)) else super()._borrow
        return borrow(params, states, keys)


class FTRL(_Optimizer):
    """Follow the regularised leader, as `rowkit.optim.FTRL`. Its states are `accumulator` and `linear`.

    >>> w = _torch.nn.Parameter(_torch.zeros(2))
    >>> w.grad = _torch.tensor([0.5, -2.0])
    >>> FTRL([w], lr=1.0, l1=1.0, initial_accumulator=0.0).step()
    >>> w.tolist()
    [0.0, 0.5]
    """

    _identifying_options = ("l1", "l2", "lr_power")

    def __init__(
        self,
        params: _Any,
        lr: float,
        *,
        l1: float = 0.0,
        l2: float = 0.0,
        lr_power: float = -0.5,
        initial_accumulator: float = 0.1,
    ) -> None:
        defaults = {"lr": lr, "l1": l1, "l2": l2, "lr_power": lr_power, "initial_accumulator": initial_accumulator}
        for name, value in defaults.items():
            if not 0 <= (-value if name == "lr_power" else value) < float("inf"):
                sign = "positive" if name == "lr_power" else "negative"
                raise ValueError(f"FTRL: {name} is {value}, but must be finite and not {sign}")
        super().__init__(params, defaults)

    def _first_states(self, group: _Group) -> dict[str, float]:
        return {"accumulator": group["initial_accumulator"], "linear": 0.0}

    def _rule(self, bucket: _Bucket) -> _Rule:
        return _Rule("ftrl", _numbers(bucket.group, "lr", "l1", "l2", "lr_power"))

    def _is_idle(self, group: _Group) -> bool:
        # The rule divides by the rate, and a warm-up may start that at 0.
        return not group["lr"]
