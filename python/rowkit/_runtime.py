"""What rowkit runs on."""

from typing import TypedDict

from . import _core


class Info(TypedDict):
    version: str
    isa: str
    threads: int
    devices: list[str]


def info() -> Info:
    """Return the version, the CPU kernels' instruction set, the number of threads and the devices."""
    return {"version": _core.version, "isa": _core.isa, "threads": _core.get_num_threads(), "devices": ["cpu"]}
