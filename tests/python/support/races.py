"""Calls every use of ids while another thread changes the ids or the offsets.

Values far out of range make a stray access crash. Near ones land in a moat of signalling NaNs: a read from it puts a
NaN in the result, and any write, even a sum, changes its bits.
"""

import contextlib
import sys
import threading
import time
from functools import partial
from itertools import product

import numpy as np

import rowkit as rk
from support import flatten, grad, python
from support.arrays import BOUNDS
from support.cases.use import inputs
from support.uses import USES

MOAT_BITS = 0x7F80_0001
MOAT_ROWS = 4
# Rows, width, ids and their dtype: few ids, more ids than rows, and enough to share among threads.
SIZES = [(3000, 17, 200, "int32"), (6, 2, 2000, "int64"), (2000, 4, 34_000, "int64")]
PATIENCE_SECONDS = 120


@contextlib.contextmanager
def changing(places, values):
    """Another thread writes each of `values` to each of `places` in turn, and puts the old value back in between."""
    turns = np.tile(places, (len(places), len(values), 2, 1))
    for place in range(len(places)):
        turns[place, :, 0, place] = values
    # With a stride of 0, one copy makes a million writes to the same places, and NumPy makes them without the GIL.
    shape = (2**20 // turns.size, *turns.shape)
    target = np.lib.stride_tricks.as_strided(places, shape, (0, 0, 0, 0, *places.strides))
    done = threading.Event()

    def change():
        while not done.is_set():
            np.copyto(target, turns)

    thread = threading.Thread(target=change)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


class Moated:
    """A copy of a float32 matrix, between rows of signalling NaNs."""

    def __init__(self, matrix):
        self.memory = np.full((len(matrix) + 2 * MOAT_ROWS, matrix.shape[1]), MOAT_BITS, "uint32")
        self.tensor = rk.asarray(self.memory.view("float32")[MOAT_ROWS:-MOAT_ROWS]).copy_from(matrix)

    def is_intact(self):
        return (self.memory[:MOAT_ROWS] == MOAT_BITS).all() and (self.memory[-MOAT_ROWS:] == MOAT_BITS).all()


def race(run, given, error, passes):
    """Calls `run` until it has got past its checks `passes` times. Gives the number of calls that failed them."""
    (x, ids, y), failures, deadline = given, 0, time.monotonic() + PATIENCE_SECONDS
    x, ids, y = Moated(x), rk.asarray(ids), Moated(y)
    while passes:
        assert time.monotonic() < deadline, "every call fails"
        try:
            parts = flatten(run(x.tensor, ids, y.tensor))
        except error:
            failures += 1
        else:
            passes -= 1
            assert not any(np.isnan(part).any() for part in parts), "a read out of bounds"
        assert x.is_intact() and y.is_intact(), "a write out of bounds"
    return failures


def bag_step(x, ids, y, offsets=None, **options):
    """A replay of this shares one grouping among the tables, and sums their gradients within the update."""
    tables = [x, x.copy()]
    bags = (ids[None],) if offsets is None else (ids, offsets)

    def loss():
        return sum(rk.sum(rk.embedding_bag(table, *bags, mode="mean", **options)) for table in tables)

    rk.optim.Adagrad(tables, 0.1).step(grad(loss, tables))
    return tables


def lookup_step(x, ids, y, **options):
    rk.optim.SGD(x, 0.1).step(grad(lambda: rk.sum(rk.embedding_lookup(x, ids, **options) * y), x))
    return x


OTHER_RUNS = {
    "bag step": bag_step,
    "lookup step": lookup_step,
    "bag sum": lambda x, ids, y, **options: rk.embedding_bag(x, ids.reshape(-1, 20), **options),
    "lookup cast": lambda x, ids, y, **options: rk.embedding_lookup(x, ids, dtype="float64", **options),
    "gather batches": lambda x, ids, y, **options: rk.gather(
        x.reshape(2, -1), ids.reshape(2, -1), 1, batch_dims=1, **options
    ),
    "gather pairs": lambda x, ids, y, **options: rk.gather_nd(x, ids.reshape(-1, 2), **options),
    "scatter pairs": lambda x, ids, y, **options: rk.scatter_nd(x, ids.reshape(-1, 2), y[::2, 0], out=x, **options),
    "index_add float16": lambda x, ids, y, **options: rk.index_add(
        x.astype("float16"), ids, y.astype("float16"), **options
    ),
    "coalesce hashes": lambda x, ids, y, **options: rk.RowTensor(ids, y[:, 0], (2**60,)).coalesce(),
}


def race_on_ids(passes):
    runs = {
        name: [partial(use.run, **use.options(bounds)) for bounds in use.bounds or [None]] for name, use in USES.items()
    }
    runs |= {name: [partial(run, bounds=bounds) for bounds in BOUNDS] for name, run in OTHER_RUNS.items()}
    failures = 0
    for rows, width, count, dtype in SIZES:
        calm = np.random.default_rng(0).integers(0, rows, count, dtype)
        calm[1::2] %= width  # so that they also serve as pairs of a row and a column
        x, ids, y = inputs(calm.copy(), rows, width)
        far = np.iinfo(dtype).max // 2
        with changing(ids[:: (count - 1) // 2], [far, -far, rows, -1, -rows - 1, 0, rows - 1]):
            for name, variants in runs.items():
                print(name, count, flush=True)
                for run in variants:
                    step = rk.jit(run)
                    race(step, (x, calm, y), (), 1)
                    failures += race(run, (x, ids, y), IndexError, passes) + race(step, (x, ids, y), IndexError, passes)
    return failures


def bags_and_gradients(x, ids, y, offsets, mode, bits, **options):
    table, weights = rk.quantize(x, bits) if bits else x, None if mode == "max" else y[:, 0]
    wrt = [x] if weights is None else [x, weights]
    out, pullback = rk.vjp(lambda: rk.embedding_bag(table, ids, offsets, mode=mode, weights=weights, **options), wrt)
    return out, pullback(out)


def race_on_offsets(passes):
    runs = {"bag step": bag_step, "bag sum": lambda x, ids, y, offsets: rk.embedding_bag(x, ids, offsets)}
    for mode, bits, padding_id in product(("sum", "mean", "sqrtn", "max"), (None, 4), (None, 1)):
        runs[f"bag {mode} {bits} {padding_id}"] = partial(
            bags_and_gradients, mode=mode, bits=bits, padding_id=padding_id
        )
    failures = 0
    for rows, width, count, dtype in SIZES:
        given = inputs(np.random.default_rng(0).integers(0, rows, count), rows, width)
        calm = np.arange(0, count + 1, 10, dtype)
        offsets, far = calm.copy(), np.iinfo(dtype).max // 2
        with changing(offsets[:: len(offsets) // 2], [far, -far, count + 1, -1, count // 2 + 1, 0, count]):
            for name, run in runs.items():
                print(name, count, flush=True)
                step = rk.jit(run)
                race(partial(step, offsets=calm), given, (), 1)
                failures += sum(race(partial(call, offsets=offsets), given, ValueError, passes) for call in (run, step))
    return failures


def main(changing, passes):
    sys.setswitchinterval(1e-4)
    failures = {"ids": race_on_ids, "offsets": race_on_offsets}[changing](passes)
    assert failures, "no call saw a change"


def assert_stays_in_bounds(changing, passes):
    """Races in a new process, so that a crash is only a failed test. That prints each name before it starts on it."""
    done = python("-c", f"from support import races; races.main({changing!r}, {passes})", ROWKIT_NUM_THREADS="2")
    assert done.returncode == 0, f"exit status {done.returncode} at {done.stdout.splitlines()[-1:]}\n{done.stderr}"
