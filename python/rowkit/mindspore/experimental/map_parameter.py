"""A Parameter with a row for every key."""

import math
import sys
from collections.abc import Callable, Sequence
from typing import Any, NoReturn, Self

import numpy as np
from numpy.typing import NDArray

import rowkit as rk
from rowkit.extend import wrap

from .. import _checks, _devices, _tracing, context
from .._errors import not_provided
from .._tensor import Placeholder, Tensor
from ..common.parameter import Parameter
from ..common.sparse_tensor import RowTensorInner

__all__ = ["MapParameter"]

_NORMAL_STD = 0.01
_CONSTANTS = {"zeros": 0.0, "ones": 1.0}
_KEY_DTYPES = (rk.int32, rk.int64)
_ERASED = 2  # The status of a key that an incremental export reports as gone.


class MapParameter(Parameter, Placeholder):
    """A ``rowkit.KeyedTable`` whose rows have ``value_shape``, and start as ``default_value``.

    That is ``"normal"``, ``"zeros"``, ``"ones"`` or a number. With ``permit_filter_value`` above 1, a key is stored at
    that many optimizer steps with a gradient for it. A row that nothing has written for over ``evict_filter_value``
    steps is evicted. It stays on the device that it was made on.
    """

    _description = "a MapParameter"
    _follows_target = False
    _keyed: rk.KeyedTable
    # An optimizer's state always has the keys of its weight's table.
    _is_state = False
    key_dtype: rk.DType
    value_shape: tuple[int, ...]
    default_value: str | float
    permit_filter_value: int
    evict_filter_value: int

    def __new__(
        cls,
        key_dtype: rk.DType | None = None,
        value_dtype: rk.DType | None = None,
        value_shape: int | Sequence[int] | None = None,
        key_tensor: Tensor | None = None,
        value_tensor: Tensor | None = None,
        default_value: str | float = "normal",
        permit_filter_value: int = 1,
        evict_filter_value: int = sys.maxsize,
        name: str | None = None,
        requires_grad: bool = True,
    ) -> Self:
        owner = "MapParameter"
        sizes = (value_shape,) if isinstance(value_shape, int) else value_shape
        shape = (1,) if sizes is None else tuple(_checks.positive_integer(owner, "value_shape", n) for n in sizes)
        if (key_tensor is None) != (value_tensor is None):
            raise ValueError(f"{owner}: key_tensor and value_tensor must be given together")
        if key_tensor is not None and value_tensor is not None:
            _checks.tensors(owner, key_tensor=key_tensor, value_tensor=value_tensor)
            dtypes_fit = key_dtype in (None, key_tensor.dtype) and value_dtype in (None, value_tensor.dtype)
            if not dtypes_fit or (sizes is not None and shape not in (value_tensor.shape, value_tensor.shape[1:])):
                raise ValueError(f"{owner}: the dtypes and value_shape must be those of key_tensor and value_tensor")
            key_dtype, value_dtype, shape = key_tensor.dtype, value_tensor.dtype, value_tensor.shape[1:]
        if key_dtype not in (None, *_KEY_DTYPES):
            raise TypeError(f"{owner}: key_dtype must be int32 or int64, not {key_dtype}")
        table = _new_table(math.prod(shape), value_dtype, default_value, permit_filter_value, evict_filter_value)
        result = cls._over(table, shape, name, requires_grad)
        result.key_dtype, result.default_value = key_dtype or rk.int32, default_value
        result.permit_filter_value, result.evict_filter_value = permit_filter_value, evict_filter_value
        return result if key_tensor is None or value_tensor is None else result.put(key_tensor, value_tensor)

    @classmethod
    def _over(cls, table: rk.KeyedTable, shape: tuple[int, ...], name: str | None, requires_grad: bool) -> Self:
        result = cls._holding(rk.zeros(0, table.dtype, "cpu"), name, requires_grad)
        result._keyed = table
        result.value_shape = result._declared_shape = shape
        return result

    def _new_state(self, start: float, name: str) -> "MapParameter":
        state = MapParameter._over(self._keyed.new_state(start), self.value_shape, name, self.requires_grad)
        vars(state).update(vars(self) | vars(state), default_value=start, _is_state=True)
        return state

    @property
    def value_dtype(self) -> rk.DType:
        """The dtype of the rows."""
        return self.dtype

    @property
    def device(self) -> str:
        """Where the rows are."""
        return self._keyed.device

    @property
    def _constant(self) -> float:
        """What a missing row needs added. A keyed table's own initial rows are normal numbers or zeros."""
        return 0.0 if self._is_state else _constant_of(self.default_value)

    def _keys(self, owner: str, key_tensor: Tensor) -> rk.Tensor:
        _checks.tensors(owner, key_tensor=key_tensor)
        _checks.dtype(owner, "key_tensor", key_tensor, self.key_dtype)
        return rk.asarray(_devices.on(self.device, key_tensor))

    def _rows(self, keys: rk.Tensor) -> rk.Tensor:
        """Return the flat rows of the keys, storing nothing."""
        rows = rk.embedding_lookup(self._keyed, keys)
        if not self._constant:
            return rows
        # A sum, unlike a choice, gives the missing rows their gradient.
        is_missing = self._keyed.contains(keys)[..., None] == 0
        return rows + is_missing.astype(self.dtype) * self._constant

    def _shaped(self, rows: rk.Tensor) -> Tensor:
        is_flat = len(self.value_shape) == 1
        return wrap(Tensor, rows if is_flat else rk.reshape(rows, (*rows.shape[:-1], *self.value_shape)))

    def _flat(self, owner: str, values: rk.Tensor, leading: int) -> rk.Tensor:
        _checks.dtype(owner, f"the values for {self.name}", values, self.dtype)
        if len(self.value_shape) == 1:
            return values
        if values.shape[leading:] != self.value_shape:
            raise ValueError(f"{owner}: {self.name} has rows of shape {self.value_shape}, not {values.shape[leading:]}")
        return rk.reshape(values, (*values.shape[:leading], self._keyed.width))

    def get(self, key_tensor: Tensor, insert_default_value: bool = True) -> Tensor:
        """Return the keys' rows. Missing ones are stored if that is asked for and ``permit_filter_value`` is 1."""
        keys = self._keys("get", key_tensor)
        rows = self._rows(keys)
        inserts = _checks.flag("get", "insert_default_value", insert_default_value)
        if inserts and self.permit_filter_value == 1 and not self._is_state:
            self._keyed.put(keys, rk.stop_gradient(rows))
        return self._shaped(rows)

    def put(self, key_tensor: Tensor, value_tensor: Tensor) -> Self:
        """Store a row for each key. Of equal keys, the last counts."""
        keys = self._keys("put", key_tensor)
        _checks.tensors("put", value_tensor=value_tensor)
        _tracing.check_write(self)
        self._keyed.put(keys, self._flat("put", _devices.on(self.device, value_tensor), keys.ndim))
        return self

    def erase(self, key_tensor: Tensor) -> Self:
        """Remove the keys, and their optimizer state."""
        _tracing.check_write(self)
        self._keyed.erase(self._keys("erase", key_tensor))
        return self

    def __getitem__(self, key: Any) -> Tensor:
        return self.get(key)

    def __setitem__(self, key: Any, value: Any) -> None:
        self.put(key, value)

    def get_keys(self) -> Tensor:
        """Return the stored keys, ascending."""
        return wrap(Tensor, self._keyed.keys().astype(self.key_dtype))

    def get_values(self) -> Tensor:
        """Return the rows, in the order of the keys."""
        return self.get_data()[1]

    def get_data(self) -> tuple[Tensor, Tensor]:
        """Return the keys and the rows."""
        keys = self.get_keys()
        return keys, self._shaped(rk.embedding_lookup(self._keyed, keys))

    def export_data(self, incremental: bool = False) -> tuple[NDArray[Any], ...]:
        """Return arrays of the keys, the rows and each key's status, which is 0."""
        if incremental:
            raise NotImplementedError(not_provided("an incremental export; rowkit.Checkpoints saves changed rows"))
        keys, values = self.get_data()
        return keys.numpy(), values.numpy(), rk.zeros_like(keys, rk.int32).numpy()

    def import_data(self, data: Sequence[NDArray[Any]]) -> None:
        """Replace all that it holds with a full export. A weight's optimizer state starts afresh."""
        self._prepare_import("import_data", data)()

    def _prepare_import(self, owner: str, data: Sequence[NDArray[Any]]) -> Callable[[], None]:
        """Check an export, and return a function that loads it."""
        if not isinstance(data, list | tuple) or len(data) != 3:
            raise TypeError(f"{owner}: {self.name} is a MapParameter, and needs three arrays: keys, rows and statuses")
        keys, values, statuses = map(rk.asarray, data)
        _checks.dtype(owner, f"the keys for {self.name}", keys, rk.int32, self.key_dtype)
        if keys.ndim != 1 or values.shape != (*keys.shape, *self.value_shape) or rk.sum(statuses == _ERASED).item():
            problem = f"keys of shape {keys.shape} and rows of shape {values.shape} are no full export of {self.name}"
            raise ValueError(f"{owner}: {problem}, whose rows have shape {self.value_shape}")
        if len(rk.unique(keys)) < len(keys):
            raise ValueError(f"{owner}: a key for {self.name} is repeated")
        state = {"keys": keys.astype(rk.int64).to(self.device), "rows": self._flat(owner, values, 1).to(self.device)}
        return lambda: self._keyed.load_state_dict(state)

    def clone(self, init: Any = "same") -> "MapParameter":
        """Return an empty MapParameter like this one, with ``init`` as its default unless that is ``"same"``."""
        default = self.default_value if init == "same" else init
        options = (default, self.permit_filter_value, self.evict_filter_value, self.name, self.requires_grad)
        return MapParameter(self.key_dtype, self.dtype, self.value_shape, None, None, *options)

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TypeError(f"{self.name} is a MapParameter, which is no array: use get, put or get_data")

    asnumpy = numpy = astype = copy = value = set_data = sum = mean = max = __iter__ = __len__ = _refuse
    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = __pow__ = __neg__ = _refuse

    def __repr__(self) -> str:
        form = f"key_dtype={self.key_dtype}, value_dtype={self.dtype}, value_shape={self.value_shape}"
        return f"MapParameter (name={self.name}, {form}, {len(self._keyed)} keys)"

    __str__ = __repr__

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self)._over, (self._keyed, self.value_shape, self.name, self.requires_grad), vars(self)


class MapGradient(RowTensorInner):
    """A MapParameter's gradient: a RowTensor of flat rows by key, with the methods of MindSpore's MapTensor."""

    _weight: MapParameter

    @classmethod
    def of(cls, weight: MapParameter, rows: rk.RowTensor | None = None) -> Self:
        """Return the rows, or by default none, as the gradient of ``weight``."""
        if rows is None:
            keys, table = rk.zeros(0, rk.int64, weight.device), weight._keyed
            rows = rk.RowTensor(keys, rk.zeros((0, table.width), table.dtype, table.device), (None, table.width))
        gradient = wrap(cls, rows if rows.dtype == weight.dtype else rows.astype(weight.dtype))
        gradient._weight = weight
        return gradient

    def get_data(self) -> tuple[Tensor, Tensor]:
        """Return the distinct keys, ascending, and the sum of each one's gradients."""
        summed = rk.RowTensor.coalesce(self)
        return wrap(Tensor, summed.indices.astype(self._weight.key_dtype)), self._weight._shaped(summed.values)

    def get_keys(self) -> Tensor:
        """Return the first of those."""
        return self.get_data()[0]

    def get_values(self) -> Tensor:
        """Return the second."""
        return self.get_data()[1]


def stored(variable: rk.Tensor) -> Any:
    """Return what rowkit differentiates and updates: a MapParameter's table, and any other tensor itself."""
    return variable._keyed if isinstance(variable, MapParameter) else variable


def _constant_of(default: str | float) -> float:
    if not isinstance(default, str):
        return _checks.number("MapParameter", "default_value", default, "finite")
    return _CONSTANTS.get(_checks.choice("MapParameter", "default_value", default, ("normal", *_CONSTANTS)), 0.0)


def _new_table(width: int, dtype: rk.DType | None, default: str | float, permit: int, evict: int) -> rk.KeyedTable:
    _checks.positive_integer("MapParameter", "permit_filter_value", permit)
    _checks.positive_integer("MapParameter", "evict_filter_value", evict)
    if _constant_of(default) and permit > 1:
        raise NotImplementedError(not_provided(f"a MapParameter with permit_filter_value and default {default!r}"))
    is_normal = default == "normal"
    return rk.KeyedTable(
        width,
        std=_NORMAL_STD if is_normal else 0.0,
        seed=int(np.random.randint(2**63, dtype=np.int64)) if is_normal else 0,
        dtype=dtype or rk.float32,
        min_count=permit,
        max_age=None if evict >= sys.maxsize else evict,
        device=context._device(),
    )
