"""`gather_dot` has the bits of the lookups multiplied and summed, and so have its gradients."""

import numpy as np
import pytest
from support import arrays, assert_same, raises, scratch_bytes

import rowkit as rk

ID_SHAPES = [
    ((40,), (40,)),
    ((9, 1), (9, 6)),
    ((9, 300), (9, 1)),
    ((1, 7), (11, 1)),
    ((5,), (3, 4, 5)),
    ((3, 1, 4, 1), (3, 2, 4, 5)),
    ((), (13,)),
    ((), ()),
    ((0,), (0,)),
    ((3, 1), (3, 0)),
    ((1,), (0,)),
]


def plainly(a, a_ids, b, b_ids, bounds="raise"):
    return (rk.embedding_lookup(a, a_ids, bounds=bounds) * rk.embedding_lookup(b, b_ids, bounds=bounds)).sum(-1)


def arguments(id_shapes, row, dtypes=("float32", "float32"), bounds="raise", kind="normal"):
    rng = np.random.default_rng(0)
    a, b = (rk.Tensor(arrays.values(rng, (n, *row), dtype, kind)) for n, dtype in zip((8, 12), dtypes, strict=True))
    return a, arrays.ids(rng, id_shapes[0], 8, bounds), b, arrays.ids(rng, id_shapes[1], 12, bounds, "int32")


def check(a, a_ids, b, b_ids, **options):
    wrt = [a] if a is b else [a, b]
    result, pullback = rk.vjp(lambda: rk.gather_dot(a, a_ids, b, b_ids, **options), wrt)
    expected, plain_pullback = rk.vjp(lambda: plainly(a, a_ids, b, b_ids, **options), wrt)
    assert_same(result, expected)
    dout = arrays.values(np.random.default_rng(1), result.shape, str(result.dtype))
    assert_same([rows.coalesce() for rows in pullback(dout)], [rows.coalesce() for rows in plain_pullback(dout)])


@pytest.mark.parametrize("row", [(1,), (17,), (3, 5), (1, 4), (2, 2, 1), (0,), (0, 3)], ids=str)
@pytest.mark.parametrize("id_shapes", ID_SHAPES, ids=str)
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_the_ids_broadcast(id_shapes, row, dtype):
    check(*arguments(id_shapes, row, (dtype, dtype)))


@pytest.mark.parametrize("width", [*arrays.WIDTHS, 4096, 4097, 9000])
@pytest.mark.parametrize("dtype", arrays.FLOATS)
def test_every_width(width, dtype):
    check(*arguments(ID_SHAPES[1], (width,), (dtype, dtype)))


@pytest.mark.parametrize("bounds", arrays.BOUNDS)
@pytest.mark.parametrize("id_shapes", [((5,), (5,)), *ID_SHAPES[:4]], ids=str)
@pytest.mark.parametrize("kind", ["normal", "special"])
def test_every_bounds(bounds, id_shapes, kind):
    check(*arguments(id_shapes, (5,), bounds=bounds, kind=kind), bounds=bounds)


@pytest.mark.parametrize("dtypes", [("float16", "float32"), ("float64", "bfloat16"), ("int32", "int32")], ids=str)
def test_dtypes_promote(dtypes):
    check(*arguments(ID_SHAPES[1], (5,), dtypes))


@pytest.mark.parametrize("id_shapes", ID_SHAPES, ids=str)
@pytest.mark.parametrize("row", [(6,), (2, 3)], ids=str)
@pytest.mark.parametrize("bounds", ["raise", "skip"])
def test_one_table_on_both_sides(id_shapes, row, bounds):
    _, a_ids, table, b_ids = arguments(id_shapes, row, bounds=bounds)
    check(table, a_ids, table, b_ids, bounds=bounds)


@pytest.mark.parametrize("layout", arrays.LAYOUTS)
@pytest.mark.parametrize("count", [3, 300])
def test_any_layout(layout, count):
    rng = np.random.default_rng(0)
    a, b = (rk.asarray(arrays.lay_out(arrays.values(rng, (100, 9)), layout)) for _ in "ab")
    check(a, arrays.lay_out(arrays.ids(rng, (count, 1), 100), layout), b, arrays.ids(rng, (count, 4), 100))


def test_a_quantised_table_is_read_as_its_values():
    a, a_ids, b, b_ids = arguments(ID_SHAPES[1], (9,))
    quantized = rk.quantize(b)
    assert_same(rk.gather_dot(a, a_ids, quantized, b_ids), plainly(a, a_ids, quantized.dequantize(), b_ids))


@pytest.mark.parametrize("id_shapes", ID_SHAPES[:4], ids=str)
def test_the_backward_op_gives_what_a_tape_does(id_shapes):
    a, a_ids, b, b_ids = arguments(id_shapes, (2, 5), bounds="skip")
    result, pullback = rk.vjp(lambda: rk.gather_dot(a, a_ids, b, b_ids, bounds="skip"), [a, b])
    da = rk.gather_dot_backward(result, a_ids, b, b_ids, num_rows=len(a), bounds="skip")
    db = rk.gather_dot_backward(result, b_ids, a, a_ids, num_rows=len(b), bounds="skip")
    assert_same([da, db], list(pullback(result)))


@pytest.mark.parametrize("same_table", [False, True])
def test_no_pair_of_rows_is_stored(same_table):
    rng = np.random.default_rng(0)
    a, b = (rk.normal((500, 256), seed=seed) for seed in (0, 1))
    b = a if same_table else b
    a_ids, b_ids = rk.Tensor(rng.integers(0, 500, 50_000)), rk.Tensor(rng.integers(0, 500, 50_000))
    work = rk.value_and_grad(lambda: rk.gather_dot(a, a_ids, b, b_ids).sum(), [a] if same_table else [a, b])
    assert scratch_bytes(work) < 50_000 * 256 * 4 / 4


@pytest.mark.parametrize(
    ("call", "error", "phrase"),
    [
        (lambda t: rk.gather_dot(t, [0, 1], t.copy(), [[0], [3]]), IndexError, "b_ids[1, 0] is 3"),
        (lambda t: rk.gather_dot(t, [-1], t, [0]), IndexError, "a_ids[0] is -1"),
        (lambda t: rk.gather_dot(t, [9], t, []), IndexError, "a_ids[0] is 9"),
        (lambda t: rk.gather_dot(t, [0.0], t, [0]), TypeError, "a_ids must be integers"),
        (lambda t: rk.gather_dot(t, [0, 1], t, [0, 1, 2]), ValueError, "broadcast"),
        (lambda t: rk.gather_dot(t, [0], t[:, :1], [0]), ValueError, "rows of one shape"),
        (lambda t: rk.gather_dot(t[0], [0], t[1], [0]), ValueError, "an axis to sum"),
        (lambda t: rk.gather_dot_backward([1.0, 2.0], [0], t, [0], num_rows=3), ValueError, "dout has shape (2,)"),
    ],
)
def test_bad_arguments_are_named(call, error, phrase):
    with raises(error, phrase):
        call(rk.ones((3, 2)))
