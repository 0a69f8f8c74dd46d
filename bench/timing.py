"""Timing in shuffled blocks, so that no library pays for another's spinning threads."""

import gc
import itertools
import math
import random
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from bench.case import Call

PROBE_SAMPLES = 4
PROBE_TIMEOUT_SECONDS = 0.4
# The kernel counts other threads' time at its ticks, which can be 10 ms apart.
QUIET_SECONDS = 0.012
QUIET_LOAD = 0.1
QUIET_TIMEOUT_SECONDS = 2.0


@dataclass(frozen=True)
class Time:
    """Seconds a call, and the mean number of cores that the process kept busy meanwhile."""

    seconds: float
    cores: float


@dataclass(frozen=True)
class Pace:
    """How long a block warms up, and how long it is then timed."""

    warm_seconds: float
    block_seconds: float


FULL_PACE = Pace(warm_seconds=0.05, block_seconds=0.06)

# Times one block of a contender's calls, in this process or another.
Block = Callable[[], Time]


def wait_until_quiet() -> None:
    """Returns once this process's worker threads have stopped spinning."""
    deadline = time.perf_counter() + QUIET_TIMEOUT_SECONDS
    while time.perf_counter() < deadline:
        before = time.process_time()
        time.sleep(QUIET_SECONDS)
        if time.process_time() - before < QUIET_LOAD * QUIET_SECONDS:
            return
    raise RuntimeError("worker threads never went idle; unset OMP_WAIT_POLICY and GOMP_SPINCOUNT")


def time_calls(calls: Iterator[Call], count: int) -> float:
    """The mean seconds of the next `count` calls. Each result is dropped at once, so its memory can be reused."""
    gc.disable()
    start = time.perf_counter()
    for call in itertools.islice(calls, count):
        call()
    elapsed = time.perf_counter() - start
    gc.enable()
    return elapsed / count


def probe(calls: Iterator[Call], pace: Pace = FULL_PACE) -> float:
    """A quick estimate of the seconds a call. It takes the best sample, since early calls may still grow the heap."""
    deadline = time.perf_counter() + PROBE_TIMEOUT_SECONDS
    count = math.ceil(pace.block_seconds / PROBE_SAMPLES / _warm(calls, pace))
    samples = [time_calls(calls, count)]
    while len(samples) < PROBE_SAMPLES and time.perf_counter() < deadline:
        samples.append(time_calls(calls, count))
    return min(samples)


def time_block(calls: Iterator[Call], pace: Pace = FULL_PACE) -> Time:
    wait_until_quiet()
    count = math.ceil(pace.block_seconds / _warm(calls, pace))
    before = time.process_time()
    seconds = time_calls(calls, count)
    return Time(seconds, (time.process_time() - before) / (seconds * count))


def median_times(contenders: Sequence[Block], rounds: int) -> list[Time]:
    """Each contender's median. A round times one block of each, in a new order."""
    samples: list[list[Time]] = [[] for _ in contenders]
    for _ in range(rounds):
        for place in random.sample(range(len(contenders)), len(contenders)):
            samples[place].append(contenders[place]())
    return [_median(blocks) for blocks in samples]


def _median(blocks: Sequence[Time]) -> Time:
    return Time(
        statistics.median(block.seconds for block in blocks), statistics.median(block.cores for block in blocks)
    )


def _warm(calls: Iterator[Call], pace: Pace) -> float:
    """Warms up, and estimates the seconds a call."""
    deadline = time.perf_counter() + pace.warm_seconds
    seconds = time_calls(calls, 1)
    while (left := deadline - time.perf_counter()) > 0:
        seconds = time_calls(calls, math.ceil(left / seconds))
    return seconds
