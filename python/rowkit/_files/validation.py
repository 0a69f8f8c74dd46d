"""Checks that a file is whole. The safetensors library decides, and this module gives clearer errors than it does."""

import math
import os
import reprlib

from .._atomic import PathLike
from . import header
from .header import DTYPES, LENGTH_BYTES, MAX_HEADER_BYTES

# A refused header's length may be wrong, so a long one is not read just to explain the refusal.
_MAX_EXPLAINED_BYTES = 4 << 20

_SIGNATURES = {
    b"PK\3\4": "a zip archive, such as torch.save and numpy.savez write",
    b"\x93NUMPY": "a NumPy .npy file",
    b"\x89HDF": "an HDF5 file",
    b"GGUF": "a GGUF file",
    b"\x1f\x8b\x08": "a gzip file",
    b"version https://git-lfs": "a Git LFS pointer; fetch the file itself with git lfs pull",
    **{bytes([0x80, protocol]): "a pickle, which rowkit never opens" for protocol in range(2, 6)},
}


def is_other_format(path: PathLike, suffix: str) -> bool:
    """Whether a file has this suffix, and is not a safetensors file that was only given such a name."""
    if not (os.fsdecode(path).lower().endswith(suffix) and os.path.isfile(path)):
        return False
    with open(path, "rb") as file:
        # The upper half of a header's length is always 0, and the header's brace follows.
        return file.read(LENGTH_BYTES + 1)[LENGTH_BYTES // 2 :] != b"\0\0\0\0{"


def read_header(descriptor: int, path: str) -> bytes:
    """Return the JSON header of a valid file, or raise a ValueError with the cause."""
    import safetensors  # Imported late, so that importing rowkit stays quick.

    size, first = os.fstat(descriptor).st_size, os.pread(descriptor, 32, 0)
    if size < LENGTH_BYTES:
        raise ValueError(f"truncated, or not a safetensors file: it has {size} bytes" if size else "the file is empty")
    length = int.from_bytes(first[:LENGTH_BYTES], "little")
    # By now a save may have put another file at the path.
    opened = f"/dev/fd/{descriptor}"
    try:
        with safetensors.safe_open(opened if os.path.exists(opened) else path, "numpy"):
            pass
    except safetensors.SafetensorError as error:
        _check_start(path, first, length, size)
        if length <= _MAX_EXPLAINED_BYTES:
            for name, entry in _checked_entries(os.pread(descriptor, length, LENGTH_BYTES), size).items():
                check_dtype(name, entry)
        raise ValueError(f"not a valid safetensors file ({error})") from None
    except (MemoryError, OSError):
        # The library maps the whole file, and the process may have no mapping or no address space to spare.
        _check_start(path, first, length, size)
        if length > MAX_HEADER_BYTES:
            raise ValueError(f"its header claims {length:,} bytes; the format allows {MAX_HEADER_BYTES:,}") from None
        _check_offsets(_checked_entries(os.pread(descriptor, length, LENGTH_BYTES), size))
    return os.pread(descriptor, length, LENGTH_BYTES)


def _check_start(path: str, first: bytes, length: int, size: int) -> None:
    if first[LENGTH_BYTES:].lstrip()[:1] not in (b"{", b""):
        kind = next((kind for signature, kind in _SIGNATURES.items() if first.startswith(signature)), None)
        if kind is None and first.lstrip().startswith(b"{"):
            kind = "JSON; an index of shards is followed only if its name ends with .json"
        if kind is None and path.endswith(".ckpt"):
            kind = "a MindSpore checkpoint, which rowkit.mindspore.load_checkpoint reads"
        raise ValueError(f"not a safetensors file: {f'it looks like {kind}' if kind else 'it has no JSON header'}")
    if LENGTH_BYTES + length > size:
        raise ValueError(f"truncated or damaged: its header claims {length:,} bytes, and the file has {size:,}")


def _checked_entries(text: bytes, size: int) -> dict[str, header.Entry]:
    """Return a header's entries, if their sizes agree with their shapes and with the file's size."""
    entries = header.parse(text).entries
    for name, entry in entries.items():
        dtype = DTYPES.get(entry.code)
        # With very many axes, the product alone would take long.
        if dtype is not None and len(entry.shape) <= 64 and math.prod(entry.shape) * dtype.itemsize != entry.nbytes:
            raise ValueError(
                f"tensor {name!r} has {entry.nbytes:,} bytes, "
                f"which is not the size of {dtype} of shape {reprlib.repr(entry.shape)}"
            )
    claimed = LENGTH_BYTES + len(text) + max((entry.start + entry.nbytes for entry in entries.values()), default=0)
    if claimed != size:
        problem = "truncated" if claimed > size else "trailing bytes"
        raise ValueError(f"{problem}: its header describes a file of {claimed:,} bytes, and it has {size:,}")
    return entries


def _check_offsets(entries: dict[str, header.Entry]) -> None:
    end = 0
    for name, entry in sorted(entries.items(), key=lambda item: (item[1].start, item[1].nbytes)):
        if entry.start != end or entry.nbytes < 0:
            raise ValueError(f"the offsets of tensor {name!r} leave a gap or overlap another's")
        end += entry.nbytes


def check_dtype(name: str, entry: header.Entry) -> None:
    if entry.code not in DTYPES:
        raise ValueError(f"tensor {name!r} has the dtype {entry.code}, which is unknown to rowkit")
