"""One kernel checks a bag's offsets and ids, and shares long segments among its blocks. It gives the CPU's results."""

import numpy as np
import pytest
from support import arrays, assert_same
from support.devices import GPU
from support.reference import HAS_BFLOAT16

import rowkit as rk

FLOATS = ["float32", "float16", "float64", *(["bfloat16"] if HAS_BFLOAT16 else [])]
# Long bags that meet in a window, end on one's edge, and span the blocks' stripes.
LENGTHS = [0, 5, 257, 256, 250, 1, 1279, 3, 4, 300, 0]


def on_both(fn, *inputs):
    got, want = (fn(*(rk.Tensor(x, device=device) for x in inputs)) for device in (GPU, "cpu"))
    assert_same(got, want)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(("width", "id_dtype"), [(3, "int16"), (8, "int32"), (136, "int64")])
@pytest.mark.parametrize("padding_id", [None, 7])
def test_long_and_short_bags_and_their_gradients(dtype, width, id_dtype, padding_id):
    rng = np.random.default_rng(width)
    ids = np.minimum(rng.integers(0, 40, sum(LENGTHS)), rng.integers(7, 40, sum(LENGTHS))).astype(id_dtype)
    ids[-300:] = 7

    def bags(table, ids, offsets, weights):
        def bag(mode, weights):
            return rk.embedding_bag(table, ids, offsets, mode=mode, weights=weights, padding_id=padding_id)

        out, pullback = rk.vjp(lambda: bag("sqrtn", weights), table)
        return bag("mean", None), bag("mean", weights), bag("max", None), out, pullback(out)

    offsets = np.cumsum([0, *LENGTHS]).astype(id_dtype)
    on_both(bags, arrays.values(rng, (40, width), dtype), ids, offsets, arrays.values(rng, ids.shape, dtype))


@pytest.mark.parametrize("mode", ["mean", "sqrtn", "max"])
@pytest.mark.parametrize(("dtype", "width"), [("float32", 8), ("float16", 3), ("float64", 2), ("float32", 0)])
@pytest.mark.parametrize("options", [{}, {"bounds": "clip"}, {"padding_id": 7}])
def test_the_gradients_of_unweighted_bags(mode, dtype, width, options):
    """The table has ties and a NaN. A few ids leave a strided table in place, and many have it copied."""
    rng = np.random.default_rng(width)
    table = rng.integers(-2, 3, (200, 2 * width)).astype(dtype)
    table[3, :1] = np.nan

    def gradient(table, dout, *bags):
        return rk.vjp(lambda: rk.embedding_bag(table, *bags, mode=mode, **options), table)[1](dout)

    def gradients(table, ids, offsets, dout):
        cases = (dout, ids, offsets), (dout[:3], ids[:12].reshape(3, 4)), (dout[:1], ids[:0], offsets[:2])
        return [gradient(view, *case) for view in (table[:, :width], table[:, ::2]) for case in cases]

    ids, offsets = rng.integers(0, 40, sum(LENGTHS)), np.cumsum([0, *LENGTHS]).astype("int32")
    ids[[0, 2, 4, 5, 6, 7]] = 7
    on_both(gradients, table, ids, offsets, arrays.values(rng, (len(LENGTHS), width), dtype))


@pytest.mark.parametrize(
    ("ids", "offsets", "error", "message"),
    [([0, 9, 1], [0, 1, 3], IndexError, r"ids\[1\] is 9"), ([0, 9, 1], [0, 4, 3], ValueError, r"offsets\[1\] is 4")],
)
def test_a_means_backward_op_checks_its_ids_and_offsets(ids, offsets, error, message):
    with pytest.raises(error, match=message):
        rk.embedding_bag_backward(rk.ones((2, 4), device=GPU), ids, offsets, num_rows=9, mode="mean")


@pytest.mark.parametrize(("count", "width"), [(270_000, 1), (9000, 128)])
def test_more_windows_or_runs_than_shared_memory_holds(count, width):
    rng = np.random.default_rng(0)
    on_both(rk.embedding_bag, arrays.values(rng, (9, width)), rng.integers(0, 9, count), np.array([0, 3, count]))


@pytest.mark.parametrize("dtype", ["int64", "int32", "uint64"])
def test_bad_offsets_outrank_bad_ids_and_leave_the_next_call_right(dtype):
    rng = np.random.default_rng(0)
    table, good = arrays.values(rng, (9, 4)), np.cumsum([0, *LENGTHS])
    ids = rng.integers(0, 9, good[-1])
    for position in range(len(good)):
        for wrong in (-1, good[-1] + 1, 2**31 - 1, good[position - 1] - 1):
            offsets, errors = np.where(np.arange(len(good)) == position, wrong, good).astype(dtype), []
            for device in ("cpu", GPU):
                with pytest.raises(ValueError, match="offsets") as caught:
                    rk.embedding_bag(rk.Tensor(table, device=device), np.r_[9, ids[1:]], offsets, mode="mean")
                errors.append(str(caught.value))
            assert errors[0] == errors[1]
        on_both(rk.embedding_bag, table, ids, good)


@pytest.mark.parametrize("position", [2, 263, 1500, sum(LENGTHS) - 1])
@pytest.mark.parametrize("bad", [-1, 9, 2**32])
def test_a_bad_id_is_found_in_a_bag_of_any_length(position, bad):
    ids = np.zeros(sum(LENGTHS), "int64")
    ids[position:] = bad
    with pytest.raises(IndexError, match=rf"ids\[{position}\] is {bad},"):
        rk.embedding_bag(rk.zeros((9, 4), device=GPU), ids, np.cumsum([0, *LENGTHS]))


def test_a_bag_whose_offsets_would_get_the_last_ticket():
    table = rk.Tensor([1, 0], device=GPU)

    @rk.jit
    def chase(ids, offsets):
        for _ in range(4094):
            ids = rk.gather(table, ids)
        return rk.embedding_bag(table, ids, offsets)

    ids = rk.Tensor([0], device=GPU)
    assert chase(ids, rk.Tensor([0, 1], device=GPU)).item() == 1
    with pytest.raises(ValueError, match=r"offsets\[1\] is 2"):
        chase(ids, rk.Tensor([0, 2], device=GPU))


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("width", [6, 40])
@pytest.mark.parametrize("rowwise", [False, True])
def test_steps_on_tables_with_hot_rows_whose_weights_are_trained_too(dtype, width, rowwise):
    rng = np.random.default_rng(0)
    offsets = np.cumsum([0, *LENGTHS])
    ids = np.where(rng.random(offsets[-1]) < 0.5, 5, rng.integers(0, 100, offsets[-1]))

    def train(weights, first, second, ids, offsets):
        params = [rk.Parameter(x) for x in (weights, first, second)]
        optimizer = rk.optim.Adagrad(params, 0.1, rowwise=rowwise)

        @rk.jit
        def step(ids):
            def bags():
                return [rk.embedding_bag(x, ids, offsets, weights=params[0]) for x in params[1:]]

            sums, pullback = rk.vjp(bags, params)
            optimizer.step(pullback(sums))

        step(ids)
        step(99 - ids)
        return params

    tables = [arrays.values(rng, (100, columns), dtype) / np.array(64, dtype) for columns in (width, 4)]
    on_both(train, arrays.values(rng, ids.shape, dtype), *tables, ids, offsets)
