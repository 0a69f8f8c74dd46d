"""The report, as Markdown that also reads well in a terminal."""

import platform
from collections.abc import Sequence

import torch

import rowkit as rk
from bench.gpu.contest import Outcome
from bench.gpu.libraries import cupy
from bench.gpu.workloads import Target
from bench.markdown import Row, duration, table

LEGEND = """\
- ratio: the peer's time over rowkit's. control: rowkit's time over its own, which shows the noise.
- floor: the bytes that must move, over the bandwidth above. A row counts once, however many ids name it.
- bandwidth: the floor over rowkit's time.
- Plain PyTorch and CuPy add with atomics, in no fixed order. In the `equal` workloads all ids are the same."""


def describe(device: str, bandwidth: float, rounds: int) -> list[str]:
    card = torch.cuda.get_device_properties(device)
    peers = f"torch {torch.__version__}" + (f", cupy {cupy().__version__}" if cupy() else "")
    return [
        f"Card: {card.name}, {card.total_memory / 2**30:.0f} GiB, compute capability {card.major}.{card.minor}",
        f"rowkit {rk.info()['version']} against {peers}, on Python {platform.python_version()}",
        f"Copy bandwidth: {bandwidth / 1e9:,.0f} GB/s, read plus written",
        f"Rounds: {rounds}, or fewer for a slow spelling; a time is their median",
    ]


def render(
    setting: Sequence[str], outcomes: Sequence[Outcome], failures: Sequence[str], bandwidth: float, *, verbose: bool
) -> str:
    ratios = [_ratio_row(outcome, target, bandwidth) for outcome in outcomes for target in outcome.workload.targets]
    spellings = [row for outcome in outcomes for row in _spelling_rows(outcome)] if verbose else []
    notes = [f"- Left out of {outcome.workload.name}: {line}" for outcome in outcomes for line in outcome.left_out]
    sections = [
        "\n".join(f"- {line}" for line in setting),
        *(table(rows) for rows in (ratios, spellings) if rows),
        "\n".join([LEGEND, *notes, *(f"- Not measured: {line}" for line in failures)]),
    ]
    return "\n\n".join(sections) + "\n"


def _ratio_row(outcome: Outcome, target: Target, bandwidth: float) -> Row:
    row = dict.fromkeys(
        ["workload", "rowkit", "best peer", "peer's time", "ratio", "control", "floor", "bandwidth"], "-"
    )
    row["workload"], row["rowkit"] = outcome.workload.name, duration(outcome.rowkit)
    row["control"] = f"{outcome.control / outcome.rowkit:.2f}"
    if rival := next((peer for peer in outcome.peers if peer.library in target.libraries), None):
        row["best peer"], row["peer's time"] = f"{rival.library} {rival.name}", duration(rival.seconds)
        row["ratio"] = _judge(rival.seconds / outcome.rowkit, target.ratio, ".2f")
    if traffic := outcome.traffic:
        floor = (traffic.read + traffic.written + 2 * traffic.updated) / bandwidth
        row["floor"] = duration(floor)
        row["bandwidth"] = _judge(floor / outcome.rowkit, outcome.workload.bandwidth, ".0%")
    return row


def _judge(value: float, target: float | None, spec: str) -> str:
    verdict = "" if target is None else f" ({target:{spec}} {'met' if value >= target else 'missed'})"
    return f"{value:{spec}}{verdict}"


def _spelling_rows(outcome: Outcome) -> list[Row]:
    return [
        {"workload": outcome.workload.name, "peer": peer.library, "spelling": peer.name, "time": duration(peer.seconds)}
        for peer in outcome.peers
    ]
