"""Checks that a file is whole. The C library reads its header, and the safetensors library must accept it too."""

import os

from .._atomic import PathLike
from . import header
from .header import DTYPES, LENGTH_BYTES


def is_other_format(path: PathLike, suffix: str) -> bool:
    """Whether a file has this suffix, and is not a safetensors file that was only given such a name."""
    if not (os.fsdecode(path).lower().endswith(suffix) and os.path.isfile(path)):
        return False
    with open(path, "rb") as file:
        # The upper half of a header's length is always 0, and the header's brace follows.
        return file.read(LENGTH_BYTES + 1)[LENGTH_BYTES // 2 :] != b"\0\0\0\0{"


def read_header(descriptor: int, path: str) -> header.Header:
    """Return the header of a valid file, or raise a ValueError with the cause."""
    import safetensors  # Imported late, so that importing rowkit stays quick.

    try:
        found = header.read(descriptor)
    except ValueError as error:
        # A MindSpore checkpoint has no signature, so only its name tells.
        if path.endswith(".ckpt") and str(error).endswith("it has no JSON header"):
            kind = "a MindSpore checkpoint, which rowkit.mindspore.load_checkpoint reads"
            raise ValueError(f"not a safetensors file: it looks like {kind}") from None
        raise
    # By now a save may have put another file at the path.
    opened = f"/dev/fd/{descriptor}"
    try:
        with safetensors.safe_open(opened if os.path.exists(opened) else path, "numpy"):
            pass
    except safetensors.SafetensorError as error:
        for name, entry in found.entries.items():
            check_dtype(name, entry)
        raise ValueError(f"not a valid safetensors file ({error})") from None
    except (MemoryError, OSError):
        # The library maps the whole file, and the process may have no mapping or no address space to spare.
        pass
    return found


def check_dtype(name: str, entry: header.Entry) -> None:
    if entry.code not in DTYPES:
        raise ValueError(f"tensor {name!r} has the dtype {entry.code}, which is unknown to rowkit")
