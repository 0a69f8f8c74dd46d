"""Tables with a row for every 64-bit key."""

import operator
import os
import weakref
from collections.abc import Iterator, Mapping
from typing import Any, Self, SupportsIndex, final

from . import _core, _dtypes
from ._dtypes import DTypeLike
from ._tensors import Tensor
from ._types import TensorLike

# What a table holds besides its rows, in the order in which the extension gives them.
VECTORS = ("keys", "ages", "waiting_keys", "waiting_counts", "waiting_ages")
_VALUES_AT_ONCE = 1 << 20


@final
class KeyedTable(_core.Handle):
    """A table with a row for every int64 key, of which it stores only those that have been written.

    Any other row is its initial row: normal numbers that depend on ``seed``, the key and the column. A lookup never
    writes. An optimizer's step stores a key once ``min_count`` steps have had a gradient for it, and then evicts the
    rows that no step has written for over ``max_age`` steps, and the oldest if there are more than ``max_rows``. With
    ``folder``, the rows and their optimizer state live in scratch files there.

    >>> table = rk.KeyedTable(2, std=0.0)
    >>> loss, grad = rk.value_and_grad(lambda: rk.embedding_lookup(table, [-7, 2**62, -7]).sum(), table)()
    >>> rk.optim.SGD(table, lr=0.5).step(grad)
    >>> table.keys().tolist(), rk.embedding_lookup(table, [-7, 5]).tolist()
    ([-7, 4611686018427387904], [[-1.0, -1.0], [0.0, 0.0]])
    """

    __module__ = "rowkit"
    __slots__ = ("__weakref__",)
    __array_ufunc__ = None

    def __new__(
        cls,
        width: SupportsIndex,
        *,
        std: float = 0.01,
        seed: int = 0,
        dtype: DTypeLike = _dtypes.float32,
        min_count: SupportsIndex = 1,
        max_rows: SupportsIndex | None = None,
        max_age: SupportsIndex | None = None,
        folder: str | os.PathLike[str] | None = None,
        device: str | None = None,
    ) -> Self:
        path = None if folder is None else os.fsencode(os.path.abspath(folder))
        if path is not None:
            os.makedirs(path, exist_ok=True)
        bits = (operator.index(seed) + 2**63) % 2**64 - 2**63
        return _core.new_keyed(width, path, std, bits, dtype, min_count, max_rows, max_age, device)

    @property
    def width(self) -> int:
        """The number of values in a row."""
        return _core.describe_keyed(self)[0]

    @property
    def options(self) -> dict[str, Any]:
        """The keyword arguments that make an empty table like this one, apart from ``folder`` and ``device``."""
        _, std, seed, min_count, max_rows, max_age, _, _ = _core.describe_keyed(self)
        limits = {"min_count": min_count, "max_rows": max_rows, "max_age": max_age}
        return {"std": std, "seed": seed, "dtype": self.dtype} | limits

    @property
    def folder(self) -> str | None:
        """Where the scratch files are, if it has any."""
        path = _core.describe_keyed(self)[6]
        return None if path is None else os.fsdecode(path)

    @property
    def bits(self) -> int | None:
        """8 or 4 if it is quantised."""
        return _core.describe_keyed(self)[7] or None

    @property
    def read_only(self) -> bool:
        """Whether it refuses every write, as a mapped or a quantised table does."""
        return _core.keyed_is_read_only(self)

    @property
    def nbytes(self) -> int:
        """The memory that its rows, index and bookkeeping take. Optimizer state is not counted."""
        return _core.keyed_size(self)[1]

    def __len__(self) -> int:
        return _core.keyed_size(self)[0]

    def __bool__(self) -> bool:
        """Even an empty table has every row."""
        return True

    def keys(self) -> Tensor:
        """Return the stored keys, ascending."""
        return _core.keyed_keys(self)

    def contains(self, keys: TensorLike) -> Tensor:
        """Return whether each key is stored."""
        return _core.keyed_contains(self, keys)

    def put(self, keys: TensorLike, rows: TensorLike) -> None:
        """Store a row for each key, with the age 0. Among equal keys the last counts.

        A key that was stored keeps its optimizer state. Nothing is evicted until the next step.
        """
        _core.keyed_put(self, keys, rows)

    def erase(self, keys: TensorLike) -> None:
        """Make the keys as if they had never been written or counted. They need not be stored."""
        _core.keyed_erase(self, keys)

    def new_state(self, start: float = 0.0, *, rowwise: bool = False) -> "KeyedTable":
        """Return a state for ``optim.update``: a row, or one number, for each stored key, which starts as ``start``.

        It always has this table's keys, and is read like a table.
        """
        state = _core.new_keyed_state(self, start, rowwise)
        _state_origins[state] = self, start, rowwise
        return state

    def state_dict(self) -> dict[str, Tensor]:
        """Return a copy of all that it holds: ``keys``, ``rows``, ``ages``, and the keys that wait for admission.

        Those are ``waiting_keys``, ``waiting_counts`` and ``waiting_ages``. Both sets of keys ascend.
        """
        vectors, _ = read_contents(self)
        return vectors | {"rows": _core.embedding_lookup(self, vectors["keys"])}

    def load_state_dict(self, state: Mapping[str, TensorLike]) -> None:
        """Replace all that it holds, in place, and reset its optimizer state. A misfit changes nothing.

        Only ``keys`` and ``rows`` are needed.
        """
        if not {"keys", "rows"} <= state.keys() <= {"rows", *VECTORS}:
            raise ValueError(f"load_state_dict: needs keys and rows, and may have {VECTORS[1:]}, but has {list(state)}")
        _core.import_keyed(self, **state)

    def __repr__(self) -> str:
        options = "".join(f", {name}={value}" for name, value in self.options.items() if value is not None)
        return f"KeyedTable({self.width}{options}, device={self.device!r}) with {len(self)} keys"

    def __reduce__(self) -> tuple[Any, ...]:
        if (origin := _state_origins.get(self)) is not None:
            keys = self.keys()
            return _restore_state, (*origin, keys, _core.embedding_lookup(self, keys))
        if self.bits:
            vectors, rows = read_contents(self)
            return read_only_table, (self.options, rows, vectors, (self.bits, self.width))
        return _restore, (self.width, self.options | {"folder": self.folder, "device": self.device}, self.state_dict())


# The arguments that made each optimizer state, so that a copy of it belongs to the copy of its table.
_state_origins: weakref.WeakKeyDictionary[KeyedTable, tuple[KeyedTable, float, bool]] = weakref.WeakKeyDictionary()


def read_contents(table: KeyedTable) -> tuple[dict[str, Tensor], Tensor | None]:
    """Return a table's vectors, on the host, and the rows that it was made over if it is read-only."""
    *vectors, fixed_rows = _core.export_keyed(table)
    return dict(zip(VECTORS, vectors, strict=True)), fixed_rows


def read_only_table(
    options: Mapping[str, Any], rows: Tensor, vectors: Mapping[str, Tensor], quantization: tuple[int, int] | None
) -> KeyedTable:
    """Return a table over rows, without a copy. ``quantization`` is their bits and width. Pickles name this."""
    bits, width = quantization or (0, 0)
    given: dict[str, Any] = {
        **options,
        **vectors,
        "dtype": _dtypes.float32 if bits else rows.dtype,
        "device": rows.device,
    }
    return _core.open_keyed(**given, bits=bits, width=width, rows=rows)


def _pieces(num_keys: int, width: int) -> Iterator[slice]:
    """Cut a table's keys into ranges whose rows are small enough to copy, since all may not fit in memory."""
    step = max(_VALUES_AT_ONCE // width, 1)
    return (slice(first, first + step) for first in range(0, num_keys, step))


def quantize_keyed(table: KeyedTable, bits: SupportsIndex) -> KeyedTable:
    """Return a read-only table with the stored rows in 8 or 4 bits. Few of them are in floats at a time."""
    if table.bits:
        raise TypeError("quantize: the table is quantised already")
    vectors, _ = read_contents(table)
    keys = vectors["keys"]
    row_bytes = _core.quantize(_core.embedding_lookup(table, keys[:0]), bits).shape[1]
    rows = _core.empty((len(keys), row_bytes), _dtypes.uint8, table.device)
    for some in _pieces(len(keys), table.width):
        rows[some] = _core.quantize(_core.embedding_lookup(table, keys[some]), bits)
    return read_only_table(table.options, rows, vectors, (operator.index(bits), table.width))


def table_of(state: object) -> KeyedTable | None:
    """Return the table that an optimizer's state belongs to, or None for anything else."""
    origin = _state_origins.get(state) if isinstance(state, KeyedTable) else None
    return None if origin is None else origin[0]


def copy_keyed(table: KeyedTable, *, dtype: DTypeLike, folder: str | None, device: str) -> KeyedTable:
    """Return a writable copy with that dtype and place. A quantised table's is quantised, and takes only ``device``."""
    vectors, rows = read_contents(table)
    if table.bits and rows is not None:
        return read_only_table(table.options, Tensor(rows, device=device), vectors, (table.bits, table.width))
    options: dict[str, Any] = table.options | {"dtype": dtype}
    copy = KeyedTable(table.width, **options, folder=folder, device=device)
    keys, ages = vectors.pop("keys"), vectors.pop("ages")
    _core.reserve_keyed(copy, len(keys))
    _core.import_keyed(copy, keys[:0], _core.embedding_lookup(table, keys[:0]), **vectors)
    for some in _pieces(len(keys), table.width):
        _core.apply_changes(copy, 0, keys[some], _core.embedding_lookup(table, keys[some]), ages[some])
    return copy


def load_rows(state: KeyedTable, keys: TensorLike, rows: TensorLike) -> None:
    """Give an optimizer's state these rows, and its first value for the table's other keys."""
    _core.import_keyed(state, keys, rows)


def set_start(state: KeyedTable, start: float) -> None:
    """Change the first value of an optimizer's state, for the keys that its table stores from now on."""
    _core.set_keyed_start(state, start)
    table, _, rowwise = _state_origins[state]
    _state_origins[state] = table, start, rowwise


def _restore(width: int, options: dict[str, Any], state: dict[str, Tensor]) -> KeyedTable:
    """Rebuild a pickled table. Pickles refer to this function by its name and module."""
    table = KeyedTable(width, **options)
    table.load_state_dict(state)
    return table


def _restore_state(table: KeyedTable, start: float, rowwise: bool, keys: Tensor, rows: Tensor) -> KeyedTable:
    """Rebuild a pickled optimizer state in the same way."""
    state = table.new_state(start, rowwise=rowwise)
    load_rows(state, keys, rows)
    return state
