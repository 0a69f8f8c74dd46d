"""Tensor, Parameter and RowTensor. Their attributes and operators come from the base classes in C."""

import copy
import sys
from collections.abc import Callable, Iterator
from typing import Any, Self, SupportsIndex

import numpy as np

from . import _core, _dlpack, _dtypes, _implicit, _torch_tensors
from ._dtypes import DTypeLike
from ._types import Ints, TensorLike

# NumPy hands `array * tensor` to __array_ufunc__. Each pair has the methods for a tensor on the left and on the right.
_OPERATORS: dict[np.ufunc, tuple[str, str]] = {
    np.add: ("__add__", "__radd__"),
    np.subtract: ("__sub__", "__rsub__"),
    np.multiply: ("__mul__", "__rmul__"),
    np.divide: ("__truediv__", "__rtruediv__"),
    np.matmul: ("__matmul__", "__rmatmul__"),
    np.bitwise_and: ("__and__", "__rand__"),
    np.bitwise_or: ("__or__", "__ror__"),
    np.equal: ("__eq__", "__eq__"),
    np.not_equal: ("__ne__", "__ne__"),
    np.less: ("__lt__", "__gt__"),
    np.less_equal: ("__le__", "__ge__"),
    np.greater: ("__gt__", "__lt__"),
    np.greater_equal: ("__ge__", "__le__"),
}
# These NumPy functions have no gradient, so they may read a tensor that carries one.
_INSPECTIONS = frozenset({
    np.shape, np.ndim, np.size, np.empty_like, np.zeros_like, np.ones_like,
    np.isnan, np.isinf, np.isfinite, np.signbit, np.isclose, np.allclose, np.array_equal, np.any, np.all,
    np.argmax, np.argmin, np.argsort, np.argpartition, np.argwhere, np.nonzero, np.flatnonzero, np.count_nonzero,
})  # fmt: skip


class Tensor(_core.Dense):
    """An array of at most 8 axes. ``Tensor(data)`` copies; ``asarray(data)`` shares memory where it can.

    Without ``dtype``, Python floats become float32 and ints int64. Basic slices are views, ``t[ids]`` gathers rows,
    and ``t[key] = y`` and ``t += y`` write in place.

    >>> t = rk.Tensor([[1, 2], [3, 4]], "float32")
    >>> t[0] += 10
    >>> t.sum(axis=1)
    Tensor([23.,  7.], dtype=float32)
    """

    __module__ = "rowkit"
    __slots__ = ("__weakref__",)

    def __new__(cls, data: TensorLike, dtype: DTypeLike | None = None, device: str | None = None) -> Self:
        if device is None:
            return _core.wrap(cls, _core.convert(data, dtype, True))
        source = _core.convert(data, dtype, False)
        moved = source.to(device)
        return _core.wrap(cls, moved.copy() if moved.device == source.device else moved)

    def to(self, device: str) -> "Tensor":
        """Return the tensor on a device. If it is there already, the result shares its memory."""
        return _core.to_device(self, device)

    def astype(self, dtype: DTypeLike) -> "Tensor":
        """Return a copy in another dtype. From float to integer, values saturate and NaN gives 0."""
        return _core.astype(self, dtype)

    def copy(self) -> "Tensor":
        """Return a contiguous copy."""
        return _core.astype(self, None)

    def copy_from(self, src: TensorLike) -> Self:
        """Overwrite the elements with ``src``, broadcast and converted, and return this tensor."""
        _core.Dense.__setitem__(self, (), src)
        return self

    def reshape(self, shape: Ints, *more: SupportsIndex) -> "Tensor":
        """Return ``rk.reshape(self, shape)``. The lengths may also be given one by one."""
        return _core.reshape(self, (shape, *more) if more else shape)  # type: ignore[arg-type]

    def sum(self, axis: Ints | None = None, *, keepdims: bool = False) -> "Tensor":
        """Return ``rk.sum(self, axis, keepdims=keepdims)``."""
        return _core.sum(self, axis, keepdims=keepdims)

    def mean(self, axis: Ints | None = None, *, keepdims: bool = False) -> "Tensor":
        """Return ``rk.mean(self, axis, keepdims=keepdims)``."""
        return _core.mean(self, axis, keepdims=keepdims)

    def max(self, axis: Ints | None = None, *, keepdims: bool = False) -> "Tensor":
        """Return ``rk.max(self, axis, keepdims=keepdims)``."""
        return _core.max(self, axis, keepdims=keepdims)

    def min(self, axis: Ints | None = None, *, keepdims: bool = False) -> "Tensor":
        """Return ``rk.min(self, axis, keepdims=keepdims)``."""
        return _core.min(self, axis, keepdims=keepdims)

    def argmax(self, axis: SupportsIndex | None = None, *, keepdims: bool = False) -> "Tensor":
        """Return ``rk.argmax(self, axis, keepdims=keepdims)``."""
        return _core.argmax(self, axis, keepdims=keepdims)

    def numpy(self) -> np.ndarray[Any, np.dtype[Any]]:
        """Return a NumPy array that shares the tensor's memory or, from a GPU, a copy. No gradient flows through it."""
        if self.device != "cpu":
            return _core.to_device(self, "cpu").numpy()
        return _array_over(self, detached=_core.carries_gradient(self))

    def _values(self) -> np.ndarray[Any, np.dtype[Any]]:
        """Return the elements read-only, which spares later tapes from guarding against writes to them."""
        return _array_over(
            self if self.device == "cpu" else _core.to_device(self, "cpu"), detached=True, read_only=True
        )

    def tolist(self) -> Any:
        """Return the elements as nested lists of Python numbers, or as one number if the tensor is 0-d."""
        # This reads a copy, because NumPy would crash on a mapped file that shrinks while it reads.
        return np.ndarray(self.shape, self.dtype.dtype, _core.to_bytes(self)).tolist()

    def item(self) -> Any:
        """Return the only element as a Python number."""
        array = self._values()
        if array.size != 1:
            raise ValueError(f"only a tensor of one element has a single value, and this one has shape {array.shape}")
        return array.item()

    def __bool__(self) -> bool:
        return bool(self.item())

    def __float__(self) -> float:
        if _core.carries_gradient(self) and not _implicit.asks_for_float(sys._getframe().f_back):
            _implicit.refuse_gradient(self, "a Python float")
        return float(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __index__(self) -> int:
        if self.ndim > 0 or "int" not in self.dtype.name:
            raise TypeError(f"only a 0-d integer tensor can be used as an int, not {self.ndim}-d {self.dtype}")
        return int(self)

    def __iter__(self) -> Iterator["Tensor"]:
        return map(self.__getitem__, range(len(self)))

    def __format__(self, spec: str) -> str:
        return format(self.item(), spec) if spec else str(self)

    def __repr__(self) -> str:
        return self._describe(f"dtype={self.dtype}")

    def _describe(self, details: str) -> str:
        prefix, array = f"{type(self).__name__}(", self._values()
        shape = f"shape={array.shape}, " if array.size == 0 or array.size > np.get_printoptions()["threshold"] else ""
        device = "" if self.device == "cpu" else f", device={self.device!r}"
        return f"{prefix}{np.array2string(array, separator=', ', prefix=prefix)}, {shape}{details}{device})"

    def __reduce__(self) -> tuple[Any, ...]:
        _implicit.refuse_gradient(self, "a pickle")
        return _restore, (type(self), self.numpy(), self.device), getattr(self, "__dict__", None)

    def __copy__(self) -> Self:
        duplicate = _core.wrap(type(self), Tensor.copy(self))
        if hasattr(self, "__dict__"):
            vars(duplicate).update(vars(self))
        return duplicate

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        duplicate = memo[id(self)] = _core.wrap(type(self), Tensor.copy(self))
        if hasattr(self, "__dict__"):
            vars(duplicate).update(copy.deepcopy(vars(self), memo))
        return duplicate

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray[Any, np.dtype[Any]]:
        _implicit.refuse_gradient(self, "NumPy")
        if copy is False and self.device != "cpu":
            raise ValueError(f"a tensor on {self.device} cannot become a NumPy array without a copy")
        return np.array(self.numpy(), dtype) if copy else np.asarray(self.numpy(), dtype)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        if method == "__call__" and ufunc in _OPERATORS and not kwargs:
            is_second = inputs[0] is not self
            return getattr(self, _OPERATORS[ufunc][is_second])(inputs[not is_second])
        return self.__array_function__(ufunc if method == "__call__" else getattr(ufunc, method), (), inputs, kwargs)

    def __array_function__(self, function: Any, types: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if function in _INSPECTIONS:
            # The first two arguments can be read-only, because none of these functions gets `out` there.
            args = (*(value._values() if isinstance(value, Tensor) else value for value in args[:2]), *args[2:])
        return function(*map(_as_numpy, args), **{name: _as_numpy(value) for name, value in kwargs.items()})

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        return _dlpack.export(self, stream, max_version, dl_device, copy)

    def __dlpack_device__(self) -> tuple[int, int]:
        return _dlpack.device_of(self)


def _array_over(tensor: Tensor, *, detached: bool, read_only: bool = False) -> np.ndarray[Any, np.dtype[Any]]:
    if tensor.dtype is _dtypes.bfloat16:
        bits = _core.reinterpret(tensor, _dtypes.uint16)
        return _array_over(bits, detached=detached, read_only=read_only).view(tensor.dtype.dtype)
    return np.asarray(memoryview(_core.detach(tensor, read_only) if detached else tensor))  # type: ignore[arg-type]


def _as_numpy(value: object) -> object:
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(map(_as_numpy, value))
    if not isinstance(value, Tensor):
        return value
    _implicit.refuse_gradient(value, "NumPy")
    array = value.numpy()
    if value.device != "cpu":
        # A write to this copy would be lost, so it must be refused.
        array.flags.writeable = False
    return array


def _restore(cls: type[Tensor], array: np.ndarray[Any, np.dtype[Any]], device: str) -> Tensor:
    """Rebuild a pickled tensor. Pickles refer to this function by its name and module."""
    return _core.wrap(cls, Tensor(array, None, device))


class Parameter(Tensor):
    """A named Tensor that optimizers update in place. With ``copy=False`` it shares the memory of ``data``.

    >>> rk.Parameter([1.0, 2.0], "bias")
    Parameter([1., 2.], dtype=float32, name='bias')
    """

    __module__ = "rowkit"
    name: str | None

    def __new__(cls, data: TensorLike, name: str | None = None, *, copy: bool = True) -> Self:
        if name is not None and not isinstance(name, str):
            raise TypeError(f"Parameter: name must be a string or None, not {type(name).__name__}")
        parameter = _core.wrap(cls, _core.convert(data, None, copy))
        parameter.name = name
        if not copy:
            _torch_tensors.forbid_resizing(data)
        return parameter

    def __repr__(self) -> str:
        return self._describe(f"dtype={self.dtype}, name={self.name!r}")


class RowTensor(_core.Handle):
    """Zeros of ``dense_shape``, with ``values[i]`` added to row ``indices[i]``. It shares the memory of both.

    Shapes are checked when it is made, and indices when they are used. It can be added to a tensor or a RowTensor,
    negated, and multiplied or divided by a scalar.

    >>> rk.RowTensor([2, 0, 2], [1.0, 2.0, 3.0], (4,)).to_dense().tolist()
    [2.0, 0.0, 4.0, 0.0]
    """

    __module__ = "rowkit"
    __slots__ = ("__weakref__",)
    __array_ufunc__ = None

    def __new__(cls, indices: TensorLike, values: TensorLike, dense_shape: Ints | tuple[None, int]) -> Self:
        shape: Any = dense_shape
        is_keyed = isinstance(shape, tuple | list) and len(shape) == 2 and shape[0] is None
        return _core.wrap(cls, _core.rows(indices, values, (0, shape[1]) if is_keyed else shape, is_keyed))

    @property
    def indices(self) -> Tensor:
        """The row that each of the values is added to."""
        return _core.parts(self)[0]

    @property
    def values(self) -> Tensor:
        """The rows, one for each index."""
        return _core.parts(self)[1]

    @property
    def dense_shape(self) -> tuple[Any, ...]:
        """The shape of the tensor that it stands for, which is ``(None, width)`` if the indices are keys."""
        return self._shape

    def coalesce(self) -> "RowTensor":
        """Return the equal RowTensor with ascending, distinct int64 indices."""
        return _core.coalesce(self)

    def to_dense(self) -> Tensor:
        """Return the tensor that it stands for."""
        return _core.to_dense(self)

    def to(self, device: str) -> "RowTensor":
        """Return the RowTensor on a device. If it is there already, the result shares its memory."""
        return _core.to_device(self, device)

    def astype(self, dtype: DTypeLike) -> "RowTensor":
        """Return the RowTensor with its values converted."""
        return _core.astype(self, dtype)

    def __repr__(self) -> str:
        return (
            f"{type(self).__name__}(indices={self.indices!r}, values={self.values!r}, dense_shape={self.dense_shape})"
        )

    def __reduce__(self) -> tuple[Callable[..., Any], tuple[Any, ...]]:
        return type(self), (self.indices, self.values, self.dense_shape)
