"""Comparisons and process helpers shared by the tests."""

import contextlib
import hashlib
import itertools
import logging
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest

import rowkit as rk
from rowkit import _core
from support.reference import accumulator, finfo, is_float

needs_plain_malloc = pytest.mark.skipif(
    "asan" in os.environ.get("LD_PRELOAD", ""),
    reason="AddressSanitizer reserves terabytes and holds on to freed memory",
)


def flatten(result):
    """The arrays in a result. A RowTensor gives its indices, values and dense shape, as `reference.Rows` does."""
    if isinstance(result, rk.RowTensor):
        return [result.indices.numpy().astype("int64"), result.values.numpy(), np.array(result.dense_shape)]
    if isinstance(result, rk.Tensor):
        return [result.numpy()]
    if isinstance(result, tuple | list) and not (result and all(type(item) is int for item in result)):
        return [array for item in result for array in flatten(item)]
    return [np.asarray(result)]


def bits(array):
    """The elements as unsigned integers, with one pattern for every NaN."""
    raw = array.view(f"u{array.itemsize}")
    if is_float(array.dtype):
        infinity = np.array(np.inf, array.dtype).view(raw.dtype)
        magnitude = np.iinfo(raw.dtype).max >> 1
        nans = (raw & magnitude) > infinity
        if nans.any():
            return np.where(nans, magnitude, raw)
    return raw


def differences(got, want, slack):
    if not slack or not is_float(want.dtype):
        return bits(got) != bits(want)
    tolerance = slack * float(np.finfo(accumulator(want.dtype)).eps)
    if want.itemsize == 2:
        tolerance += float(finfo(want.dtype).eps)
    with np.errstate(all="ignore"):
        return ~np.isclose(got.astype("float64"), want.astype("float64"), tolerance, tolerance, equal_nan=True)


def assert_same(got, want, slack=0):
    """Checks shapes, dtypes and bits. With `slack`, floats of about 1 may be off by that many accumulator epsilons."""
    __tracebackhide__ = True
    got, want = flatten(got), flatten(want)
    assert [(a.shape, a.dtype.name) for a in got] == [(a.shape, a.dtype.name) for a in want], (
        f"got {[(a.shape, a.dtype.name) for a in got]}, want {[(a.shape, a.dtype.name) for a in want]}"
    )
    for part, (a, b) in enumerate(zip(got, want, strict=True)):
        wrong = np.asarray(differences(a, b, slack))
        if wrong.any():
            first = tuple(np.argwhere(wrong)[0].tolist())
            count = f"{wrong.sum()} of {wrong.size} elements of part {part} differ"
            raise AssertionError(f"{count}, first at {first}: got {a[first]!r}, want {b[first]!r}")


def assert_holds(tensor, values, dtype="float32"):
    __tracebackhide__ = True
    assert isinstance(tensor, rk.Tensor), f"got a {type(tensor).__name__}, want a Tensor"
    assert_same(tensor, np.array(values, dtype))


def assert_rows(rows, indices, values, dtype="float32"):
    __tracebackhide__ = True
    assert isinstance(rows, rk.RowTensor), f"got a {type(rows).__name__}, want a RowTensor"
    assert rows.indices.tolist() == indices, f"got the indices {rows.indices.tolist()}, want {indices}"
    assert_holds(rows.values, values, dtype)


def digest(result):
    state = hashlib.sha256()
    for array in flatten(result):
        state.update(f"{array.dtype.name}{array.shape}".encode())
        state.update(np.ascontiguousarray(bits(array)))
    return state.hexdigest()[:16]


@contextlib.contextmanager
def raises(kind, *phrases):
    """Expects an error whose message holds every phrase."""
    __tracebackhide__ = True
    with pytest.raises(kind) as caught:
        yield
    missing = [phrase for phrase in phrases if str(phrase) not in str(caught.value)]
    assert not missing, f"{str(caught.value)!r} does not mention {missing}"


@contextlib.contextmanager
def threads(count):
    before = rk.get_num_threads()
    rk.set_num_threads(count)
    try:
        yield
    finally:
        rk.set_num_threads(before)


def grad(fn, wrt, *args):
    return rk.value_and_grad(fn, wrt)(*args)[1]


def stat(name):
    return rk.memory_stats()[name]


def scratch_bytes(work):
    rk.empty_cache()
    before = rk.memory_stats()["allocated_bytes"]
    work()
    return rk.memory_stats()["peak_bytes"] - before


needs_peak_memory = pytest.mark.skipif(
    not os.access("/proc/self/clear_refs", os.W_OK), reason="needs Linux's count of peak memory"
)


def growth_of(action):
    """By how many bytes it raises the process's resident memory. It resets the peak first, whereas `ru_maxrss` would
    still show that of an earlier test, or of the parent process."""

    def peak():
        with open("/proc/self/status") as status:
            return 1024 * next(int(line.split()[1]) for line in status if line.startswith("VmHWM"))

    rk.empty_cache()
    with open("/proc/self/clear_refs", "w") as reset:
        reset.write("5")
    before = peak()
    action()
    return peak() - before


def run_log():
    """A logger that counts its messages in `runs`. A replay leaves logging out, and any other counter would stop it."""
    log = logging.Logger("runs")
    log.runs = 0
    log.addFilter(lambda _: setattr(log, "runs", log.runs + 1))
    return log


class Compiled:
    """`rk.jit(fn)`, with a count of the times that `fn` itself ran."""

    def __init__(self, fn):
        def counted(*args):
            log.info("ran")
            return fn(*args)

        self._log = log = run_log()
        self.step = rk.jit(counted)

    @property
    def runs(self):
        return self._log.runs

    def __call__(self, *args):
        return self.step(*args)


def child_environment(**settings):
    """For a new interpreter that can import these modules, with the instruction set and threads set only as given."""
    inherited = {name: value for name, value in os.environ.items() if name not in ("ROWKIT_ISA", "ROWKIT_NUM_THREADS")}
    path = os.pathsep.join(filter(None, [str(Path(__file__).parents[1]), os.environ.get("PYTHONPATH")]))
    return inherited | {"PYTHONPATH": path} | settings


def python(*arguments, **environment):
    return subprocess.run(
        [sys.executable, *arguments],
        env=child_environment(**environment),
        capture_output=True,
        text=True,
        timeout=600,
        check=False,
    )


def run_script(source, **environment):
    """What a script prints. It must succeed, and write nothing to stderr."""
    __tracebackhide__ = True
    done = python("-c", textwrap.dedent(source), **environment)
    assert (done.returncode, done.stderr) == (0, ""), f"exit status {done.returncode}\n{done.stderr}"
    return done.stdout.strip()


@contextlib.contextmanager
def tuned(**overrides):
    """Overrides entries of the tuning table."""
    before = dict(entry[:2] for entry in itertools.takewhile(bool, map(_core.get_tuning, itertools.count())))
    try:
        for name, value in overrides.items():
            _core.set_tuning(name, value)
        yield
    finally:
        for name in overrides:
            _core.set_tuning(name, before[name])
