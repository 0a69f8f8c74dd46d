"""The report, as Markdown that also reads well in a terminal."""

from collections.abc import Mapping, Sequence

from bench import machine
from bench.contest import Outcome, PeerTime
from bench.floor import Bandwidth
from bench.libraries import PEERS, ROWKIT
from bench.markdown import Row, duration, table

# Seconds a call with default settings, by workload and then by library.
Defaults = Mapping[str, Mapping[str, float]]

LEGEND = """\
- ratio: the tuned peer's time over rowkit's. control: rowkit's time over its own, which shows the noise.
- defaults: the peer's everyday spelling, in a process with the default allocator.
- floor: the bytes that must move, over the bandwidth above. Data that stays in the cache can beat it.
- cores: how many rowkit and the peer kept busy. If both fall short of the threads, other work disturbed the run.
- `~` marks a short probe, of a spelling that was too slow to be timed in every round."""


def render(outcomes: Sequence[Outcome], defaults: Defaults, bandwidth: Bandwidth, rounds: int, *, verbose: bool) -> str:
    setting = [*machine.describe(), _describe_bandwidth(bandwidth), f"Rounds: {rounds}; a time is their median"]
    ratios = [_ratio_row(outcome, rival, defaults, bandwidth) for outcome in outcomes for rival in outcome.rivals()]
    wrong = [f"{outcome.workload.name}: {name}" for outcome in outcomes for name in outcome.wrong]
    sections = [
        "\n".join(f"- {line}" for line in setting),
        table(ratios),
        table([_library_row(outcome, defaults) for outcome in outcomes]),
    ]
    if verbose:
        sections.append(table([row for outcome in outcomes for row in _spelling_rows(outcome)]))
    sections.append("\n".join([LEGEND, *(f"- Left out for a wrong result in {line}." for line in wrong)]))
    return "\n\n".join(sections) + "\n"


def _describe_bandwidth(bandwidth: Bandwidth) -> str:
    return (
        f"Bandwidth in GB/s: {bandwidth.read / 1e9:.1f} read, {bandwidth.write / 1e9:.1f} written, "
        f"{bandwidth.copy / 1e9:.1f} copied, {bandwidth.update / 1e9:.1f} updated in place"
    )


def _ratio_row(outcome: Outcome, rival: PeerTime, defaults: Defaults, bandwidth: Bandwidth) -> Row:
    workload = outcome.workload
    ratio = rival.seconds / outcome.rowkit.seconds
    return {
        "workload": workload.name,
        "rowkit": duration(outcome.rowkit.seconds),
        "best peer": f"{rival.library} {rival.name}",
        "tuned": duration(rival.seconds),
        **({"defaults": duration(defaults[workload.name][rival.library])} if defaults else {}),
        "ratio": f"{ratio:.2f}",
        "required": f"{workload.required:.1f} {'met' if ratio >= workload.required else 'missed'}",
        "control": f"{outcome.control.seconds / outcome.rowkit.seconds:.2f}",
        "floor": duration(bandwidth.floor(outcome.traffic)) if outcome.traffic else "-",
        "cores": " / ".join(f"{median.cores:.1f}" for median in (outcome.rowkit, rival.median) if median),
    }


def _library_row(outcome: Outcome, defaults: Defaults) -> Row:
    row = {"workload": outcome.workload.name, ROWKIT: duration(outcome.rowkit.seconds)}
    if defaults:
        row[f"{ROWKIT}, defaults"] = duration(defaults[outcome.workload.name][ROWKIT])
    for library in PEERS:
        ranked = [peer for peer in outcome.peers if peer.library == library]
        row[library] = _peer_duration(ranked[0]) if ranked else "-"
    return row


def _spelling_rows(outcome: Outcome) -> list[Row]:
    return [
        {"workload": outcome.workload.name, "peer": peer.library, "spelling": peer.name, "tuned": _peer_duration(peer)}
        for peer in outcome.peers
    ]


def _peer_duration(peer: PeerTime) -> str:
    return ("" if peer.median else "~") + duration(peer.seconds)
