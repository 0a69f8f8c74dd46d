"""The table of whole programs: time and peak memory beside each peer that a target names, and beside the fastest."""

from collections.abc import Sequence
from dataclasses import dataclass

from bench import contest, suite
from bench.case import Target
from bench.contest import Outcome, Peer
from bench.report import Report, Row, duration, size, verdict
from bench.suite import Results


@dataclass(frozen=True)
class Comparison:
    program: str
    outcome: Outcome
    peer: Peer
    target: Target | None


def comparisons(results: Results) -> list[Comparison]:
    listed = []
    for program, outcome in results.outcomes:
        named = [(peer, target) for target in program.targets if (peer := contest.fastest_for(target, outcome.peers))]
        listed += [Comparison(program.name, outcome, peer, target) for peer, target in named]
        if outcome.peers and all(peer != outcome.peers[0] for peer, _ in named):
            listed.append(Comparison(program.name, outcome, outcome.peers[0], None))
    return listed


def report(results: Results, setting: Sequence[str], *, verbose: bool) -> Report:
    tables = {"Whole programs": [_row(comparison) for comparison in comparisons(results)]}
    if verbose:
        tables |= suite.every_spelling(results)
    return Report(setting, tables, suite.notes(results))


def _row(comparison: Comparison) -> Row:
    outcome, peer = comparison.outcome, comparison.peer
    ours = outcome.subject
    return {
        "program": comparison.program,
        "peer": str(peer),
        "rowkit": duration(ours.seconds),
        "its time": duration(peer.time.seconds),
        "ratio": f"{outcome.ratio(peer):.2f}",
        "rowkit's memory": size(outcome.peak_bytes),
        "its memory": size(peer.peak_bytes),
        "target": _judge(outcome, peer, comparison.target) if comparison.target else "-",
        "control": f"{outcome.control.seconds / ours.seconds:.2f}" if outcome.control else "-",
        "cores": f"{ours.cores:.1f} / {peer.time.cores:.1f}",
    }


def _judge(outcome: Outcome, peer: Peer, target: Target) -> str:
    judged = f"{target.ratio:.1f} {verdict(outcome.ratio(peer) >= target.ratio)}"
    if target.memory_share is None or outcome.peak_bytes is None or peer.peak_bytes is None:
        return judged
    is_small_enough = outcome.peak_bytes <= target.memory_share * peer.peak_bytes
    return f"{judged}; {target.memory_share:.0%} of its memory {verdict(is_small_enough)}"
