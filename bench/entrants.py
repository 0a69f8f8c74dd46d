"""Checks and probes a case's peer spellings, here or in a worker, so that the contest can treat them alike."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

from bench import timing
from bench.case import Case, Request, Spelling, WrongResultError, first_line, require_right
from bench.outside.client import PeerError, Worker
from bench.timing import Block

# Says whether to try a spelling, from its library and its name.
Filter = Callable[[str, str], bool]


@dataclass(frozen=True, eq=False)
class Entrant:
    """A spelling whose result was right."""

    library: str
    name: str
    probe_seconds: float
    time_block: Block


class Field:
    """`entrants` is ranked by probe. `left_out` says which spellings failed, and how."""

    def __init__(self, case: Case, workers: Mapping[str, Worker], is_wanted: Filter) -> None:
        self.entrants: list[Entrant] = []
        self.left_out: list[str] = []
        for spelling in case.peers:
            if is_wanted(spelling.library, spelling.name):
                with self._noting_failure(f"{spelling.library} {spelling.name}"):
                    self._enter(case, spelling)
        for request in case.requests:
            if request.library in workers:
                with self._noting_failure(request.library):
                    self._enter_outside(case, request, workers[request.library])
        self.entrants.sort(key=lambda entrant: entrant.probe_seconds)

    def withdraw(self, error: PeerError) -> None:
        """Drops an outside peer that failed after its check."""
        self.entrants = [entrant for entrant in self.entrants if entrant.library != error.library]
        self.left_out.append(f"{error.library}: {error}")

    def _enter(self, case: Case, spelling: Spelling) -> None:
        calls = require_right(case, spelling)
        timing.wait_until_quiet()
        block = partial(timing.time_block, calls)
        self.entrants.append(Entrant(spelling.library, spelling.name, timing.probe(calls), block))

    def _enter_outside(self, case: Case, request: Request, worker: Worker) -> None:
        worker.start()
        case.reset()
        entrants = []
        for name in worker.call("load", request, case.batches):
            with self._noting_failure(f"{request.library} {name}"):
                if not case.is_right(worker.call("start", name)):
                    raise WrongResultError
                block = partial(worker.call, "time_block", name)
                entrants.append(Entrant(request.library, name, worker.call("probe", name), block))
        # A crash takes the earlier spellings with it.
        if worker.is_running:
            self.entrants += entrants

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
