"""Measures peak memory as the system sees it, which counts every library's allocations alike. It needs Linux."""

from pathlib import Path

from bench import libraries
from bench.case import Call

RESET_PEAK = "5"


def peak_bytes(work: Call) -> int | None:
    """How far the process's resident memory rises while `work` runs, or None if the system does not tell."""
    libraries.release_memory()
    try:
        Path("/proc/self/clear_refs").write_text(RESET_PEAK, encoding="ascii")
    except OSError:
        return None
    before = _status_bytes("VmRSS")
    work()
    return max(0, _status_bytes("VmHWM") - before)


def _status_bytes(field: str) -> int:
    status = Path("/proc/self/status").read_text(encoding="utf-8")
    return int(status.split(f"\n{field}:")[1].split()[0]) * 1024
