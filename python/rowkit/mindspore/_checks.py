"""Checks of arguments. rowkit checks the sizes, because a graph that reads a size replays only for that size."""

import math
from collections.abc import Callable
from typing import Literal

import numpy as np

import rowkit as rk

from ._tensor import Placeholder


def _wrong_type(owner: str, name: str, expected: str, value: object) -> TypeError:
    return TypeError(f"{owner}: {name} must be {expected}, not {type(value).__name__}")


def tensors(owner: str, **values: object) -> None:
    """Raise ``TypeError`` unless every value is a tensor that holds data."""
    for name, value in values.items():
        if not isinstance(value, rk.Tensor):
            raise _wrong_type(owner, name, "a Tensor", value)
        if isinstance(value, Placeholder):
            raise TypeError(f"{owner}: {name} is {value._description} and holds no data as a Tensor")


def flag(owner: str, name: str, value: object) -> bool:
    """Return ``value`` if it is a bool."""
    if not isinstance(value, bool):
        raise _wrong_type(owner, name, "a bool", value)
    return value


def integer(owner: str, name: str, value: object) -> int:
    """Return ``value`` if it is an integer other than a bool."""
    if isinstance(value, bool) or not isinstance(value, int | np.integer):
        raise _wrong_type(owner, name, "an int", value)
    return int(value)


def integer_or_tensor(owner: str, name: str, value: object) -> int:
    """Return an integer, or the value of a tensor of one integer."""
    if isinstance(value, rk.Tensor):
        if value.size != 1:
            raise TypeError(f"{owner}: {name} must be an int or a Tensor of one, not a Tensor of shape {value.shape}")
        value = value.item()
    return integer(owner, name, value)


def integers(owner: str, name: str, value: object) -> tuple[int, ...]:
    """Return the integers of a tuple, a list or a tensor."""
    items = value.tolist() if isinstance(value, rk.Tensor) else value
    if not isinstance(items, tuple | list):
        raise _wrong_type(owner, name, "a tuple of ints", value)
    return tuple(integer_or_tensor(owner, name, item) for item in items)


def positive_integer(owner: str, name: str, value: object) -> int:
    """Return ``value`` if it is an integer above zero."""
    size = integer(owner, name, value)
    if size <= 0:
        raise ValueError(f"{owner}: {name} must be positive, but is {size}")
    return size


def axis(owner: str, value: object, ndim: int) -> int:
    """Return an axis of a tensor of rank ``ndim``, counted from the front."""
    given = integer_or_tensor(owner, "axis", value)
    if not -ndim <= given < ndim:
        raise ValueError(f"{owner}: axis is {given}, outside [{-ndim}, {ndim})")
    return given % ndim


Range = Literal["finite", "positive", "at least 0", "at most 0", "between 0 and 1"]
_RANGES: dict[Range, Callable[[float], bool]] = {
    "finite": lambda value: True,
    "positive": lambda value: value > 0,
    "at least 0": lambda value: value >= 0,
    "at most 0": lambda value: value <= 0,
    "between 0 and 1": lambda value: 0 < value < 1,
}


def real(owner: str, name: str, value: object, within: Range) -> float:
    """Return ``value`` if it is a finite float in a range. An int is refused, as it is in MindSpore."""
    if not isinstance(value, float):
        raise _wrong_type(owner, name, "a float", value)
    if not (math.isfinite(value) and _RANGES[within](value)):
        raise ValueError(f"{owner}: {name} must be {within}, but is {value}")
    return value


def number(owner: str, name: str, value: object, within: Range) -> float:
    """Return a finite float or int in a range, as a float."""
    return real(owner, name, float(value) if isinstance(value, int) else value, within)


def choice(owner: str, name: str, value: object, options: tuple[str, ...]) -> str:
    """Return ``value`` if it is one of ``options``."""
    if not isinstance(value, str) or value not in options:
        raise ValueError(f"{owner}: {name} must be one of {options}, not {value!r}")
    return value


def dtype(owner: str, name: str, tensor: rk.Tensor | rk.RowTensor, *allowed: rk.DType) -> None:
    """Raise ``TypeError`` unless the tensor has one of the ``allowed`` dtypes."""
    if tensor.dtype not in allowed:
        raise TypeError(f"{owner}: {name} must be {' or '.join(map(str, allowed))}, not {tensor.dtype}")


def rank(owner: str, name: str, tensor: rk.Tensor, ndim: int) -> None:
    """Raise ``ValueError`` unless the tensor has ``ndim`` dimensions."""
    if tensor.ndim != ndim:
        raise ValueError(f"{owner}: {name} must be {ndim}-dimensional, not {tensor.ndim}-dimensional")


def same_shape(problem: str, *operands: rk.Tensor) -> None:
    """Raise ``ValueError`` unless tensors on one device have one shape. A graph repeats the check at each replay."""
    try:
        # Joining empty views makes rowkit compare the sizes, and moves no data.
        rk.concat([rk.zeros_like(rk.stop_gradient(operand)[None][:0], rk.bool) for operand in operands])
    except ValueError:
        raise ValueError(problem) from None
