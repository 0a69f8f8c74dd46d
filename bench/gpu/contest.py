"""Measures one workload: checks every spelling, then times them all."""

import gc
from collections.abc import Iterator
from dataclasses import dataclass

from bench.case import Call, first_line, require_right
from bench.floor import Traffic
from bench.gpu import libraries, timing
from bench.gpu.data import Source
from bench.gpu.workloads import UNIFORM, Workload


@dataclass(frozen=True, order=True)
class PeerTime:
    seconds: float
    library: str
    name: str


@dataclass(frozen=True)
class Outcome:
    """Seconds a call. `peers` is ranked, fastest first. `left_out` says which spellings failed, and how."""

    workload: Workload
    rowkit: float
    control: float
    peers: list[PeerTime]
    left_out: list[str]
    traffic: Traffic | None


def measure(workload: Workload, device: str, rounds: int) -> Outcome:
    gc.collect()
    libraries.release_memory()
    case = workload.build(Source(device))
    ours = require_right(case, case.rowkit)
    wanted = {library for target in workload.targets for library in target.libraries}
    rivals: dict[tuple[str, str], Iterator[Call]] = {}
    left_out = []
    for peer in (peer for peer in case.peers if peer.library in wanted):
        try:
            rivals[peer.library, peer.name] = require_right(case, peer)
        except Exception as error:
            left_out.append(f"{peer.library} {peer.name}: {first_line(error)}")
    if UNIFORM in wanted:
        uniform = workload.build(Source(device), pattern="uniform")
        rivals[UNIFORM, ""] = require_right(uniform, uniform.rowkit)
    rowkit, control, *others = timing.median_seconds([ours, ours, *rivals.values()], rounds)
    peers = sorted(PeerTime(seconds, *rival) for seconds, rival in zip(others, rivals, strict=True))
    return Outcome(workload, rowkit, control, peers, left_out, case.traffic)
