"""The inputs of files.py. Lengths, offsets and checksums would stop nearly any change of bytes, so it mends them."""

import contextlib
import copy
import functools
import json
import math
import random
import re
from pathlib import Path

import atheris
from files_reference import CHECKSUMS, DTYPES, RECORDS, block_crcs, header_crc, header_of

SAMPLES = Path(__file__).resolve().parents[1] / "data"
NAMES = ["", "a", "a\0b", "users", "users/keys", "é\x7f\x85\n", "語\uffff", "😀", "\ud800", '"\\/\b', "__metadata__"]
NAMES += ["rowkit.checksumé", "x" * 145 + "😀\x01😀😀", "dtype", "shape", "data_offsets", *RECORDS]
INTEGERS = [-(2**63) - 1, -(2**63), -1, 0, 1, 2, 3, 4, 8, 9, 2**31, 2**32, 2**61, 2**63 - 1, 2**63, 2**64 - 1, 2**64]
VALUES = [
    None,
    True,
    1.0,
    0.01,
    5e-324,
    math.nan,
    -math.inf,
    [],
    {},
    [0, 0],
    [1] * 9,
    {"U8": None},
    ["U8", [0], [0, 0]],
]
VALUES += [{"dtype": "U8", "shape": [0], "data_offsets": [0, 0]}, *NAMES, *INTEGERS, *DTYPES]
TOKENS = [
    b"-0",
    b"01",
    b"1.",
    b"1e999",
    b"1E-999",
    b"0e" + b"9" * 30,
    b"-",
    b"NaN",
    b"nul",
    b"\t\r\n ",
    b"\0",
    b",",
    b":",
]
TOKENS += [rb'"\ud83d\uDE00"', rb'"\ud800\ud800\udc00"', rb'"\udc00"', rb'"\u12"', rb'"\x"', b"\xef\xbb\xbf"]
TOKENS += [b'"%s"' % bytes.fromhex(text) for text in ("c080", "e08080", "eda080", "f4908080", "f8888080", "e282", "80")]
TOKENS += [b"[" * depth + b"]" * depth for depth in range(123, 128)]
# Halfway between two doubles, and just above that by a digit that comes very late.
TOKENS += [b"9007199254740993." + b"0" * 800 + last for last in (b"0", b"1")]
TOKEN = re.compile(rb'"(?:\\.|[^"\\])*"|[-+.\w]+|.', re.DOTALL)
MEMBER = re.compile(rb'"[^"]*": ?(?:"(?:\\.|[^"\\])*"|\[[^][]*\]|\{[^{}]*\}|[-+.\w]+)')


def joined(header, body):
    return len(header).to_bytes(8, "little") + header + body


@functools.cache
def seeds():
    samples = [path.read_bytes() for path in sorted(SAMPLES.glob("*.safetensors"))]
    tiny = b'{"a":{"dtype":"F32","shape":[2,1],"data_offsets":[0,8],"x":[1.5,"y"]},"__metadata__":{"k":"v"}}'
    return [*samples, joined(tiny, bytes(range(8)))]


def containers(value):
    if isinstance(value, dict | list):
        yield value
        for item in value.values() if isinstance(value, dict) else value:
            yield from containers(item)


def change_value(rng, tree):
    holder, value = rng.choice(list(containers(tree))), copy.deepcopy(rng.choice(VALUES))
    keys = list(holder) if isinstance(holder, dict) else range(len(holder))
    key, action = rng.choice(keys) if keys else None, rng.randrange(6) if keys else 0
    if action == 0 and isinstance(holder, list):
        holder.append(rng.choice(INTEGERS))
    elif action == 0:
        holder[rng.choice(NAMES)] = value
    elif action == 1:
        del holder[key]
    elif action == 2 and isinstance(holder, dict):
        holder[rng.choice(NAMES)] = holder.pop(key)
    elif action == 3 or not isinstance(holder[key], int | float | str):
        holder[key] = value
    elif isinstance(holder[key], str):
        holder[key] = rng.choice(list(DTYPES) if key == "dtype" else NAMES)
    else:
        holder[key] = (
            rng.choice(INTEGERS) if type(holder[key]) is int else rng.random() * 10.0 ** rng.randint(-320, 308)
        )


def change_text(rng, text, max_size):
    members = list(MEMBER.finditer(text))
    if rng.random() < 0.2 and members:
        member = rng.choice(members)
        return text[: member.start()] + rng.choice((member, rng.choice(members)))[0] + b"," + text[member.start() :]
    if rng.random() < 0.4 or not text:
        return atheris.Mutate(text or b"{}", max_size)
    token = rng.choice(list(TOKEN.finditer(text)))
    return text[: token.start()] + rng.choice([*TOKENS, b""]) + text[rng.choice(token.span()) :]


def written(rng, value):
    separators = rng.choice([(",", ":"), (", ", ": ")])
    return json.dumps(value, ensure_ascii=rng.random() < 0.5, separators=separators).encode(errors="surrogatepass")


def tensors_of(header):
    return {name: field for name, field in header.items() if name != "__metadata__"}


def mend_offsets(header, body, max_size):
    """Return the tensors' bytes, each cut or padded to its shape."""
    mended = b""
    for field in tensors_of(header).values():
        shape, (start, end) = [int(length) for length in field["shape"]], field["data_offsets"]
        size = min(math.prod(shape) * DTYPES[field["dtype"]] // 8, max_size)
        field["data_offsets"] = [len(mended), len(mended) + size]
        mended += body[start:end][:size].ljust(size, b"\1")
    return mended


def mend_checksums(rng, header, body):
    metadata, fields = header.setdefault("__metadata__", {}), tensors_of(header)
    block_bytes = rng.choice((7, 16, 33, 4 << 20, 2**63 - 1))
    digits = {name: block_crcs(body[slice(*field["data_offsets"])], block_bytes) for name, field in fields.items()}
    if rng.random() < 0.1:
        digits = {name: rng.choice((text[:-1], text + "0", "\ud800" + text)) for name, text in digits.items()}
    crc = header_crc(block_bytes, metadata, fields, digits)
    metadata[CHECKSUMS] = json.dumps({"version": 1, "block_bytes": block_bytes, "header": crc, "tensors": digits})


# What a header raises once it has been changed beyond mending.
unless_broken = functools.partial(
    contextlib.suppress, ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError
)


def change_record(rng, metadata, max_size):
    key = rng.choice([key for key in RECORDS if key in metadata])
    if rng.random() < 0.5:
        text = change_text(rng, metadata[key].encode(), max_size)
    else:
        record = json.loads(metadata[key])
        change_value(rng, record)
        text = written(rng, record)
    metadata[key] = text.decode(errors="replace")
    return key


def change_header(rng, header, body, max_size):
    if rng.random() < 0.4:
        with unless_broken():
            if change_record(rng, header["__metadata__"], max_size) == CHECKSUMS:
                return joined(written(rng, header), body)
    else:
        change_value(rng, header)
    if rng.random() < 0.7:
        with unless_broken():
            body = mend_offsets(header, body, max_size)
    with unless_broken():
        if rng.random() < 0.5:
            mend_checksums(rng, header, body)
        elif rng.random() < 0.9:
            del header["__metadata__"][CHECKSUMS]
    return joined(written(rng, header), body)


def mutate(data, max_size, seed):
    rng = random.Random(seed)
    # Most of the corpus is refused early, and would seldom lead to a file that opens.
    if rng.random() < 0.3:
        data = rng.choice(seeds())
    text = header_of(data)
    body, way = data[8 + len(text) :], rng.random()
    if way < 0.6:
        with unless_broken():
            return change_header(rng, json.loads(text), body, max_size)[:max_size]
    if way < 0.85:
        return joined(change_text(rng, text, max_size), body)[:max_size]
    return atheris.Mutate(data[:max_size], max_size)
