"""First values for Parameters."""

from collections.abc import Sequence

import numpy as np

import rowkit as rk
from rowkit.extend import break_graph, wrap

from .. import _checks, context
from .._tensor import Tensor

__all__ = ["initializer"]

Init = Tensor | str | float

_NORMAL_STD = 0.01
_CONSTANTS = {"zeros": 0, "zero": 0, "ones": 1, "one": 1}


def initializer(init: Init, shape: int | Sequence[int] | None = None, dtype: rk.DType = rk.float32) -> Tensor:
    """Return a Tensor filled with a number, ``"zeros"``, ``"ones"`` or ``"normal"``, or a given Tensor of that shape.

    ``"normal"`` has a standard deviation of 0.01. Its seed is drawn from NumPy's global generator, which ``set_seed``
    sets.
    """
    sizes = tuple(shape) if isinstance(shape, Sequence) else () if shape is None else (shape,)
    if isinstance(init, Tensor):
        if shape is not None and init.shape != sizes:
            raise ValueError(f"initializer: init has shape {init.shape}, but must have {sizes}")
        return init
    if not isinstance(init, str | int | float | np.number):
        raise TypeError(f"initializer: init must be a Tensor, a number or a string, not {type(init).__name__}")
    for size in sizes:
        _checks.positive_integer("initializer", "each size", size)
    if isinstance(init, str):
        name = _checks.choice("initializer", "init", init.lower(), ("normal", *_CONSTANTS))
        if name == "normal":
            break_graph("it draws the first values of a Parameter")
            seed = int(np.random.randint(2**63, dtype=np.int64))
            return wrap(Tensor, rk.normal(sizes, std=_NORMAL_STD, seed=seed, dtype=dtype, device=context._device()))
        init = _CONSTANTS[name]
    return wrap(Tensor, rk.full(sizes, init, dtype, context._device()))
