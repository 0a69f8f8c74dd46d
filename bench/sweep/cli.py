"""The command line of the sweep: picks the points, and hands them to a process for each instruction set."""

import argparse
import multiprocessing
import os
from collections.abc import Iterable
from concurrent.futures import ProcessPoolExecutor

from tqdm import tqdm

import rowkit as rk
from bench.options import parse, publish
from bench.sweep import measure, points, report
from bench.sweep.points import CROWDING, OPS, SERIES, Point
from bench.sweep.results import Sweep

ROUNDS = 13
# PyTorch's bags use FBGEMM's kernels, which have a setting of their own.
ISA_SETTINGS = {
    "avx512": {"ATEN_CPU_CAPABILITY": "avx512"},
    "avx2": {"ATEN_CPU_CAPABILITY": "avx2", "FBGEMM_ENABLE_INSTRUCTIONS": "AVX2"},
}


def main() -> None:
    options = _parse_arguments()
    rounds = options.rounds or ROUNDS
    best = rk.info()["isa"]
    isas = [best, "avx2"] if best == "avx512" else [best]
    ops, names = ([name for name in known if name in options.names] or known for known in (OPS, SERIES))
    sweep = Sweep(isas, {(name, op): points.series(name, op, isas) for name in names for op in ops})
    _run(sweep, rounds)
    publish(report.render(sweep, rounds, verbose=options.verbose), options)
    if options.plots and sweep.results:
        # Only this option needs matplotlib.
        from bench.sweep import plot

        plot.draw(sweep, options.plots / "sweep.svg")


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m bench",
        description="Times rowkit against tuned PyTorch over many shapes and settings, and checks for cliffs.",
        epilog=f"ops: {', '.join(OPS)}. series: {', '.join(SERIES)}.",
    )
    parser.add_argument("--sweep", action="store_true", required=True)
    parser.add_argument("names", nargs="*", help="the ops and the series to run (default: all of each)")
    options = parse(parser, f"default: {ROUNDS}")
    for name in options.names:
        if name not in (*OPS, *SERIES):
            parser.error(f"{name!r} is neither an op nor a series; --help lists them")
    return options


def _run(sweep: Sweep, rounds: int) -> None:
    crowded = [point for (name, _), each in sweep.series.items() if name == CROWDING for point in each]
    groups = _by_table(point for (name, _), each in sweep.series.items() if name != CROWDING for point in each)
    with tqdm(total=sum(map(len, groups)) + len(crowded), desc="sweep", unit="point") as progress:
        for isa in sweep.isas:
            # The libraries read these as they load, so they reach only the new process.
            os.environ.update({"ROWKIT_ISA": isa, **ISA_SETTINGS.get(isa, {})})
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as child:
                for group in (group for group in groups if group[0].isa == isa):
                    sweep.results |= child.submit(measure.measure_points, group, rounds).result()
                    progress.update(len(group))
                for (name, op), each in sweep.series.items():
                    if name == "ids" and each[0].isa == isa:
                        sweep.growth[op] = child.submit(measure.measure_growth, each[-2:], rounds).result()
                if crowded and crowded[0].isa == isa:
                    sweep.crowding = child.submit(measure.measure_crowding, crowded, rounds).result()
                    progress.update(len(crowded))


def _by_table(wanted: Iterable[Point]) -> list[list[Point]]:
    groups: dict[tuple[str, int, str, str], list[Point]] = {}
    for point in dict.fromkeys(wanted):
        groups.setdefault((point.isa, point.table_bytes, point.dtype, point.memory), []).append(point)
    return list(groups.values())
