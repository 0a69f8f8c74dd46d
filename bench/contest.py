"""Measures one workload: checks every spelling, probes the peers, and times the fastest against rowkit."""

import gc
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import rowkit as rk
from bench import allocator, timing
from bench.case import Call, Case, Spelling, checked_calls, require_right
from bench.floor import Traffic
from bench.timing import Time
from bench.workloads import Workload

# A probe is noisy, so anything this close to the best might still win.
FINALIST_SLOWDOWN = 1.6
MAX_FINALISTS = 3


@dataclass(frozen=True)
class PeerTime:
    """A peer spelling's times. Only the fastest probes go on to the rounds and get a median."""

    library: str
    name: str
    probe_seconds: float
    median: Time | None

    @property
    def seconds(self) -> float:
        return self.median.seconds if self.median else self.probe_seconds


@dataclass(frozen=True)
class Outcome:
    """`peers` is ranked: those with a median come first, fastest first. `wrong` names those that failed the check."""

    workload: Workload
    rowkit: Time
    control: Time
    peers: list[PeerTime]
    wrong: list[str]
    traffic: Traffic | None

    def rivals(self) -> list[PeerTime]:
        """The fastest spelling of each group of libraries that the workload compares rowkit with."""
        return [next(peer for peer in self.peers if peer.library in group) for group in self.workload.rivals]


@dataclass(frozen=True, eq=False)
class _Probe:
    spelling: Spelling
    calls: Iterator[Call]
    seconds: float


def measure(workload: Workload, rounds: int) -> Outcome:
    release_memory()
    case = workload.build()
    ours = require_right(case, case.rowkit)
    probes, wrong = _probe_peers(case)
    finalists = [probe for group in workload.rivals for probe in _finalists(probes, group)]
    rowkit, control, *medians = timing.median_times([ours, ours, *(probe.calls for probe in finalists)], rounds)
    final = dict(zip(finalists, medians, strict=True))
    peers = [PeerTime(probe.spelling.library, probe.spelling.name, probe.seconds, final.get(probe)) for probe in probes]
    peers.sort(key=lambda peer: (peer.median is None, peer.seconds))
    return Outcome(workload, rowkit, control, peers, wrong, case.traffic)


def measure_everyday(workload: Workload, libraries: Sequence[str], rounds: int) -> dict[str, float]:
    """Seconds a call for rowkit and for the everyday spelling of each of `libraries`."""
    release_memory()
    case = workload.build()
    spellings = [case.rowkit, *(next(peer for peer in case.peers if peer.library == name) for name in libraries)]
    medians = timing.median_times([require_right(case, spelling) for spelling in spellings], rounds)
    return {spelling.library: median.seconds for spelling, median in zip(spellings, medians, strict=True)}


def release_memory() -> None:
    gc.collect()
    rk.empty_cache()
    allocator.release_free_memory()


def _probe_peers(case: Case) -> tuple[list[_Probe], list[str]]:
    probes: list[_Probe] = []
    wrong: list[str] = []
    for spelling in case.peers:
        calls = checked_calls(case, spelling)
        if calls is None:
            wrong.append(f"{spelling.library} {spelling.name}")
        else:
            probes.append(_Probe(spelling, calls, timing.probe(calls)))
    return probes, wrong


def _finalists(probes: Sequence[_Probe], libraries: Sequence[str]) -> list[_Probe]:
    ranked = sorted((probe for probe in probes if probe.spelling.library in libraries), key=lambda probe: probe.seconds)
    return [probe for probe in ranked[:MAX_FINALISTS] if probe.seconds <= FINALIST_SLOWDOWN * ranked[0].seconds]
