"""The report, as Markdown that also reads well in a terminal."""

from collections.abc import Mapping, Sequence

from bench import machine
from bench.contest import Outcome, PeerTime
from bench.floor import Bandwidth
from bench.libraries import PEERS, ROWKIT
from bench.markdown import Row, duration, table
from bench.outside import ENVIRONMENTS

# Seconds a call with default settings, by workload and then by library.
Defaults = Mapping[str, Mapping[str, float]]

PACKAGES = ("torch", "numpy", "jax", "onnxruntime")

LEGEND = """\
- ratio: the fastest tuned peer's time over rowkit's. control: rowkit's time over its own, which shows the noise.
- named ratio: the same for the spelling that the target was set against, where another was faster.
- defaults: the peer's everyday spelling, in a process with the default allocator.
- floor: the bytes that must move, over the bandwidth above. Data that stays in the cache can beat it.
- cores: how many rowkit and the peer kept busy. If both fall short of the threads, other work disturbed the run.
- `~` marks a short probe, of a spelling that was too slow to be timed in every round."""


def render(
    outcomes: Sequence[Outcome],
    defaults: Defaults,
    bandwidth: Bandwidth,
    outside_versions: Sequence[str],
    rounds: int,
    *,
    verbose: bool,
) -> str:
    setting = [
        *machine.describe(PACKAGES),
        *(f"In a process of its own: {versions}" for versions in outside_versions),
        _describe_bandwidth(bandwidth),
        f"Rounds: {rounds}; a time is their median",
    ]
    libraries = [library for library in PEERS if any(outcome.fastest([library]) for outcome in outcomes)]
    tables = {
        "Against the fastest spelling of any peer": [
            _ratio_row(outcome, rival, defaults, bandwidth) for outcome in outcomes for rival in outcome.rivals()
        ],
        "Against the spelling that the target was set against, where that is not the fastest": [
            _named_row(outcome) for outcome in outcomes if outcome.named() not in outcome.rivals()
        ],
        "Against the peers in environments of their own": [row for one in outcomes for row in _outside_rows(one)],
        "Each library's fastest": [_library_row(outcome, libraries, defaults) for outcome in outcomes],
        "Every spelling": [row for outcome in outcomes for row in _spelling_rows(outcome) if verbose],
    }
    left_out = [f"- Left out of {outcome.workload.name}: {line}" for outcome in outcomes for line in outcome.left_out]
    sections = [
        "\n".join(f"- {line}" for line in setting),
        *(f"{title}:\n\n{table(rows)}" for title, rows in tables.items() if rows),
        "\n".join([LEGEND, *left_out]),
    ]
    return "\n\n".join(sections) + "\n"


def _describe_bandwidth(bandwidth: Bandwidth) -> str:
    return (
        f"Bandwidth in GB/s: {bandwidth.read / 1e9:.1f} read, {bandwidth.write / 1e9:.1f} written, "
        f"{bandwidth.copy / 1e9:.1f} copied, {bandwidth.update / 1e9:.1f} updated in place"
    )


def _ratio_row(outcome: Outcome, rival: PeerTime, defaults: Defaults, bandwidth: Bandwidth) -> Row:
    workload = outcome.workload
    everyday = defaults.get(workload.name, {}).get(rival.library)
    return {
        "workload": workload.name,
        "rowkit": duration(outcome.rowkit.seconds),
        "best peer": f"{rival.library} {rival.name}",
        "tuned": duration(rival.seconds),
        **({"defaults": duration(everyday) if everyday else "-"} if defaults else {}),
        "ratio": f"{outcome.ratio(rival):.2f}",
        "target": _verdict(outcome, rival) if rival.library in workload.rivals[0] else "-",
        "control": f"{outcome.control.seconds / outcome.rowkit.seconds:.2f}",
        "floor": duration(bandwidth.floor(outcome.traffic)) if outcome.traffic else "-",
        "cores": " / ".join(f"{median.cores:.1f}" for median in (outcome.rowkit, rival.median) if median),
    }


def _verdict(outcome: Outcome, peer: PeerTime) -> str:
    target = outcome.workload.target.ratio
    return f"{target:.1f} {'met' if outcome.ratio(peer) >= target else 'missed'}"


def _named_row(outcome: Outcome) -> Row:
    named = outcome.named()
    return {
        "workload": outcome.workload.name,
        "rowkit": duration(outcome.rowkit.seconds),
        "named peer": f"{named.library} {named.name}" if named else f"{outcome.workload.target.library}, not run",
        "tuned": _peer_duration(named),
        "named ratio": f"{outcome.ratio(named):.2f}" if named else "-",
        "target": _verdict(outcome, named) if named else "-",
    }


def _outside_rows(outcome: Outcome) -> list[Row]:
    return [
        {
            "workload": outcome.workload.name,
            "rowkit": duration(outcome.rowkit.seconds),
            "peer": f"{peer.library} {peer.name}",
            "tuned": _peer_duration(peer),
            "its ratio": f"{outcome.ratio(peer):.2f}",
            "rowkit is": "ahead" if outcome.ratio(peer) > 1 else "behind",
        }
        for library in ENVIRONMENTS
        if (peer := outcome.fastest([library]))
    ]


def _library_row(outcome: Outcome, libraries: Sequence[str], defaults: Defaults) -> Row:
    row = {"workload": outcome.workload.name, ROWKIT: duration(outcome.rowkit.seconds)}
    if defaults:
        row[f"{ROWKIT}, defaults"] = duration(defaults[outcome.workload.name][ROWKIT])
    return row | {library: _peer_duration(outcome.fastest([library])) for library in libraries}


def _spelling_rows(outcome: Outcome) -> list[Row]:
    return [
        {"workload": outcome.workload.name, "peer": peer.library, "spelling": peer.name, "tuned": _peer_duration(peer)}
        for peer in outcome.peers
    ]


def _peer_duration(peer: PeerTime | None) -> str:
    if peer is None:
        return "-"
    return ("" if peer.median else "~") + duration(peer.seconds)
