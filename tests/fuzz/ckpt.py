"""Fuzzes ``load_checkpoint`` against a plain reading of the format that docs/mindspore.md describes.

    python tests/fuzz/ckpt.py -seed=1 -runs=6000      a short run that repeats
    python tests/fuzz/ckpt.py -max_total_time=1800    a long one
    python tests/fuzz/ckpt.py FILE                    one input that failed, which a run leaves in the temporary folder

A file must load with the entries that the plain reading gives, and be written again with the same, or be refused by
both. The options are libFuzzer's.
"""

import contextlib
import functools
import inspect
import io
import itertools
import math
import os
import random
import resource
import sys
import tempfile
import zlib
from pathlib import Path

import atheris
import ml_dtypes
import numpy as np

import rowkit as rk
from rowkit.mindspore.train import _ckpt, load_checkpoint

SAMPLE = Path(__file__).resolve().parents[1] / "python" / "mindspore" / "data" / "sample.ckpt"
DTYPES = {
    name.encode(): np.dtype(ml_dtypes.bfloat16 if name == "BFloat16" else name.lower())
    for name in ["Bool", "BFloat16", "Float16", "Float32", "Float64"]
    + [f"{sign}Int{bits}" for sign in ("", "U") for bits in (8, 16, 32, 64)]
}
SIZES = [0, 1, 2, 3, 4, 8, -1, 1 << 28, 1 << 31, 1 << 32, 1 << 60, 1 << 62, (1 << 63) - 1, -(1 << 63)]
LONGEST_INPUT = 2048
LONGEST_MESSAGE = 500
SPARE_MEMORY = 128 << 20


class Invalid(Exception):
    """The file breaks a rule of the format."""


class Unusual(Exception):
    """The file has an encoding that no writer uses, and that protobuf may accept or refuse."""


def varint(number):
    number %= 1 << 64
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def field(number, content):
    return varint(number << 3 | 2) + varint(len(content)) + content


def encode(records, with_crc):
    data = b""
    for name, dims, kind, content in records:
        tensor = b"".join(b"\x08" + varint(size) for size in dims) + field(2, kind) + field(3, content)
        data += field(1, field(1, name) + field(2, tensor))
    return data + trailer(data) if with_crc else data


def trailer(data):
    return b"crc_num" + zlib.crc32(data).to_bytes(10, "big")


def read_varint(stream):
    start, number = stream.tell(), 0
    for shift in itertools.count(0, 7):
        if not (byte := stream.read(1)):
            raise Invalid
        number |= (byte[0] & 127) << shift
        if byte[0] < 128:
            if number >> 64 or len(varint(number)) != stream.tell() - start:
                raise Unusual
            return number


def read_bytes(stream):
    length = read_varint(stream)
    if len(content := stream.read(min(length, sys.maxsize))) != length:
        raise Invalid
    return content


def read_fields(message, usual_keys):
    """Return a message's values, whose keys after any dims must be exactly the usual ones."""
    stream, dims, keys, values = io.BytesIO(message), [], b"", []
    while key := stream.read(1):
        if key == b"\x08" and usual_keys == b"\x12\x1a":
            dims.append((read_varint(stream) + (1 << 63)) % (1 << 64) - (1 << 63))
        elif usual_keys.startswith(keys := keys + key):
            values.append(read_bytes(stream))
        else:
            raise Unusual
    if keys != usual_keys:
        raise Invalid
    return tuple(dims), *values


def decode(data):
    """Return the records, each as (name, dims, type, content)."""
    stream, records = io.BytesIO(data), []
    while (start := stream.tell()) < len(data) and data[start:] != trailer(data[:start]):
        if stream.read(1) != b"\x0a":
            raise Invalid
        _, name, tensor = read_fields(read_bytes(stream), b"\x0a\x12")
        records.append((name, *read_fields(tensor, b"\x12\x1a")))
    return records


def plain_entry(records):
    _, dims, kind, first_content = records[0]
    content = b"".join(record[3] for record in records)
    if any(record[1:3] != (dims, kind) for record in records):
        raise Invalid
    if kind == b"str":
        return content.decode("utf-32-le").rstrip("\0")
    shape = () if dims == (0,) and first_content else dims
    if kind not in DTYPES or len(shape) > 8 or any(size < 0 for size in shape):
        raise Invalid
    if math.prod(size or 1 for size in shape) * DTYPES[kind].itemsize >= 1 << 63:
        raise Invalid
    if len(content) != math.prod(shape) * DTYPES[kind].itemsize or (kind == b"Bool" and content.strip(b"\0\1")):
        raise Invalid
    return DTYPES[kind], shape, content


def plain_entries(data):
    """Return the (name, entry) pairs, or None if the file is invalid."""
    try:
        groups = itertools.groupby(decode(data), lambda record: record[0])
        entries = [(name.decode(), plain_entry(list(records))) for name, records in groups]
    except (Invalid, UnicodeDecodeError):
        return None
    return entries if 0 < len(entries) == len(dict(entries)) else None


def described(loaded):
    def entry(value):
        if isinstance(value, list):
            return [entry(array) for array in value]
        array = value if isinstance(value, np.ndarray) else value.asnumpy()
        return array.dtype, array.shape, array.tobytes()

    return [(name, value if isinstance(value, str) else entry(value)) for name, value in loaded.items()]


def check(path, data):
    path.write_bytes(data)
    try:
        loaded = load_checkpoint(path)
    except ValueError as error:
        loaded = None
        cause = str(error).removeprefix(f"load_checkpoint: cannot read {path}: ")
        assert cause != str(error) and 0 < len(cause) < LONGEST_MESSAGE, error
        # Every cause of the reader's own says where it lies. NumPy's or Python's would not.
        assert any(word in cause for word in ("it is ", "its CRC", " at byte ", "'", '"')), error
    entries = loaded and described(loaded)
    with contextlib.suppress(Unusual):
        assert entries == plain_entries(data), (entries, plain_entries(data))
    if loaded:
        written = io.BytesIO()
        plain = {name: value if isinstance(value, str | list) else rk.asarray(value) for name, value in loaded.items()}
        _ckpt.write(written, plain, True)
        # The plain reading takes a MapParameter's records for unusual, so those are only read back.
        if any(isinstance(value, list) for value in plain.values()):
            path.write_bytes(written.getvalue())
            assert described(load_checkpoint(path)) == entries
        else:
            assert plain_entries(written.getvalue()) == entries


def mutate(data, max_size, seed):
    """Change bytes, or change fields and mend the lengths and the CRC, which would stop nearly any change of bytes."""
    rng = random.Random(seed)
    try:
        records = [list(record) for record in decode(data)]
    except (Invalid, Unusual):
        records = []
    if not records or rng.random() < 0.4:
        return atheris.Mutate(data, max_size)
    record, place = rng.choice(records), rng.randrange(len(records) + 1)
    match rng.randrange(7):
        case 0:
            part = rng.choice((0, 2, 3))
            record[part] = atheris.Mutate(record[part] or b"\0", max_size)
        case 1:
            record[1] = [rng.choice(SIZES) for _ in range(rng.choice((0, 1, 2, 3, 8, 9)))]
        case 2:
            record[2] = rng.choice([*DTYPES, b"str"])
        case 3:
            record[rng.choice((0, 2, 3))] *= rng.choice((0, 2, 100))
        case 4:
            record[0] = rng.choice(records)[0]
        case 5:
            records.remove(record)
        case 6:
            cut = rng.randrange(len(record[3]) + 1)
            records.insert(place, [*record[:3], record[3][cut:]])
            record[3] = record[3][:cut]
    return encode(records, rng.random() < 0.3)[:max_size]


def seeds():
    yield SAMPLE.read_bytes()
    for kind, dtype in DTYPES.items():
        yield encode([(b"w", (2, 3), kind, np.arange(6).astype(dtype).tobytes())], with_crc=dtype.itemsize == 2)
    yield encode([(b"w", (2, 2), b"Int16", bytes(range(size))) for size in (5, 0, 3)], with_crc=True)
    yield encode([(b"none", (0, 3), b"Float32", b""), (b"old", (0,), b"Int8", b"\7"), (b"", (), b"Bool", b"\1")], False)
    keyed = io.BytesIO()
    _ckpt.write(keyed, {"map": [np.arange(2), np.ones((2, 3), np.float16), np.zeros(2, np.int32)]}, False)
    yield keyed.getvalue() * 2
    yield encode([(b"note", (0,), b"str", part.encode("utf-32-le")) for part in ("grö", "ße")], with_crc=False)


def instrument():
    """Follow the reader's branches. atheris's import hook would miss the modules of an editable install."""
    for member in (load_checkpoint, *vars(_ckpt).values(), *vars(_ckpt.Reader).values()):
        if inspect.isfunction(member):
            atheris.instrument_func(member)


def limit_memory():
    """Turn an allocation that no short file can justify into a MemoryError, even if its pages are never touched."""
    used = int(Path("/proc/self/statm").read_text().split()[5]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_DATA, (used + SPARE_MEMORY, used + SPARE_MEMORY))


def fuzz(folder):
    corpus = folder / "corpus"
    corpus.mkdir()
    for number, seed in enumerate(seeds()):
        (corpus / str(number)).write_bytes(seed)
    options = [f"-max_len={LONGEST_INPUT}", "-timeout=10", "-reload=0", f"-artifact_prefix={folder.parent}/ckpt-"]
    inputs = [str(corpus)] if all(argument.startswith("-") for argument in sys.argv[1:]) else []
    load_checkpoint(SAMPLE)
    instrument()
    limit_memory()
    target = functools.partial(check, folder / "input.ckpt")
    atheris.Setup([sys.argv[0], *options, *sys.argv[1:], *inputs], target, custom_mutator=mutate)
    atheris.Fuzz()


def main():
    # libFuzzer ends its process without unwinding, so a parent has to remove the folder.
    with tempfile.TemporaryDirectory() as folder:
        if (child := os.fork()) == 0:
            fuzz(Path(folder))
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


if __name__ == "__main__":
    sys.exit(main())
