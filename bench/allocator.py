"""The allocator settings that the peers run best with. A process reads them only as it starts."""

import ctypes
import gc
import os
import sys

TUNED = {
    "THP_MEM_ALLOC_ENABLE": "1",
    # The heap has huge pages and never shrinks, so a result lands in memory that has been touched before.
    # Only the main arena can hold a block above 64 MB, and JAX allocates from other threads.
    "GLIBC_TUNABLES": ":".join(
        [
            "glibc.malloc.hugetlb=1",
            "glibc.malloc.mmap_max=0",
            "glibc.malloc.arena_max=1",
            f"glibc.malloc.trim_threshold={1 << 40}",
        ]
    ),
}


def restart_tuned() -> None:
    """Replaces this process with one that has the tuned settings, unless it has them already."""
    if not TUNED.items() <= os.environ.items():
        os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], os.environ | TUNED)


def release_free_memory() -> None:
    """Returns the heap's free pages to the system, where the C library can."""
    gc.collect()
    libc = ctypes.CDLL(None)
    if hasattr(libc, "malloc_trim"):
        libc.malloc_trim(0)
