"""What an id outside the table means, and what the error says."""

import numpy as np
import pytest
from support import arrays, assert_holds, assert_rows, assert_same, grad, raises, threads
from support.arrays import BAD_IDS

import rowkit as rk

INT64_MIN, INT64_MAX = -(2**63), 2**63 - 1


def ones(*shape):
    return np.ones(shape, "float32")


# Each takes 2-D ids for 10 rows.
OPS = {
    "gather": lambda ids, **options: rk.gather(ones(10, 3), ids, **options),
    "gather last axis": lambda ids, **options: rk.gather(ones(3, 10), ids, 1, **options),
    "gather scalars": lambda ids, **options: rk.gather(ones(10), ids, **options),
    "gather batches": lambda ids, **options: rk.gather(ones(len(ids), 10), ids, 1, batch_dims=1, **options),
    "gather empty rows": lambda ids, **options: rk.gather(ones(10, 0), ids, **options),
    "embedding_lookup": lambda ids, **options: rk.embedding_lookup(ones(10, 3), ids, **options),
    "embedding_lookup cast": lambda ids, **options: rk.embedding_lookup(ones(10, 3), ids, dtype="float16", **options),
    "embedding_bag": lambda ids, **options: rk.embedding_bag(ones(10, 3), ids, **options),
    "embedding_bag max": lambda ids, **options: rk.embedding_bag(ones(10, 3), ids, mode="max", **options),
    "embedding_bag padded": lambda ids, **options: rk.embedding_bag(ones(10, 3), ids, padding_id=1, **options),
    "one_hot": lambda ids, **options: rk.one_hot(ids, 10, **options),
    "one_hot first axis": lambda ids, **options: rk.one_hot(ids, 10, axis=0, **options),
    "index_add": lambda ids, **options: rk.index_add(ones(10, 3), ids, ones(*ids.shape, 3), **options),
    "index_add last axis": lambda ids, **options: rk.index_add(ones(3, 10), ids, ones(3, *ids.shape), 1, **options),
    "index_add scalars": lambda ids, **options: rk.index_add(ones(10), ids, ones(*ids.shape), **options),
    "index_add empty rows": lambda ids, **options: rk.index_add(ones(10, 0), ids, ones(*ids.shape, 0), **options),
    "gather_elements": lambda ids, **options: rk.gather_elements(ones(len(ids), 10), ids, 1, **options),
    "scatter": lambda ids, **options: rk.scatter(ones(10, 3), ids, -ones(*ids.shape, 3), **options),
    "scatter product": lambda ids, **options: rk.scatter(ones(10), ids, -ones(*ids.shape), reduce="prod", **options),
    "scatter_elements": lambda ids, **options: rk.scatter_elements(
        ones(len(ids), 10), ids, ones(*ids.shape), 1, reduce="sum", **options
    ),
    "segment_reduce": lambda ids, **options: rk.segment_reduce(ones(*ids.shape), ids, 10, **options),
    "segment_reduce max": lambda ids, **options: rk.segment_reduce(
        ones(*ids.shape, 3), ids, 10, reduce="max", **options
    ),
}
every_op = pytest.mark.parametrize("name", OPS)


def test_the_documented_message():
    with pytest.raises(IndexError) as caught:
        rk.gather(ones(10, 3), [[0, 1, 2], [3, 4, 12]])
    assert str(caught.value) == "gather: ids[1, 2] is 12, outside [0, 10) for axis 0"


def test_the_message_names_the_axis():
    with raises(IndexError, "axis 2"):
        rk.gather(ones(2, 3, 4), [4], axis=2)
    with raises(IndexError, "axis 1"):
        rk.index_add(ones(2, 3), [3], ones(2, 1), axis=1)


@every_op
@pytest.mark.parametrize("bounds", ["raise", "signed"])
@pytest.mark.parametrize(("bad", "dtype"), BAD_IDS)
def test_a_bad_id_is_named_and_nothing_is_written(name, bounds, bad, dtype):
    ids = np.arange(8, dtype=dtype).reshape(2, 4)
    good = OPS[name](ids)
    out = arrays.guarded(good.shape, str(good.dtype))
    ids[1, 2], ids[1, 3] = bad, 77
    with raises(IndexError, f"{name.split()[0]}: ", f"ids[1, 2] is {bad},", "[0, 10)" if bounds == "raise" else "10)"):
        OPS[name](ids, bounds=bounds, out=out)
    assert (out.base == arrays.GUARD_BYTE).all()
    assert_same(OPS[name](np.arange(8, dtype=dtype).reshape(2, 4)), good)


@every_op
def test_a_negative_id_raises_by_default(name):
    with raises(IndexError, "ids[0, 1] is -1,"):
        OPS[name](np.array([[0, -1]]))


@every_op
def test_first_means_row_major_order_whatever_the_strides(name):
    with raises(IndexError, "ids[0, 1] is 11,"):
        OPS[name](np.asfortranarray([[0, 11], [12, 0]]))


@every_op
@pytest.mark.parametrize("first", [0, 149_999, 299_998])
def test_the_first_bad_id_of_many_is_reported_from_any_thread(name, first):
    ids = np.zeros((300, 1000), "int32")
    good = OPS[name](ids)
    out = arrays.guarded(good.shape, str(good.dtype))
    ids.flat[first + 1 :: 1000] = 11
    ids.flat[first] = 10
    for options in ({}, {"out": out}):
        with threads(4), raises(IndexError, f"ids[{first // 1000}, {first % 1000}] is 10,"):
            OPS[name](ids, **options)
    assert (out.base == arrays.GUARD_BYTE).all()


@pytest.mark.parametrize(("shape", "axis"), [((10,), 0), ((10, 5), 0), ((5, 10), 1)])
@pytest.mark.parametrize("count", [3, 200_000])
def test_a_failed_add_in_place_leaves_its_target_alone(shape, axis, count):
    x, ids = ones(*shape), np.arange(count) % 10
    y = rk.gather(x, ids, axis)
    ids[-1] = 10
    with raises(IndexError, f"ids[{count - 1}] is 10,"):
        rk.index_add(x, ids, y, axis, out=x)
    assert_same(x, ones(*shape))


@every_op
@pytest.mark.parametrize(("bad", "dtype"), BAD_IDS)
def test_clip_takes_the_nearer_end(name, bad, dtype):
    assert_same(OPS[name](np.array([[bad]], dtype), bounds="clip"), OPS[name](np.array([[0 if bad < 0 else 9]])))


@pytest.mark.parametrize(
    ("bounds", "ids", "read", "added"),
    [
        ("signed", [-3, -1, 2], [10, 30, 30], [11, 20, 32]),
        ("skip", [-1, 1, 999], [0, 20, 0], [10, 21, 30]),
        ("clip", [-1, 1, 999], [10, 20, 30], [11, 21, 31]),
    ],
)
def test_worked_example(bounds, ids, read, added):
    x = rk.Tensor([10.0, 20.0, 30.0])
    assert_holds(rk.gather(x, ids, bounds=bounds), read)
    assert_holds(rk.index_add(x, ids, [1, 1, 1], bounds=bounds), added)
    assert_holds(grad(lambda: rk.sum(rk.gather(x, ids, bounds=bounds)), x) + x, added)
    assert_holds(rk.sum(rk.one_hot(ids, 3, bounds=bounds), 0) + x, added)


def test_skip_gives_zeros_even_from_a_table_of_nans():
    table = rk.full((2, 2), np.nan)
    assert_holds(rk.gather(table, [5], bounds="skip"), [[0, 0]])
    assert_holds(rk.embedding_bag(table, [[5]], weights=[[np.inf]], bounds="skip"), [[0, 0]])


@pytest.mark.parametrize("bounds", ["raise", "signed", "clip"])
def test_an_empty_axis_has_no_valid_id(bounds):
    for call in (
        lambda: rk.gather(ones(0, 3), [0], bounds=bounds),
        lambda: rk.embedding_lookup(ones(0, 3), [0], bounds=bounds),
        lambda: rk.embedding_bag(ones(0, 3), [[0]], bounds=bounds),
        lambda: rk.one_hot([0], 0, bounds=bounds),
        lambda: rk.index_add(ones(0, 3), [0], ones(1, 3), bounds=bounds),
    ):
        with raises(IndexError, "is 0"):
            call()


@pytest.mark.parametrize(
    ("id_", "dtype", "offset", "row"),
    [
        (INT64_MAX, "int64", INT64_MAX - 1, 1),
        (INT64_MIN + 2, "int64", INT64_MIN, 2),
        (2**63 + 1, "uint64", INT64_MAX, 2),
        (-128, "int8", -129, 1),
        (0, "uint8", -2, 2),
    ],
)
def test_an_offset_is_subtracted_exactly(id_, dtype, offset, row):
    table, ids = rk.Tensor([[10.0], [20.0], [30.0]]), np.array([id_], dtype)
    assert_same(rk.embedding_lookup(table, ids, offset=offset), table[row : row + 1])
    assert_rows(grad(lambda: rk.sum(rk.embedding_lookup(table, ids, offset=offset)), table), [row], [[1]])


@pytest.mark.parametrize(
    ("id_", "dtype", "offset", "clipped"),
    [
        (INT64_MIN, "int64", INT64_MAX, 10),
        (INT64_MIN, "int64", 1, 10),
        (INT64_MAX, "int64", INT64_MIN, 30),
        (2**64 - 1, "uint64", -2, 30),
        (2**63, "uint64", INT64_MIN, 30),
        (1, "int32", 2**32, 10),
        (255, "uint8", -2, 30),
    ],
)
def test_a_difference_that_would_wrap_is_out_of_range(id_, dtype, offset, clipped):
    table, ids = rk.Tensor([[10.0], [20.0], [30.0]]), np.array([id_], dtype)
    for bounds in ("raise", "signed"):
        with raises(IndexError, "embedding_lookup", id_):
            rk.embedding_lookup(table, ids, offset=offset, bounds=bounds)
    assert_holds(rk.embedding_lookup(table, ids, offset=offset, bounds="skip"), [[0]])
    assert_holds(rk.embedding_lookup(table, ids, offset=offset, bounds="clip"), [[clipped]])


def test_lookups_of_shards_add_up_to_the_lookup_of_the_whole():
    table, ids = rk.normal((10, 5), seed=1), [[9, 0, 4], [3, 3, 8]]
    shards = [rk.embedding_lookup(table[row : row + 4], ids, offset=row, bounds="skip") for row in (0, 4, 8)]
    assert_same(shards[0] + shards[1] + shards[2], rk.embedding_lookup(table, ids))


@pytest.mark.parametrize("read", [rk.gather, rk.embedding_lookup, rk.embedding_bag])
def test_ids_spoiled_before_the_backward_pass_never_become_a_write(read):
    """The gradient may come from a copy of the ids that were read, or be refused; row 20 must not appear in it."""
    table, ids = rk.zeros((10, 1)), np.array([[3]])
    out, pullback = rk.vjp(lambda: read(table, ids), table)
    ids[0, 0] = 20
    try:
        dense = pullback(rk.ones(out.shape)) + table
    except (IndexError, RuntimeError):
        return
    assert_holds(dense, np.eye(10)[:, 3:4])


WRITES = {
    "scatter": lambda x, ids, y, **options: rk.scatter(x, ids, y, **options),
    "scatter_elements": lambda x, ids, y, **options: rk.scatter_elements(x, ids, y, **options),
    "scatter_nd": lambda x, ids, y, **options: rk.scatter_nd(x, ids[:, None], y, **options),
}


@pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)
@pytest.mark.parametrize("reduce", ["set", "sum", "prod", "min", "max"])
def test_a_failed_scatter_in_place_leaves_its_target_alone(write, reduce):
    for count in (3, 50_000):
        x, ids, y = ones(10), np.arange(count) % 10, np.resize(np.float32([-3, 3]), count)
        ids[-1] = 10
        with raises(IndexError, f"ids[{count - 1}", "is 10,"):
            write(x, ids, y, reduce=reduce, out=x)
        assert_same(x, ones(10))


@pytest.mark.parametrize(
    "op",
    [
        lambda x, ids: rk.gather_elements(x, ids),
        lambda x, ids: rk.gather_nd(x, ids[:, None]),
        lambda x, ids: rk.scatter(x, ids, x[:2]),
        lambda x, ids: rk.scatter_elements(x, ids, x[:2], reduce="prod"),
        lambda x, ids: rk.scatter_nd(x, ids[:, None], x[:2], reduce="min"),
        lambda x, ids: rk.segment_reduce(x[:2], ids, 10, reduce="mean"),
        lambda x, ids: rk.segment_reduce(x[:2], ids, 10, reduce="max"),
    ],
)
def test_the_backward_pass_uses_the_ids_of_the_forward_pass(op):
    x, ids = rk.ones(10), np.array([1, 2])
    out, pullback = rk.vjp(lambda: op(x, ids), x)
    expected = pullback(out).tolist()
    ids[1] = 20
    assert any(expected)
    assert pullback(out).tolist() == expected
