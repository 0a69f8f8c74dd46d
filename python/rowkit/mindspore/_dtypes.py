"""MindSpore's conversions between dtypes, where they differ from rowkit's."""

from typing import TypeVar

import numpy as np

import rowkit as rk

_Values = TypeVar("_Values", rk.Tensor, rk.RowTensor)

FLOATS = (rk.float16, rk.bfloat16, rk.float32, rk.float64)
_WIDENING = (rk.bool, rk.uint8, rk.int8, rk.int16, rk.int32, rk.int64, *FLOATS)
_LARGEST_BFLOAT16 = float.fromhex("0x1.fep127")


def converted(values: _Values, dtype: rk.DType) -> _Values:
    """Return ``values`` in ``dtype``, copied only if need be."""
    return values if values.dtype == dtype else values.astype(dtype)


def widened(values: _Values, dtype: rk.DType) -> _Values:
    """Return the operand of a write in place in its target's ``dtype`` if that is wider, and otherwise as it is."""
    if values.dtype in _WIDENING and dtype in _WIDENING[_WIDENING.index(values.dtype) :]:
        return converted(values, dtype)
    return values


def quotient(dividend: rk.Tensor, divisor: rk.Tensor, dtype: rk.DType) -> rk.Tensor:
    """Divide in float64 and convert to ``dtype``, which takes integers towards zero."""
    return converted(converted(dividend, rk.float64) / converted(divisor, rk.float64), dtype)


def limit(dtype: rk.DType, sign: int) -> rk.Tensor:
    """Return the largest finite value of a dtype, or with a ``sign`` of -1 the lowest, as a 0-d tensor."""
    if dtype in FLOATS:
        return rk.Tensor(sign * float(_LARGEST_BFLOAT16 if dtype is rk.bfloat16 else np.finfo(dtype.dtype).max), dtype)
    # Conversion to an integer saturates.
    return rk.Tensor(sign * float("inf")).astype(dtype)
