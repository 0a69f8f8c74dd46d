"""MindSpore's names for rowkit's dtypes."""

import numpy as _np

import rowkit as _rk

bool_ = _rk.bool
int8 = byte = _rk.int8
int16 = short = _rk.int16
int32 = intc = _rk.int32
int64 = intp = _rk.int64
uint8 = ubyte = _rk.uint8
uint16 = ushort = _rk.uint16
uint32 = uintc = _rk.uint32
uint64 = uintp = _rk.uint64
float16 = half = _rk.float16
float32 = single = _rk.float32
float64 = double = _rk.float64
bfloat16 = _rk.bfloat16


def dtype_to_nptype(type_: _rk.DType) -> type[_np.generic]:
    """Return the NumPy scalar type of a dtype."""
    return type_.dtype.type


def pytype_to_dtype(obj: type | _np.dtype[_np.generic] | _rk.DType) -> _rk.DType:
    """Return the dtype of a Python or NumPy type; ``float`` is ``float64``."""
    return obj if isinstance(obj, _rk.DType) else _rk.empty(0, dtype=_np.dtype(obj)).dtype
