"""A compiled step sorts ids that stay the same only once, and notices any change to them."""

import threading

import numpy as np
import pytest
from support import assert_same, scratch_bytes, tuned
from support.lazy_rows import (  # noqa: F401
    ids,
    table,
    while_recording,
)

import rowkit as rk

pytestmark = pytest.mark.usefixtures("while_recording")


def propagation(wrap, count=5000):
    """A compiled layer over captured edges and weights, its plain form, and those three."""
    x = table(50, 8)
    captured = [wrap(array) for array in (ids(50, count), ids(50, count, seed=1), np.ones((count, 1), "float32"))]
    source, target, weights = captured

    def fn():
        return rk.value_and_grad(
            lambda: rk.square(rk.segment_reduce(rk.gather(x, source) * weights, target, 50)).sum(), x
        )()

    return rk.jit(fn), fn, captured


def test_steady_ids_are_sorted_once():
    step, _, _ = propagation(rk.Tensor, 50_000)
    for _ in range(3):
        step()
    assert scratch_bytes(step) < 50_000 * 4


@pytest.mark.parametrize("which", range(3))
@pytest.mark.parametrize("way", ["op", "export", "array"])
def test_a_change_to_steady_ids_is_seen(which, way):
    step, fn, captured = propagation(np.array if way == "array" else rk.Tensor)
    for position in (1, 2501, 4998):
        for _ in range(4):
            assert_same(step(), fn())
        written = captured[which].numpy() if way == "export" else captured[which]
        written[position] = 49
    assert_same(step(), fn())
    assert step.traces == 1


def test_ids_that_the_step_writes_through_another_wrapper_are_seen():
    array, y = ids(9, 100), table(100, 200)
    first, second = rk.asarray(array), rk.asarray(array)

    def fn(value):
        second[7] = 0
        before = rk.segment_reduce(y, first, 9, reduce="max")
        second[7] = value
        return before, rk.segment_reduce(y, first, 9, reduce="mean")

    step = rk.jit(fn)
    with tuned(fewest_steady_ids=1):
        for value in (0, 0, 0, 0, 8, 8, 0):
            assert_same(step(np.int64(value)), fn(np.int64(value)))


def test_large_numpy_edges_are_replayed_and_a_change_to_them_is_seen():
    x, source, target, weights = table(50, 64), ids(50, 80_000), ids(50, 80_000, seed=1), np.ones(80_000, "float32")

    def fn():
        return rk.segment_reduce(x[source] * weights[:, None], target, 50)

    step = rk.jit(fn)
    for changed in (source, weights, target):
        for _ in range(4):
            assert_same(step(), fn())
        changed[777] = 49
    assert_same(step(), fn())
    assert "not stored" in step.explain()


def test_a_change_to_large_strided_records_is_seen():
    padded = np.dtype([("flag", "int8"), ("scale", "float64")], align=True)
    records, x = np.full(40_000 * padded.itemsize, 1, "uint8").view(padded)[::2], rk.ones((4000, 256))
    step = rk.jit(lambda: rk.max(x * float(records["flag"].max())))
    assert [step().item(), step().item(), step.traces] == [1, 1, 1]
    assert "op by op" not in step.explain()
    records["flag"][777] = 5
    assert step().item() == 5


def test_old_copies_of_a_large_numpy_array_are_not_kept():
    weights, x = np.ones(100_000, "float32"), rk.ones((4000, 256))
    step = rk.jit(lambda: x * float(weights.max()))
    for value in range(2, 6):
        weights[0] = value
        assert step().max().item() == value
    assert (step.traces, step.explain().count("graph "), "op by op" in step.explain()) == (4, 1, False)


def test_threads_share_a_graph_with_steady_ids():
    x = table(50, 8)

    def fn(source, target):
        return rk.segment_reduce(x[source], target, 50)

    step, wrong = rk.jit(fn), []

    def work(seed):
        batch = ids(50, 5000, seed=seed % 2), ids(50, 5000, seed=seed)
        expected = fn(*batch).numpy()
        wrong.extend(seed for _ in range(100) if not np.array_equal(step(*batch).numpy(), expected))

    workers = [threading.Thread(target=work, args=(seed,)) for seed in range(4)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    assert not wrong
