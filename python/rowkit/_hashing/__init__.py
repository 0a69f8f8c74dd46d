"""``hash_keys``: finds where a container keeps its values, and has the extension hash them there."""

import contextlib
import operator
from typing import Any, SupportsIndex

import numpy as np

from .. import _arrow, _core, _pandas
from .._columns import Array
from .._interchange import is_array
from .._tensors import Tensor
from . import arrow, errors, objects


def hash_keys(values: object, *, seed: SupportsIndex = 0) -> Tensor:
    """Return an int64 key for each string, bytes or integer in nested lists, an array, a tensor or a column.

    A key is the XXH64 of the bytes, of a string's UTF-8, or of an integer's decimal text. It is the same in every
    container, on every platform and in every release. ``seed`` is an integer in [0, 2**64).

    >>> rk.hash_keys(["a", b"a", "12", 12]).tolist()
    [-3292477735350538661, -3292477735350538661, 6080128442901703586, 6080128442901703586]
    """
    return _hash_container(values, _read_seed(seed))


def _read_seed(seed: SupportsIndex) -> int:
    if isinstance(seed, bool) or not hasattr(seed, "__index__"):
        raise TypeError(f"hash_keys: seed must be an integer, not {type(seed).__name__}")
    number = operator.index(seed)
    if not 0 <= number < 2**64:
        raise ValueError(f"hash_keys: seed is {number}, but must be in [0, 2**64)")
    return number


def _hash_container(values: Any, seed: int) -> Tensor:
    # The order matters under jit, where a stand-in is an instance both of Dense and of its original's class.
    if isinstance(values, list | bytearray | memoryview):
        return objects.hash_nested(values, seed)
    if isinstance(values, _core.Dense):
        return _core.hash_integers(values, seed)  # type: ignore[arg-type]
    if isinstance(values, np.ndarray):
        return _hash_numpy(values, seed)
    if _pandas.is_column_or_frame(values):
        return _hash_pandas(values, seed)
    if _arrow.is_exporter(values):
        return arrow.hash_column(values, seed)
    return _core.hash_integers(values, seed) if is_array(values) else objects.hash_nested(values, seed)


def _hash_numpy(array: Array, seed: int) -> Tensor:
    errors.refuse_missing(getattr(array, "mask", None))
    array, kind = np.asarray(array), array.dtype.kind
    if kind in "iu":
        return _core.hash_integers(array, seed)
    if kind in "SU" and array.itemsize and array.ndim < objects.MAX_NDIM:
        native = array.astype(array.dtype.newbyteorder("="), copy=False)
        return _core.hash_padded_strings(native[..., None].view(np.uint8 if kind == "S" else np.uint32), seed)
    if kind in "OSTU" or not array.size:
        return objects.hash_flat(array.ravel().tolist(), array.shape, seed)
    raise errors.wrong_type((0,) * array.ndim, array.dtype.name)


def _hash_pandas(column: Any, seed: int) -> Tensor:
    if getattr(column, "nlevels", 1) > 1:
        column = column.to_frame(allow_duplicates=True)
    if column.ndim == 2:
        return _hash_numpy(column.astype(object).to_numpy(), seed)
    dtype, values = column.dtype, getattr(column, "array", column)
    if getattr(dtype, "storage", "").startswith("pyarrow"):
        return arrow.hash_column(values.__arrow_array__(), seed)
    if isinstance(dtype, np.dtype) and dtype.kind in "iuO":
        return _hash_numpy(np.asarray(column), seed)
    errors.refuse_missing(np.asarray(values.isna()))
    if hasattr(dtype, "categories"):
        return _hash_categorical(values, seed)
    return _hash_numpy(np.asarray(values, getattr(dtype, "numpy_dtype", None)), seed)


def _hash_categorical(values: Any, seed: int) -> Tensor:
    if len(values.categories) <= len(values):
        # If a category has no key, the values tell whether it is in use, and where.
        with contextlib.suppress(TypeError, ValueError):
            return _core.gather(_hash_pandas(values.categories, seed), np.asarray(values.codes))
    return _hash_pandas(values.categories.take(values.codes), seed)
