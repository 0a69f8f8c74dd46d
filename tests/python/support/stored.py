"""Safetensors files, made and read byte by byte."""

import json
import os
from pathlib import Path

SAMPLES = Path(__file__).resolve().parents[2] / "data"
SHARED = Path(__file__).resolve().parents[4] / "shared" / "data"


def entry(dtype, shape, start, end):
    return {"dtype": dtype, "shape": shape, "data_offsets": [start, end]}


def raw(header, data=b""):
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    return len(text).to_bytes(8, "little") + text + data


def write_raw(path, header, data):
    path.write_bytes(raw(header, data))


def offsets_in(path):
    """Where each tensor starts in the file."""
    with open(path, "rb") as file:
        fields = json.loads(file.read(int.from_bytes(file.read(8), "little")))
        fields.pop("__metadata__", None)
        return {name: file.tell() + field["data_offsets"][0] for name, field in fields.items()}


def is_mapped(tensor, path):
    address = tensor.numpy().ctypes.data
    spans = [
        line.split()[0].split("-") for line in Path("/proc/self/maps").read_text().splitlines() if str(path) in line
    ]
    return any(int(low, 16) <= address < int(high, 16) for low, high in spans)


def flip(path, place):
    """Change one bit of a file, in place. A negative place counts from the end."""
    with open(path, "r+b") as file:
        file.seek(place, os.SEEK_END if place < 0 else os.SEEK_SET)
        byte = file.read(1)[0]
        file.seek(-1, os.SEEK_CUR)
        file.write(bytes([byte ^ 1]))
