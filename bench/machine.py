"""Describes the hardware and software that a run was measured on."""

import os
import platform
from collections.abc import Sequence
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path

import rowkit as rk


def describe(packages: Sequence[str]) -> list[str]:
    return [*describe_host(), f"Peers: {describe_peers(packages)}"]


def describe_peers(packages: Sequence[str]) -> str:
    versions = ", ".join(f"{package} {metadata.version(package)}" for package in packages if find_spec(package))
    return f"{versions}, on Python {platform.python_version()}"


def describe_host() -> list[str]:
    info = rk.info()
    memory_bytes = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    return [
        f"Hardware: {_processor()}, {os.cpu_count()} logical CPUs, {memory_bytes / 2**30:.0f} GiB",
        f"System: {platform.system()} {platform.machine()}, huge pages {_huge_pages()}",
        f"rowkit {info['version']}: instruction set {info['isa']}, threads {info['threads']}",
    ]


def _processor() -> str:
    for line in _read("/proc/cpuinfo").splitlines():
        if line.startswith("model name"):
            return line.partition(":")[2].strip()
    return platform.processor() or platform.machine()


def _huge_pages() -> str:
    modes = _read("/sys/kernel/mm/transparent_hugepage/enabled")
    return modes.partition("[")[2].partition("]")[0] or "unavailable"


def _read(path: str) -> str:
    return Path(path).read_text(encoding="utf-8") if Path(path).exists() else ""
