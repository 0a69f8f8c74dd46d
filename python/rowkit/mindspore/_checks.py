"""Checks of argument types. Sizes are left to rowkit, because reading one would tie a graph to it."""

import numpy as np

import rowkit as rk

from .common.tensor import _Placeholder


def _wrong_type(owner: str, name: str, expected: str, value: object) -> TypeError:
    return TypeError(f"{owner}: {name} must be {expected}, not {type(value).__name__}")


def tensors(owner: str, **values: object) -> None:
    """Raise ``TypeError`` unless every value is a tensor that holds data."""
    for name, value in values.items():
        if not isinstance(value, rk.Tensor):
            raise _wrong_type(owner, name, "a Tensor", value)
        if isinstance(value, _Placeholder):
            raise TypeError(f"{owner}: {name} is a placeholder for set_inputs and holds no data")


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
