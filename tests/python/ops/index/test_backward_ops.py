"""The backward ops give what a tape gives."""

import numpy as np
import pytest

import rowkit as rk

TABLE = rk.normal((5, 3), seed=0)
IDS, OFFSETS = [4, 1, 1, 0, 4], [0, 3, 3, 5]
DOUT = rk.normal((3, 3), seed=1)


@pytest.mark.parametrize("mode", ["sum", "mean", "sqrtn", "max"])
def test_a_bags_table_gradient(mode):
    options = {"mode": mode, "padding_id": 0}
    want = rk.vjp(lambda: rk.embedding_bag(TABLE, IDS, OFFSETS, **options), TABLE)[1](DOUT)
    argmax = rk.embedding_bag_argmax(TABLE, IDS, OFFSETS, **options) if mode == "max" else None
    got = rk.embedding_bag_backward(DOUT, IDS, OFFSETS, num_rows=5, argmax=argmax, **options)
    assert got.indices.tolist() == [1, 4]
    np.testing.assert_array_equal(got.to_dense(), want.to_dense())


@pytest.mark.parametrize("mode", ["sum", "mean", "sqrtn"])
def test_a_bags_weights_gradient(mode):
    weights = rk.uniform(5, seed=2)
    options = {"mode": mode, "weights": weights}
    want = rk.vjp(lambda: rk.embedding_bag(TABLE, IDS, OFFSETS, **options), weights)[1](DOUT)
    np.testing.assert_array_equal(rk.embedding_bag_weights_backward(TABLE, IDS, OFFSETS, dout=DOUT, **options), want)


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_a_lookups_table_gradient(dtype):
    ids, options = [[14, 11], [9, 14]], {"offset": 10, "bounds": "skip"}
    table, dout = TABLE.astype(dtype), rk.normal((2, 2, 3), seed=1).astype(dtype)
    want = rk.vjp(lambda: rk.embedding_lookup(table, ids, **options), table)[1](dout)
    got = rk.embedding_lookup_backward(dout, ids, num_rows=5, **options)
    assert (got.indices.tolist(), got.dense_shape, got.dtype) == ([4, 1, 4], (5, 3), want.dtype)
    np.testing.assert_array_equal(got.values, want.values)


def test_a_lookups_backward_op_refuses_what_the_lookup_could_not_have_given():
    with pytest.raises(IndexError, match=r"ids\[2\] is 5"):
        rk.embedding_lookup_backward(DOUT, [0, 1, 5], num_rows=5)
    with pytest.raises(ValueError, match="must begin with that of ids"):
        rk.embedding_lookup_backward(DOUT, [0, 1], num_rows=5)
    with pytest.raises(ValueError, match="negative"):
        rk.embedding_lookup_backward(DOUT, [0, 1, 2], num_rows=-1)


def test_a_required_keyword_that_is_left_out_is_an_error():
    with pytest.raises((TypeError, ValueError)):
        rk.embedding_bag_backward(DOUT, IDS, OFFSETS)
    with pytest.raises((TypeError, ValueError)):
        rk.embedding_bag_weights_backward(TABLE, IDS, OFFSETS, weights=rk.ones(5))


def assert_same(got, want):
    assert (got.dtype, got.shape) == (want.dtype, want.shape)
    np.testing.assert_array_equal(got, want)


@pytest.mark.parametrize("dtype", ["float16", "float64"])
@pytest.mark.parametrize(("axis", "batch_dims"), [(0, 0), (-1, 0), (1, 1)])
def test_a_gathers_gradient(axis, batch_dims, dtype):
    x, ids = TABLE.astype(dtype), [[2, 2], [0, 7], [1, 0], [2, 1], [0, 0]]
    options = {"batch_dims": batch_dims, "bounds": "skip"}
    result, pullback = rk.vjp(lambda: rk.gather(x, ids, axis, **options), x)
    dout, unread = rk.normal(result.shape, seed=1).astype(dtype), np.broadcast_to(np.array(np.nan, dtype), x.shape)
    assert_same(rk.gather_backward(dout, unread, ids, axis, **options), pullback(dout))


@pytest.mark.parametrize("dtype", ["float16", "float64"])
@pytest.mark.parametrize("reduce", ["set", "sum", "prod", "min", "max"])
def test_a_scatters_gradients(reduce, dtype):
    x, y, dout = (rk.normal(shape, seed=i).astype(dtype) for i, shape in enumerate([(3, 4), (3, 5), (3, 4)]))
    options = {"reduce": reduce, "bounds": "skip"}
    wants = rk.vjp(lambda: rk.scatter(x, IDS, y, 1, **options), (x, y))[1](dout)
    for wrt, want in zip("xy", wants, strict=True):
        got = rk.scatter_backward(dout, x, IDS, y, 1, wrt=wrt, **options)
        assert_same(got, want)
        assert not np.shares_memory(got, dout)


def test_a_scatters_inputs_may_be_one_tensor():
    x = rk.Tensor([2.0, 3.0])
    assert rk.scatter_backward([1, 10], x, [1, 1], x, wrt="x", reduce="prod").tolist() == [1, 60]
    assert rk.scatter_backward([1, 10], x, [1, 1], x, wrt="y", reduce="prod").tolist() == [90, 60]


@pytest.mark.parametrize("dtype", ["float16", "float64"])
@pytest.mark.parametrize("reduce", ["sum", "mean", "min", "max"])
def test_a_segment_reductions_gradient(reduce, dtype):
    y, dout = TABLE.astype(dtype), rk.normal((6, 3), seed=1).astype(dtype)
    want = rk.vjp(lambda: rk.segment_reduce(y, IDS, 6, reduce=reduce), y)[1](dout)
    assert_same(rk.segment_reduce_backward(dout, y, IDS, 6, reduce=reduce), want)


@pytest.mark.parametrize("compiled", [False, True])
def test_a_backward_op_refuses_what_the_forward_op_could_not_have_given(compiled):
    def backward(dout, y, ids):
        return rk.scatter_backward(dout, TABLE, ids, y, wrt="y", reduce="max")

    function = rk.jit(backward) if compiled else backward
    for _ in range(3):
        assert_same(function(TABLE, DOUT, rk.Tensor([0, 1, 1])), backward(TABLE, DOUT, [0, 1, 1]))
    with pytest.raises(IndexError, match=r"scatter_backward: ids\[2\] is 5"):
        function(TABLE, DOUT, rk.Tensor([0, 1, 5]))
    with pytest.raises(ValueError, match="y has shape"):
        function(TABLE, DOUT, rk.Tensor([0, 1, 1, 1]))
    with pytest.raises(ValueError, match="dout has shape"):
        function(DOUT, DOUT, rk.Tensor([0, 1, 1]))
    with pytest.raises(TypeError, match="one float type"):
        function(TABLE.astype("float64"), DOUT, rk.Tensor([0, 1, 1]))


@pytest.mark.parametrize("width", [0, 2])
def test_a_batched_gathers_backward_op_checks_its_ids(width):
    with pytest.raises(IndexError, match=r"ids\[1, 0\] is 3"):
        rk.gather_backward(rk.ones((2, 1, width)), rk.ones((2, 3, width)), [[0], [3]], 1, batch_dims=1)
