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
