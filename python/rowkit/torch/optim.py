"""PyTorch's optimizers with rowkit's update, for dense and sparse gradients together.

They have PyTorch's arguments, defaults and state dicts. A sparse gradient's absent rows are not touched, by momentum
or by decay, and nor is their state. 16-bit parameters keep float32 state and are rounded stochastically.
"""

import math as _math
from typing import Any as _Any

import torch as _torch

from . import _masked
from ._optimizer import Bucket as _Bucket
from ._optimizer import Group as _Group
from ._optimizer import Optimizer as _Optimizer
from ._optimizer import Rule as _Rule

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
    """`torch.optim.Adagrad`. It takes `weight_decay` with sparse gradients too."""

    _identifying_options = ("lr_decay", "initial_accumulator_value")

    def __init__(self, params: _Any, *args: _Any, **kwargs: _Any) -> None:
        super().__init__(params, *args, **kwargs)
        # PyTorch has made the sums already, in each parameter's own dtype and without regard to its group.
        for group in self.param_groups:
            has_own_start = group["initial_accumulator_value"] != self.defaults["initial_accumulator_value"]
            for param in group["params"]:
                if param.dtype in (_torch.float16, _torch.bfloat16) or has_own_start:
                    self.state[param].pop("sum", None)
                self._prepare(param, self.state[param], self._first_states(group))

    def _first_states(self, group: _Group) -> dict[str, float]:
        return {"sum": group["initial_accumulator_value"]}

    def _rule(self, bucket: _Bucket) -> _Rule:
        numbers = _numbers(bucket.group, "lr", "eps", "weight_decay")
        numbers["lr"] /= 1 + bucket.steps_done * bucket.group["lr_decay"]
        return _Rule("adagrad", numbers)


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

    def _update(self, bucket: _Bucket) -> None:
        if any(map(_masked.has_mask, bucket.params)):
            self._check_buckets([bucket])
            _masked.update(bucket, self._rule(bucket), list(self._first_states(bucket.group)))
        else:
            super()._update(bucket)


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

    def _update(self, bucket: _Bucket) -> None:
        # The rule divides by the rate, and a warm-up may start that at 0.
        if bucket.group["lr"]:
            super()._update(bucket)
