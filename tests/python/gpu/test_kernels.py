"""The places where a GPU's kernels change their method, and sizes that outgrow a grid."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import arrays, assert_same
from support.devices import GPU, upload
from support.reference import HAS_BFLOAT16

import rowkit as rk

quick = settings(max_examples=60, deadline=None, derandomize=True, database=None)


def check(fn, *inputs):
    assert_same(fn(*map(upload, inputs)), fn(*map(rk.asarray, inputs)))


@quick
@given(
    lengths=st.lists(st.sampled_from([0, 1, 3, 254, 255, 256, 257, 258, 511, 512, 513, 769]), min_size=1, max_size=6),
    dtype=st.sampled_from([dtype for dtype in arrays.NUMBERS if HAS_BFLOAT16 or dtype != "bfloat16"]),
    width=st.sampled_from([1, 3, 8]),
    mode=st.sampled_from(["sum", "max"]),
)
def test_runs_are_found_wherever_lists_start_in_their_windows(lengths, dtype, width, mode):
    rng = np.random.default_rng(lengths)
    ids = rng.integers(0, 50, sum(lengths))
    table = arrays.values(rng, (50, width), dtype)
    check(lambda *inputs: rk.embedding_bag(*inputs, mode=mode), table, ids, np.cumsum([0, *lengths]))
    owners = rng.permutation(np.repeat(np.arange(len(lengths)), lengths))
    terms = arrays.values(rng, (2, len(ids), width), dtype)
    check(lambda *inputs: rk.index_add(*inputs, axis=1), arrays.values(rng, (2, 6, width), dtype), owners, terms)


@pytest.mark.parametrize("dtype", ["float32", "float16", "float64", "int8", "uint64"])
def test_a_max_bags_winners_and_an_integer_tables_floats(dtype):
    rng = np.random.default_rng(0)
    table, ids, offsets = arrays.values(rng, (20, 5), dtype), rng.integers(-1, 22, 40), np.array([0, 0, 1, 7, 40])

    def outcome(table, ids, offsets):
        out, pullback = rk.vjp(lambda: rk.embedding_bag(table, ids, offsets, mode="max", bounds="skip"), table)
        return pullback(out), rk.embedding_bag(table, ids, offsets, mode="mean", bounds="skip", dtype="float32")

    check(outcome, table, ids, offsets)
    with pytest.raises(IndexError, match="outside"):
        rk.embedding_bag(upload(table), ids, offsets, dtype="float32").numpy()


@quick
@given(
    matrices=st.integers(1, 9),
    width=st.sampled_from([1, 2, 7, 8, 9, 31, 32, 33, 112, 128, 144, 512, 528]),
    batches=st.integers(1, 3),
    layout=st.sampled_from(arrays.WRITABLE_LAYOUTS),
)
def test_rows_are_copied_in_any_unit_down_matrices_or_along_rows(matrices, width, batches, layout):
    rng = np.random.default_rng([matrices, width])
    x = arrays.lay_out(arrays.values(rng, (batches, matrices, 5, width), "uint8"), layout)
    check(lambda x, ids: rk.gather(x, ids, 2, batch_dims=1, bounds="skip"), x, rng.integers(-1, 6, (batches, 7)))


@pytest.mark.parametrize("length", [31, 32, 33, 63, 64, 65, 1024, 1025, 4096, 4097, 33_000])
@pytest.mark.parametrize("dtype", ["float32", "float64", "int32", "uint64"])
def test_flat_reductions_of_any_length(length, dtype):
    rng = np.random.default_rng(length)
    for kind in ("normal", "ties", "zeros", "special"):
        check(lambda x: (x.sum(1), x.max(1), x.argmax(1)), arrays.values(rng, (3, length), dtype, kind))


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize("sizes", [(8, 1, 64), (7, 17, 64), (65, 15, 63), (64, 256, 65), (30, 257, 70), (70, 530, 20)])
def test_matrices_are_multiplied_in_tiles_of_any_layout(sizes, dtype):
    (rows, depth, columns), rng = sizes, np.random.default_rng(sizes)
    for layouts in ("contiguous", "transposed"), ("transposed", "contiguous"), ("reversed", "stepped"):
        factors = arrays.values(rng, (2, rows, depth), dtype), arrays.values(rng, (depth, columns), dtype)
        check(rk.matmul, *map(arrays.lay_out, factors, layouts))


def test_enough_tiles_take_all_their_runs_themselves():
    rng = np.random.default_rng(0)
    check(rk.matmul, arrays.values(rng, (256, 23, 270)), arrays.values(rng, (256, 270, 23)))


@pytest.mark.parametrize("dtype", ["float16", "float32", *["bfloat16"] * HAS_BFLOAT16])
def test_large_element_wise_ops_take_packs_where_they_are_aligned(dtype):
    rng = np.random.default_rng(0)
    x, row = arrays.values(rng, (2048, 136), dtype, "special"), arrays.values(rng, (136,), "float32")

    def outcome(x, row):
        packed = x + row, x - x[:, :1], x[:, 4:] * 3, rk.relu(x), x.astype("float16"), rk.tanh(x), row / x
        return *packed, x[:, 1:133] + x[:, :132], x[:, :133] * 2

    check(outcome, x, row)


@pytest.mark.parametrize("rows", [1, 2, 255, 256, 257, 2**32 - 1, 2**32, 2**32 + 1])
def test_the_last_row_sorts_before_skipped_ids_at_any_key_width(rows):
    def gradient(table, ids):
        return rk.value_and_grad(lambda: rk.embedding_bag(table, ids, bounds="skip").sum(), table)()[1].indices

    ids = np.array([[rows, rows - 1, -1, 0, rows - 1]])
    assert gradient(rk.zeros((rows, 0), device=GPU), ids).tolist() == sorted({0, rows - 1})


def test_70000_rows_and_70000_ids():
    rng = np.random.default_rng(0)
    table, ids = arrays.values(rng, (70_000, 2)), rng.permutation(70_000)
    check(lambda x, ids: (rk.gather(x, ids), rk.index_add(x, ids, x), rk.embedding_bag(x, ids[:, None])), table, ids)
    check(lambda x: (rk.gather(x, [1, 0], 1), rk.index_add(x, [1, 1], x, 1)), table)


def test_the_last_row_of_more_than_2_to_the_31_elements():
    table = rk.empty((2**25 + 1, 65), "int8", GPU)
    last = np.array([2**25, 2**25], "int32")
    table[-1] = 3
    rk.index_add(table, last, [[2] * 65] * 2, out=table)
    assert rk.gather(table, last).tolist() == [[7] * 65] * 2
    assert rk.embedding_bag(table, last[None]).tolist() == [[14] * 65]


@pytest.mark.parametrize("size", [(512 << 10) - 1, (512 << 10) + 1, (17 << 20) + 3])
def test_an_upload_of_any_size_may_be_overwritten_at_once(size):
    array = np.random.default_rng(size).integers(0, 256, size, "uint8")
    want, tensor = array.copy(), rk.Tensor(array, device=GPU)
    array[:] = 0
    assert_same(tensor, want)
