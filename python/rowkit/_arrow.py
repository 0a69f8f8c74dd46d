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
    if hasattr(obj, "__arrow_c_array__"):
        schema_capsule, data_capsule = obj.__arrow_c_array__()
        schema = _Schema.from_address(_pointer_in(schema_capsule, b"arrow_schema"))
        data = _Data.from_address(_pointer_in(data_capsule, b"arrow_array"))
        return _Column(schema, data, data_capsule).read(0, data.length)
    chunks = list(_read_stream(obj.__arrow_c_stream__()))
    if len({chunk.shape[1:] for chunk in chunks}) > 1:
        raise ValueError("a column has lists of differing lengths")
    if len({chunk.dtype for chunk in chunks}) > 1:
        raise TypeError("a table has uint64 and int64 columns whose values fit no one integer dtype")
    return chunks[0] if len(chunks) == 1 else np.concatenate(chunks)


def _read_stream(capsule: object) -> Iterator[Array]:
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
            yield _Column(schema, data, data).read(0, data.length)
    if is_empty:
        yield _Column(schema, None, None).read(0, 0)


class _Memory:
    """Shows NumPy a buffer, and keeps its owner alive."""

    def __init__(self, address: int, dtype: np.dtype[Any], count: int, owner: object) -> None:
        self.owner = owner
        self.__array_interface__ = {"version": 3, "data": (address, True), "typestr": dtype.str, "shape": (count,)}


class _Column:
    """One Arrow array, which may have child arrays. ``data`` is None if there are no rows at all."""

    def __init__(self, schema: _Schema, data: Any, owner: object) -> None:
        self._schema, self._data, self._owner = schema, data, owner

    def read(self, first: int, count: int) -> Array:
        """Return ``count`` rows from ``first`` on."""
        values = self._read_storage(first + self._data.offset if count else 0, count)
        metadata = self._metadata()
        extension = metadata.get(b"ARROW:extension:name")
        if extension is None:
            return values
        if extension != b"arrow.fixed_shape_tensor":
            raise TypeError(f"a column has the Arrow extension type {extension.decode()}; give its storage")
        layout = json.loads(metadata[b"ARROW:extension:metadata"])
        axes = layout.get("permutation") or range(len(layout["shape"]))
        return values.reshape(count, *layout["shape"]).transpose(0, *(axis + 1 for axis in axes))

    def _read_storage(self, start: int, count: int) -> Array:
        code = self._schema.format.decode()
        if code == "n":
            _columns.refuse_nulls(count)
        if code not in (*_NUMBERS, *_LIST_OFFSETS, "b", "+s") and not code.startswith("+w:"):
            raise TypeError(
                f"a column has the Arrow format {code!r}, but must hold numbers, bools or lists of them; "
                "for strings as ids, give the codes of their categories"
            )
        if count and self._data.null_count and self._data.buffers[0]:
            _columns.refuse_nulls(count - int(np.count_nonzero(self._bits(0, start, count))))
        if code == "b":
            return self._bits(1, start, count)
        if code == "+s":
            return _columns.join([self._child(index).read(start, count) for index in range(self._schema.n_children)])
        if code in _NUMBERS:
            numbers = self._buffer(1, _NUMBERS[code], start, count)
            return self._decode(numbers) if self._schema.dictionary else numbers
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

    def _decode(self, codes: Array) -> Array:
        data = self._data.dictionary.contents if len(codes) else None
        values = _Column(self._schema.dictionary.contents, data, self._owner).read(0, data.length if data else 0)
        return values[codes]

    def _child(self, index: int) -> "_Column":
        data = None if self._data is None else self._data.children[index].contents
        return _Column(self._schema.children[index].contents, data, self._owner)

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
