"""Dtypes and conversions."""

import numpy as np

try:
    from ml_dtypes import finfo
except ImportError:  # `make test-gpu` cannot install it, and then leaves out the cases that need it.
    from numpy import finfo

HAS_BFLOAT16 = finfo is not np.finfo


def is_float(dtype):
    return "float" in np.dtype(dtype).name


def accumulator(dtype):
    dtype = np.dtype(dtype)
    return np.dtype("float32") if is_float(dtype) and dtype.itemsize == 2 else dtype


def widen(x):
    return x.astype(accumulator(x.dtype))


def cast(x, dtype):
    """Converts with one rounding. From float to integer it saturates, and NaN gives 0."""
    x, dtype = np.asarray(x), np.dtype(dtype)
    if is_float(x.dtype) and dtype.kind in "iu":
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        values = [0 if np.isnan(v) else int(min(max(v, low), high)) for v in x.astype("float64").ravel().tolist()]
        return np.array(values, dtype).reshape(x.shape)
    if np.dtype(dtype).name == "bfloat16" and x.dtype.name not in ("bfloat16", "float32"):
        # ml_dtypes goes through float32, which rounds twice, so round to bfloat16's 8 bits first.
        x = x.astype("float64")
        step = np.ldexp(1.0, np.maximum(np.frexp(x)[1] - 8, -133))
        x = np.asarray(np.rint(x / step) * step)
    return x.astype(dtype)
