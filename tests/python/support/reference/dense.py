"""The dense helpers."""

import numpy as np

from support.reference.dtypes import cast, is_float, widen


def promote(a, b):
    """The dtype in which tensors of dtypes `a` and `b` meet; None if they cannot."""
    a, b = np.dtype(a), np.dtype(b)
    if is_float(a) != is_float(b):
        return a if is_float(a) else b
    if is_float(a) and a != b:
        return np.dtype("float64" if 8 in (a.itemsize, b.itemsize) else "float32")
    common = np.promote_types(a, b)
    return common if is_float(common) == is_float(a) else None


def float_type(dtype):
    return np.dtype(dtype if is_float(dtype) else "float32")


def arithmetic(function, a, b):
    dtype = promote(a.dtype, b.dtype)
    if function is np.divide:
        dtype = float_type(dtype)
    return cast(function(widen(cast(a, dtype)), widen(cast(b, dtype))), dtype)


def compare(function, a, b):
    dtype = promote(a.dtype, b.dtype)
    return function(widen(cast(a, dtype)), widen(cast(b, dtype)))


def maximum(a, b):
    return np.where((b > a) | np.isnan(b), b, a)


def minimum(a, b):
    return np.where((b < a) | np.isnan(b), b, a)


def in_float64(function, x, *args, **options):
    """A float function of `x`, rounded from float64."""
    return cast(function(x.astype("float64"), *args, **options), float_type(x.dtype))


def sigmoid(x):
    return np.exp(-np.logaddexp(0, -x))


def softplus(x):
    return np.logaddexp(0, x)


def log_softmax(x, axis=-1):
    shifted = x - x.max(axis, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))


def reduce_sum(x, axis=None, *, keepdims=False):
    if is_float(x.dtype):
        return in_float64(np.sum, x, axis, keepdims=keepdims)
    return np.sum(x, axis, "int64" if x.dtype == bool else x.dtype, keepdims=keepdims)


def reduce_mean(x, axis=None, *, keepdims=False):
    return in_float64(np.mean, x, axis, keepdims=keepdims)


def reduce_max(x, axis=None, *, keepdims=False):
    return cast(np.max(widen(x), axis, keepdims=keepdims), x.dtype)


def reduce_min(x, axis=None, *, keepdims=False):
    return cast(np.min(widen(x), axis, keepdims=keepdims), x.dtype)


def reduce_argmax(x, axis=None, *, keepdims=False):
    return np.argmax(widen(x), axis, keepdims=keepdims).astype("int64")
