"""The workloads and the whole programs on the CPU: `python -m bench`."""

import argparse
import sys

import rowkit as rk
from bench import floor, libraries, machine, plots, suite
from bench.clock import HostClock
from bench.contest import Rules
from bench.data import Source
from bench.libraries import COMPILED, CUPY, DETERMINISTIC
from bench.options import deliver, parse
from bench.outside import ENVIRONMENTS
from bench.outside.client import Worker
from bench.programs import PROGRAMS
from bench.workloads import WORKLOADS

ROUNDS, QUICK_ROUNDS = 9, 5
PACKAGES = ("torch", "numpy", "jax", "onnxruntime", "gensim")


def main() -> None:
    known = {workload.name: workload for workload in [*WORKLOADS, *PROGRAMS]}
    description = "Times rowkit against its peers on the CPU. ROWKIT_NUM_THREADS sets the threads of all of them."
    parser = argparse.ArgumentParser(
        "python -m bench", description=description, epilog=suite.EXIT_STATUS, allow_abbrev=False
    )
    parser.add_argument("--sweep", action="store_true", help="run the sweep instead; see --sweep --help")
    parser.add_argument("--quick", action="store_true", help="leave out torch.compile, FBGEMM and MindSpore")
    options = parse(parser, list(known), f"default: {ROUNDS}, or {QUICK_ROUNDS} with --quick")
    workloads = [known[name] for name in options.names or known]
    skipped = [CUPY, DETERMINISTIC, COMPILED] if options.quick else [CUPY, DETERMINISTIC]

    libraries.configure_torch()
    libraries.configure_jax()
    threads = rk.get_num_threads()
    bandwidth = floor.measure_bandwidth(threads)
    rules = Rules(
        clock=HostClock(),
        rounds=options.rounds or (QUICK_ROUNDS if options.quick else ROUNDS),
        admits=lambda library, _: library not in skipped,
        workers={} if options.quick else {library: Worker(library, threads) for library in ENVIRONMENTS},
    )
    try:
        results = suite.run(workloads, Source, rules)
    finally:
        for worker in rules.workers.values():
            worker.close()

    setting = [
        *machine.describe(PACKAGES),
        *(f"In a process of its own: {worker.versions}" for worker in rules.workers.values() if worker.versions),
        f"Rounds: {rules.rounds}; a time is their median",
    ]
    deliver(suite.report(results, setting, bandwidth, verbose=options.verbose), options, "workloads")
    compared = {workload.name: outcome for workload, outcome in results.outcomes if outcome.peers}
    if options.plots and compared:
        plots.draw_ratios(compared, options.plots / "ratios.svg")
    sys.exit(1 if results.failures else 0)
