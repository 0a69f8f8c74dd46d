"""Division that rounds down, and its remainder, which has the divisor's sign."""

from typing import Any

import rowkit as rk

from . import _dtypes

# From here on, every float64 is a whole number.
_WHOLE = 2.0**52


def floor_divide(x: Any, y: Any) -> rk.Tensor:
    """Return ``x // y``. One of the two may be a number."""
    return _divided(x, y)[0]


def remainder(x: Any, y: Any) -> rk.Tensor:
    """Return ``x % y``. One of the two may be a number."""
    return _divided(x, y)[1]


def _divided(x: Any, y: Any) -> tuple[rk.Tensor, rk.Tensor]:
    x, y = (value if isinstance(value, int | float) else rk.asarray(value) for value in (x, y))
    # This has the result's shape, dtype and device.
    zeros = rk.zeros_like(x * y)
    if zeros.dtype is rk.uint64:
        raise TypeError("// and % do not take uint64")
    divide, wide = (_of_floats, rk.float64) if zeros.dtype in _dtypes.FLOATS else (_of_integers, rk.int64)
    quotient, rest = divide(*(_dtypes.converted(zeros + value, wide) for value in (x, y)))
    return _dtypes.converted(quotient, zeros.dtype), _dtypes.converted(rest, zeros.dtype)


def _of_floats(x: rk.Tensor, y: rk.Tensor) -> tuple[rk.Tensor, rk.Tensor]:
    ratio = rk.stop_gradient(x / y)
    whole = rk.where(rk.abs(ratio) < _WHOLE, ratio.astype(rk.int64).astype(rk.float64), ratio)
    quotient = rk.where(whole > ratio, whole - 1, whole)
    return quotient, x - quotient * y


def _of_integers(x: rk.Tensor, y: rk.Tensor) -> tuple[rk.Tensor, rk.Tensor]:
    # float64 does not hold every int64, so a second division takes up the error of the first.
    quotient = _dtypes.quotient(x, y, rk.int64)
    quotient = quotient + _dtypes.quotient(x - quotient * y, y, rk.int64)
    rest = x - quotient * y
    is_above = rk.where(y < 0, rest > 0, rest < 0)
    quotient, rest = rk.where(is_above, quotient - 1, quotient), rk.where(is_above, rest + y, rest)
    return rk.where(y == 0, 0, quotient), rk.where(y == 0, 0, rest)
