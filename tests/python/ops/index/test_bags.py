"""`embedding_bag` on worked examples, and its offsets."""

from itertools import product

import numpy as np
import pytest
from support import Compiled, arrays, assert_holds, assert_rows, assert_same, grad, raises, scratch_bytes

import rowkit as rk

MODES = ["sum", "mean", "sqrtn", "max"]


@pytest.fixture
def table():
    return rk.Tensor([[1.0, -8.0], [3.0, -4.0], [5.0, -2.0], [7.0, -6.0]])


@pytest.mark.parametrize(
    ("mode", "want"), [("sum", [16, -20]), ("mean", [4, -5]), ("sqrtn", [8, -10]), ("max", [7, -2])]
)
def test_empty_bags_keep_their_place_and_give_zeros(table, mode, want):
    got = rk.embedding_bag(table, [0, 1, 2, 3], [0, 0, 0, 0, 4, 4], mode=mode)
    assert_holds(got, [[0, 0], [0, 0], [0, 0], want, [0, 0]])


@pytest.mark.parametrize(("mode", "is_weighted"), [*product(MODES[:3], [False, True]), ("max", False)])
@pytest.mark.parametrize("bits", [None, 8, 4])
@pytest.mark.parametrize("emptied_by", ["offsets", "padding", "skipping"])
def test_empty_bags_give_zeros_and_pass_no_gradient_back(table, mode, is_weighted, bits, emptied_by):
    source = rk.quantize(table, bits) if bits else table
    ids, offsets, options = {
        "offsets": ([0, 2], [0, 0, 0, 0, 2, 2], {}),
        "padding": ([1, 1, 1, 0, 2, 1], [0, 1, 2, 3, 5, 6], {"padding_id": 1}),
        "skipping": ([9, 9, 9, 0, 2, 9], [0, 1, 2, 3, 5, 6], {"bounds": "skip"}),
    }[emptied_by]

    def outcome(ids, offsets, dout):
        weights = ids.astype("float32") + 1
        out, pullback = rk.vjp(
            lambda: rk.embedding_bag(
                source, ids, offsets, mode=mode, weights=weights if is_weighted else None, **options
            ),
            [table, weights],
        )
        dtable, dweights = pullback(dout)
        return out, dtable.to_dense(), rk.sum(dweights + weights * 0)

    filled, *want = outcome(rk.Tensor([0, 2]), [0, 2], rk.ones((1, 2)))
    dout = rk.Tensor([[np.nan] * 2] * 3 + [[1, 1], [np.nan] * 2])
    step = Compiled(outcome)
    for _ in range(2):
        out, *grads = step(rk.Tensor(ids), offsets, dout)
        assert_holds(out, [[0, 0]] * 3 + filled.tolist() + [[0, 0]])
        assert_same(grads, want)
    assert step.runs == 1


@pytest.mark.parametrize(("mode", "divisor"), [("sum", 1), ("mean", -1), ("sqrtn", 5)])
def test_weights_set_the_divisor(table, mode, divisor):
    got = rk.embedding_bag(table, [[0, 1]], weights=[[3, -4]], mode=mode)
    assert_holds(got, [[-9 / divisor, -8 / divisor]])


@pytest.mark.parametrize(("mode", "weights"), [("mean", [[2.0, -2.0]]), ("sqrtn", [[0.0, 0.0]])])
def test_a_zero_divisor_gives_zeros_and_zero_gradients(table, mode, weights):
    weights = rk.Tensor(weights)
    out, pullback = rk.vjp(lambda: rk.embedding_bag(table, [[0, 1]], weights=weights, mode=mode), [table, weights])
    assert_holds(out, [[0, 0]])
    dtable, dweights = pullback(rk.ones((1, 2)))
    assert not dtable.to_dense().numpy().any()
    assert dweights.tolist() == [[0, 0]]


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("padding_id", [2, -1, 4, 2**40])
def test_padding_is_left_out_even_if_out_of_range(table, mode, padding_id):
    got = rk.embedding_bag(table, [[padding_id, 1], [padding_id, padding_id]], mode=mode, padding_id=padding_id)
    assert_holds(got, [[3, -4], [0, 0]])


def test_padding_is_compared_by_value_not_by_bits(table):
    for dtype in ("uint8", "uint64"):
        with raises(IndexError, np.iinfo(dtype).max):
            rk.embedding_bag(table, np.array([[np.iinfo(dtype).max]], dtype), padding_id=-1)
    assert_holds(rk.embedding_bag(table, np.array([[1]], "int8"), padding_id=257), [[3, -4]])


def test_the_weight_of_padding_is_ignored_and_gets_no_gradient(table):
    weights = rk.Tensor([[np.nan, 2.0]])
    out, pullback = rk.vjp(lambda: rk.embedding_bag(table, [[0, 1]], weights=weights, padding_id=0), weights)
    assert_holds(out, [[6, -8]])
    assert pullback(rk.ones((1, 2))).tolist() == [[0, -1]]


def test_a_mean_of_16_bit_rows_is_divided_in_float32():
    table = rk.full((1, 1), 60000, "float16")
    assert_holds(rk.embedding_bag(table, [[0] * 2049], mode="mean"), [[60000]], "float16")


@pytest.mark.parametrize("mode", ["mean", "sqrtn"])
def test_a_list_of_weights_is_not_rounded_to_16_bits(mode):
    assert_holds(rk.embedding_bag(rk.full((1, 1), 3, "float16"), [[0]], weights=[[1e5]], mode=mode), [[3]], "float16")


@pytest.mark.parametrize(("mode", "is_weighted"), [*product(MODES[:3], [False, True]), ("max", False)])
@pytest.mark.parametrize(
    ("stored", "dtype"), [("int8", "float32"), ("uint8", "float16"), ("int64", "float64"), ("bool", "float32")]
)
def test_an_integer_table_pools_as_its_floats_would(mode, is_weighted, stored, dtype):
    rng = np.random.default_rng(0)
    table, wide = rng.integers(-128, 128, (40, 2, 3)).astype(stored), np.promote_types(dtype, "float32")
    ids, offsets, weights = rng.integers(-1, 44, 600), [0, 0, 1, 9, 600], rk.Tensor(rng.random(600).astype(wide))

    def outcome(table, ids):
        options = {"mode": mode, "weights": weights if is_weighted else None, "padding_id": 3, "bounds": "skip"}
        out, pullback = rk.vjp(lambda: rk.embedding_bag(table, ids, offsets, dtype=dtype, **options), weights)
        return out, rk.embedding_lookup(table, ids, bounds="skip", dtype=dtype), pullback(out) + weights * 0

    step = Compiled(outcome)
    for batch in ids, ids[::-1].copy(), ids % 2:
        assert_same(step(rk.Tensor(table), rk.Tensor(batch)), outcome(rk.Tensor(table.astype(wide)), batch))


@pytest.mark.parametrize("order", "CF")
def test_pooling_an_integer_table_converts_only_the_rows_named(order):
    table = np.full((100_000, 16), 100, "int8", order)
    assert scratch_bytes(lambda: rk.embedding_bag(table, [[7, 9]], mode="mean", dtype="float32")) < table.nbytes / 10
    assert_holds(rk.embedding_bag(table, [[7, 9]], weights=[[0.5, 2]], dtype="float32"), [[250] * 16])
    with raises(IndexError, "ids[0, 1] is 100000"):
        rk.embedding_bag(table, [[7, 100_000]], dtype="float32")


@pytest.mark.parametrize("read", [rk.embedding_bag, rk.embedding_lookup])
def test_an_integer_table_that_is_read_as_floats_has_no_gradient(read):
    table = rk.ones((2, 2), "int8")
    with raises(RuntimeError, "int8", "float32", "no gradient"):
        grad(lambda: rk.sum(read(table, [[0, 1]], dtype="float32") / 2), table)


@pytest.mark.parametrize("dtype", ["float32", "float16", "float64", "int8", "uint16", "int32", "uint64"])
@pytest.mark.parametrize("width", [1, 7, 32, 131])
def test_a_maximums_gradient_goes_to_the_first_id_that_gives_it(dtype, width):
    rng = np.random.default_rng(width)
    table, dout = rng.integers(-3, 4, (30, width)).astype(dtype), rng.integers(1, 9, (4, width)).astype(dtype)
    if table.dtype.kind == "f":
        table[rng.random(table.shape) < 0.05] = np.nan
    ids, offsets, want = rng.integers(0, 30, 50), [0, 1, 1, 6, 50], np.zeros_like(table)
    for bag, gradient in zip(np.split(ids, offsets[1:-1]), dout, strict=True):
        if len(kept := bag[bag != 4]):
            want[kept[table[kept].argmax(0)], np.arange(width)] += gradient
    source = rk.Tensor(table)
    pullback = rk.vjp(lambda: rk.embedding_bag(source, ids, offsets, mode="max", padding_id=4), source)[1]
    assert np.array_equal(pullback(dout).to_dense().numpy(), want)


@pytest.mark.parametrize("num_rows", [2, 100_000])
def test_a_maximums_gradient_never_follows_a_later_write_through_numpy(num_rows):
    shared = np.arange(num_rows, dtype="float32")[:, None]
    table = rk.asarray(shared)
    out, pullback = rk.vjp(lambda: rk.embedding_bag(table, [[0, 1]], mode="max"), table)
    shared *= -1
    try:
        assert_rows(pullback(out), [0, 1], [[0], [1]])
    except RuntimeError as error:
        assert "overwritten" in str(error)


def test_max_propagates_nan_and_keeps_the_first_zero():
    table = rk.Tensor([[np.nan, 1.0, -0.0, 0.0, -np.inf], [1.0, np.nan, 0.0, -0.0, -np.inf]])
    assert_holds(rk.embedding_bag(table, [[0, 1]], mode="max"), [[np.nan, np.nan, -0.0, 0.0, -np.inf]])


def test_each_id_gets_its_own_count_as_gradient(table):
    assert_rows(grad(lambda: rk.sum(rk.embedding_bag(table, [[1, 1, 3]])), table), [1, 3], [[2, 2], [1, 1]])


@pytest.mark.parametrize(
    ("offsets", "position"),
    [
        ([0, 3, 2, 5], 2),
        ([0, 2, 4], 2),
        ([0, 2, 6], 2),
        ([1, 2, 5], 0),
        ([-1, 2, 5], 0),
        ([0, -1, 5], 1),
        ([0, -(2**63), 5], 1),
        ([0], 0),
    ],
)
def test_malformed_offsets_are_named_and_nothing_is_written(table, offsets, position):
    out = arrays.guarded((len(offsets) - 1, 2), "float32")
    with raises(ValueError, "embedding_bag", f"offsets[{position}]", offsets[position]):
        rk.embedding_bag(table, [0, 1, 2, 3, 0], offsets, out=out)
    assert (out.base == arrays.GUARD_BYTE).all()


@pytest.mark.parametrize(
    "offsets",
    [[], [0, 9, 5], [0, 2**63 - 1, 5], np.array([0, 2**64 - 1, 5], "uint64"), [0, 2**32 + 5], [[0, 5]], 5],
    ids=str,
)
def test_other_bad_offsets(table, offsets):
    with raises(ValueError, "embedding_bag", "offsets"):
        rk.embedding_bag(table, [0, 1, 2, 3, 0], offsets)


def test_one_bad_offset_among_many_is_found(table):
    offsets = np.arange(200_001)
    offsets[150_000] -= 2
    with raises(ValueError, "offsets[150000]"):
        rk.embedding_bag(table, np.zeros(200_000, "int64"), offsets)


MALFORMED = [[0, 3, 2, 5], [0, 1, 2, 4], [0, 1, 2, 6], [1, 1, 2, 5], [0, 1, 2**63 - 1, 5], [0, -(2**63), 2, 5]]


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("bits", [None, 8, 4])
@pytest.mark.parametrize("wrap", [lambda read: read, rk.jit], ids=["eager", "compiled"])
def test_every_kind_of_bag_refuses_malformed_offsets(table, mode, bits, wrap):
    source, out = rk.quantize(table, bits) if bits else table, rk.zeros((3, 2))
    read = wrap(lambda offsets: rk.embedding_bag(source, [0, 1, 2, 3, 0], offsets, mode=mode, out=out))
    want = read([0, 2, 3, 5]).copy()
    for offsets in MALFORMED:
        with raises(ValueError, "embedding_bag", "offsets["):
            read(offsets)
        assert_same(out, want)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("malformed", MALFORMED, ids=str)
def test_offsets_that_go_bad_before_the_backward_pass_are_refused_or_never_read(table, mode, malformed):
    offsets, weights = np.array([0, 2, 3, 5]), None if mode == "max" else rk.ones(5)
    wrt = [table] if weights is None else [table, weights]
    out, pullback = rk.vjp(lambda: rk.embedding_bag(table, [0, 1, 2, 3, 0], offsets, mode=mode, weights=weights), wrt)
    want = pullback(out)
    offsets[:] = malformed
    try:
        assert_same(pullback(out), want)
    except ValueError as error:
        assert "offsets[" in str(error)
