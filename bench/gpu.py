"""The workloads on one GPU, against PyTorch, and CuPy if it is installed: `python -m bench.gpu`."""

import argparse
import itertools
import platform
import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from typing import Any

import torch

import rowkit as rk
from bench import contest, libraries, suite
from bench.case import Call, Case, Target, Workload
from bench.clock import Clock, Time
from bench.contest import Rules
from bench.data import MEGA, ZIPF_EXPONENT, Array, Pattern, Shape, Source
from bench.floor import Bandwidth
from bench.libraries import CUPY, DETERMINISTIC, PYG, TORCH
from bench.options import deliver, parse
from bench.programs import NEED_PYG, PROGRAMS
from bench.programs.tables import SEPARATE
from bench.workloads import WORKLOADS as CPU_WORKLOADS

DEVICE = "cuda:0"
ROUNDS = 9
SCALE = 16
COPY_BYTES = 1024 * MEGA


class CudaClock(Clock):
    """Times with CUDA events, so it includes any time for which the card waits for the host.

    Every library here works on the legacy default stream, so the events bracket its work.
    """

    def settle(self) -> None:
        torch.cuda.synchronize()

    def measure(self, work: Call) -> Time:
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        start.record()
        work()
        end.record()
        end.synchronize()
        return Time(start.elapsed_time(end) / 1e3)


class DeviceSource(Source):
    """Random inputs that PyTorch makes on a device. The other libraries read the same memory through DLPack."""

    def __init__(self, device: str = DEVICE) -> None:
        self.device = device
        self._options = {"generator": torch.Generator(device).manual_seed(0), "device": device}
        self._host = Source()

    def place(self, array: Array) -> Any:
        return torch.tensor(array, device=self.device)

    def bag_sets(self, count: int, num_bags: int, max_length: int, limit: int) -> list[tuple[Any, Any]]:
        sets = self._host.bag_sets(count, num_bags, max_length, limit)
        return [(self.place(ids), self.place(offsets)) for ids, offsets in sets]

    def empty(self, shape: Shape) -> Any:
        return torch.empty(shape, device=self.device)

    def values(self, shape: Shape, dtype: str = "float32") -> Any:
        """Multiples of 1/16 in [-1, 1]. Their sums are exact in any order, so atomic adds can be checked too."""
        return torch.randint(-16, 17, shape, dtype=torch.int8, **self._options).to(getattr(torch, dtype)).div_(16)

    def id_sets(self, count: int, shape: Shape, limit: int, pattern: Pattern = "uniform") -> list[Any]:
        if pattern == "equal":
            return [torch.full(shape, place % limit, dtype=torch.int64, device=self.device) for place in range(count)]
        if pattern == "uniform":
            return [torch.randint(limit, shape, **self._options) for _ in range(count)]
        cumulative = torch.arange(1, limit + 1, dtype=torch.float64, device=self.device).pow(-ZIPF_EXPONENT).cumsum(0)
        rows = torch.randperm(limit, **self._options)
        draws = (torch.rand(shape, dtype=torch.float64, **self._options) * cumulative[-1] for _ in range(count))
        return [rows[torch.searchsorted(cumulative, draw)] for draw in draws]


def _unscaled(name: str, **changes: Any) -> "partial[Case]":
    """Builds the CPU's workload or program of this name."""
    (build,) = (workload.build for workload in (*CPU_WORKLOADS, *PROGRAMS) if workload.name == name)
    return partial(build, **changes)


def _scaled(name: str, **changes: Any) -> Callable[[Source], Case]:
    """Builds the CPU's workload of this name, with `SCALE` times the ids."""
    build = _unscaled(name)
    sizes: dict[str, Any] = {
        key: SCALE * size for key, size in build.keywords.items() if key in ("num_ids", "batch_size")
    }
    if "ids_shape" in build.keywords:
        num_bags, length = build.keywords["ids_shape"]
        sizes["ids_shape"] = (SCALE * num_bags, length)
    return partial(build, **sizes, **changes)


def _equal_ids(name: str, source: Source) -> Case:
    """A workload in which all ids are the same. Its only peer is rowkit on uniform ids."""
    equal, uniform = _scaled(name, pattern="equal")(source), _scaled(name, pattern="uniform")(source)
    baseline = replace(uniform, subject=replace(uniform.subject, name="on uniform ids"))
    return replace(equal, peers=[], baselines=[baseline])


def _workloads(prefixes: Sequence[str], *targets: Target, bandwidth_target: float | None = None) -> list[Workload]:
    names = [workload.name for workload in CPU_WORKLOADS if workload.name.startswith(tuple(prefixes))]
    return [Workload(name, _scaled(name), targets, bandwidth_target) for name in names]


# PyTorch with a sparse gradient for each table, as a model has them. One merged table is timed too.
_WITHOUT_TARGETS = ("dlrm-128", "dlrm-4096", "bpr", "lightgcn", "lightgcn-torch", "matmul-4096")
# PyTorch Geometric does not import without TorchScript.
_HAS_PYG = find_spec("torch_geometric") and hasattr(torch.jit, "script")
_OVER_SEPARATE = [Target(10.0, [TORCH], SEPARATE)]

WORKLOADS = (
    *_workloads(["gather", "one-hot"], Target(1.0), bandwidth_target=0.8),
    Workload("bag", _scaled("bag"), [Target(1.5)]),
    *(Workload(f"bag-{dtype}", _scaled("bag", dtype=dtype), [Target(1.5)]) for dtype in ("float16", "bfloat16")),
    # Plain PyTorch and CuPy add with atomics, in no fixed order.
    *_workloads(["add"], Target(2.0, [DETERMINISTIC]), Target(0.8, [TORCH, CUPY])),
    *_workloads(["step-sgd", "step-adagrad", "step-adam", "step-small"], Target(3.0)),
    Workload("step-torch", _scaled("step-torch"), [Target(3.0)]),
    Workload("step-tables", _unscaled("step-tables"), [Target(10.0, [TORCH], "sparse gradients")]),
    Workload("tables-4096", _unscaled("tables-4096"), _OVER_SEPARATE),
    Workload("tables-convert-4096", _unscaled("tables-convert-4096")),
    Workload("equal-gather", partial(_equal_ids, "gather-uniform"), [Target(0.5)]),
    Workload("equal-bag", partial(_equal_ids, "bag"), [Target(0.5)]),
    Workload("equal-add", partial(_equal_ids, "add-uniform"), [Target(0.5)]),
    Workload("equal-step", partial(_equal_ids, "step-sgd"), [Target(0.5)]),
    # These batches are so small that launches and waits take most of the time.
    Workload("launch-gather", _unscaled("gather-uniform", num_ids=1_024)),
    Workload("launch-bag", _unscaled("bag", ids_shape=(32, 32))),
    Workload("launch-step", _unscaled("step-adagrad", ids_shape=(32, 32)), [Target(3.0)]),
    Workload("launch-step-torch", _unscaled("step-torch-small"), [Target(3.0)]),
    Workload(
        "launch-step-tables", _unscaled("step-tables", batch_size=32), [Target(10.0, [TORCH], "sparse gradients")]
    ),
    Workload("launch-tables", _unscaled("tables-128"), _OVER_SEPARATE),
    *(Workload(name, _unscaled(name)) for name in _WITHOUT_TARGETS),
    *(Workload(name, _unscaled(name)) for name in NEED_PYG if _HAS_PYG),
    *_workloads(["coalesce", "unique", "tiny"]),
)


def main() -> None:
    description = "Times rowkit against PyTorch and CuPy on the first GPU that CUDA_VISIBLE_DEVICES allows."
    parser = argparse.ArgumentParser("python -m bench.gpu", description=description, epilog=suite.EXIT_STATUS)
    parser.add_argument(
        "--seconds", type=float, default=300, metavar="S", help="start no workload after S seconds (default: 300)"
    )
    known = {workload.name: workload for workload in WORKLOADS}
    options = parse(parser, list(known), f"default: {ROUNDS}", is_in_manual=False)

    _require_gpu()
    libraries.configure_torch()
    peers = [TORCH, DETERMINISTIC, PYG, *([CUPY] if find_spec("cupy") else [])]
    rules = Rules(
        clock=CudaClock(warm_seconds=0.002, block_seconds=0.02),
        rounds=options.rounds or ROUNDS,
        max_seconds=0.25,
        admits=lambda library, _: library in peers,
    )
    bandwidth = _measure_bandwidth(rules)
    results = suite.run([known[name] for name in options.names or known], DeviceSource, rules, options.seconds)

    card = torch.cuda.get_device_properties(DEVICE)
    versions = f"torch {torch.__version__}" + (f", cupy {libraries.cupy.__version__}" if CUPY in peers else "")
    setting = [
        f"Card: {card.name}, {card.total_memory / 2**30:.0f} GiB, compute capability {card.major}.{card.minor}",
        f"rowkit {rk.info()['version']} against {versions}, on Python {platform.python_version()}",
        f"Rounds: {rules.rounds}, or fewer for a slow spelling; a time is their median",
    ]
    deliver(suite.report(results, setting, bandwidth, verbose=options.verbose), options, "gpu")
    sys.exit(1 if results.failures else 0)


def _require_gpu() -> None:
    try:
        rk.empty(0, device=DEVICE)
    except RuntimeError as error:
        sys.exit(f"error: this benchmark needs a GPU: {error}")
    if "stand-in" in rk.info()["gpu_names"][DEVICE]:
        sys.exit(f"error: this benchmark needs a GPU, and {DEVICE} is the tests' stand-in")
    if not torch.cuda.is_available():
        sys.exit(f"error: torch {torch.__version__} cannot use the GPU")


def _measure_bandwidth(rules: Rules) -> Bandwidth:
    """Times a copy within the card. Reads and writes share one bus, so either alone counts as twice as fast."""
    source = torch.rand(COPY_BYTES // 4, device=DEVICE)
    copies = itertools.repeat(partial(torch.empty_like(source).copy_, source))
    (time,) = contest.median_times([partial(rules.clock.time_block, copies)], rules.rounds)
    rate = COPY_BYTES / time.seconds
    return Bandwidth(read=2 * rate, write=2 * rate, copy=rate, update=rate)


if __name__ == "__main__":
    main()
