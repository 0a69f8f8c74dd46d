"""Measures one case: checks every spelling, probes the peers, and times the finalists in turns with the subject."""

import math
import random
import statistics
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial

from bench.case import (
    Call,
    Case,
    Request,
    Spelling,
    Target,
    Traffic,
    WrongResultError,
    first_line,
    require_right,
    start,
)
from bench.clock import Clock, Time
from bench.outside.client import PeerError, Worker

# A probe is noisy, so a spelling that is this much slower than the best might still win.
FINALIST_SLOWDOWN = 1.6

# Times one block of a spelling's calls, in this process or another.
Block = Callable[[], Time]


@dataclass(frozen=True)
class Rules:
    """How a contest is run."""

    clock: Clock
    rounds: int
    max_finalists: int = 3
    # The control is the subject timed a second time, which shows the noise.
    has_control: bool = True
    # A spelling sits out the remaining rounds once one call from each of its rounds adds up to this.
    max_seconds: float = math.inf
    # Says, from a spelling's library and name, whether to try it.
    admits: Callable[[str, str], bool] = lambda library, name: True
    # The processes of the peers that cannot share this one, by library.
    workers: Mapping[str, Worker] = field(default_factory=dict)
    # Gives the peak memory of a piece of work. Without it, only times are measured.
    peak_bytes: Callable[[Call], int | None] | None = None


@dataclass(frozen=True)
class Peer:
    """A spelling whose result was right. A finalist's time is the median of the rounds, and another's is its probe."""

    library: str
    name: str
    time: Time
    is_finalist: bool = False
    peak_bytes: int | None = None

    def __str__(self) -> str:
        return f"{self.library} {self.name}"


@dataclass(frozen=True)
class Outcome:
    """`peers` has the finalists first, from the fastest. `left_out` says which spellings failed, and how."""

    subject: Time
    control: Time | None
    peers: list[Peer]
    left_out: list[str]
    traffic: Traffic | None
    peak_bytes: int | None = None

    def ratio(self, peer: Peer | None = None) -> float:
        """A peer's time over the subject's. The default is the fastest peer."""
        return (peer or self.peers[0]).time.seconds / self.subject.seconds


def measure(case: Case, rules: Rules, targets: Sequence[Target] = ()) -> Outcome:
    """Raises WrongResultError if the subject's result is wrong. A peer that is wrong or fails is left out."""
    subject = partial(rules.clock.time_block, require_right(case, case.subject))
    own_blocks: list[Block] = [subject, subject] if rules.has_control else [subject]
    entries = _Entries(case, rules)
    while True:
        finalists = entries.finalists(targets)
        try:
            blocks = [*own_blocks, *(entries.blocks[peer] for peer in finalists)]
            medians = median_times(blocks, rules.rounds, rules.max_seconds)
            break
        except PeerError as error:
            entries.withdraw(error)
    for worker in rules.workers.values():
        worker.unload()

    timed = zip(finalists, medians[len(own_blocks) :], strict=True)
    peers = [
        Peer(peer.library, peer.name, median, is_finalist=True, peak_bytes=entries.peak_bytes(peer))
        for peer, median in timed
    ]
    peers += [peer for peer in entries.blocks if peer not in finalists]
    peers.sort(key=lambda peer: (not peer.is_finalist, peer.time))
    control = medians[1] if rules.has_control else None
    return Outcome(medians[0], control, peers, entries.left_out, case.traffic, _peak_bytes(case, case.subject, rules))


def _peak_bytes(case: Case, spelling: Spelling, rules: Rules) -> int | None:
    """The peak of setting a spelling up afresh and making its first calls. By now, it has loaded all its code."""
    return rules.peak_bytes(partial(start, spelling, case.batches)) if rules.peak_bytes else None


def median_times(blocks: Sequence[Block], rounds: int, max_seconds: float = math.inf) -> list[Time]:
    """Each block's median time. A round runs every block once, in a new order, since the machine's speed drifts."""
    samples: list[list[Time]] = [[] for _ in blocks]
    for _ in range(rounds):
        for place in random.sample(range(len(blocks)), len(blocks)):
            if sum(sample.seconds for sample in samples[place]) < max_seconds:
                samples[place].append(blocks[place]())
    return [Time(*map(statistics.median, zip(*times, strict=True))) for times in samples]


def fastest_for(target: Target, ranked: Sequence[Peer]) -> Peer | None:
    return next((peer for peer in ranked if target.counts(peer.library, peer.name)), None)


class _Entries:
    """Checks and probes a case's peers, here or in a worker. `blocks` has the block of each one that passed."""

    def __init__(self, case: Case, rules: Rules) -> None:
        self._rules = rules
        self.blocks: dict[Peer, Block] = {}
        self.left_out: list[str] = []
        self._origins: dict[Peer, tuple[Case, Spelling]] = {}
        self._baselines = [self._enter(baseline, baseline.subject) for baseline in case.baselines]
        for spelling in case.peers:
            if rules.admits(spelling.library, spelling.name):
                with self._noting_failure(f"{spelling.library} {spelling.name}"):
                    self._enter(case, spelling)
        for request in case.requests:
            if request.library in rules.workers:
                with self._noting_failure(request.library):
                    self._enter_outside(case, request, rules.workers[request.library])

    def finalists(self, targets: Sequence[Target]) -> list[Peer]:
        """The peers that might be the fastest, the fastest one that counts for each target, and the baselines."""
        ranked = sorted(self.blocks, key=lambda peer: peer.time)
        best = ranked[: self._rules.max_finalists]
        chosen = [peer for peer in best if peer.time.seconds <= FINALIST_SLOWDOWN * best[0].time.seconds]
        chosen += [peer for target in targets if (peer := fastest_for(target, ranked))]
        return list(dict.fromkeys(chosen + self._baselines))

    def peak_bytes(self, peer: Peer) -> int | None:
        """None for a peer that runs in a worker."""
        return _peak_bytes(*self._origins[peer], self._rules) if peer in self._origins else None

    def withdraw(self, error: PeerError) -> None:
        """Drops an outside peer that failed after its check."""
        self.blocks = {peer: block for peer, block in self.blocks.items() if peer.library != error.library}
        self.left_out.append(f"{error.library}: {error}")

    def _enter(self, case: Case, spelling: Spelling) -> Peer:
        calls = require_right(case, spelling)
        peer = Peer(spelling.library, spelling.name, self._rules.clock.probe(calls))
        self.blocks[peer] = partial(self._rules.clock.time_block, calls)
        self._origins[peer] = case, spelling
        return peer

    def _enter_outside(self, case: Case, request: Request, worker: Worker) -> None:
        worker.start()
        case.reset()
        blocks: dict[Peer, Block] = {}
        for name in worker.call("load", request, case.batches):
            with self._noting_failure(f"{request.library} {name}"):
                if not case.is_right(worker.call("start", name)):
                    raise WrongResultError
                peer = Peer(request.library, name, worker.call("probe", name))
                blocks[peer] = partial(worker.call, "time_block", name)
        # If the worker has crashed, its earlier spellings are gone too.
        if worker.is_running:
            self.blocks |= blocks

    @contextmanager
    def _noting_failure(self, name: str) -> Iterator[None]:
        try:
            yield
        except WrongResultError:
            self.left_out.append(f"{name}: its result is wrong")
        except PeerError as error:
            self.left_out.append(f"{name}: {error}")
        except Exception as error:
            self.left_out.append(f"{name}: {first_line(error)}")
