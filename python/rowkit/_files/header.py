"""A file's JSON header, as entries. Errors here give a cause, and the reader adds the file's name."""

import json
import math
from collections.abc import Mapping
from typing import NamedTuple

from .. import _core, _dtypes
from . import checksums
from .checksums import Checksums

LENGTH_BYTES = 8
# The safetensors library refuses a longer header.
MAX_HEADER_BYTES = 100_000_000
ALIGNMENT = 64
# A tensor that has to pass through a buffer does so this many bytes at a time.
CHUNK_BYTES = 4 << 20

METADATA_KEY = "__metadata__"
QUANTIZED_KEY = "rowkit.quantized"
QUANTIZED_VERSION = 1
KEYED_KEY = "rowkit.keyed"
KEYED_VERSION = 1

DTYPES = {
    "BOOL": _dtypes.bool_,
    "I8": _dtypes.int8,
    "I16": _dtypes.int16,
    "I32": _dtypes.int32,
    "I64": _dtypes.int64,
    "U8": _dtypes.uint8,
    "U16": _dtypes.uint16,
    "U32": _dtypes.uint32,
    "U64": _dtypes.uint64,
    "F16": _dtypes.float16,
    "BF16": _dtypes.bfloat16,
    "F32": _dtypes.float32,
    "F64": _dtypes.float64,
}
CODES = {dtype: code for code, dtype in DTYPES.items()}


class Quantization(NamedTuple):
    bits: int
    width: int

    @property
    def row_bytes(self) -> int:
        """The bytes in a packed row: its codes, and a float32 scale and bias."""
        return (self.width * self.bits + 7) // 8 + 8


class KeyedOptions(NamedTuple):
    std: float
    seed: int
    min_count: int
    max_rows: int | None
    max_age: int | None


def vector_name(table: str, vector: str) -> str:
    """The name under which one of a keyed table's vectors is stored."""
    return f"{table}/{vector}"


class Entry(NamedTuple):
    """A stored tensor. ``code`` is the format's name for its dtype, and ``start`` counts from the header's end."""

    code: str
    shape: tuple[int, ...]
    nbytes: int
    quantization: Quantization | None = None
    start: int = 0
    checksums: Checksums | None = None
    keyed: KeyedOptions | None = None

    @property
    def itemsize(self) -> int:
        """The bytes in an element, even of a dtype that rowkit lacks. It is 1 below a byte, or with no elements."""
        return max(self.nbytes // max(math.prod(self.shape), 1), 1)


def lay_out(entries: Mapping[str, Entry], metadata: Mapping[str, str]) -> tuple[bytes, list[str]]:
    """Return all that comes before the data, and the order in which the tensors must follow.

    The length does not depend on whether the entries have their checksums yet.
    """
    leading, following = _arrange(entries)
    offsets, end = {}, 0
    for name in leading + following:
        offsets[name] = [end, end := end + entries[name].nbytes]

    metadata = dict(metadata)
    if tables := {name: entry.quantization._asdict() for name, entry in entries.items() if entry.quantization}:
        metadata[QUANTIZED_KEY] = _compact({"version": QUANTIZED_VERSION, "tables": tables})
    if keyed := {name: entry.keyed._asdict() for name, entry in entries.items() if entry.keyed}:
        metadata[KEYED_KEY] = _compact({"version": KEYED_VERSION, "tables": keyed})
    sums = {name: entry.checksums or Checksums.blank(entry.nbytes) for name, entry in entries.items()}
    metadata[checksums.KEY] = _compact(checksums.make_record(_types(entries), metadata, sums))
    fields: dict[str, object] = {METADATA_KEY: metadata}
    for name, entry in entries.items():
        fields[name] = {"dtype": entry.code, "shape": entry.shape, "data_offsets": offsets[name]}

    text = _compact(fields).encode()
    text += b" " * (-(LENGTH_BYTES + len(text) + sum(entries[name].nbytes for name in leading)) % ALIGNMENT)
    if len(text) > MAX_HEADER_BYTES:
        raise ValueError(f"save: names and metadata take {len(text):,} bytes; the format allows {MAX_HEADER_BYTES:,}")
    return len(text).to_bytes(LENGTH_BYTES, "little") + text, leading + following


def _arrange(entries: Mapping[str, Entry]) -> tuple[list[str], list[str]]:
    """Return the tensors that end at a 64-byte boundary, and those that start from it.

    The format allows no gaps, so only the order can put the largest on a boundary and align each for its dtype.
    """
    by_size = sorted(entries, key=lambda name: -entries[name].nbytes)
    whole = [name for name in by_size if entries[name].nbytes % ALIGNMENT == 0]
    ragged = [name for name in by_size if entries[name].nbytes % ALIGNMENT]
    if ragged and ragged[0] == by_size[0]:
        whole.append(ragged.pop(0))
    ragged.sort(key=lambda name: -entries[name].itemsize)
    end = sum(entries[name].nbytes for name in whole)
    leading = [name for name in reversed(ragged) if end % entries[name].itemsize]
    return leading, whole + [name for name in ragged if end % entries[name].itemsize == 0]


def _types(entries: Mapping[str, Entry]) -> checksums.Types:
    return {name: (entry.code, entry.shape) for name, entry in entries.items()}


def _compact(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


class Header(NamedTuple):
    """The entries, in the file's order, the metadata that is not rowkit's own, and where the data starts."""

    entries: dict[str, Entry]
    metadata: dict[str, str]
    has_checksums: bool
    end: int


def read(descriptor: int) -> Header:
    """Return the header of an open file, which the C library reads and checks."""
    fields, metadata, has_checksums, end = _core.read_header(descriptor)
    entries = {
        name: Entry(
            code,
            shape,
            nbytes,
            quantization=Quantization(bits, width) if bits else None,
            start=offset - end,
            checksums=Checksums(*sums) if has_checksums else None,
            keyed=KeyedOptions(*options) if options else None,
        )
        for name, code, shape, offset, nbytes, (bits, width), sums, options in fields
    }
    return Header(entries, dict(metadata), has_checksums, end)
