"""Reads the columns and tables of pyarrow, polars and the like through Arrow's C data interface.

The layouts are those of https://arrow.apache.org/docs/format/CDataInterface.html.
"""

import ctypes
import json
import math
from collections.abc import Iterator
from ctypes import CFUNCTYPE, POINTER, c_char_p, c_int, c_int32, c_int64, c_void_p
from typing import Any

import numpy as np

from . import _columns
from ._columns import Array

_NUMBERS = {
    "c": "int8", "s": "int16", "i": "int32", "l": "int64", "C": "uint8", "S": "uint16", "I": "uint32", "L": "uint64",
    "e": "float16", "f": "float32", "g": "float64",
}  # fmt: skip
_LIST_OFFSETS = {"+l": "int32", "+L": "int64"}
STRING_OFFSETS = {"u": "int32", "U": "int64", "z": "int32", "Z": "int64"}
_INLINE_VIEW_BYTES = 12


class _Owned(ctypes.Structure):
    """An Arrow struct. If ctypes allocated it, it is released when this object is freed."""

    def __del__(self) -> None:
        if self._b_needsfree_ and self.release:
            self.release(self._address_of(self))

    _address_of = staticmethod(ctypes.addressof)  # Module globals may be gone when the interpreter exits.


class _Schema(_Owned):
    pass


class _Data(_Owned):
    pass


_Release = CFUNCTYPE(None, c_void_p)
_Schema._fields_ = (
    ("format", c_char_p),
    ("name", c_char_p),
    ("metadata", c_void_p),
    ("flags", c_int64),
    ("n_children", c_int64),
    ("children", POINTER(POINTER(_Schema))),
    ("dictionary", POINTER(_Schema)),
    ("release", _Release),
    ("private_data", c_void_p),
)
_Data._fields_ = (
    ("length", c_int64),
    ("null_count", c_int64),
    ("offset", c_int64),
    ("n_buffers", c_int64),
    ("n_children", c_int64),
    ("buffers", POINTER(c_void_p)),
    ("children", POINTER(POINTER(_Data))),
    ("dictionary", POINTER(_Data)),
    ("release", _Release),
    ("private_data", c_void_p),
)


class _Stream(ctypes.Structure):
    _fields_ = (
        ("get_schema", CFUNCTYPE(c_int, c_void_p, POINTER(_Schema))),
        ("get_next", CFUNCTYPE(c_int, c_void_p, POINTER(_Data))),
        ("get_last_error", CFUNCTYPE(c_char_p, c_void_p)),
    )


_pointer_in = ctypes.PYFUNCTYPE(c_void_p, ctypes.py_object, c_char_p)(("PyCapsule_GetPointer", ctypes.pythonapi))


def is_exporter(obj: object) -> bool:
    return hasattr(type(obj), "__arrow_c_array__") or hasattr(type(obj), "__arrow_c_stream__")


def read(obj: Any) -> Array:
    """Return a column or a table as an array, which shares the memory of a single chunk of numbers or vectors."""
    chunks = [chunk.read(0, len(chunk)) for chunk in each_chunk(obj)]
    if len({chunk.shape[1:] for chunk in chunks}) > 1:
        raise ValueError("a column has lists of differing lengths")
    if len({chunk.dtype for chunk in chunks}) > 1:
        raise TypeError("a table has uint64 and int64 columns whose values fit no one integer dtype")
    return chunks[0] if len(chunks) == 1 else np.concatenate(chunks)


def each_chunk(obj: Any) -> Iterator["Column"]:
    """Yield at least one chunk of a column or a table. Read each before asking for the next."""
    if hasattr(obj, "__arrow_c_array__"):
        schema_capsule, data_capsule = obj.__arrow_c_array__()
        schema = _Schema.from_address(_pointer_in(schema_capsule, b"arrow_schema"))
        yield Column(schema, _Data.from_address(_pointer_in(data_capsule, b"arrow_array")), data_capsule)
    else:
        yield from _read_stream(obj.__arrow_c_stream__())


def _read_stream(capsule: object) -> Iterator["Column"]:
    """Yield the chunks that have rows or, if there are none, one empty chunk."""
    address = _pointer_in(capsule, b"arrow_array_stream")
    stream, schema, is_empty = _Stream.from_address(address), _Schema(), True

    def check(status: int) -> None:
        if status:
            raise OSError(status, f"an Arrow stream failed: {(stream.get_last_error(address) or b'').decode()}")

    check(stream.get_schema(address, schema))
    while True:
        check(stream.get_next(address, data := _Data()))
        if not data.release:
            break
        if data.length:
            is_empty = False
            yield Column(schema, data, data)
    if is_empty:
        yield Column(schema, None, None)


class _Memory:
    """Shows NumPy a buffer, and keeps its owner alive."""

    def __init__(self, address: int, dtype: np.dtype[Any], count: int, owner: object) -> None:
        self.owner = owner
        self.__array_interface__ = {"version": 3, "data": (address, True), "typestr": dtype.str, "shape": (count,)}


class Column:
    """One Arrow array, which may have child arrays. ``data`` is None if there are no rows at all."""

    def __init__(self, schema: _Schema, data: Any, owner: object) -> None:
        self._schema, self._data, self._owner = schema, data, owner

    def __len__(self) -> int:
        return 0 if self._data is None else int(self._data.length)

    @property
    def format(self) -> str:
        """The code of its type or, if it has a dictionary, of the type of its indices."""
        return str(self._schema.format.decode())

    @property
    def extension(self) -> str | None:
        """The name of its extension type."""
        name = self._metadata().get(b"ARROW:extension:name")
        return None if name is None else name.decode()

    @property
    def dictionary(self) -> "Column | None":
        """The values that its indices name, if it is dictionary-encoded."""
        if not self._schema.dictionary:
            return None
        data = self._data.dictionary.contents if len(self) else None
        return Column(self._schema.dictionary.contents, data, self._owner)

    def nulls(self) -> Array | None:
        """Return which rows are null, or None if it is known that none is."""
        if self.format == "n":
            return np.ones(len(self), bool)
        if not (len(self) and self._data.null_count and self._data.n_buffers and self._data.buffers[0]):
            return None
        return ~self._bits(0, self._data.offset, len(self))

    # The next four need a column that has rows and a matching format. They give null rows as they are stored.

    def numbers(self) -> Array:
        """Return the numbers, or the indices into the dictionary."""
        return self._buffer(1, _NUMBERS[self.format], self._data.offset, len(self))

    def strings(self) -> tuple[Array, Array]:
        """Return the bytes and the offsets of strings, or of binary values of any or of fixed size."""
        start, count = self._data.offset, len(self)
        if self.format in STRING_OFFSETS:
            offsets = self._buffer(1, STRING_OFFSETS[self.format], start, count + 1)
            return self._buffer(2, "uint8", 0, int(offsets[-1])), offsets
        width = int(self.format.removeprefix("w:"))
        return self._buffer(1, "uint8", start * width, count * width), np.arange(count + 1) * width

    def views(self) -> Array:
        """Return a row of four int32s for each string view."""
        return self._buffer(1, "int32", 4 * self._data.offset, 4 * len(self)).reshape(-1, 4)

    def view_buffers(self) -> tuple[Array, ...]:
        """Return the buffers that the views lead to. Those that none leads to may be given as empty."""
        count = self._data.n_buffers - 3
        sizes = self._buffer(count + 2, "int64", 0, count)
        used = np.ones(count, bool)
        # A slice has all the buffers of its column, and to open one costs as much as to look at hundreds of views.
        if len(self) < 100 * count:
            views = self.views()
            used = np.isin(np.arange(count), views[views[:, 0] > _INLINE_VIEW_BYTES, 2])
        buffers: list[Array] = [np.empty(0, "uint8")] * count
        for index in np.flatnonzero(used).tolist():
            buffers[index] = self._buffer(index + 2, "uint8", 0, int(sizes[index]))
        return tuple(buffers)

    def read(self, first: int, count: int) -> Array:
        """Return ``count`` rows from ``first`` on."""
        values = self._read_storage(first + self._data.offset if count else 0, count)
        extension = self.extension
        if extension is None:
            return values
        if extension != "arrow.fixed_shape_tensor":
            raise TypeError(f"a column has the Arrow extension type {extension}; give its storage")
        layout = json.loads(self._metadata()[b"ARROW:extension:metadata"])
        axes = layout.get("permutation") or range(len(layout["shape"]))
        return values.reshape(count, *layout["shape"]).transpose(0, *(axis + 1 for axis in axes))

    def _read_storage(self, start: int, count: int) -> Array:
        code = self.format
        if code == "n":
            _columns.refuse_nulls(count)
        if code not in (*_NUMBERS, *_LIST_OFFSETS, "b", "+s") and not code.startswith("+w:"):
            raise TypeError(
                f"a column has the Arrow format {code!r}, but must hold numbers, bools or lists of them; "
                "for strings as ids, give the codes of their categories, or their hash_keys"
            )
        if count and self._data.null_count and self._data.buffers[0]:
            _columns.refuse_nulls(count - int(np.count_nonzero(self._bits(0, start, count))))
        if code == "b":
            return self._bits(1, start, count)
        if code == "+s":
            return _columns.join([self._child(index).read(start, count) for index in range(self._schema.n_children)])
        if code in _NUMBERS:
            numbers = self._buffer(1, _NUMBERS[code], start, count)
            dictionary = self.dictionary
            return numbers if dictionary is None else dictionary.read(0, len(dictionary) if count else 0)[numbers]
        return self._read_lists(code, start, count)

    def _read_lists(self, code: str, start: int, count: int) -> Array:
        if code not in _LIST_OFFSETS:
            width = int(code.removeprefix("+w:"))
            first = start * width
        elif count:
            offsets = self._buffer(1, _LIST_OFFSETS[code], start, count + 1)
            first, width = int(offsets[0]), int(offsets[1] - offsets[0])
            if np.any(np.diff(offsets) != width):
                raise ValueError("a column has lists of differing lengths; for bags, give its values and its offsets")
        else:
            first = width = 0
        items = self._child(0).read(first, count * width)
        return items.reshape(count, width, *items.shape[1:])

    def _child(self, index: int) -> "Column":
        data = None if self._data is None else self._data.children[index].contents
        return Column(self._schema.children[index].contents, data, self._owner)

    def _buffer(self, index: int, code: str, start: int, count: int) -> Array:
        dtype = np.dtype(code)
        if not count:
            return np.empty(0, dtype)
        return np.asarray(_Memory(self._data.buffers[index] + start * dtype.itemsize, dtype, count, self._owner))

    def _bits(self, index: int, start: int, count: int) -> Array:
        first_byte, skipped = divmod(start, 8)
        packed = self._buffer(index, "uint8", first_byte, math.ceil((skipped + count) / 8))
        return np.unpackbits(packed, bitorder="little")[skipped : skipped + count].view(bool)

    def _metadata(self) -> dict[bytes, bytes]:
        address, texts = self._schema.metadata, []
        for _ in range(2 * c_int32.from_address(address).value if address else 0):
            address += 4
            length = c_int32.from_address(address).value
            texts.append(ctypes.string_at(address + 4, length))
            address += length
        return dict(zip(texts[::2], texts[1::2], strict=True))
