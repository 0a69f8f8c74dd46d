"""Runs a list of workloads, on the CPU or on a GPU, and reports them."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from tqdm import tqdm

from bench import contest, libraries
from bench.case import Workload, first_line
from bench.contest import Outcome, Peer, Rules
from bench.data import Source
from bench.floor import Bandwidth
from bench.report import Report, Row, duration, verdict

EXIT_STATUS = "The exit status is 1 if a workload could not be measured, and does not depend on the targets."


@dataclass
class Results:
    """`failures` says why some workloads have no outcome."""

    outcomes: list[tuple[Workload, Outcome]] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)


def run(
    workloads: Sequence[Workload], make_source: Callable[[], Source], rules: Rules, seconds: float = math.inf
) -> Results:
    def measure(workload: Workload) -> Outcome:
        libraries.release_memory()
        return contest.measure(workload.build(make_source()), rules, workload.targets)

    return run_each(workloads, measure, seconds)


def run_each(
    workloads: Sequence[Workload], measure: Callable[[Workload], Outcome], seconds: float = math.inf
) -> Results:
    """Starts no workload after `seconds`. If one fails, the others are still measured."""
    results, deadline = Results(), time.monotonic() + seconds
    for workload in (progress := tqdm(workloads, unit="workload")):
        progress.set_postfix_str(workload.name)
        if time.monotonic() > deadline:
            results.failures.append(f"{workload.name}: out of time; see --seconds")
            continue
        try:
            results.outcomes.append((workload, measure(workload)))
        except (MemoryError, RuntimeError) as error:
            results.failures.append(f"{workload.name}: {first_line(error)}")
    return results


def report(results: Results, setting: Sequence[str], bandwidth: Bandwidth, *, verbose: bool) -> Report:
    outcomes = results.outcomes
    tables = {
        "Against the fastest peer": [_ratio_row(workload, outcome, bandwidth) for workload, outcome in outcomes],
        "The targets": [row for workload, outcome in outcomes for row in _target_rows(workload, outcome, bandwidth)],
    }
    if verbose:
        tables |= every_spelling(results)
    return Report([*setting, str(bandwidth)], tables, notes(results))


def every_spelling(results: Results) -> dict[str, list[Row]]:
    rows = [_spelling_row(workload, peer) for workload, outcome in results.outcomes for peer in outcome.peers]
    return {"Every spelling (`~` marks a short probe, of one that was too slow to be a finalist)": rows}


def notes(results: Results) -> list[str]:
    outcomes = results.outcomes
    left_out = [f"Left out of {workload.name}: {line}" for workload, outcome in outcomes for line in outcome.left_out]
    return left_out + [f"Not measured: {line}" for line in results.failures]


def _ratio_row(workload: Workload, outcome: Outcome, bandwidth: Bandwidth) -> Row:
    ours, peer = outcome.subject, next(iter(outcome.peers), None)
    return {
        "workload": workload.name,
        "rowkit": duration(ours.seconds),
        "fastest peer": str(peer or "-"),
        "its time": duration(peer.time.seconds) if peer else "-",
        "ratio": f"{outcome.ratio():.2f}" if peer else "-",
        "control": f"{outcome.control.seconds / ours.seconds:.2f}" if outcome.control else "-",
        "floor": duration(bandwidth.floor(outcome.traffic)) if outcome.traffic else "-",
        "cores": f"{ours.cores:.1f} / {peer.time.cores:.1f}" if peer and ours.cores else "-",
    }


def _target_rows(workload: Workload, outcome: Outcome, bandwidth: Bandwidth) -> Iterator[Row]:
    def row(against: object, ratio: float, wanted: float) -> Row:
        judged = f"{float(wanted)} {verdict(ratio >= wanted)}"
        return {"workload": workload.name, "against": str(against), "ratio": f"{ratio:.2f}", "target": judged}

    for target in workload.targets:
        if peer := contest.fastest_for(target, outcome.peers):
            yield row(peer, outcome.ratio(peer), target.ratio)
    if workload.bandwidth_target and outcome.traffic:
        yield row("the floor", bandwidth.floor(outcome.traffic) / outcome.subject.seconds, workload.bandwidth_target)
    if rate := workload.rate_target:
        yield row(f"{rate.per_second:,.0f} a second", rate.items / outcome.subject.seconds / rate.per_second, 1)


def _spelling_row(workload: Workload, peer: Peer) -> Row:
    mark = "" if peer.is_finalist else "~"
    return {"workload": workload.name, "spelling": str(peer), "time": mark + duration(peer.time.seconds)}
