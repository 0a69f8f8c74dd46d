"""Clocks, which time blocks of calls. A new kind of clock only has to say how to time one piece of work."""

import gc
import itertools
import math
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from bench.case import Call

PROBE_SAMPLES = 4
PROBE_TIMEOUT_SECONDS = 0.4
# The kernel counts other threads' time at its ticks, which can be 10 ms apart.
QUIET_SECONDS = 0.012
QUIET_LOAD = 0.1
QUIET_TIMEOUT_SECONDS = 2.0


class Time(NamedTuple):
    """Seconds, with the mean number of busy cores and the bytes read from a disk, if the clock counts them."""

    seconds: float
    cores: float = 0
    disk_bytes: float = 0


@dataclass(frozen=True)
class Clock(ABC):
    """A block of calls warms up for `warm_seconds`, and is then timed for `block_seconds`."""

    warm_seconds: float = 0.05
    block_seconds: float = 0.06

    @abstractmethod
    def settle(self) -> None:
        """Returns once the work of earlier calls can no longer slow the next ones."""

    @abstractmethod
    def measure(self, work: Call) -> Time:
        """Calls `work` once, and returns how long it took."""

    def time_block(self, calls: Iterator[Call]) -> Time:
        """The mean time of a call over one block."""
        self.settle()
        return self._time_calls(calls, math.ceil(self.block_seconds / self._warm(calls)))

    def probe(self, calls: Iterator[Call]) -> Time:
        """A quick estimate of a call's time. It takes the best sample, since early calls may still grow the heap."""
        self.settle()
        estimate = self._warm(calls)
        count = math.ceil(self.block_seconds / PROBE_SAMPLES / estimate)
        samples = [self._time_calls(calls, count)]
        while len(samples) < PROBE_SAMPLES and (len(samples) + 1) * samples[-1].seconds < PROBE_TIMEOUT_SECONDS:
            samples.append(self._time_calls(calls, count))
        return min(samples)

    def _warm(self, calls: Iterator[Call]) -> float:
        """Warms up, and estimates the seconds of a call."""
        spent = seconds = self._time_calls(calls, 1).seconds
        while spent < self.warm_seconds:
            count = math.ceil((self.warm_seconds - spent) / seconds)
            seconds = self._time_calls(calls, count).seconds
            spent += count * seconds
        return seconds

    def _time_calls(self, calls: Iterator[Call], count: int) -> Time:
        """The mean time of the next `count` calls. Each result is dropped at once, so its memory can be reused."""

        def work() -> None:
            for call in itertools.islice(calls, count):
                call()

        gc.disable()
        try:
            total = self.measure(work)
        finally:
            gc.enable()
        return total._replace(seconds=total.seconds / count)


class HostClock(Clock):
    """Wall time, for work that has finished when its call returns."""

    def settle(self) -> None:
        """Waits until this process's worker threads have stopped spinning, so that no library pays for another's."""
        deadline = time.perf_counter() + QUIET_TIMEOUT_SECONDS
        while time.perf_counter() < deadline:
            before = time.process_time()
            time.sleep(QUIET_SECONDS)
            if time.process_time() - before < QUIET_LOAD * QUIET_SECONDS:
                return
        raise RuntimeError("worker threads never went idle; unset OMP_WAIT_POLICY and GOMP_SPINCOUNT")

    def measure(self, work: Call) -> Time:
        busy_before, start = time.process_time(), time.perf_counter()
        work()
        seconds = time.perf_counter() - start
        return Time(seconds, cores=(time.process_time() - busy_before) / seconds)
