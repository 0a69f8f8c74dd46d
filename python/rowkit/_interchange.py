"""Other libraries' arrays as tensors. Importing this module also introduces the package's classes to the binding."""

from typing import Any

import numpy as np

from . import _core, _dlpack, _dtypes
from ._dtypes import DTypeLike
from ._quantized import QuantizedTable
from ._tensors import RowTensor, Tensor
from ._types import SupportsDLPack, TensorLike

_PROTOCOLS = ("__dlpack__", "__array__", "__arrow_c_array__", "__arrow_c_stream__")


def asarray(obj: TensorLike, dtype: DTypeLike | None = None) -> Tensor:
    """Return ``obj`` as a Tensor, sharing its memory unless it is a list or a number, or has to be converted.

    >>> array = np.zeros(2, "float32")
    >>> rk.asarray(array)[1] = 5
    >>> array.tolist()
    [0.0, 5.0]
    """
    return _core.convert(obj, dtype, False)


def from_dlpack(obj: SupportsDLPack) -> Tensor:
    """Return a Tensor that shares the memory of any object with a ``__dlpack__`` method."""
    if not hasattr(obj, "__dlpack__"):
        raise TypeError(f"from_dlpack: needs an object with a __dlpack__ method, not {type(obj).__name__}")
    return _dlpack.consume(obj)


def is_array(obj: object) -> bool:
    """Tell whether ``obj`` is another library's array, column or buffer, as opposed to a list, a number or a string."""
    if isinstance(obj, np.ndarray):
        return True
    if obj is None or isinstance(obj, np.generic | int | float | str | bytes | list | tuple | dict | Tensor):
        return False
    return any(hasattr(type(obj), protocol) for protocol in _PROTOCOLS) or _is_buffer(obj)


def _adapt(obj: object) -> Tensor | np.ndarray[Any, np.dtype[Any]] | None:
    """Return a tensor argument that the binding cannot read as one that it can, or None if it is no array."""
    if isinstance(obj, list | tuple):
        return _core.concat([[item] if isinstance(item, int | float) else asarray(item)[None] for item in obj])
    if isinstance(obj, np.ndarray | np.generic) or (_is_buffer(obj) and not hasattr(obj, "__dlpack__")):
        array = np.asarray(obj)
    elif hasattr(obj, "__dlpack__"):
        return from_dlpack(obj)
    elif hasattr(obj, "__array__"):
        array = np.asarray(obj)
    else:
        return None
    dtype = _dtypes.find(array.dtype)
    if isinstance(obj, np.generic) or not array.dtype.isnative:
        # A write to this copy would be lost, so it must be refused.
        array = array.astype(array.dtype.newbyteorder("="))
        array.flags.writeable = False
    if dtype is _dtypes.bfloat16:
        return _core.reinterpret(array.view(np.uint16), dtype)
    return array.view(dtype.dtype)


def _is_buffer(obj: Any) -> bool:
    try:
        memoryview(obj).release()
    except (TypeError, ValueError, BufferError):
        return False
    return not isinstance(obj, bytes)


_core.configure(Tensor, RowTensor, QuantizedTable, np.ndarray, _dtypes.ALL, _adapt, _dtypes.find)
