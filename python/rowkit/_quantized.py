"""Tables of 8-bit or 4-bit rows."""

import operator
from typing import Any, SupportsIndex, final, overload

from . import _core, _torch_tensors
from ._keyed import KeyedTable, quantize_keyed
from ._tensors import Tensor
from ._types import TensorLike


@final
class QuantizedTable:
    """A table whose rows are codes with a float32 scale and bias each. ``quantize`` and ``load`` make one.

    ``embedding_lookup`` and ``embedding_bag`` read it with the bits that they would give for ``dequantize()``.
    """

    __module__ = "rowkit"
    __slots__ = ("_parts", "_table")
    _parts: tuple[Tensor, int, int]  # the packed uint8 rows, the bits and the width
    _table: object  # the library's table object over those parts, which the extension reads

    def __init__(self) -> None:
        raise TypeError("QuantizedTable: make one with rowkit.quantize")

    @property
    def shape(self) -> tuple[int, int]:
        """The shape of the dequantised table."""
        return len(self), self._parts[2]

    @property
    def bits(self) -> int:
        """8 or 4."""
        return self._parts[1]

    @property
    def nbytes(self) -> int:
        """The size of the codes, scales and biases."""
        return self._parts[0].size

    @property
    def device(self) -> str:
        """Where the rows are."""
        return self._parts[0].device

    def to(self, device: str) -> "QuantizedTable":
        """Return the table on that device, with the same memory if it is already there."""
        return from_packed(self._parts[0].to(device), *self._parts[1:])

    def dequantize(self) -> Tensor:
        """Return the float32 table that it stands for."""
        return _core.dequantize(self)

    def __len__(self) -> int:
        return len(self._parts[0])

    def __repr__(self) -> str:
        return f"QuantizedTable(shape={self.shape}, bits={self.bits}, device={self.device!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        return from_packed, self._parts


def from_packed(rows: Tensor, bits: int, width: int) -> QuantizedTable:
    """Return a table over packed rows. They must fit the bits and the width. Pickles name this function."""
    table = object.__new__(QuantizedTable)
    table._parts = rows, bits, width
    table._table = _core.new_table(rows, bits, width)
    return table


@overload
def quantize(table: KeyedTable, bits: SupportsIndex = 8) -> KeyedTable: ...
@overload
def quantize(table: TensorLike, bits: SupportsIndex = 8) -> QuantizedTable: ...
def quantize(table: "TensorLike | KeyedTable", bits: SupportsIndex = 8) -> QuantizedTable | KeyedTable:
    """Return a 2-D float table in 8 or 4 bits. A row's codes span its minimum to its maximum, and round to nearest.

    A KeyedTable gives a read-only KeyedTable, whose initial rows stay exact.

    >>> table = rk.quantize([[0.0, 0.4, 15.0], [2.0, 2.0, 2.0]], bits=4)
    >>> rk.embedding_lookup(table, [0, 1]).tolist()
    [[0.0, 0.0, 15.0], [2.0, 2.0, 2.0]]
    """
    if isinstance(table, KeyedTable):
        return quantize_keyed(table, bits)
    if isinstance(table, QuantizedTable):
        raise TypeError("quantize: the table is quantised already; give its dequantize()")
    values = _core.convert(_torch_tensors.detached(table), None, False)
    return from_packed(_core.quantize(values, bits), operator.index(bits), values.shape[1])
