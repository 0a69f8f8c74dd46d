"""The command line of the sweep: picks the points, and hands them to a process for each instruction set."""

import argparse
import multiprocessing
import os
from collections.abc import Iterable
from concurrent.futures import ProcessPoolExecutor

from tqdm import tqdm

import rowkit as rk
from bench.options import deliver, parse
from bench.sweep import measure, plot, points, report
from bench.sweep.measure import Sweep
from bench.sweep.points import CROWDING, OPS, SERIES, Point

ROUNDS = 13
# PyTorch's bags use FBGEMM's kernels, which have a setting of their own.
ISA_SETTINGS = {
    "avx512": {"ATEN_CPU_CAPABILITY": "avx512"},
    "avx2": {"ATEN_CPU_CAPABILITY": "avx2", "FBGEMM_ENABLE_INSTRUCTIONS": "AVX2"},
}


def main() -> None:
    description = "Times rowkit against PyTorch over many shapes and settings. The names are ops, and series of points."
    parser = argparse.ArgumentParser("python -m bench", description=description)
    parser.add_argument("--sweep", action="store_true", required=True)
    options = parse(parser, [*OPS, *SERIES], f"default: {ROUNDS}")
    rounds = options.rounds or ROUNDS
    best = rk.info()["isa"]
    isas = [best, "avx2"] if best == "avx512" else [best]
    ops, names = ([name for name in known if name in options.names] or known for known in (OPS, SERIES))
    sweep = Sweep(isas, {(name, op): points.series(name, op, isas) for name in names for op in ops})
    _run(sweep, rounds)
    deliver(report.build(sweep, rounds, verbose=options.verbose), options, "sweep")
    if options.plots and sweep.results:
        plot.draw(sweep, options.plots / "sweep.svg")


def _run(sweep: Sweep, rounds: int) -> None:
    crowded = [point for (name, _), each in sweep.series.items() if name == CROWDING for point in each]
    groups = _by_table(point for (name, _), each in sweep.series.items() if name != CROWDING for point in each)
    with tqdm(total=sum(map(len, groups)) + len(crowded), desc="sweep", unit="point") as progress:
        for isa in sweep.isas:
            # The libraries read these as they load, so they reach only the new process.
            os.environ.update({"ROWKIT_ISA": isa, **ISA_SETTINGS.get(isa, {})})
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as child:
                for group in (group for group in groups if group[0].isa == isa):
                    sweep.results |= child.submit(measure.each_point, measure.against_torch, group, rounds).result()
                    progress.update(len(group))
                for (name, op), each in sweep.series.items():
                    if name == "ids" and each[0].isa == isa:
                        sweep.growth[op] = child.submit(measure.growth, each[-2], each[-1], rounds).result()
                if crowded and crowded[0].isa == isa:
                    sweep.crowding = child.submit(measure.each_point, measure.crowding, crowded, rounds).result()
                    progress.update(len(crowded))


def _by_table(wanted: Iterable[Point]) -> list[list[Point]]:
    groups: dict[tuple[str, int, str, str], list[Point]] = {}
    for point in dict.fromkeys(wanted):
        groups.setdefault((point.isa, point.table_bytes, point.dtype, point.memory), []).append(point)
    return list(groups.values())
