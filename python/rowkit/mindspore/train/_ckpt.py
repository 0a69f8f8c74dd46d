"""The ``.ckpt`` format, which docs/mindspore.md describes.

A file is one ``Checkpoint`` message, but may be larger than protobuf can parse. So this module finds where each
record lies, and protobuf reads and writes what is inside it.
"""

import functools
import importlib
import itertools
import math
import os
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import rowkit as rk
from rowkit.extend import unchanging

# A MapParameter's keys, rows and statuses.
MapEntry = list[NDArray[Any]]
Entry = rk.Tensor | str | MapEntry

_DTYPES = {
    "Bool": rk.bool,
    "Int8": rk.int8,
    "Int16": rk.int16,
    "Int32": rk.int32,
    "Int64": rk.int64,
    "UInt8": rk.uint8,
    "UInt16": rk.uint16,
    "UInt32": rk.uint32,
    "UInt64": rk.uint64,
    "Float16": rk.float16,
    "Float32": rk.float32,
    "Float64": rk.float64,
    "BFloat16": rk.bfloat16,
}
_TYPE_NAMES = {dtype: name for name, dtype in _DTYPES.items()}
# A MapParameter's arrays have NumPy's names for their types.
_MAP_DTYPES = {str(dtype): dtype for dtype in _DTYPES.values()}
_TEXT_TYPE, _TEXT_ENCODING = "str", "utf-32-le"

# Each message's fields. Strings are declared as bytes, because proto2 does not check their UTF-8.
_SCHEMA: dict[str, list[tuple[int, str, str, str, str | None]]] = {
    "TensorProto": [
        (1, "dims", "LABEL_REPEATED", "TYPE_INT64", None),
        (2, "tensor_type", "LABEL_REQUIRED", "TYPE_BYTES", None),
        (3, "tensor_content", "LABEL_REQUIRED", "TYPE_BYTES", None),
    ],
    "MapTensorProto": [(1, "tensor", "LABEL_REPEATED", "TYPE_MESSAGE", "TensorProto")],
    "Value": [
        (1, "tag", "LABEL_REQUIRED", "TYPE_BYTES", None),
        (2, "tensor", "LABEL_OPTIONAL", "TYPE_MESSAGE", "TensorProto"),
        (3, "maptensor", "LABEL_OPTIONAL", "TYPE_MESSAGE", "MapTensorProto"),
        (1000, "has_crc", "LABEL_OPTIONAL", "TYPE_BOOL", None),  # rowkit's own. MindSpore skips it as unknown.
    ],
    "Checkpoint": [(1, "value", "LABEL_REPEATED", "TYPE_MESSAGE", "Value")],
}

_RECORD_MARK = b"\x0a"  # Field 1, with a length.
_LENGTH_BYTES = 5  # A record's length is a varint of at most this many bytes.
_RECORD_LIMIT = 1 << 31  # protobuf cannot parse a longer message.
_CRC_MARK, _CRC_BYTES = b"crc_num", 10
_MOST_DIMS = 8  # rowkit's limit. Checking it first keeps the product of a damaged shape quick.
_QUOTED_CHARACTERS = 200
# protobuf copies a record several times. MindSpore cuts at 512 MiB, but joins pieces of any size.
_PIECE_BYTES = 16 << 20


class _Messages(NamedTuple):
    checkpoint: Any
    decode_error: type[Exception]


@functools.cache
def _messages() -> _Messages:
    try:
        descriptors, pools, factory, errors = (
            importlib.import_module(f"google.protobuf.{name}")
            for name in ("descriptor_pb2", "descriptor_pool", "message_factory", "message")
        )
    except ImportError as error:
        raise ImportError(".ckpt files need protobuf: pip install 'rowkit[mindspore]'") from error
    schema = descriptors.FileDescriptorProto(name="checkpoint.proto", syntax="proto2")
    for message, fields in _SCHEMA.items():
        described = schema.message_type.add(name=message)
        for number, name, label, kind, type_name in fields:
            described.field.add(name=name, number=number, label=label, type=kind, type_name=type_name)
    pool = pools.DescriptorPool()
    pool.Add(schema)
    return _Messages(factory.GetMessageClass(pool.FindMessageTypeByName("Checkpoint")), errors.DecodeError)


def write(file: IO[bytes], entries: Mapping[str, Entry], with_crc: bool, announces_crc: bool = False) -> None:
    """Write a checkpoint. It is a ``RuntimeError`` if a tensor changes meanwhile.

    A file that is cut between two records loses its CRC, and looks whole unless its first record announced one.
    """
    tensors = {name: entry for name, entry in entries.items() if isinstance(entry, rk.Tensor)}
    crc, announcement = 0, {"has_crc": True} if announces_crc else {}
    with unchanging("save_checkpoint", tensors, _PIECE_BYTES) as pieces_of:
        for name, entry in entries.items():
            for fields in _records(entry, functools.partial(pieces_of, name)):
                value = {"tag": name.encode(), **fields, **announcement}
                record = _messages().checkpoint(value=[value]).SerializeToString()
                crc, announcement = zlib.crc32(record, crc) if with_crc else 0, {}
                file.write(record)
    if with_crc:
        file.write(_CRC_MARK + crc.to_bytes(_CRC_BYTES, "big"))


def _records(entry: Entry, pieces: Callable[[], Iterator[memoryview]]) -> Iterator[dict[str, Any]]:
    """Yield the fields of each of an entry's records, apart from its name."""
    if isinstance(entry, str):
        # As in NumPy, the empty string has one character, a NUL.
        yield {"tensor": _tensor_fields((0,), _TEXT_TYPE, (entry or "\0").encode(_TEXT_ENCODING))}
    elif isinstance(entry, rk.Tensor):
        for content in _recut(pieces()):
            yield {"tensor": _tensor_fields(entry.shape, _TYPE_NAMES[entry.dtype], content)}
    else:
        step = max(_PIECE_BYTES // max(sum(array[:1].nbytes for array in entry), 1), 1)
        for first in range(0, max(len(entry[0]), 1), step):
            parts = [array[first : first + step] for array in entry]
            yield {"maptensor": {"tensor": [_tensor_fields(p.shape, p.dtype.name, p.tobytes()) for p in parts]}}


def _tensor_fields(dims: tuple[int, ...], type_name: str, content: bytes) -> dict[str, Any]:
    return {"dims": dims, "tensor_type": type_name.encode(), "tensor_content": content}


def _recut(pieces: Iterator[memoryview]) -> Iterator[bytes]:
    """Yield the same bytes in pieces of ``_PIECE_BYTES``. The last is shorter, and is empty for an empty tensor."""
    held = b""
    for piece in pieces:
        held += piece
        if len(held) > _PIECE_BYTES:
            yield held[:_PIECE_BYTES]
            held = held[_PIECE_BYTES:]
    yield held


class _Piece(NamedTuple):
    name: str
    type_name: str | None  # None if the record holds no tensor.
    dims: tuple[int, ...]
    content: bytes
    announces_crc: bool
    map_tensors: Sequence[Any]  # The TensorProtos of a MapParameter.


class Reader:
    """Reads a checkpoint. Each fault of the file is a ``ValueError``, whose message does not name the file."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._size = file.seek(0, os.SEEK_END)
        self.crc: int | None = None
        # This reads only the lengths, so a file that is cut short is refused before any tensor is loaded.
        if not sum(1 for _ in self._spans()):
            raise ValueError("it is empty")

    def entries(self, is_wanted: Callable[[str], bool]) -> Iterator[tuple[str, Entry]]:
        """Yield the wanted entries, on the CPU. The CRC is checked after the last."""
        seen = set()
        for name, pieces in itertools.groupby(self._pieces(), lambda piece: piece.name):
            if is_wanted(name):
                if name in seen:
                    raise ValueError(f"two entries are named {_quoted(name)}")
                seen.add(name)
                yield name, self._join(pieces)

    def verify(self) -> int:
        """Check every record and the CRC, holding one record at a time, and return the number of entries."""
        return len({piece.name for piece in self._pieces()})

    def _spans(self) -> Iterator[tuple[int, int]]:
        """Yield where each record starts and ends, and note the CRC if one follows them."""
        start, trailer_bytes = 0, len(_CRC_MARK) + _CRC_BYTES
        while start < self._size:
            self._file.seek(start)
            head = self._file.read(trailer_bytes)
            if head.startswith(_CRC_MARK):
                if self._size - start != trailer_bytes:
                    raise ValueError(f"its CRC takes {self._size - start} bytes, not {trailer_bytes}")
                self.crc = int.from_bytes(head.removeprefix(_CRC_MARK), "big")
                return
            if not head.startswith(_RECORD_MARK):
                cause = "it is damaged" if start else "it is encrypted, or not a .ckpt file"
                raise ValueError(f"no record starts at byte {start}: {cause}")
            end = start + _record_bytes(head)
            if end > self._size:
                raise ValueError(f"it is truncated: the record at byte {start} runs past the end, at {self._size}")
            if end - start >= _RECORD_LIMIT:
                raise ValueError(f"the record at byte {start} claims {end - start} bytes, more than protobuf allows")
            yield start, end
            start = end

    def _pieces(self) -> Iterator[_Piece]:
        crc = 0
        for start, end in self._spans():
            self._file.seek(start)
            record = self._file.read(end - start)
            crc = 0 if self.crc is None else zlib.crc32(record, crc)
            piece = _parse(record, start)
            if piece.announces_crc and self.crc is None:
                raise ValueError("it is truncated: it ends without the CRC that it was saved with")
            yield piece
        if self.crc not in (None, crc):
            raise ValueError("its CRC does not match: it is damaged")

    def _join(self, pieces: Iterator[_Piece]) -> Entry:
        first = next(pieces)
        if first.map_tensors:
            return _joined_map(_quoted(first.name), itertools.chain([first], pieces))
        name, contents = _quoted(first.name), _contents(first, pieces)
        if first.type_name == _TEXT_TYPE:
            return _text(b"".join(contents), _TEXT_ENCODING, name).rstrip("\0")
        tensor = self._allocate(first)
        content, filled = tensor.numpy().reshape(-1).view(np.uint8), 0
        for part in contents:
            if filled + len(part) <= content.size:
                content[filled : filled + len(part)] = np.frombuffer(part, np.uint8)
            filled += len(part)
        if filled != content.size:
            raise ValueError(f"{name} has {filled} bytes, but its shape {tensor.shape} needs {content.size}")
        if tensor.dtype == rk.bool and content.max(initial=0) > 1:
            raise ValueError(f"{name} holds a Bool that is neither 0 nor 1")
        return tensor

    def _allocate(self, first: _Piece) -> rk.Tensor:
        name = _quoted(first.name)
        if first.type_name is None:
            raise ValueError(f"{name} holds no tensor: it is damaged")
        if first.type_name not in _DTYPES:
            raise ValueError(f"{name} has the type {_quoted(first.type_name)}, which rowkit lacks")
        dtype = _DTYPES[first.type_name]
        shape = () if first.dims == (0,) and first.content else first.dims
        if len(shape) > _MOST_DIMS or min(shape, default=0) < 0:
            raise ValueError(f"{name} has a negative size or too many dimensions")
        if math.prod(shape) * dtype.dtype.itemsize > self._size:
            raise ValueError(f"{name} has the shape {shape}, which needs more bytes than the file has")
        try:
            return rk.empty(shape, dtype, "cpu")
        except ValueError:
            raise ValueError(f"{name} has the shape {shape}, which is too large even with no elements") from None


def _joined_map(name: str, pieces: Iterator[_Piece]) -> MapEntry:
    """Return a MapParameter's arrays. Each record has some of the keys, with their rows and statuses."""
    records = [[_map_array(name, tensor) for tensor in piece.map_tensors] for piece in pieces]
    forms = {tuple((array.dtype, array.shape[1:]) for array in arrays) for arrays in records}
    if len(forms) > 1 or len(records[0]) != 3:
        raise ValueError(f"the records of {name} do not all have keys, rows and statuses of one form")
    return [np.concatenate(parts) for parts in zip(*records, strict=True)]


def _map_array(name: str, tensor: Any) -> NDArray[Any]:
    type_name, dims = tensor.tensor_type.decode(errors="replace"), tuple(tensor.dims)
    if type_name not in _MAP_DTYPES:
        raise ValueError(f"{name} has the type {_quoted(type_name)}, which rowkit lacks")
    dtype = _MAP_DTYPES[type_name].dtype
    is_shape = 0 < len(dims) <= _MOST_DIMS and min(dims) >= 0 and 0 < math.prod(dims[1:]) < _RECORD_LIMIT
    if not is_shape or math.prod(dims) * dtype.itemsize != len(tensor.tensor_content):
        raise ValueError(f"a record of {name} has a shape that does not fit its {len(tensor.tensor_content)} bytes")
    return np.frombuffer(tensor.tensor_content, dtype).reshape(dims)


def _quoted(text: str) -> str:
    """Return a name for a message. In a damaged file it may be as long as its record."""
    quoted = repr(text[:_QUOTED_CHARACTERS])
    return quoted if len(quoted) <= _QUOTED_CHARACTERS else quoted[:_QUOTED_CHARACTERS] + "..."


def _contents(first: _Piece, others: Iterator[_Piece]) -> Iterator[bytes]:
    yield first.content
    for piece in others:
        if (piece.type_name, piece.dims) != (first.type_name, first.dims):
            raise ValueError(f"the records of {_quoted(first.name)} disagree about its type or shape")
        yield piece.content


def _record_bytes(head: bytes) -> int:
    """Return a record's size from its first bytes. A length that does not end gives a size above the limit."""
    length = 0
    for place, byte in enumerate(head[1 : 1 + _LENGTH_BYTES]):
        length |= (byte & 0x7F) << 7 * place
        if byte < 0x80:
            return 2 + place + length
    return 1 << 7 * _LENGTH_BYTES


def _parse(record: bytes, start: int) -> _Piece:
    try:
        (value,) = _messages().checkpoint.FromString(record).value
    except _messages().decode_error:
        raise ValueError(f"the record at byte {start} is damaged") from None
    if not value.IsInitialized():
        raise ValueError(f"the record at byte {start} lacks its name, its type or its content")
    name, tensor = _text(value.tag, "utf-8", f"the name at byte {start}"), value.tensor
    type_name = tensor.tensor_type.decode(errors="replace") if value.HasField("tensor") else None
    return _Piece(name, type_name, tuple(tensor.dims), tensor.tensor_content, value.has_crc, value.maptensor.tensor)


def _text(content: bytes, encoding: str, what: str) -> str:
    try:
        return content.decode(encoding)
    except UnicodeDecodeError:
        raise ValueError(f"{what} is not text in {encoding}") from None
