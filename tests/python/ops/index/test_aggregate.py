"""`Edges`, and `aggregate`, which has the bits of a gather, a product and a segment reduction."""

import copy
import pickle

import numpy as np
import pytest
from support import arrays, assert_same, raises, scratch_bytes, tuned

import rowkit as rk

REDUCES = ("sum", "mean", "min", "max", "logsumexp", "std")


def plainly(x, edges, weights=None, reduce="sum"):
    messages = rk.gather(x, edges.source)
    if weights is not None:
        messages = messages * weights.reshape((*weights.shape, *[1] * (x.ndim - weights.ndim)))
    return rk.segment_reduce(messages, edges.target.copy(), edges.num_targets, reduce=reduce)


def graph(count=700, sources=11, targets=14):
    """Target 0 has more than one run of edges, the last two have none, and many edges repeat."""
    rng = np.random.default_rng(count)
    target = (rng.random(count) ** 4 * (targets - 2)).astype("int16")
    return rk.Edges(rng.integers(0, sources, count), target, sources, targets)


def check(edges, row, heads, reduce, dtype="float32", weights_dtype=None):
    rng = np.random.default_rng(0)
    x = rk.Tensor(arrays.values(rng, (edges.num_sources, *row), dtype))
    weights = None if heads is None else rk.Tensor(arrays.values(rng, (len(edges), *heads), weights_dtype or dtype))
    wrt = [x] if weights is None else [x, weights]
    result, pullback = rk.vjp(lambda: rk.aggregate(x, edges, weights=weights, reduce=reduce), wrt)
    expected, plain_pullback = rk.vjp(lambda: plainly(x, edges, weights, reduce), wrt)
    assert_same(result, expected)
    if "float" not in dtype:
        return
    dout = arrays.values(rng, result.shape, str(result.dtype))
    grads = pullback(dout)
    is_exact = reduce == "sum" and not weights_dtype
    for got, wanted in zip(grads, plain_pullback(dout), strict=True):
        assert got.dtype is wanted.dtype
        wanted = wanted.numpy().astype("float64")
        scale = np.abs(wanted).max(initial=0) * (0 if is_exact else 0.03 if "16" in dtype else 1e-5)
        np.testing.assert_allclose(got.numpy().astype("float64"), wanted, rtol=0, atol=scale)
    assert_same(rk.aggregate_backward(dout, x, edges, weights=weights, reduce=reduce), grads[0])
    if weights is not None:
        assert_same(rk.aggregate_weights_backward(dout, x, edges, weights=weights, reduce=reduce), grads[1])


SHAPES = [((), None), ((), ()), ((19,), None), ((19,), ()), ((3, 5), ()), ((3, 16), (3,)), ((1, 2), (1,)), ((0,), ())]
SHAPES += [((9, 48), (9,)), ((5, 8), (5,)), ((3, 1024), (3,))]  # heads that a tile, a vector or a stage cuts


@pytest.mark.parametrize("reduce", REDUCES)
@pytest.mark.parametrize(("row", "heads"), SHAPES, ids=str)
@pytest.mark.parametrize("dtype", arrays.FLOATS)
def test_it_has_the_bits_of_the_plain_spelling(row, heads, reduce, dtype):
    check(graph(), row, heads, reduce, dtype)


@pytest.mark.parametrize("reduce", REDUCES[2:])
@pytest.mark.parametrize(("row", "heads"), SHAPES[2:6], ids=str)
def test_messages_made_in_blocks_give_the_same(row, heads, reduce):
    with tuned(message_block_elements=1500):
        check(graph(), row, heads, reduce)


@pytest.mark.parametrize("reduce", ["sum", "min", "max"])
@pytest.mark.parametrize("dtype", ["bool", "int8", "uint32", "int64"])
@pytest.mark.parametrize("heads", [None, ()])
def test_integers(reduce, dtype, heads):
    check(graph(), (7,), heads, reduce, dtype)


@pytest.mark.parametrize(
    ("dtype", "weights_dtype"), [("bfloat16", "float32"), ("float32", "float64"), ("float32", "float16")]
)
def test_dtypes_promote(dtype, weights_dtype):
    edges = graph()
    x, weights = rk.normal((11, 5), seed=0, dtype=dtype), rk.normal(700, seed=1, dtype=weights_dtype)
    result, pullback = rk.vjp(lambda: rk.aggregate(x, edges, weights=weights), [x, weights])
    assert_same(result, plainly(x, edges, weights))
    assert [grad.dtype for grad in pullback(result)] == [x.dtype, weights.dtype]


@pytest.mark.parametrize("reduce", REDUCES)
@pytest.mark.parametrize(("sources", "targets"), [(0, 0), (3, 0), (0, 3), (3, 3)])
def test_a_graph_without_edges(reduce, sources, targets):
    check(rk.Edges([], [], sources, targets), (2, 4), (2,), reduce)


def test_one_node_with_a_million_edges():
    count = 1_000_000
    edges = rk.Edges(np.arange(count) % 1000, np.full(count, 7), 1000)
    x = rk.ones((1000, 8))
    result, pullback = rk.vjp(lambda: rk.aggregate(x, edges), x)
    assert result.numpy().sum(axis=1).nonzero()[0].tolist() == [7]
    assert result[7].tolist() == [count] * 8
    assert (pullback(x).numpy() == count / 1000).all()


@pytest.mark.parametrize("reduce", REDUCES)
def test_the_messages_are_not_stored(reduce):
    rng = np.random.default_rng(0)
    edges = rk.Edges(rng.integers(0, 300, 30_000), rng.integers(0, 300, 30_000), 300)
    x, weights = rk.normal((300, 256), seed=0), rk.normal(30_000, seed=1)
    with tuned(message_block_elements=1):
        work = rk.value_and_grad(lambda: rk.aggregate(x, edges, weights=weights, reduce=reduce).sum(), [x, weights])
        assert scratch_bytes(work) < 30_000 * 256 * 4 / 4


def test_the_gradient_has_a_gradient():
    edges, x, weights = graph(40), rk.normal((11, 3), seed=0, dtype="float64"), rk.normal(40, seed=1, dtype="float64")

    def second(function):
        def first():
            grads = rk.value_and_grad(lambda: rk.square(function(x, edges, weights=weights)).sum(), [x])()[1]
            return rk.square(grads[0]).sum()

        return [grad.numpy() for grad in rk.value_and_grad(first, [x, weights])()[1]]

    for got, wanted in zip(second(rk.aggregate), second(plainly), strict=True):
        np.testing.assert_allclose(got, wanted, rtol=1e-9)


# ---- Edges ----


def test_edges_copy_their_ids_and_keep_them_read_only():
    source, target = np.array([2, 0], "uint8"), np.array([1, 1])
    edges = rk.Edges(source, target, 3)
    source[:], target[:] = 9, 9
    assert (edges.source.tolist(), edges.target.tolist(), edges.source.dtype) == ([2, 0], [1, 1], rk.int64)
    assert (len(edges), edges.num_sources, edges.num_targets) == (2, 3, 3)
    assert not edges.target.numpy().flags.writeable
    with raises(ValueError, "read-only"):
        edges.source[0] = 1
    assert edges.to("cpu") is edges


@pytest.mark.parametrize(
    "again", [copy.deepcopy, lambda edges: pickle.loads(pickle.dumps(edges)), lambda edges: edges.reverse().reverse()]
)
def test_a_copy_of_edges_gives_the_same(again):
    edges, x = graph(), rk.normal((11, 4), seed=0)
    assert_same(rk.aggregate(x, again(edges)), rk.aggregate(x, edges))


def test_a_part_of_the_ids_is_sorted_for_itself():
    edges, y = graph(), rk.normal((700, 300), seed=0)
    for key in (slice(None), slice(None, None, -1), slice(100), slice(100, None)):
        for count in (14, 20):
            ids = edges.target[key]
            assert_same(
                rk.segment_reduce(y[key], ids, count, reduce="max"),
                rk.segment_reduce(y[key], ids.copy(), count, reduce="max"),
            )
    with raises(IndexError, "outside [0, 5)"):
        rk.segment_reduce(y, edges, 5, reduce="max")


@pytest.mark.parametrize("function", [rk.segment_reduce, rk.segment_softmax, rk.segment_argmax, rk.segment_argmin])
def test_edges_stand_for_their_targets(function):
    edges, y = graph(), rk.normal((700, 3), seed=0)
    assert_same(function(y, edges, 14), function(y, edges.target.numpy().copy(), 14))


def test_edges_are_inputs_of_a_compiled_function():
    def fn(x, edges):
        return rk.value_and_grad(lambda: rk.square(rk.aggregate(x, edges, reduce="mean")).sum(), x)()

    step, x = rk.jit(fn), rk.normal((11, 4), seed=0)
    for count in (50, 700, 0, 50):
        assert_same(step(x, graph(count)), fn(x, graph(count)))
    assert step.traces == 1
    assert "op by op" not in step.explain()


def test_a_compiled_function_may_capture_edges_or_make_them():
    held = {"edges": graph(50)}

    def fn(x, source, target):
        return rk.aggregate(x, held["edges"]), rk.aggregate(x, rk.Edges(source, target, 11))

    step, x = rk.jit(fn), rk.normal((11, 4), seed=0)
    for shift in range(4):
        ids = rk.Tensor(np.arange(5) + shift)
        held["edges"] = graph(60) if shift == 3 else held["edges"]
        assert_same(step(x, ids, ids[::-1]), fn(x, ids, ids[::-1]))
    assert step.traces == 2
    assert "op by op" not in step.explain()


@pytest.mark.parametrize(
    ("call", "error", "phrase"),
    [
        (lambda: rk.Edges([0, 1, 3], [0, 0, 0], 3), IndexError, "source[2] is 3"),
        (lambda: rk.Edges([0, 1], [0, -1], 3), IndexError, "target[1] is -1"),
        (lambda: rk.Edges([0], [2], 3, 2), IndexError, "target[0] is 2, outside [0, 2)"),
        (lambda: rk.Edges([0.0], [0], 3), TypeError, "source must be integers"),
        (lambda: rk.Edges([0], [0, 1], 3), ValueError, "equally long"),
        (lambda: rk.Edges([[0]], [[0]], 3), ValueError, "1-D"),
        (lambda: rk.Edges([], [], -1), ValueError, "num_sources is -1"),
        (lambda: rk.aggregate(rk.ones((4, 2)), rk.Edges([0], [0], 3)), ValueError, "each of the 3 sources"),
        (lambda: rk.aggregate(rk.ones((3, 2)), [[0], [0]]), TypeError, "rowkit.Edges"),
        (lambda: rk.aggregate(rk.ones((3, 2)), rk.Edges([0], [0], 3), weights=[1, 2]), ValueError, "there are 1 edges"),
        (lambda: rk.aggregate(rk.ones((3, 2)), rk.Edges([0], [0], 3), weights=[[1, 2]]), ValueError, "(edges, heads)"),
        (lambda: rk.aggregate([1, 2, 3], rk.Edges([0], [0], 3), reduce="std"), TypeError, "needs floats"),
        (lambda: rk.aggregate_backward(rk.ones(2), rk.ones(3), rk.Edges([0], [0], 3)), ValueError, "dout has shape"),
    ],
)
def test_bad_arguments_are_named(call, error, phrase):
    with raises(error, phrase):
        call()
