"""What a checkpoint is made of: tables, each with the optimizer states that have a row for each of its rows."""

import math
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ... import _core
from ..._dtypes import DType
from ..._groups import Variable
from ..._keyed import KeyedTable
from ..._tensors import Tensor
from ..header import CHUNK_BYTES, CODES, Entry

Integers: TypeAlias = np.ndarray[Any, np.dtype[np.int64]]

# A table's members are its rows, under this name, and its states, under theirs.
ROWS = ""


class Form(NamedTuple):
    """A member's dtype, and its shape on all ranks together. A keyed member's first length is None."""

    dtype: DType
    shape: tuple[Any, ...]

    @property
    def row_bytes(self) -> int:
        return int(math.prod(self.shape[1:]) * self.dtype.itemsize)

    def entry(self, num_rows: int) -> Entry:
        """Return a file's entry for so many of its rows. A 0-d tensor is one row."""
        shape = (num_rows, *self.shape[1:]) if self.shape else ()
        return Entry(CODES[self.dtype], shape, num_rows * self.row_bytes)

    def chunks(self, start: int, stop: int) -> Iterator[slice]:
        """Cut a range of its rows into pieces that are small enough to copy."""
        step = max(CHUNK_BYTES // max(self.row_bytes, 8), 1)
        return (slice(first, min(first + step, stop)) for first in range(start, stop, step))


class Layout(NamedTuple):
    """What must stay the same for a table to be saved as changes."""

    forms: dict[str, Form]
    is_sharded: bool

    @property
    def row_bytes(self) -> int:
        return sum(form.row_bytes for form in self.forms.values())


@dataclass(frozen=True, eq=False)
class CheckpointTable:
    """A Tensor or KeyedTable to save or to load into, and the optimizer states that have a row for each of its rows.

    A sharded tensor has ``block``: its first row in the whole table, and that table's number of rows. A sharded keyed
    table has ``owns``, which gives for int64 keys whether each belongs on this rank. ``version`` gives a value that
    changes when the memory is written or replaced, for tensors whose writes rowkit does not count.
    """

    rows: Variable
    states: Mapping[str, Variable] = field(default_factory=dict)
    block: tuple[int, int] | None = None
    owns: Callable[[Tensor], Tensor] | None = None
    version: Callable[[], Hashable] | None = None

    @property
    def _members(self) -> dict[str, Any]:
        return {ROWS: self.rows, **dict(sorted(self.states.items()))}

    @property
    def _is_keyed(self) -> bool:
        return isinstance(self.rows, KeyedTable)

    @property
    def _is_sharded(self) -> bool:
        return self.block is not None or self.owns is not None

    @property
    def _own_rows(self) -> range:
        """The rows of a plain table that this rank holds."""
        first = self.block[0] if self.block else 0
        return range(first, first + len(as_rows(self._members[ROWS])))

    @property
    def _layout(self) -> Layout:
        def form(member: Any) -> Form:
            if isinstance(member, KeyedTable):
                return Form(member.dtype, (None, *member._shape[1:]))
            return Form(member.dtype, (self.block[1], *member.shape[1:]) if self.block else member.shape)

        return Layout({name: form(member) for name, member in self._members.items()}, self._is_sharded)

    def _version_reader(self) -> Callable[[], Hashable]:
        """Return a function whose value changes with the table. It keeps no tensor that a front has only borrowed."""
        counted = list(self._members.values()) if self._is_keyed or self.version is None else []
        version = self.version or (lambda: None)
        return lambda: (version(), *(_core.count_writes(each)[0] for each in counted))


def as_rows(tensor: Tensor) -> Tensor:
    """Return the tensor or, if it is 0-d, a view of it as one row."""
    return tensor if tensor.ndim else tensor.reshape(1)
