"""Timing with CUDA events. Every library here works on the legacy default stream, so the events bracket its work."""

import gc
import itertools
import math
import random
import statistics
from collections.abc import Iterator, Sequence
from functools import partial

import torch

from bench.case import Call
from bench.data import MEGA

BLOCK_SECONDS = 0.02
# A contender gets no more rounds than fit in this time, so that a slow one cannot hold up the run.
CONTENDER_SECONDS = 0.5
COPY_BYTES = 1024 * MEGA


def time_calls(calls: Iterator[Call], count: int) -> float:
    """The mean seconds of the next `count` calls, including any time for which the card waits for the host."""
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    torch.cuda.synchronize()
    gc.disable()
    try:
        start.record()
        for call in itertools.islice(calls, count):
            call()
        end.record()
    finally:
        gc.enable()
    end.synchronize()
    return float(start.elapsed_time(end)) / 1e3 / count


def median_seconds(contenders: Sequence[Iterator[Call]], rounds: int) -> list[float]:
    """Each contender's median. A round times one block of each, in a new order."""
    # The first call may have to refill its library's cache of memory.
    estimates = [min(time_calls(calls, 1) for _ in range(2)) for calls in contenders]
    samples: list[list[float]] = [[] for _ in contenders]
    for done in range(rounds):
        for place in random.sample(range(len(contenders)), len(contenders)):
            if done * estimates[place] < CONTENDER_SECONDS:
                samples[place].append(time_calls(contenders[place], math.ceil(BLOCK_SECONDS / estimates[place])))
    return [statistics.median(blocks) for blocks in samples]


def copy_bandwidth(device: str, rounds: int) -> float:
    """Bytes read plus bytes written in a second, by a copy within the card."""
    source = torch.rand(COPY_BYTES // 4, device=device)
    (seconds,) = median_seconds([itertools.repeat(partial(torch.empty_like(source).copy_, source))], rounds)
    return 2 * COPY_BYTES / seconds
