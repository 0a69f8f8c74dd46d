"""MindSpore's names for rowkit's dtypes."""

import numpy as np

import rowkit as rk

__all__ = [
    "bfloat16",
    "bool_",
    "byte",
    "double",
    "dtype_to_nptype",
    "float16",
    "float32",
    "float64",
    "half",
    "int8",
    "int16",
    "int32",
    "int64",
    "intc",
    "intp",
    "pytype_to_dtype",
    "short",
    "single",
    "ubyte",
    "uint8",
    "uint16",
    "uint32",
    "uint64",
    "uintc",
    "uintp",
    "ushort",
]

bool_ = rk.bool
int8 = byte = rk.int8
int16 = short = rk.int16
int32 = intc = rk.int32
int64 = intp = rk.int64
uint8 = ubyte = rk.uint8
uint16 = ushort = rk.uint16
uint32 = uintc = rk.uint32
uint64 = uintp = rk.uint64
float16 = half = rk.float16
float32 = single = rk.float32
float64 = double = rk.float64
bfloat16 = rk.bfloat16


def dtype_to_nptype(type_: rk.DType) -> type[np.generic]:
    """Return the NumPy scalar type of a dtype."""
    return type_.dtype.type


def pytype_to_dtype(obj: type | np.dtype[np.generic] | rk.DType) -> rk.DType:
    """Return the dtype of a Python or NumPy type; ``float`` is ``float64``."""
    return obj if isinstance(obj, rk.DType) else rk.empty(0, dtype=np.dtype(obj)).dtype
