"""The call that is recorded leaves large picked rows unfilled, and nothing can tell."""

import threading

import numpy as np
import pytest
from support import assert_same, needs_plain_malloc, tuned
from support.lazy_rows import (  # noqa: F401
    first_call_bytes,
    ids,
    table,
    while_recording,
)

import rowkit as rk
from rowkit import _core

pytestmark = pytest.mark.usefixtures("while_recording")


@needs_plain_malloc
def test_the_first_call_touches_no_memory_for_messages():
    setup = """
        rng = np.random.default_rng(0)
        x, w = rk.normal((1000, 256), seed=0), rk.normal((200_000, 1), seed=1)
        source, target = rng.integers(0, 1000, (2, 200_000))

        def loss():
            h = rk.segment_reduce(x[source] * w, target, 1000)
            return rk.index_add(h, target, rk.embedding_lookup(h, source) * w).sum()
    """
    assert first_call_bytes(setup, "rk.jit(rk.value_and_grad(loss, [x, w]))()") < 200_000 * 256 * 4 / 2


@needs_plain_malloc
@pytest.mark.parametrize("while_recording", ["stored"], indirect=True)
@pytest.mark.parametrize(
    ("make_table", "loss", "clip"),
    [
        ("plain(1_000_000)", "(rows(source) * rows(target)).sum(-1)", False),
        ("rk.KeyedTable(256)", "(rows(source) * rows(target)).sum(-1)", True),
        ("plain(1000, 'bfloat16')", "rk.segment_reduce(rows(source) * w, target, 1000, reduce='max')", True),
        ("plain(1000)", "rk.segment_reduce(rows(source), target, 1000, reduce='std')", False),
        ("plain(1000)", "rows(source.reshape(-1, 50)).sum(1)", False),
    ],
)
def test_the_first_step_touches_no_memory_for_rows_or_their_gradients(make_table, loss, clip):
    setup = f"""
        source, target = np.random.default_rng(0).integers(0, 1000, (2, 100_000))
        plain = lambda count, dtype="float32": rk.Parameter(rk.zeros((count, 256), dtype=dtype))
        x, w = {make_table}, rk.normal((100_000, 1), seed=1)
        optimizer, rows = rk.optim.SGD([x], 0.1), lambda some: rk.embedding_lookup(x, some)

        def step():
            grads = [rk.value_and_grad(lambda: rk.tanh({loss}).sum(), x)()[1]]
            optimizer.step(rk.optim.clip_by_global_norm(grads, 1e-9)[0] if {clip} else grads)
    """
    assert first_call_bytes(setup, "rk.jit(step)()") < 100_000 * 256 * 4 / 2


@pytest.mark.parametrize("block_elements", [1, 1 << 20])
def test_a_gradient_passes_through_products_that_are_added_in_place(block_elements):
    x, source, target = table(5, 8), rk.Tensor(ids(5, 40)), rk.Tensor(ids(5, 40, seed=1))

    def loss():
        h = x * 2
        rk.index_add(h, target, x[source] * x[target], out=h)
        return rk.tanh(h).sum()

    fn = rk.value_and_grad(loss, x)
    step = rk.jit(fn)
    with tuned(message_block_elements=block_elements):
        for _ in range(2):
            assert_same(step(), fn())
    assert "op by op" not in step.explain()


def on_another_thread(rows):
    result = []
    worker = threading.Thread(target=lambda: result.append(rows + 0))
    worker.start()
    worker.join()
    return result[0]


def written_in_place(rows):
    rows += 1
    return rows


@pytest.mark.parametrize(
    "use",
    [
        lambda rows: rows,
        lambda rows: rows[3:, ::2],
        lambda rows: rk.Tensor(rows.numpy()),
        lambda rows: rk.Tensor(rows.tolist()),
        lambda rows: rk.from_dlpack(rows).copy(),
        lambda rows: rk.exp(rows),
        lambda rows: rows * rows,
        lambda rows: rows.sum(),
        lambda rows: rk.segment_reduce(rows, np.arange(40) % 3, 3, reduce="std"),
        lambda rows: rk.index_add(rows, np.arange(40), rows, out=rows),
        on_another_thread,
        written_in_place,
    ],
)
@pytest.mark.parametrize("scaled", [False, True])
def test_any_use_of_rows_in_a_recording_sees_them_as_they_were_picked(use, scaled):
    def fn(x, w):
        rows = x[ids(5, 40)] * w if scaled else x[ids(5, 40)]
        x.numpy()[:], w[...] = 0, 0
        return use(rows)

    graph = _core.begin_graph((), lambda: None, (), (), ())[0]
    got = fn(table(5, 8), table(40, 1))
    graph.abandon()
    assert_same(got, fn(table(5, 8), table(40, 1)))
