"""Reads pandas' columns and data frames as NumPy arrays, without importing pandas."""

import sys
from typing import Any

import numpy as np

from . import _arrow, _columns, _core
from ._columns import Array


def is_column_or_frame(obj: object) -> bool:
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(
        obj, (pandas.Series, pandas.Index, pandas.DataFrame, pandas.api.extensions.ExtensionArray)
    )


def read(obj: Any) -> Array:
    """Return the values. They may be a copy, or shared with other frames by copy-on-write, so do not write them."""
    return _read_frame(obj) if obj.ndim == 2 else _read_column(obj)


def _is_plain(dtype: object) -> bool:
    return isinstance(dtype, np.dtype) and dtype.kind != "O"


def _read_frame(frame: Any) -> Array:
    dtypes = set(frame.dtypes)
    if len(dtypes) == 1 and _is_plain(*dtypes):
        return np.asarray(frame)
    return _columns.join([_read_column(column) for _, column in frame.items()])


def _read_column(column: Any) -> Array:
    if _is_plain(column.dtype):
        return np.asarray(column)
    if getattr(column, "nlevels", 1) > 1:
        return _read_frame(column.to_frame(allow_duplicates=True))
    values = getattr(column, "array", column)
    if hasattr(column.dtype, "pyarrow_dtype"):
        return _arrow.read(values.__arrow_array__())
    _columns.refuse_nulls(int(values.isna().sum()))
    if hasattr(column.dtype, "categories"):
        return np.take(_read_column(values.categories), np.asarray(values.codes))
    array = np.asarray(values, getattr(column.dtype, "numpy_dtype", None))
    if array.dtype.kind != "O":
        return array
    if len(array) and isinstance(array[0], str | bytes):
        raise TypeError(
            "a column holds strings, not numbers; for ids, give the codes of its categories, or its hash_keys"
        )
    # Python objects, such as a vector in each row, are read as a list of them would be.
    return _core.convert(array.tolist(), None, False).numpy()
