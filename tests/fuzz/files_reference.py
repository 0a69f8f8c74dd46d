"""A plain reading of docs/formats.md: what survey.c should say of a file that the safetensors library accepts."""

import itertools
import json
import math
import re
import struct
import zlib

OWN_DTYPES = {"BOOL": 8, "BF16": 16, "F16": 16, "F32": 32, "F64": 64}
OWN_DTYPES |= {f"{kind}{bits}": bits for kind in "IU" for bits in (8, 16, 32, 64)}
DTYPES = OWN_DTYPES | {"F4": 4, "F6_E2M3": 6, "F6_E3M2": 6, "C64": 64}
DTYPES |= {f"F8_{kind}": 8 for kind in ("E4M3", "E4M3FNUZ", "E5M2", "E5M2FNUZ", "E8M0")}
RECORDS = CHECKSUMS, QUANTIZED, KEYED = "rowkit.checksums", "rowkit.quantized", "rowkit.keyed"
VECTORS = ("keys", "ages", "waiting_keys", "waiting_counts", "waiting_ages")
MOST_DEPTH = 127
OK, ERROR_VALUE, ERROR_STATE = 0, 2, 5


class Invalid(Exception):
    pass


def require(condition):
    if not condition:
        raise Invalid


def header_of(data):
    return data[8 : 8 + int.from_bytes(data[:8], "little")]


def hexadecimal(text):
    return text.encode(errors="surrogatepass").hex()


def is_count(value):
    return type(value) is int and 0 <= value < 2**63


def block_crcs(data, block_bytes):
    return "".join(f"{zlib.crc32(data[at : at + block_bytes]):08x}" for at in range(0, len(data), block_bytes))


def header_crc(block_bytes, metadata, fields, digits):
    tensors = {name: [field["dtype"], field["shape"], digits[name]] for name, field in fields.items()}
    others = {key: value for key, value in metadata.items() if key != CHECKSUMS}
    text = json.dumps([block_bytes, others, tensors], sort_keys=True, separators=(",", ":"))
    return f"{zlib.crc32(text.encode()):08x}"


def read_record(text, list_key):
    try:
        record = json.loads(text)
    except (ValueError, RecursionError):
        raise Invalid from None
    brackets = re.sub(r'"(\\.|[^"\\])*"|[^][{}"]', "", text)
    require(max(itertools.accumulate(1 if mark in "[{" else -1 for mark in brackets), default=0) <= MOST_DEPTH)
    require(isinstance(record, dict) and is_count(record.get("version")) and record["version"] == 1)
    require(isinstance(record.get(list_key), dict))
    return record


def read_checksums(metadata, fields):
    """Return the size of a block, and each tensor's digits."""
    if CHECKSUMS not in metadata:
        for key, value in metadata.items():
            require(not (len(key) == len(CHECKSUMS) and re.match(r'\{"version":[0-9]+,"block_bytes":', value)))
        return 0, dict.fromkeys(fields, "")
    record = read_record(metadata[CHECKSUMS], "tensors")
    block_bytes, digits = record.get("block_bytes"), record["tensors"]
    require(is_count(block_bytes) and block_bytes > 0 and digits.keys() == fields.keys())
    require(all(isinstance(text, str) for text in digits.values()))
    require(record.get("header") == header_crc(block_bytes, metadata, fields, digits))
    return block_bytes, digits


def tables_in(metadata, key, fields):
    tables = read_record(metadata[key], "tables")["tables"] if key in metadata else {}
    for name, table in tables.items():
        require(isinstance(table, dict) and name in fields and len(fields[name]["shape"]) == 2)
    return tables.items()


def read_quantization(table, field):
    bits, width = table.get("bits"), table.get("width")
    require(is_count(bits) and bits in (4, 8) and is_count(width))
    require(field["dtype"] == "U8" and field["shape"][1] == (width * bits + 7) // 8 + 8)
    return [bits, width]


def read_options(metadata, name, table, fields):
    require(type(table.get("std")) in (int, float) and is_count(table.get("min_count")))
    require(type(table.get("seed")) is int and -(2**63) <= table["seed"] < 2**63)
    limits = [table.get(key, "absent") for key in ("max_rows", "max_age")]
    require(all(limit is None or is_count(limit) for limit in limits))
    for vector in VECTORS:
        field = fields.get(f"{name}/{vector}")
        require(field and field["dtype"] == "I64" and len(field["shape"]) == 1)
    std = json.loads(metadata[KEYED], parse_int=float)["tables"][name]["std"]
    limits = [-1 if limit is None else limit for limit in limits]
    return [table["seed"], table["min_count"], *limits, struct.pack("d", std).hex()]


def add_contents(entry, code, data, digits):
    """Add the status of verifying a tensor, its bytes if rowkit can hold it, and a plain table's first row."""
    is_whole = not entry["block_bytes"] or digits.startswith(block_crcs(data, entry["block_bytes"]))
    entry["verify"] = ERROR_STATE if not entry["block_bytes"] else OK if is_whole else ERROR_VALUE
    shape, itemsize = entry["shape"], OWN_DTYPES.get(code, 0) // 8
    fits = itemsize and len(shape) <= 8 and math.prod(max(length, 1) for length in shape) * itemsize < 2**63
    if fits and (is_whole or entry["offset"] % itemsize == 0):
        entry["data"] = data.hex()
        if shape and data and "quantization" not in entry and "keyed" not in entry:
            entry["row"] = data[: len(data) // shape[0]].hex()


def plain_survey(data, tensors, metadata):
    """``tensors`` and ``metadata`` are the library's. The header adds their order and offsets."""
    fields = json.loads(header_of(data))
    keys = list(fields.pop("__metadata__", None) or {})
    assert (set(fields), set(keys)) == (set(tensors), set(metadata))
    # The library also takes a list for a tensor's fields, and {"F32": null} for a dtype. The format has neither.
    for field in fields.values():
        require(isinstance(field, dict) and isinstance(field["dtype"], str) and all(map(is_count, field["shape"])))
    block_bytes, digits = read_checksums(metadata, fields)
    entries = {
        name: {
            "name": hexadecimal(name),
            "code": hexadecimal(tensors[name]["dtype"]),
            "shape": tensors[name]["shape"],
            "offset": 8 + len(header_of(data)) + field["data_offsets"][0],
            "bytes": len(tensors[name]["data"]),
            "block_bytes": block_bytes,
            "checksums": hexadecimal(digits[name]),
        }
        for name, field in fields.items()
    }
    for name, table in tables_in(metadata, QUANTIZED, fields):
        entries[name]["quantization"] = read_quantization(table, fields[name])
    for name, table in tables_in(metadata, KEYED, fields):
        require("quantization" in entries[name] or "F" in fields[name]["dtype"])
        entries[name]["keyed"] = read_options(metadata, name, table, fields)
    for name, entry in entries.items():
        if "\0" not in name:
            add_contents(entry, tensors[name]["dtype"], bytes(tensors[name]["data"]), digits[name])
    listed = [[hexadecimal(key), hexadecimal(metadata[key])] for key in keys if key not in RECORDS]
    return {"has_checksums": CHECKSUMS in metadata, "entries": list(entries.values()), "metadata": listed}
