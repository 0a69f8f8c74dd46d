"""Caps on the memory and the processor time of a child process."""

import mmap
import resource
import signal
from pathlib import Path

HEADROOM_BYTES = 2**28
# A refusal takes microseconds, and working through a size would take from minutes to years.
PROCESSOR_SECONDS = 20


def cap_memory():
    cap = int(Path("/proc/self/statm").read_text().split()[0]) * mmap.PAGESIZE + HEADROOM_BYTES
    resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
    # Nothing handles SIGPROF, so it ends the process, even inside an op.
    signal.setitimer(signal.ITIMER_PROF, PROCESSOR_SECONDS)
