"""The CRC-32s in a file's metadata: one for each block of each tensor, and one for what the header says."""

import json
import zlib
from collections.abc import Mapping, Sequence
from typing import NamedTuple

KEY = "rowkit.checksums"
VERSION = 1
BLOCK_BYTES = 4 << 20

_DIGITS = 8


class Checksums(NamedTuple):
    """A tensor's CRCs, as 8 hexadecimal digits for each block of its bytes. The last block may be shorter."""

    block_bytes: int
    digits: str

    @classmethod
    def blank(cls, nbytes: int) -> "Checksums":
        """Return zeros that take the room of the real ones, for a header that is written before the data."""
        return cls(BLOCK_BYTES, "0" * _DIGITS * -(-nbytes // BLOCK_BYTES))

    def of_block(self, block: int) -> str:
        return self.digits[block * _DIGITS : (block + 1) * _DIGITS]


class Accumulator:
    """Takes the CRCs of the blocks of ``nbytes`` bytes that arrive in pieces of any size."""

    def __init__(self, nbytes: int, block_bytes: int) -> None:
        self.finished: list[str] = []
        self._left, self._block_bytes = nbytes, block_bytes
        self._room, self._crc = min(block_bytes, nbytes), 0

    def add(self, piece: memoryview) -> None:
        while piece:
            part, piece = piece[: self._room], piece[self._room :]
            self._crc = zlib.crc32(part, self._crc)
            self._room -= len(part)
            self._left -= len(part)
            if self._room == 0:
                self.finished.append(f"{self._crc:08x}")
                self._room, self._crc = min(self._block_bytes, self._left), 0
                if self._left == 0:
                    return

    def result(self) -> Checksums:
        return Checksums(self._block_bytes, "".join(self.finished))


class Checker:
    """Compares a tensor's bytes with its checksums as they arrive, from byte ``start``, where a block starts."""

    def __init__(self, name: str, expected: Checksums, start: int, nbytes: int) -> None:
        self._name, self._expected, self._nbytes = name, expected, nbytes
        self._block = start // expected.block_bytes
        self._found = Accumulator(nbytes - start, expected.block_bytes)

    def add(self, piece: memoryview) -> None:
        self._found.add(piece)
        for digits in self._found.finished:
            if digits != self._expected.of_block(self._block):
                first = self._block * self._expected.block_bytes
                end = min(first + self._expected.block_bytes, self._nbytes)
                raise _mismatch(f"tensor {self._name!r} (bytes {first:,} to {end:,})")
            self._block += 1
        self._found.finished.clear()


def _mismatch(what: str) -> ValueError:
    """Return an error that names both damage and an edit that kept the metadata, since the two look the same."""
    return ValueError(
        f"the checksum of {what} does not match: the file is damaged, or another program changed it and kept the "
        f"metadata {KEY!r}. If the change was meant, read it with the safetensors library and save it again, with "
        "rowkit.save or without that key"
    )


# Each tensor's dtype and shape, by name. Offsets are left out, so that another program may store the same tensors
# in another order. A wrong offset shows in the tensor's own checksums.
Types = Mapping[str, tuple[str, Sequence[int]]]


def make_record(types: Types, metadata: Mapping[str, str], tensors: Mapping[str, Checksums]) -> dict[str, object]:
    """Return the value of ``KEY`` for a header with these tensors and this other metadata."""
    digits = {name: checksums.digits for name, checksums in tensors.items()}
    header = _header_crc(types, metadata, BLOCK_BYTES, digits)
    return {"version": VERSION, "block_bytes": BLOCK_BYTES, "header": header, "tensors": digits}


def _header_crc(types: Types, metadata: Mapping[str, str], block_bytes: int, digits: Mapping[str, str]) -> str:
    tensors = {name: [code, shape, digits[name]] for name, (code, shape) in types.items()}
    text = json.dumps([block_bytes, metadata, tensors], sort_keys=True, separators=(",", ":"))
    return f"{zlib.crc32(text.encode()):08x}"
