"""MindSpore's Tensor, as a subclass of rowkit's."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, Self, SupportsIndex, overload

import numpy as np
from numpy.typing import NDArray

import rowkit as rk
from rowkit.extend import carries_gradient, is_array, wrap

from . import _devices, _dtypes, _floors, _subscripts, _tracing, context
from ._errors import not_provided, translating_bad_ids
from ._methods import Conversions, OperatorMethods, is_by_dim, operators

_Axes = SupportsIndex | Sequence[SupportsIndex] | None


def _operator(method: Callable[..., Any]) -> Callable[..., "Tensor"]:
    """Return one of rowkit's operators, run on the target and with its result wrapped."""

    @functools.wraps(method)
    def operator(self: rk.Tensor, *operands: object) -> Any:
        result = method(*_devices.on_target(self, *operands))
        return wrap(Tensor, result) if isinstance(result, rk.Tensor) else result

    return operator


def _axes(axis: _Axes) -> _Axes:
    """Return axes as rowkit takes them. In MindSpore, an empty tuple means all of them."""
    return None if isinstance(axis, tuple | list) and not axis else axis


class Tensor(rk.Tensor, OperatorMethods, Conversions):
    """A copy, on the target's device, of ``input_data``: a tensor, an array, a nested list or a number.

    Without ``dtype``, Python floats become float32 and ints int64. ``Tensor(shape=[None, 3], dtype=float32)`` is a
    placeholder for ``Cell.set_inputs``, and ``init`` is an initializer that fills a Tensor of a known shape.
    """

    __module__ = "rowkit.mindspore.common.tensor"
    # Set where MindSpore would have made a view and this is a copy. It returns the original, which writes must reach.
    _origin: Callable[[], rk.Tensor] | None = None

    def __new__(
        cls, input_data: Any = None, dtype: Any = None, shape: Sequence[int | None] | None = None, init: Any = None
    ) -> Self:
        if init is not None:
            if input_data is not None or shape is None or dtype is None:
                raise ValueError("Tensor: init needs shape and dtype, and no input_data")
            return wrap(cls, operators["initializer"](init, shape, dtype))
        if input_data is not None:
            if shape is not None:
                raise ValueError("Tensor: give input_data or shape, not both")
            return wrap(cls, copy_of(input_data, dtype))
        if dtype is None:
            raise TypeError("Tensor: give input_data, or shape and dtype")
        sizes = None if shape is None else tuple(-1 if size is None else size for size in shape)
        if sizes is not None and -1 not in sizes:
            return wrap(cls, rk.zeros(sizes, dtype, context._device()))
        placeholder: Any = wrap(Placeholder, rk.zeros([0 if size == -1 else size for size in sizes or [0]], dtype))
        placeholder._declared_shape = Placeholder.ANY_RANK if sizes is None else sizes
        return placeholder  # type: ignore[no-any-return]

    @staticmethod
    def from_numpy(array: NDArray[Any]) -> "Tensor":
        """Return a Tensor that shares the array's memory, and so is on the CPU whatever the target."""
        if not isinstance(array, np.ndarray):
            raise TypeError(f"from_numpy: array must be a NumPy array, not {type(array).__name__}")
        return wrap(Tensor, rk.asarray(array))

    def asnumpy(self) -> NDArray[Any]:
        """Return the values as a NumPy array, which shares their memory if they are on the CPU."""
        return self.numpy()

    def astype(self, dtype: Any, copy: bool = True) -> "Tensor":
        """Return the values converted to ``dtype``."""
        return self._view(super().astype(dtype))

    def to(self, dtype: Any) -> "Tensor":
        """Return the values converted to a dtype or, as in rowkit, moved to a device."""
        return self.astype(dtype) if isinstance(dtype, rk.DType) else self._view(super().to(dtype))

    def copy(self) -> "Tensor":
        """Return a copy of the values."""
        return wrap(Tensor, super().copy())

    def reshape(self, *shape: Any) -> "Tensor":
        """Return the values in another shape, given as a tuple or as separate sizes."""
        return self._writable_view(lambda x: rk.reshape(x, shape[0] if len(shape) == 1 else shape))

    view = reshape

    def init_data(self) -> Self:
        """Return this tensor, which has had its values from the start."""
        return self

    def sum(self, axis: _Axes = None, dtype: Any = None, keepdims: bool = False) -> "Tensor":
        """Return the sum over ``axis`` in ``dtype``, which for integers and bools is by default int64."""
        if dtype is None and self.dtype not in _dtypes.FLOATS:
            dtype = rk.int64
        return wrap(Tensor, rk.sum(self if dtype is None else self.astype(dtype), _axes(axis), keepdims=keepdims))

    def mean(self, axis: _Axes = None, keep_dims: bool = False) -> "Tensor":  # type: ignore[override]
        """Return the mean over ``axis``, in this tensor's dtype unless that is bool."""
        if self.dtype not in (rk.bool, *_dtypes.FLOATS):
            return self.astype(rk.float64).mean(axis, keep_dims).astype(self.dtype)
        return wrap(Tensor, rk.mean(self, _axes(axis), keepdims=keep_dims))

    def max(self, axis: _Axes = None, keepdims: bool = False) -> "Tensor":
        """Return the largest values along ``axis``."""
        return wrap(Tensor, rk.max(self, _axes(axis), keepdims=keepdims))

    def min(self, axis: _Axes = None, keepdims: bool = False) -> "Tensor":
        """Return the smallest values along ``axis``."""
        return wrap(Tensor, rk.min(self, _axes(axis), keepdims=keepdims))

    def argmax(self, axis: SupportsIndex | None = None, keepdims: bool = False) -> "Tensor":
        """Return the positions of the largest values along ``axis``."""
        return wrap(Tensor, rk.argmax(self, axis, keepdims=keepdims))

    @overload
    def gather(self, input_indices: "Tensor", axis: "int | Tensor", batch_dims: int = 0) -> "Tensor": ...
    @overload
    def gather(self, dim: int, index: "Tensor") -> "Tensor": ...
    def gather(self, *args: Any, **kwargs: Any) -> "Tensor":
        """Return ``ops.gather(self, input_indices, axis)`` or, given ``(dim, index)``, ``ops.gather_elements``."""
        result: Tensor = operators["gather_elements" if is_by_dim(args, kwargs) else "gather"](self, *args, **kwargs)
        return result

    @overload
    def index_add(
        self, indices: "Tensor", y: "Tensor", axis: int, use_lock: bool = True, check_index_bound: bool = True
    ) -> "Tensor": ...
    @overload
    def index_add(self, dim: int, index: "Tensor", source: "Tensor", *, alpha: float = 1) -> "Tensor": ...
    def index_add(self, *args: Any, **kwargs: Any) -> "Tensor":
        """Add slices by index, in either of MindSpore's two forms.

        ``index_add(indices, y, axis)`` is ``ops.index_add``, which adds in place. ``index_add(dim, index, source,
        alpha=1)`` returns the sum with ``alpha * source`` and leaves this tensor alone.
        """
        index_add: Callable[..., Tensor] = operators["index_add"]

        def to_a_copy(dim: int, index: Tensor, source: Tensor, *, alpha: float = 1) -> Tensor:
            return index_add(Tensor.copy(self), index, source if alpha == 1 else source * alpha, dim)

        return to_a_copy(*args, **kwargs) if is_by_dim(args, kwargs) else index_add(self, *args, **kwargs)

    def _view(self, result: rk.Tensor) -> "Tensor":
        """Wrap a result that may share this tensor's memory."""
        return wrap(Tensor, result)

    def _writable_view(self, view: Callable[[rk.Tensor], rk.Tensor]) -> "Tensor":
        """Return ``view(self)``, through which a write reaches this tensor even where the result is a snapshot."""
        result, origin = self._view(view(self)), self._origin
        if isinstance(self, rk.Parameter):
            result._origin = lambda: view(self)
        elif origin is not None:
            result._origin = lambda: view(origin())
        return result

    def __getitem__(self, key: Any) -> "Tensor":
        if isinstance(key, rk.Tensor):
            return wrap(Tensor, translating_bad_ids(rk.Tensor.__getitem__, *_devices.on_target(self, key)))
        if _subscripts.has_ids(key):
            return wrap(Tensor, translating_bad_ids(_subscripts.picked, rk.asarray(*_devices.on_target(self)), key))
        return self._writable_view(lambda x: translating_bad_ids(rk.Tensor.__getitem__, x, key))

    def __setitem__(self, key: Any, value: Any) -> None:
        for written in with_origin(self):
            ids = key if written is self else _devices.on(written.device, key)
            translating_bad_ids(rk.Tensor.__setitem__, written, ids, value)

    def copy_from(self, src: Any) -> Self:
        """Overwrite the elements with ``src``, broadcast and converted, and return this tensor."""
        self[()] = src
        return self

    def __iter__(self) -> Iterator["Tensor"]:
        return (self[row] for row in range(len(self)))

    # In PyNative mode `x += y` rebinds x and leaves the old tensor alone, whereas rowkit's writes in place.
    __add__ = __iadd__ = _operator(rk.Tensor.__add__)
    __sub__ = __isub__ = _operator(rk.Tensor.__sub__)
    __mul__ = __imul__ = _operator(rk.Tensor.__mul__)
    __truediv__ = __itruediv__ = _operator(rk.Tensor.__truediv__)
    __radd__ = _operator(rk.Tensor.__radd__)
    __rsub__ = _operator(rk.Tensor.__rsub__)
    __rmul__ = _operator(rk.Tensor.__rmul__)
    __rtruediv__ = _operator(rk.Tensor.__rtruediv__)
    __floordiv__ = _operator(lambda self, other: _floors.floor_divide(self, other))
    __mod__ = _operator(lambda self, other: _floors.remainder(self, other))
    __rfloordiv__ = _operator(lambda self, other: _floors.floor_divide(other, self))
    __rmod__ = _operator(lambda self, other: _floors.remainder(other, self))
    __matmul__ = _operator(rk.Tensor.__matmul__)
    __rmatmul__ = _operator(rk.Tensor.__rmatmul__)
    __and__ = __iand__ = _operator(rk.Tensor.__and__)
    __or__ = __ior__ = _operator(rk.Tensor.__or__)
    __rand__ = _operator(rk.Tensor.__rand__)
    __ror__ = _operator(rk.Tensor.__ror__)
    __invert__ = _operator(rk.Tensor.__invert__)
    __neg__ = _operator(rk.Tensor.__neg__)
    __abs__ = _operator(rk.abs)
    __lt__ = _operator(rk.Tensor.__lt__)
    __le__ = _operator(rk.Tensor.__le__)
    __gt__ = _operator(rk.Tensor.__gt__)
    __ge__ = _operator(rk.Tensor.__ge__)
    __eq__ = _operator(rk.Tensor.__eq__)  # type: ignore[assignment]
    __ne__ = _operator(rk.Tensor.__ne__)  # type: ignore[assignment]
    __hash__ = object.__hash__

    def __pow__(self, value: Any, mod: None = None, /) -> "Tensor":
        if mod is not None:
            raise TypeError("pow: a Tensor takes no modulus")
        result: Tensor = operators["pow"](self, value.item() if isinstance(value, np.generic) else value)
        return result

    def __rpow__(self, other: Any) -> "Tensor":
        result: Tensor = operators["pow"](other, self)
        return result

    def __str__(self) -> str:
        return str(self.numpy())

    def __repr__(self) -> str:
        separator = "\n" if self.ndim > 1 else " "
        return f"Tensor(shape={list(self.shape)}, dtype={self.dtype}, value={separator}{self.numpy()})"

    def __reduce__(self) -> tuple[Any, ...]:
        # rowkit's Tensor passes a gradient to its copies and refuses pickle. A Parameter's copy is a new weight.
        keeps_gradient = carries_gradient(self) and not isinstance(self, rk.Parameter)
        values = wrap(rk.Tensor, rk.Tensor.copy(self)) if keeps_gradient else self.numpy()
        return type(self), (values,), {name: value for name, value in vars(self).items() if name != "_origin"}

    # This sends copies through __reduce__, so that they land on the target and a Parameter's copy is registered.
    __copy__ = __deepcopy__ = None  # type: ignore[assignment]

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            raise AttributeError(not_provided(f"mindspore.{type(self).__name__}.{name}"))


class Placeholder(Tensor):
    """A dtype and a shape, with -1 for each unknown size, and no values."""

    ANY_RANK = (-2,)
    _description = "a placeholder for set_inputs"
    _declared_shape: tuple[int, ...]

    @property
    def shape(self) -> tuple[int, ...]:
        return self._declared_shape

    def asnumpy(self) -> NDArray[Any]:
        raise ValueError("asnumpy: a placeholder for set_inputs holds no data")

    def __repr__(self) -> str:
        return f"Tensor(shape={list(self.shape)}, dtype={self.dtype})"

    __str__ = __repr__

    def __reduce__(self) -> tuple[Any, ...]:
        return Tensor, (None, self.dtype, None if self.shape == self.ANY_RANK else self.shape)


def with_origin(tensor: rk.Tensor) -> list[rk.Tensor]:
    """Return the tensors that a write must reach. This one is last, since the values written may be a view of it."""
    _tracing.check_write(tensor)
    origin = getattr(tensor, "_origin", None)
    return [tensor] if origin is None else [origin(), tensor]


def copy_of(data: object, dtype: Any) -> rk.Tensor:
    """Return a copy of a tensor, an array, a list or a number on the target's device."""
    copy: rk.Tensor = _devices.on(context._device(), _read(data, dtype))
    return copy


def _holds_tensors(data: object) -> bool:
    """Tell whether a nested list has an item that NumPy would read without its gradient, mask or nulls."""
    if isinstance(data, list | tuple):
        return any(map(_holds_tensors, data))
    return isinstance(data, rk.Tensor) or (type(data) is not np.ndarray and is_array(data))


def _read(data: Any, dtype: Any) -> rk.Tensor:
    if isinstance(data, rk.Tensor | np.generic) or is_array(data):
        return rk.Tensor(data, dtype)
    if not isinstance(data, list | tuple | int | float):
        raise TypeError(f"Tensor: input_data must be a tensor, an array, a list or a number, not {type(data).__name__}")
    if _holds_tensors(data):
        return rk.Tensor(data, dtype)
    # NumPy reads the list because MindSpore casts its items, which may be arrays, to any dtype.
    try:
        array = np.array(data)
    except ValueError:
        raise TypeError("Tensor: the nested lists of input_data differ in length") from None
    if array.dtype != np.float64:
        return rk.Tensor(array, dtype)
    # NumPy also makes floats of ints that stand beside a float or have no dtype in common, and may round them.
    result = rk.Tensor(data, dtype)
    return result.astype(rk.float32) if dtype is None and result.dtype is rk.float64 else result


def snapshot(value: Any) -> Any:
    """Return a Parameter's present values, which later updates leave alone, and anything else as it is."""
    return wrap(Tensor, rk.Tensor.copy(value)) if isinstance(value, rk.Parameter) else value
