"""What a function is given in place of a list, an array or a column while it is being recorded.

A stand-in is a tensor to rowkit's ops, which is how the graph sees its input. To everything else it is the original:
what a graph can compute with the original's meaning is recorded, and the rest is a graph break, done on the original.
"""

import copy
import functools
import inspect
import operator
from collections.abc import Callable
from typing import Any, NoReturn, Self

import numpy as np

from .. import _core
from .._tensors import Tensor

_NUMPY_PROMOTES_BY_VALUE = np.__version__.startswith("1.")

_UFUNCS: dict[str, np.ufunc] = {
    "add": np.add, "sub": np.subtract, "mul": np.multiply, "truediv": np.divide, "eq": np.equal, "ne": np.not_equal,
    "lt": np.less, "le": np.less_equal, "gt": np.greater, "ge": np.greater_equal,
}  # fmt: skip
_OPERATOR_NAMES = {ufunc: name for name, ufunc in _UFUNCS.items()}
# The operators that are ops if either operand is a Tensor.
_TENSOR_OPERATORS = (*_UFUNCS, "matmul", "and", "or")
_ARITHMETIC = (
    "add",
    "sub",
    "mul",
    "truediv",
    "floordiv",
    "mod",
    "pow",
    "matmul",
    "and",
    "or",
    "xor",
    "lshift",
    "rshift",
)
_COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
# The operators that a list has, with their symbols and what they take.
_LIST_OPERATORS: dict[str, tuple[str, type]] = {
    "add": ("+", list), "mul": ("*", int), "eq": ("==", object), "ne": ("!=", object),
    "lt": ("<", list), "le": ("<=", list), "gt": (">", list), "ge": (">=", list),
}  # fmt: skip


def originals_in(value: Any) -> Any:
    """Return ``value`` with the originals in place of its stand-ins, also inside tuples, lists and dicts."""
    if issubclass(type(value), StandIn):
        return value._original()
    if type(value) is dict:
        items = originals_in(list(value.values()))
        return value if all(map(operator.is_, items, value.values())) else dict(zip(value, items, strict=True))
    if type(value) in (tuple, list) or (isinstance(value, tuple) and hasattr(value, "_fields")):
        items = list(map(originals_in, value))
        if not all(map(operator.is_, items, value)):
            return getattr(value, "_make", type(value))(items)
    return value


def _is_true_tensor(value: object) -> bool:
    return isinstance(value, _core.Handle) and not issubclass(type(value), StandIn)


def _on_originals(function: Callable[..., Any]) -> Callable[..., Any]:
    def method(*args: Any, **kwargs: Any) -> Any:
        return function(*originals_in(args), **originals_in(kwargs))

    return method


def _original_attribute(name: str) -> property:
    return property(lambda self: self._attribute(name))


class StandIn(_core.Dense):
    """An operand that reads, prints and copies as ``_source`` does, and is not an instance of Tensor."""

    __slots__ = ("__weakref__", "_source")
    _source: Any

    def _original(self) -> Any:
        _core.note_value_read(self)
        return self._source

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """What ``isinstance`` looks at."""
        return type(self._source)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return self._attribute(name)

    def _attribute(self, name: str) -> Any:
        # Looking for a method is no graph break, but calling it is.
        if inspect.isroutine(getattr(self.__class__, name, None)):
            return functools.partial(_on_originals(getattr(self.__class__, name)), self)
        return getattr(self._original(), name)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self._original().__reduce_ex__(protocol)

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        return copy.deepcopy(self._original(), memo)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.array(self._original(), dtype) if copy else np.asarray(self._original(), dtype)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        return _on_originals(getattr(ufunc, method))(*inputs, **kwargs)

    def __array_function__(self, function: Any, types: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return _on_originals(function)(*args, **kwargs)

    __bool__ = _on_originals(bool)
    __copy__ = _on_originals(copy.copy)
    __contains__ = _on_originals(operator.contains)
    __format__ = _on_originals(format)
    __iter__ = _on_originals(iter)
    __repr__ = _on_originals(repr)
    __reversed__ = _on_originals(reversed)
    __str__ = _on_originals(str)


class ForeignStandIn(StandIn):
    """Stands in for another library's tensor or column. Everything but its shape is computed on the original."""

    __slots__ = ()

    @classmethod
    def of(cls, tensor: Tensor, source: object) -> Self:
        stand_in = _core.wrap(cls, tensor)
        stand_in._source = source
        return stand_in

    def _apply(self, name: str, *operands: Any) -> Any:
        """Return what the operator of that name gives."""
        return _on_originals(getattr(operator, f"__{name}__"))(*operands)

    __delitem__ = _on_originals(operator.delitem)
    __float__ = _on_originals(float)
    __getitem__ = _on_originals(operator.getitem)
    __hash__ = _on_originals(hash)
    __index__ = _on_originals(operator.index)
    __int__ = _on_originals(int)
    __round__ = _on_originals(round)
    __setitem__ = _on_originals(operator.setitem)


def _operator(name: str, is_reflected: bool = False) -> Callable[..., Any]:
    def method(self: ForeignStandIn, *others: Any) -> Any:
        if others and _is_true_tensor(others[0]) and name in _TENSOR_OPERATORS:
            return NotImplemented  # The tensor's operator makes this an op, as it does for the original.
        return self._apply(name, *others, self) if is_reflected else self._apply(name, self, *others)

    return method


for _name in _ARITHMETIC:
    setattr(ForeignStandIn, f"__r{_name}__", _operator(_name, is_reflected=True))
for _name in (*_ARITHMETIC, *(f"i{name}" for name in _ARITHMETIC), *_COMPARISONS, "abs", "neg", "pos", "invert"):
    setattr(ForeignStandIn, f"__{_name}__", _operator(_name))
for _name in ("__dlpack__", "__dlpack_device__", "device", "dtype", "size"):
    setattr(ForeignStandIn, _name, _original_attribute(_name))


class NumpyStandIn(ForeignStandIn):
    """Stands in for a NumPy array or scalar. Operators, slices, reshapes and casts are ops, in NumPy's dtypes."""

    __slots__ = ("is_scalar",)
    is_scalar: bool

    @classmethod
    def of(cls, tensor: Tensor, source: object = None) -> Self:
        """``source`` is None for a result of other stand-ins, which in NumPy is a scalar if it has no axis."""
        is_scalar = tensor.ndim == 0 and not isinstance(source, np.ndarray)
        stand_in = _core.wrap(cls, tensor)
        if is_scalar:
            _core.mark_as_scalar(stand_in)
        stand_in._source, stand_in.is_scalar = source, is_scalar
        return stand_in

    def _tensor(self) -> Tensor:
        return _core.wrap(Tensor, self)

    def _original(self) -> Any:
        return as_numpy(self._tensor(), self.is_scalar) if self._source is None else super()._original()

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return self.dtype.type if self.is_scalar else np.ndarray

    @property
    def dtype(self) -> Any:
        return self._tensor().dtype.dtype

    @property
    def size(self) -> int:
        return self._tensor().size

    @property
    def device(self) -> str:
        return "cpu"

    def _apply(self, name: str, *operands: Any) -> Any:
        is_in_place = name.startswith("i") and name[1:] in _UFUNCS
        plain_name = name[1:] if is_in_place else name
        dtype = _numpy_dtype(plain_name, operands)
        writes = is_in_place and not self.is_scalar
        if dtype is None or (writes and dtype != self.dtype):
            return super()._apply(name, *operands)
        try:
            typed = [operand if type(operand) is NumpyStandIn else dtype.type(operand) for operand in operands]
        except OverflowError:
            return super()._apply(name, *operands)
        tensors = [_core.convert(operand, dtype, False) for operand in typed]
        result = getattr(operator, name if writes else plain_name)(*tensors)
        return self if writes else NumpyStandIn.of(result)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        if method == "__call__" and not kwargs and ufunc in _OPERATOR_NAMES:
            name = _OPERATOR_NAMES[ufunc]
            if _numpy_dtype(name, inputs) is not None:
                return self._apply(name, *inputs)
        return super().__array_ufunc__(ufunc, method, *inputs, **kwargs)

    def __getitem__(self, key: Any) -> Any:
        parts = key if type(key) is tuple else (key,)
        is_basic = all(type(part) in (int, slice) or part is None or part is Ellipsis for part in parts)
        is_ids = type(key) is NumpyStandIn and key.ndim > 0 and key.dtype.kind in "iu"
        if self.ndim > 0 and (is_basic or is_ids):
            result = self._tensor()[key]
            if result.ndim > 0:
                return NumpyStandIn.of(result)
            if not any(part is Ellipsis for part in parts):
                return NumpyStandIn.of(result.copy())
        return super().__getitem__(key)

    def reshape(self, *shape: Any, **options: Any) -> Any:
        if options or self.ndim == 0 or shape in ((), ((),)):
            return self._original().reshape(*shape, **options)
        return NumpyStandIn.of(self._tensor().reshape(*shape))

    def astype(self, dtype: Any, *more: Any, **options: Any) -> Any:
        kinds = self.dtype.kind + np.dtype(dtype).kind
        # NumPy and rowkit differ on a float that an integer cannot hold.
        is_op = kinds in ("bi", "bu", "bf", "ii", "iu", "if", "ui", "uu", "uf", "ff") and _is_plain_dtype(dtype)
        if more or options or self.ndim == 0 or not is_op:
            return self._original().astype(dtype, *more, **options)
        return NumpyStandIn.of(self._tensor().astype(dtype))


def as_numpy(tensor: Tensor, is_scalar: bool) -> Any:
    """Return the array or the scalar that a NumpyStandIn with that tensor stands for."""
    return tensor.numpy()[()] if is_scalar else tensor.numpy()


def _is_plain_dtype(dtype: Any) -> bool:
    dtype = np.dtype(dtype)
    return bool(dtype.kind in "iuf" and dtype.itemsize <= 8 and dtype.isnative)


def _numpy_dtype(name: str, operands: tuple[Any, ...]) -> Any:
    """Return the dtype in which NumPy applies an operator, or None if rowkit's op in that dtype might differ."""
    if name not in (*_UFUNCS, "abs", "neg"):
        return None
    samples: list[Any] = []
    for operand in operands:
        if type(operand) is NumpyStandIn and not (_NUMPY_PROMOTES_BY_VALUE and operand.ndim == 0):
            samples.append(np.empty(0, operand.dtype))
        elif type(operand) in (int, float) or issubclass(type(operand), np.integer | np.floating):
            samples.append(operand)
        else:
            return None
    dtype = np.result_type(*samples)
    are_integers = all(np.result_type(sample).kind in "biu" for sample in samples)
    if are_integers and name == "truediv":
        return np.dtype(np.float64)
    return dtype if _is_plain_dtype(dtype) and are_integers == (dtype.kind != "f") else None


def _refuse(spelling: str) -> NoReturn:
    raise TypeError(
        f"jit: {spelling} means one thing for a list and another for the tensor that it becomes as an input; "
        "pass an array or a Tensor for arithmetic, or a tuple for a constant"
    )


def _list_operator(name: str, is_reflected: bool = False) -> Callable[..., Any]:
    """Return an operator that is a tensor's, unless a list has one of its own for the other operand."""
    symbol, taken = _LIST_OPERATORS.get(name, ("", ()))

    def method(self: StandIn, other: object) -> Any:
        if _is_true_tensor(other):
            return NotImplemented
        if isinstance(other, np.ndarray | np.generic):
            return _on_originals(getattr(operator, name))(*((other, self) if is_reflected else (self, other)))
        if isinstance(other, taken):
            _refuse(f"'list {symbol} {other.__class__.__name__}'")
        return getattr(_core.Dense, f"__{'r' * is_reflected}{name}__")(self, other)

    return method


def _list_change(name: str) -> Callable[..., Any]:
    def method(self: "ListStandIn", *args: Any, **kwargs: Any) -> Any:
        changed = self._original().copy()
        result = getattr(changed, name)(*originals_in(args), **kwargs)
        if not holds_numbers(changed):
            raise TypeError("jit: a list of numbers is an input, so it cannot be given items of other kinds")
        _core.refill_list(self, changed)
        self._source[:] = changed
        return result

    return method


class ListStandIn(StandIn):
    """Stands in for a list of numbers. It is converted as the list would be, and adds the operators of a Tensor."""

    __slots__ = ()
    __hash__ = None  # type: ignore[assignment]

    @classmethod
    def of(cls, kind: int, numbers: Tensor, source: list[Any]) -> Self:
        stand_in = _core.wrap(cls, numbers)
        _core.mark_as_list(stand_in, kind)
        stand_in._source = source
        return stand_in

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, int | slice | np.integer):
            return self._original()[key]
        return super().__getitem__(key)

    def __iadd__(self, other: object) -> NoReturn:
        _refuse("writing in place")

    __isub__ = __imul__ = __itruediv__ = __iand__ = __ior__ = __iadd__


for _name, _method in vars(Tensor).items():
    if not (hasattr(list, _name) or hasattr(ListStandIn, _name) or _name == "__weakref__"):
        setattr(ListStandIn, _name, _method)
for _name in _TENSOR_OPERATORS:
    setattr(ListStandIn, f"__{_name}__", _list_operator(_name))
    if _name not in _COMPARISONS:
        setattr(ListStandIn, f"__r{_name}__", _list_operator(_name, is_reflected=True))
for _name in ("append", "clear", "extend", "insert", "pop", "remove", "reverse", "sort", "__delitem__", "__setitem__"):
    setattr(ListStandIn, _name, _list_change(_name))


def holds_numbers(value: list[Any]) -> bool:
    """Tell whether a list is a rectangular block of numbers."""
    level = value
    for _ in range(8):
        types = set(map(type, level))
        if types != {list}:
            return all(issubclass(kind, (bool, int, float, np.number, np.bool_)) for kind in types)
        if len(set(map(len, level))) > 1:
            return False
        level = [item for row in level for item in row]
    return False
