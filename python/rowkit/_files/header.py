"""A file's JSON header, as entries. Errors here give a cause, and the reader adds the file's name."""

import json
import math
import reprlib
from collections.abc import Mapping
from typing import Any, NamedTuple

from .. import _dtypes
from .._keyed import VECTORS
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
    """The entries, in the file's order, and the metadata that is not rowkit's own."""

    entries: dict[str, Entry]
    metadata: dict[str, str]
    has_checksums: bool


def parse(text: bytes) -> Header:
    """Read a header, and check it against its checksum if it has one."""
    fields = _parse_object(text, "its header")
    metadata = fields.pop(METADATA_KEY, None) or {}
    if not isinstance(metadata, dict) or not all(isinstance(value, str) for value in metadata.values()):
        raise ValueError("its metadata is not a map of strings")
    entries = {name: _parse_entry(name, field) for name, field in fields.items()}
    has_checksums = checksums.KEY in metadata
    if has_checksums:
        record = _parse_record(metadata.pop(checksums.KEY), checksums.KEY, "checksums", checksums.VERSION)
        sums = checksums.read_record(record, _types(entries), metadata)
        entries = {name: entry._replace(checksums=sums[name]) for name, entry in entries.items()}
    else:
        checksums.check_absence(metadata)
    if QUANTIZED_KEY in metadata:
        entries |= _parse_tables(metadata.pop(QUANTIZED_KEY), entries)
    if KEYED_KEY in metadata:
        entries |= _parse_keyed_tables(metadata.pop(KEYED_KEY), entries)
    return Header(entries, metadata, has_checksums)


def _parse_object(text: bytes | str, what: str) -> dict[str, Any]:
    try:
        value = json.loads(text if isinstance(text, str) else text.decode())
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{what} is not valid JSON ({error})") from None
    if not isinstance(value, dict):
        raise ValueError(f"{what} is not a JSON object")
    return value


def _are_counts(*values: object) -> bool:
    return all(type(value) is int and 0 <= value < 2**63 for value in values)


def _parse_entry(name: str, field: object) -> Entry:
    match field:
        case {"dtype": str(code), "shape": [*shape], "data_offsets": [start, end]} if _are_counts(*shape, start, end):
            return Entry(code, tuple(shape), end - start, None, start)
    raise ValueError(f"tensor {name!r} has no valid dtype, shape and data_offsets: {reprlib.repr(field)}")


def _parse_record(text: str, key: str, what: str, known_version: int) -> dict[str, Any]:
    record = _parse_object(text, f"its metadata {key!r}")
    version = record.get("version")
    if type(version) is not int or version != known_version:
        advice = "; a newer rowkit wrote it" if type(version) is int and version > known_version else ""
        raise ValueError(
            f"its {what} have format version {reprlib.repr(version)}, "
            f"and this rowkit reads version {known_version}{advice}"
        )
    return record


def _parse_tables(text: str, entries: Mapping[str, Entry]) -> dict[str, Entry]:
    tables = _parse_record(text, QUANTIZED_KEY, "quantised tables", QUANTIZED_VERSION).get("tables")
    if not isinstance(tables, dict):
        raise ValueError(f"its metadata {QUANTIZED_KEY!r} lists no tables")
    return {name: _parse_table(name, field, entries.get(name)) for name, field in tables.items()}


def _parse_table(name: str, field: object, entry: Entry | None) -> Entry:
    match field:
        case {"bits": 8 | 4 as bits, "width": width} if _are_counts(bits, width):
            quantization = Quantization(bits, width)
        case _:
            raise ValueError(f"quantised table {name!r} needs 8 or 4 bits and a width, but has {reprlib.repr(field)}")
    if entry is None:
        raise ValueError(f"its metadata lists the quantised table {name!r}, but it has no such tensor")
    if entry.code != "U8" or entry.shape[1:] != (quantization.row_bytes,):
        raise ValueError(
            f"quantised table {name!r} of {bits} bits and width {width} needs U8 rows of {quantization.row_bytes} "
            f"bytes, but is {entry.code} of shape {reprlib.repr(entry.shape)}"
        )
    return entry._replace(quantization=quantization)


def _parse_keyed_tables(text: str, entries: Mapping[str, Entry]) -> dict[str, Entry]:
    tables = _parse_record(text, KEYED_KEY, "keyed tables", KEYED_VERSION).get("tables")
    if not isinstance(tables, dict):
        raise ValueError(f"its metadata {KEYED_KEY!r} lists no tables")
    return {name: _parse_keyed_table(name, field, entries) for name, field in tables.items()}


def _parse_keyed_table(name: str, field: object, entries: Mapping[str, Entry]) -> Entry:
    match field:
        case {"std": float(std), "seed": int(seed), "min_count": count, "max_rows": rows, "max_age": age} if (
            _are_counts(count, *(limit for limit in (rows, age) if limit is not None)) and -(2**63) <= seed < 2**63
        ):
            options = KeyedOptions(std, seed, count, rows, age)
        case _:
            raise ValueError(f"keyed table {name!r} has no valid options: {reprlib.repr(field)}")
    entry = entries.get(name)
    if entry is None or len(entry.shape) != 2 or not (entry.quantization or "F" in entry.code):
        raise ValueError(f"keyed table {name!r} needs a tensor of that name with a row of floats for each key")
    for vector in VECTORS:
        own = entries.get(vector_name(name, vector))
        if own is None or own.code != "I64" or len(own.shape) != 1:
            raise ValueError(f"keyed table {name!r} needs an I64 vector called {vector_name(name, vector)!r}")
    return entry._replace(keyed=options)
