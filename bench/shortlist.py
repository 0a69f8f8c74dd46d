"""Remembers each workload's finalists, so that a quick run need not check and probe the spellings that lose."""

import json
from pathlib import Path

from bench.contest import FINALIST_SLOWDOWN, MAX_FINALISTS, Outcome
from bench.entrants import Filter
from bench.libraries import QUICK_PEERS
from bench.workloads import Workload

FOLDER = Path(__file__).resolve().parents[1] / "build" / "bench-finalists"


def quick_filter(workload: Workload) -> Filter:
    """Passes the remembered finalists or, before there are any, every spelling of the quick peers."""
    try:
        names = json.loads(_path(workload).read_text(encoding="utf-8"))
    except (OSError, ValueError):
        return lambda library, _: library in QUICK_PEERS
    return lambda library, name: [library, name] in names


def remember(outcome: Outcome, *, replace: bool) -> None:
    path = _path(outcome.workload)
    if path.exists() and not replace:
        return
    peers = [peer for peer in outcome.peers if peer.library in QUICK_PEERS]
    chosen = [peer for peer in peers if peer is outcome.named()]
    for libraries in outcome.workload.rivals:
        group = sorted((peer for peer in peers if peer.library in libraries), key=lambda peer: peer.seconds)
        chosen += [peer for peer in group[:MAX_FINALISTS] if peer.seconds <= FINALIST_SLOWDOWN * group[0].seconds]
    FOLDER.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(sorted({(peer.library, peer.name) for peer in chosen})), encoding="utf-8")


def _path(workload: Workload) -> Path:
    return FOLDER / f"{workload.name}.json"
