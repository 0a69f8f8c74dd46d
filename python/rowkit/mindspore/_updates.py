"""What the optimizer primitives and the optimizer Cells share: MindSpore's float32 scalars, and its Adam."""

from collections.abc import Mapping
from typing import Any, Literal

import rowkit as rk

from . import _checks, _dtypes

# The options of an optimizer or a primitive, each with the values that it may have.
Options = Mapping[str, _checks.Range | Literal["flag"]]


def checked_option(owner: str, options: Options, name: str, value: object, takes_int: bool = True) -> float | bool:
    """Return an option's value. Most of MindSpore's constructors take no int for a float."""
    allowed, check = options[name], _checks.number if takes_int else _checks.real
    return _checks.flag(owner, name, value) if allowed == "flag" else check(owner, name, value, allowed)


def scalar(owner: str, name: str, value: Any) -> rk.Tensor:
    """Return a number or a tensor of one as a 0-d float32 on the host, where rowkit's update reads it."""
    if isinstance(value, int | float):
        return rk.Tensor(value, rk.float32, "cpu")
    _checks.tensors(owner, **{name: value})
    return _dtypes.converted(rk.reshape(rk.Tensor.to(value, "cpu"), ()), rk.float32)


def adam_rate(lr: rk.Tensor, beta1_power: rk.Tensor, beta2_power: rk.Tensor) -> rk.Tensor:
    """Return the learning rate with both bias corrections in it, which puts epsilon where MindSpore has it."""
    return lr * rk.sqrt(1 - beta2_power) / (1 - beta1_power)


def on_every_row(weight: rk.Tensor, gradient: rk.RowTensor) -> rk.Tensor:
    """Return a gradient as a dense one of at least 32 bits, without the rows that ``weight`` lacks."""
    values = _dtypes.widened(gradient.values, rk.float32)
    dense = rk.zeros_like(weight, values.dtype)
    return rk.index_add(dense, gradient.indices, values, bounds="skip", out=dense)
