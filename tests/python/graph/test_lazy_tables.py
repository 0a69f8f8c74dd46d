"""A compiled step sums rows of mapped, quantised and keyed tables without storing a row for each id."""

import os

import numpy as np
import pytest
from support import assert_same, needs_plain_malloc, raises, run_script, scratch_bytes
from support.lazy_rows import (
    COUNT,
    WIDTH,
    first_call_bytes,
    fused_pairs,
    fused_pairs_that_skip,
    ids,
    mean_bags,
    pairs,
    pairs_by_means,
    pairs_of_one_table,
    pairs_that_skip,
    pairs_with_a_whole_penalty,
    ranked_pairs,
    table,
    ten_batches,
    while_recording,  # noqa: F401
)

import rowkit as rk

lookup = rk.embedding_lookup


def mapped(rows, folder):
    path = folder / str(len(os.listdir(folder)))
    rk.save(path, {"rows": rows})
    return rk.load(path, mmap=True)["rows"]


def keyed(rows, folder):
    """The first key is left out, so that it gets its initial row."""
    result = rk.KeyedTable(rows.shape[1])
    result.put(np.arange(1, len(rows)), rows[1:])
    return result


TABLES = {
    "mapped": mapped,
    "8 bits": lambda rows, folder: rk.quantize(rows),
    "mapped 4 bits": lambda rows, folder: mapped(rk.quantize(rows, bits=4), folder),
    "keyed": keyed,
    "transposed": lambda rows, folder: rk.transpose(rk.transpose(rows).copy()),
}
IN_PLACE = ["mapped", "8 bits", "mapped 4 bits"]


# ---- The spellings. Each takes the table, a trained one of 50 rows, and ids for both. ----


def weights_of(b, b_ids):
    return b[:, :1][b_ids]


def swapped_pairs(a, b, a_ids, b_ids):
    return ranked_pairs(b, a, b_ids, a_ids)


def negatives(a, b, a_ids, b_ids):
    return pairs(a, b, a_ids, b_ids[:, :1])


def layer(a, b, a_ids, b_ids):
    return rk.tanh(rk.segment_reduce(lookup(a, a_ids) * weights_of(b, b_ids), b_ids, 50, reduce="mean")).sum()


def layer_of_maxima(a, b, a_ids, b_ids):
    return (rk.segment_reduce(lookup(a, a_ids), b_ids, 50, reduce="max") * b).sum()


def layer_by_index_add(a, b, a_ids, b_ids):
    return rk.tanh(rk.index_add(b, b_ids, lookup(a, a_ids) * weights_of(b, b_ids))).sum()


def bags(a, b, a_ids, b_ids):
    return rk.tanh((lookup(a, a_ids) * weights_of(b, b_ids)).sum(1)).sum() + mean_bags(a, b, a_ids)


def layer_of_both_ends(a, b, a_ids, b_ids):
    return rk.tanh(rk.segment_reduce(lookup(a, a_ids) * weights_of(b, b_ids) + lookup(b, b_ids), b_ids, 50)).sum()


def shared_lookup(a, b, a_ids, b_ids):
    user = lookup(b, b_ids)
    return rk.softplus((user * lookup(a, a_ids)).sum(-1) - (user * lookup(a, a_ids[::-1])).sum(-1)).sum()


def converted(a, b, a_ids, b_ids):
    return rk.softplus((lookup(a, a_ids, dtype="float16") * lookup(b.astype("float16"), b_ids)).sum(-1)).sum()


SUMS = [
    pairs,
    pairs_by_means,
    pairs_of_one_table,
    swapped_pairs,
    negatives,
    fused_pairs,
    layer,
    layer_of_maxima,
    layer_by_index_add,
    bags,
]
SKIPS = [pairs_that_skip, fused_pairs_that_skip]
COPIES = [layer_of_both_ends, shared_lookup, converted]


def cases(kinds, spellings):
    """A keyed table has no bounds."""
    return [(kind, loss_of) for kind in kinds for loss_of in spellings if kind != "keyed" or loss_of not in SKIPS]


def trainer(loss_of, a, width, max_norm=None):
    b = table(50, width, seed=1)
    optimizer = rk.optim.Adagrad(b, 0.1)

    def step(*batch):
        loss, grad = rk.value_and_grad(loss_of, b)(a, b, *batch)
        optimizer.step(rk.optim.clip_by_global_norm(grad, max_norm)[0] if max_norm else grad)
        return loss

    return step, b


def check_ten_calls(build):
    (eager, expected), (fn, trained) = build(), build()
    step = rk.jit(fn)
    for a_ids, b_ids in ten_batches(3000, 50):
        batch = rk.Tensor(a_ids.astype("int32")), rk.Tensor(b_ids)
        assert_same(step(*batch), eager(*batch))
        assert_same(trained, expected)
    assert step.traces == 1
    assert "op by op" not in step.explain()


def replay_bytes(loss_of, a, a_ids):
    step, batch = rk.jit(trainer(loss_of, a, WIDTH)[0]), (rk.Tensor(a_ids), rk.Tensor(ids(50, *a_ids.shape)))
    step(*batch)
    return scratch_bytes(lambda: step(*batch))


@pytest.mark.usefixtures("while_recording")
@pytest.mark.parametrize(("kind", "loss_of"), cases(TABLES, [*SUMS, *SKIPS, *COPIES, pairs_with_a_whole_penalty]))
@pytest.mark.parametrize("width", [1, 133])
def test_rows_of_any_table_have_the_eager_bits(kind, loss_of, width, tmp_path):
    a = TABLES[kind](table(3000, width), tmp_path)
    check_ten_calls(lambda: trainer(loss_of, a, width))


@pytest.mark.parametrize("kind", TABLES)
def test_a_clipped_gradient_that_reads_any_table_has_the_eager_bits(kind, tmp_path):
    a = TABLES[kind](table(3000, 19), tmp_path)
    check_ten_calls(lambda: trainer(pairs, a, 19, max_norm=0.01))


@pytest.mark.parametrize("loss_of", [pairs, pairs_of_one_table, shared_lookup, layer_by_index_add, bags])
@pytest.mark.parametrize("kind", ["mapped", "keyed"])
@pytest.mark.parametrize("max_norm", [None, 0.01])
def test_training_the_table_itself_has_the_eager_bits(loss_of, kind, max_norm, tmp_path):
    def build():
        params = [TABLES[kind](table(3000, 19), tmp_path), table(50, 19, seed=1)]
        optimizer, everything = rk.optim.Adagrad(params, 0.1), rk.Tensor(np.arange(3000))

        def step(*batch):
            grads = rk.value_and_grad(loss_of, params)(*params, *batch)[1]
            optimizer.step(rk.optim.clip_by_global_norm(grads, max_norm)[0] if max_norm else grads)
            return lookup(params[0], everything)

        return step, params[1]

    check_ten_calls(build)


@pytest.fixture(scope="module")
def large_tables(tmp_path_factory):
    rows, folder = table(COUNT, WIDTH), tmp_path_factory.mktemp("tables")
    return {kind: make(rows, folder) for kind, make in TABLES.items()}


@pytest.mark.parametrize(("kind", "loss_of"), cases(IN_PLACE, SUMS + SKIPS))
def test_mapped_and_quantised_rows_are_read_in_place(kind, loss_of, large_tables):
    assert replay_bytes(loss_of, large_tables[kind], np.arange(COUNT).reshape(-1, 30)) < COUNT * WIDTH * 4 / 4


@pytest.mark.parametrize(("kind", "loss_of"), cases(["keyed"], SUMS) + cases([*IN_PLACE, "keyed"], COPIES))
def test_rows_that_no_kernel_reads_in_place_are_copied_once_each(kind, loss_of, large_tables):
    assert replay_bytes(loss_of, large_tables[kind], ids(50, COUNT // 30, 30) * 200) < COUNT * WIDTH * 4 / 3


def test_a_graph_replays_on_a_table_that_lives_elsewhere(tmp_path):
    x = table(50, 8)
    step, batch = rk.jit(pairs), (ids(50, 2, 1), ids(50, 2, 2))
    for a in (x, mapped(x, tmp_path), TABLES["transposed"](x, tmp_path)):
        for _ in range(2):
            assert_same(step(a, a, *batch), pairs(x, x, *batch))


def test_mapped_edges_and_weights_store_no_message(tmp_path):
    x = table(50, WIDTH)
    source, target, weights = (
        mapped(rk.asarray(a), tmp_path) for a in (ids(50, COUNT), ids(50, COUNT, seed=1), table(COUNT, 1))
    )

    def fn():
        return rk.segment_reduce(x[source] * weights, target, 50)

    step = rk.jit(fn)
    for _ in range(3):
        assert_same(step(), fn())
    assert scratch_bytes(step) < COUNT * WIDTH * 4 / 4


@needs_plain_malloc
@pytest.mark.parametrize("kind", ["mapped", "quantised"])
def test_the_first_call_touches_no_memory_for_their_rows(kind, tmp_path):
    rk.save(tmp_path / "x", {"mapped": table(1000, 256), "quantised": rk.quantize(table(1000, 256))})
    setup = f"""
        x = rk.load({str(tmp_path / "x")!r}, mmap=True)[{kind!r}]
        source, target = np.random.default_rng(0).integers(0, 1000, (2, 200_000))
    """
    call = "rk.jit(lambda: rk.segment_reduce(rk.embedding_lookup(x, source) * 0.5, target, 1000))()"
    assert first_call_bytes(setup, call) < 200_000 * 256 * 4 / 2


# ---- Keys that are not stored ----


def pairs_of_stored_keys(a, b, a_ids, b_ids):
    return rk.softplus((lookup(a, a_ids, missing="skip") * lookup(b, b_ids)).sum(-1)).sum()


def layer_of_stored_keys(a, b, a_ids, b_ids):
    return rk.tanh(rk.segment_reduce(lookup(a, a_ids, missing="skip") * weights_of(b, b_ids), b_ids, 50)).sum()


def maxima_of_stored_keys(a, b, a_ids, b_ids):
    return (rk.segment_reduce(lookup(a, a_ids, missing="skip", dtype="float16"), b_ids, 50, reduce="max") * b).sum()


def bags_of_stored_keys(a, b, a_ids, b_ids):
    return rk.tanh(lookup(a, a_ids, missing="skip").mean(1) + lookup(a, a_ids + 1, missing="skip").sum(1)).sum()


STORED_KEYS = [pairs_of_stored_keys, layer_of_stored_keys, maxima_of_stored_keys, bags_of_stored_keys]


def trainer_of_stored_keys(loss_of, width, max_norm=None):
    """The odd keys are stored."""
    params = [rk.KeyedTable(width), table(50, width, seed=1)]
    params[0].put(np.arange(1, 200, 2), table(100, width))
    optimizer, everything = rk.optim.Adagrad(params, 0.1), rk.Tensor(np.arange(200))

    def step(*batch):
        loss, grads = rk.value_and_grad(loss_of, params)(*params, *batch)
        optimizer.step(rk.optim.clip_by_global_norm(grads, max_norm)[0] if max_norm else grads)
        return loss, lookup(params[0], everything)

    return step, params[1]


@pytest.mark.parametrize("loss_of", STORED_KEYS)
@pytest.mark.parametrize("max_norm", [None, 0.01])
def test_lookups_that_skip_missing_keys_have_the_eager_bits(loss_of, max_norm):
    check_ten_calls(lambda: trainer_of_stored_keys(loss_of, 19, max_norm))


@pytest.mark.parametrize("loss_of", STORED_KEYS)
def test_lookups_that_skip_missing_keys_store_no_row_for_each_key(loss_of):
    step = rk.jit(trainer_of_stored_keys(loss_of, WIDTH)[0])
    batch = [rk.Tensor(ids(limit, COUNT // 30, 30)) for limit in (200, 50)]
    step(*batch)
    assert scratch_bytes(lambda: step(*batch)) < COUNT * WIDTH * 4 / 2


# ---- Writes and errors ----


@pytest.mark.parametrize("kind", ["mapped", "keyed"])
def test_a_write_between_the_lookup_and_the_sum_is_not_seen(kind, tmp_path):
    def build():
        a = TABLES[kind](table(3000, 8), tmp_path)
        optimizer = rk.optim.SGD(a, 1.0)

        def step(a_ids, b_ids):
            rows = lookup(a, a_ids)
            optimizer.step(rk.value_and_grad(lambda: lookup(a, a_ids).sum(), a)()[1])
            return rk.segment_reduce(rows, b_ids, 50)

        return step, []

    check_ten_calls(build)


@pytest.mark.parametrize("kind", [*IN_PLACE, "keyed"])
def test_a_bad_id_gives_the_eager_error(kind, tmp_path):
    a, options = TABLES[kind](table(50, 8), tmp_path), {"missing": "raise"} if kind == "keyed" else {}

    def fn(some):
        return lookup(a, some, **options).sum(1)

    step, some = rk.jit(fn), ids(49, 30, 4) + 1
    step(some)
    some[17, 2] = 50
    with pytest.raises(LookupError, match=r"\[17, 2\] is 50") as eager_error:
        fn(some)
    with raises(type(eager_error.value), eager_error.value.args[0]):
        step(some)


@pytest.mark.parametrize("kind", ["mapped", "mapped 4 bits"])
def test_a_file_that_has_changed_gives_the_eager_error_and_nothing_is_written(kind, tmp_path):
    fn, b = trainer(pairs, TABLES[kind](table(3000, 8), tmp_path), 8)
    step, batch = rk.jit(fn), (ids(3000, 99), ids(50, 99))
    for _ in range(2):
        step(*batch)
    before = b.copy()
    os.truncate(tmp_path / "0", 100)
    for each in (fn, step):
        with raises(RuntimeError, "embedding_lookup: the mapped file", "truncated"):
            each(*batch)
    assert_same(b.copy(), before)


@pytest.mark.parametrize("bits", [None, 8])
def test_a_file_that_shrinks_under_a_fused_sum_is_an_error_and_no_crash(bits, tmp_path):
    run_script(f"""
        import os, threading
        import numpy as np
        import rowkit as rk

        rows, path = rk.ones((4000, 256)), {str(tmp_path / "x")!r}
        some = rk.Tensor(np.random.default_rng(0).integers(-1, 4000, (100, 1000)))
        for delay in (0.01, 0.013, 0.017):
            rk.save(path, {{"x": rk.quantize(rows) if {bits} else rows}})
            x = rk.load(path, mmap=True)["x"]
            step = rk.jit(lambda: rk.embedding_lookup(x, some, bounds="skip").sum(1))
            step()
            threading.Timer(delay, os.truncate, (path, 100)).start()
            try:
                while True:
                    step()
            except RuntimeError as error:
                assert "truncated" in str(error), error
    """)
