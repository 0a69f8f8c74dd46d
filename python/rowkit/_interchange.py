"""Other libraries' arrays as tensors. Importing this module also introduces the package's classes to the binding."""

from typing import Any

import numpy as np

from . import _arrow, _core, _dlpack, _dtypes, _pandas, _torch_tensors
from ._columns import Array
from ._dtypes import DTypeLike
from ._edges import Edges
from ._keyed import KeyedTable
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
    tensor = _core.convert(obj, dtype, False)
    _torch_tensors.forbid_resizing(obj)
    return tensor


def from_dlpack(obj: SupportsDLPack) -> Tensor:
    """Return a Tensor that shares the memory of any object with a ``__dlpack__`` method."""
    if not hasattr(obj, "__dlpack__"):
        raise TypeError(f"from_dlpack: needs an object with a __dlpack__ method, not {type(obj).__name__}")
    return asarray(obj)


def is_array(obj: object) -> bool:
    """Tell whether ``obj`` is another library's array, column or buffer, as opposed to a list, a number or a string."""
    if isinstance(obj, np.ndarray):
        return True
    if obj is None or isinstance(obj, np.generic | int | float | str | bytes | list | tuple | dict | Tensor):
        return False
    return any(hasattr(type(obj), protocol) for protocol in _PROTOCOLS) or _is_buffer(obj)


def _adapt(obj: Any, role: str, is_kept: bool) -> Tensor | Array | None:
    """Convert an argument that the binding cannot read to a Tensor or a NumPy array. Return None if it is no array.

    A write to a copy would be lost, so the result is read-only unless it is known to be the object's own memory.
    """
    if isinstance(obj, list | tuple):
        return _stack(obj)
    if isinstance(obj, np.ndarray):
        return _from_numpy(obj)
    if isinstance(obj, np.generic):
        return _from_numpy(_read_only(np.array(obj)))
    if _torch_tensors.is_tensor(obj):
        return _torch_tensors.borrow(obj, is_kept=is_kept, is_written=role == "out")
    if _pandas.is_column_or_frame(obj):
        return _from_numpy(_read_only(_pandas.read(obj)))
    if _arrow.is_exporter(obj):
        return _from_numpy(_read_only(_arrow.read(obj)))
    if hasattr(obj, "__dlpack__"):
        return _dlpack.consume(obj)
    if _is_buffer(obj):
        return _from_numpy(np.asarray(obj))
    if hasattr(obj, "__array__"):
        return _from_numpy(_read_only(np.asanyarray(obj)))
    return None


def _stack(items: list[Any] | tuple[Any, ...]) -> Tensor:
    parts = [item if isinstance(item, int | float) else asarray(item) for item in items]
    stacked = _core.concat([part[None] if isinstance(part, Tensor) else [part] for part in parts])
    if "float" in stacked.dtype.name:
        for item, part in zip(items, parts, strict=True):
            # A Tensor is promoted as in any op. To read its values would stop a graph from replaying.
            if isinstance(part, Tensor) and "int" in part.dtype.name and not _holds_tensors(item):
                _require_exact(part._values(), stacked.dtype.dtype)
            elif isinstance(part, int):
                _require_exact(np.asarray(part), stacked.dtype.dtype)
    return stacked


def _holds_tensors(obj: object) -> bool:
    return isinstance(obj, Tensor) or (isinstance(obj, list | tuple) and any(map(_holds_tensors, obj)))


def _require_exact(integers: Array, dtype: np.dtype[Any]) -> None:
    with np.errstate(all="ignore"):
        if not np.array_equal(integers.astype(dtype).astype(integers.dtype), integers):
            raise ValueError(f"a list mixes floats with ints that {dtype} would round")


def _read_only(array: Array) -> Array:
    view = array.view()
    view.flags.writeable = False
    return view


def _from_numpy(array: Array) -> Tensor | Array:
    dtype = _dtypes.find(array.dtype)
    if np.any(getattr(array, "mask", False)):
        raise ValueError("an array has masked elements, which rowkit cannot skip; use its filled() or compressed()")
    array = np.asarray(array)
    if not array.dtype.isnative:
        array = _read_only(array.astype(array.dtype.newbyteorder("=")))
    if dtype is _dtypes.bfloat16:
        return _core.reinterpret(array.view(np.uint16), dtype)
    return array.view(dtype.dtype)


def _is_buffer(obj: Any) -> bool:
    try:
        memoryview(obj).release()
    except (TypeError, ValueError, BufferError):
        return False
    return not isinstance(obj, bytes)


_core.configure(
    Tensor,
    RowTensor,
    KeyedTable,
    QuantizedTable,
    Edges,
    np.ndarray,
    _dtypes.ALL,
    _adapt,
    _dtypes.find,
    _torch_tensors.resolve,
)
