"""Measures one workload: checks every spelling, probes the peers, and times the fastest against rowkit."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import rowkit as rk
from bench import allocator, timing
from bench.case import WrongResultError, require_right
from bench.entrants import Entrant, Field, Filter
from bench.floor import Traffic
from bench.outside import ENVIRONMENTS
from bench.outside.client import PeerError, Worker
from bench.timing import Time
from bench.workloads import Workload

# A probe is noisy, so anything this close to the best might still win.
FINALIST_SLOWDOWN = 1.6
MAX_FINALISTS = 3


@dataclass(frozen=True)
class PeerTime:
    """A peer spelling's times. Only the finalists go on to the rounds and get a median."""

    library: str
    name: str
    probe_seconds: float
    median: Time | None

    @property
    def seconds(self) -> float:
        return self.median.seconds if self.median else self.probe_seconds


@dataclass(frozen=True)
class Outcome:
    """`peers` is ranked: those with a median come first, fastest first. `left_out` says which failed, and how."""

    workload: Workload
    rowkit: Time
    control: Time
    peers: list[PeerTime]
    left_out: list[str]
    traffic: Traffic | None

    def fastest(self, libraries: Sequence[str]) -> PeerTime | None:
        return next((peer for peer in self.peers if peer.library in libraries), None)

    def rivals(self) -> list[PeerTime]:
        """The fastest spelling of each group of libraries that rowkit is compared with. The first is the headline."""
        return [rival for group in self.workload.rivals if (rival := self.fastest(group))]

    def named(self) -> PeerTime | None:
        """The fastest of the spellings that the target was set against, if any ran."""
        return next((peer for peer in self.peers if self.workload.target.names(peer.library, peer.name)), None)

    def ratio(self, peer: PeerTime) -> float:
        return peer.seconds / self.rowkit.seconds


def measure(workload: Workload, rounds: int, workers: Mapping[str, Worker], is_wanted: Filter) -> Outcome:
    release_memory()
    case = workload.build()
    ours = partial(timing.time_block, require_right(case, case.rowkit))
    field = Field(case, workers, is_wanted)
    while True:
        finalists = _finalists(workload, field.entrants)
        try:
            rowkit, control, *medians = timing.median_times([ours, ours, *(f.time_block for f in finalists)], rounds)
            break
        except PeerError as error:
            field.withdraw(error)
    for worker in workers.values():
        worker.unload()
    final = dict(zip(finalists, medians, strict=True))
    peers = [PeerTime(one.library, one.name, one.probe_seconds, final.get(one)) for one in field.entrants]
    peers.sort(key=lambda peer: (peer.median is None, peer.seconds))
    return Outcome(workload, rowkit, control, peers, field.left_out, case.traffic)


def measure_everyday(workload: Workload, libraries: Sequence[str], rounds: int) -> dict[str, float]:
    """Seconds a call for rowkit and for the everyday spelling of each of `libraries` that runs in this process.

    A peer whose everyday spelling gives a wrong result is left out.
    """
    release_memory()
    case = workload.build()
    everyday = {peer.library: peer for peer in reversed(case.peers)}
    calls = {case.rowkit.library: require_right(case, case.rowkit)}
    for library in libraries:
        if library in everyday:
            with suppress(WrongResultError):
                calls[library] = require_right(case, everyday[library])
    medians = timing.median_times([partial(timing.time_block, one) for one in calls.values()], rounds)
    return {library: median.seconds for library, median in zip(calls, medians, strict=True)}


def release_memory() -> None:
    allocator.release_free_memory()
    rk.empty_cache()


def _finalists(workload: Workload, ranked: Sequence[Entrant]) -> list[Entrant]:
    """Those that might be the fastest of a group, the one that the target names, and each outside peer's best."""
    chosen = []
    for libraries in workload.rivals:
        group = [one for one in ranked if one.library in libraries][:MAX_FINALISTS]
        chosen += [one for one in group if one.probe_seconds <= FINALIST_SLOWDOWN * group[0].probe_seconds]
    chosen += [one for one in ranked if workload.target.names(one.library, one.name)][:1]
    for library in ENVIRONMENTS:
        chosen += [one for one in ranked if one.library == library][:1]
    return list(dict.fromkeys(chosen))
