"""The ops give rowkit's results, and gradients that pass PyTorch's checks."""

import doctest
import importlib
import pkgutil

import pytest

import rowkit as rk
from rowkit import extend

torch = pytest.importorskip("torch")
rt = pytest.importorskip("rowkit.torch")
ops, assert_close = rt.ops, torch.testing.assert_close

IDS = torch.tensor([[1, 1, 3], [0, 4, 1]])
WILD = torch.tensor([[1, -1, 7], [0, 4, 1]])
OFFSETS = torch.tensor([0, 2, 2, 6])


def floats(*shape):
    generator = torch.Generator().manual_seed(sum(shape))
    return torch.randn(shape, dtype=torch.float64, generator=generator).requires_grad_()


X, Y, WEIGHTS = floats(5, 2), floats(2, 3, 2), floats(6).detach().abs().requires_grad_()

ELEMENTS = torch.tensor([[1, 7], [1, 0], [-1, 4]])


def edges(module):
    """Six edges from five sources to six targets, as that module of ops takes them."""
    return (rk if module is rk else rt).Edges(IDS.flatten(), IDS.flip(1).flatten(), 5, 6)


# Each is a function of a module of ops and of its differentiable inputs, and those inputs.
CASES = {
    "gather": (lambda m, x: m.gather(x, IDS), X),
    "gather on the last axis": (lambda m, x: m.gather(x, WILD, -1, bounds="skip"), floats(2, 5)),
    "gather by batch": (lambda m, x: m.gather(x, WILD, 1, batch_dims=1, bounds="clip"), floats(2, 5, 2)),
    "index_add": (lambda m, x, y: m.index_add(x, WILD, y, bounds="skip"), X, Y),
    "index_add on axis 1": (lambda m, x, y: m.index_add(x, [1, -1], y, 1, bounds="signed"), X, floats(5, 2)),
    **{
        f"scatter {reduce}": (
            lambda m, x, y, r=reduce: m.scatter(x, WILD, y, reduce=r, bounds="skip"),
            X,
            floats(2, 3, 2).detach().add(0.1).requires_grad_(),
        )
        for reduce in ("set", "sum", "prod", "min", "max")
    },
    **{
        f"segment {reduce}": (lambda m, y, r=reduce: m.segment_reduce(y, WILD, 5, reduce=r, bounds="skip"), Y)
        for reduce in ("sum", "add", "mean", "min", "max", "logsumexp", "std")
    },
    **{
        f"segment {reduce} by edges": (lambda m, y, r=reduce: m.segment_reduce(y, edges(m), 6, reduce=r), floats(6, 2))
        for reduce in ("sum", "mean", "min", "max", "logsumexp", "std")
    },
    "softmax": (lambda m, y: m.segment_softmax(y, WILD, 5, bounds="skip"), Y),
    "softmax by edges": (lambda m, y: m.segment_softmax(y, edges(m), 6), floats(6, 2)),
    "gather_elements": (lambda m, x: m.gather_elements(x, ELEMENTS, bounds="skip"), X),
    **{
        f"scatter_elements {reduce}": (
            lambda m, x, y, r=reduce: m.scatter_elements(x, ELEMENTS, y, reduce=r, bounds="skip"),
            X,
            floats(3, 2).detach().add(0.1).requires_grad_(),
        )
        for reduce in ("set", "sum", "prod", "min", "max")
    },
    "gather_dot": (lambda m, a, b: m.gather_dot(a, IDS[:, :1], b, WILD, bounds="skip"), X, floats(6, 2)),
    "gather_dot of one table": (lambda m, a: m.gather_dot(a, IDS[0], a, IDS[1]), X),
    **{
        f"aggregate {reduce}": (lambda m, x, r=reduce: m.aggregate(x, edges(m), reduce=r), X)
        for reduce in ("sum", "mean", "min", "max")
    },
    **{
        f"weighted aggregate {reduce}": (
            lambda m, x, w, r=reduce: m.aggregate(x, edges(m), weights=w, reduce=r),
            X,
            WEIGHTS,
        )
        for reduce in ("sum", "mean", "max", "logsumexp")
    },
    "aggregate by heads": (lambda m, x, w: m.aggregate(x, edges(m), weights=w), floats(5, 2, 3), floats(6, 2)),
    **{
        f"bag {mode}": (
            lambda m, x, w, o=mode: m.embedding_bag(x, IDS.flatten(), OFFSETS, mode=o, weights=w),
            X,
            WEIGHTS,
        )
        for mode in ("sum", "mean", "sqrtn")
    },
    "bag max": (lambda m, x: m.embedding_bag(x, WILD, mode="max", padding_id=7, bounds="signed"), X),
}


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_results_are_rowkits_and_gradients_pass_gradcheck(case):
    function, *inputs = case
    expected = function(rk, *(tensor.detach() for tensor in inputs))
    assert torch.equal(function(ops, *inputs), torch.from_dlpack(expected))
    assert torch.autograd.gradcheck(lambda *tensors: function(ops, *tensors), inputs)


@pytest.mark.parametrize(
    "name",
    [
        "gather",
        "gather by batch",
        "index_add",
        "scatter sum",
        "scatter max",
        "segment sum",
        "segment mean",
        "segment min",
        "segment sum by edges",
        "segment mean by edges",
        "segment max by edges",
        "softmax",
        "softmax by edges",
        "gather_elements",
        "scatter_elements sum",
        "gather_dot",
        "aggregate sum",
        "weighted aggregate mean",
        "aggregate by heads",
    ],
)
def test_second_gradients(name):
    function, *inputs = CASES[name]
    assert torch.autograd.gradgradcheck(lambda *tensors: function(ops, *tensors), inputs)


BAG = (X, IDS.flatten(), OFFSETS, WEIGHTS, "mean", 3, "raise", None, False, False)
FROZEN_BAG = (X.detach(), *BAG[1:3], WEIGHTS.detach(), *BAG[4:])
ONE, DOUT, DBAGS = torch.tensor(1.0), Y.detach(), torch.ones(3, 2, dtype=torch.float64)
PAIRS = torch.stack([IDS.flatten(), IDS.flip(1).flatten()])
GRAPH, BY_TARGET = (PAIRS, 5, 6, "mean"), (PAIRS, 1, 5, "raise")
FEATURES = repr(
    (
        (
            ("a", 0, None, 3, False, False, False),
            ("b", 0, "max", None, False, False, False),
            ("c", 0, "sum", None, False, False, True),
        ),
        False,
    )
)
MATRIX_FEATURES = repr((tuple((name, 0, None, None, False, False, False) for name in "abc"), True))
BAG_WEIGHTS, DFEATURES = floats(*IDS.shape), floats(len(IDS), 6).detach()
PACKED = (torch.from_dlpack(extend.packed_rows(rk.quantize(X.detach().float(), 8))).clone(), 8, 2)
PACKED_BAG = (*PACKED, IDS.flatten(), OFFSETS, WEIGHTS.detach().float(), "mean", 3, "raise", None)
REGISTERED = {
    "quantized_lookup": (*PACKED, IDS, "raise"),
    "quantized_bag": (*PACKED_BAG[:5], WEIGHTS.detach().float().requires_grad_(), *PACKED_BAG[6:]),
    "quantized_bag_weights_backward": (DBAGS.float(), *PACKED_BAG),
    "quantized_features": ([PACKED[0]], [IDS], [], [], MATRIX_FEATURES, [8] * 3, [2] * 3),
    "sort_edges": (*PAIRS.int(), 5, 6),
    "checked_edge_index": (PAIRS, 5, 6, "layer"),
    "aggregate": (X, WEIGHTS, *GRAPH),
    "aggregate_backward": (floats(6, 2), X.detach(), WEIGHTS, *GRAPH),
    "aggregate_weights_backward": (floats(6, 2), X, WEIGHTS.detach(), *GRAPH),
    "gather_dot": (X, IDS[:, :1], floats(6, 2), IDS, "raise", False),
    "gather_dot_backward": (floats(2, 3), IDS[:, :1], X, IDS, 6, torch.float64, "raise", False),
    "reduce_segments": (floats(6, 2), *BY_TARGET, "logsumexp"),
    "reduce_segments_backward": (X, floats(6, 2).detach(), *BY_TARGET, "max"),
    "spread_segments": (X, *BY_TARGET),
    "segment_softmax": (Y, IDS, None, 5, "raise"),
    "segment_softmax_backward": (floats(6), WEIGHTS, *BY_TARGET),
    "segment_winners": (DOUT, IDS, None, 5, "raise", True),
    "gather_elements": (X, ELEMENTS, 0, "skip"),
    "scatter_elements": (X, ELEMENTS, floats(3, 2), 0, "max", "skip"),
    "unique": (IDS, True, True, False),
    "gather": (floats(2, 5, 2), IDS, 1, 1, "raise", False),
    "gather_backward": (Y, IDS, [5, 2], 0, 0, "raise", False),
    "index_add": (floats(2, 5).detach().t().requires_grad_(), IDS, Y, 0, "raise"),
    "scatter": (X, IDS, Y, 0, "max", "raise"),
    "scatter_with_winners": (X, IDS, Y, 0, "max", "raise"),
    "scatter_backward": (X.detach(), X.detach(), IDS, DOUT, 0, "set", "raise", True),
    "segment_reduce": (Y, IDS, 5, "mean", "raise"),
    "segment_reduce_with_winners": (Y, IDS, 5, "min", "raise"),
    "one_hot": (IDS, 5, ONE, -ONE, 1, "raise"),
    "checked_ids": (IDS, 5),
    "embedding": (X, IDS, 3, True, False),
    "embedding_backward": (Y, IDS, [5, 2], 3, True, False),
    "embedding_bag": BAG,
    "embedding_bag_with_argmax": (X, IDS, None, None, "max", *BAG[5:]),
    "embedding_bag_backward": (DBAGS, *FROZEN_BAG[1:7], None, 5, torch.float64, False, False),
    "embedding_bag_weights_backward": (DBAGS, *FROZEN_BAG[:8]),
    "embedding_features": ([X], [IDS[:, 0], IDS, IDS], [], [BAG_WEIGHTS], FEATURES, True),
    "embedding_features_backward": (DFEATURES, [IDS], [], [], [], MATRIX_FEATURES, [5], [2]),
    "embedding_features_weights_backward": (
        DFEATURES,
        [X.detach()],
        [IDS[:, 0], IDS, IDS],
        [],
        [BAG_WEIGHTS.detach()],
        FEATURES,
    ),
}


@pytest.mark.parametrize("name", REGISTERED)
def test_opcheck(name):
    torch.library.opcheck(getattr(torch.ops.rowkit, name).default, REGISTERED[name])


def test_opcheck_covers_every_registered_op():
    names = {name.removeprefix("rowkit::") for name in torch._C._dispatch_get_all_op_names() if "rowkit::" in name}
    # opcheck cannot read sparse inputs. test_tracing.py compiles the op that has them.
    assert names == {*REGISTERED, "add_sparse"}


@pytest.mark.parametrize("op", [ops.gather, ops.embedding_bag])
def test_a_sparse_gradient_is_the_dense_ones_rows(op):
    dense, sparse = (
        torch.autograd.grad(op(X, WILD, bounds="skip", sparse_grad=flag).square().sum(), X)[0] for flag in (False, True)
    )
    assert sparse._indices().tolist() == [[0, 1, 4]]
    assert_close(sparse.to_dense(), dense)


def test_a_16_bit_table_feeds_float32():
    table = X.detach().bfloat16().requires_grad_()
    bags = ops.embedding_bag(table, IDS, dtype=torch.float32)
    bags.sum().backward()
    assert_close(bags, table.float()[IDS].sum(1))
    assert_close(table.grad[:, 0], torch.tensor([1, 3, 0, 1, 1], dtype=torch.bfloat16))


@pytest.mark.parametrize("mode", ["sum", "mean", "sqrtn", "max"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_an_integer_table_pools_into_floats(mode, dtype):
    table = (X.detach() * 50).to(torch.int8)
    weights = None if mode == "max" else WEIGHTS.detach().to(dtype).view(2, 3).requires_grad_()
    bags = [
        ops.embedding_bag(source, IDS, mode=mode, weights=weights, dtype=dtype) for source in (table, table.to(dtype))
    ]
    assert torch.equal(*bags)
    if weights is not None:
        assert torch.equal(*(torch.autograd.grad(each.square().sum(), weights)[0] for each in bags))
        assert torch.equal(ops.embedding_bag(table, IDS, mode=mode, weights=weights.tolist(), dtype=dtype), bags[1])


@pytest.mark.parametrize("mode", ["mean", "sqrtn"])
def test_the_weights_of_a_16_bit_bag_are_not_rounded_before_they_divide(mode):
    table = torch.tensor([[3.0]], dtype=torch.float16)
    assert ops.embedding_bag(table, [[0]], mode=mode, weights=[[1e5]]).item() == 3
    with torch.autocast("cpu", torch.float16):
        assert ops.embedding_bag(table, [[0]], mode=mode, weights=torch.tensor([[1e5]])).item() == 3


def test_the_gradient_of_a_16_bit_mean_is_divided_by_the_exact_count():
    y = torch.ones(2**17, dtype=torch.float16, requires_grad=True)
    mean = ops.segment_reduce(y, torch.zeros(2**17, dtype=torch.int64), 2, reduce="mean")
    mean.backward(torch.full_like(mean, 1024))
    assert (mean.tolist(), y.grad.unique().tolist()) == ([1, 0], [2**-7])


@pytest.mark.parametrize("reduce", ["prod", "min", "max"])
def test_a_tensor_may_be_scattered_into_itself(reduce):
    assert torch.autograd.gradcheck(lambda x: ops.scatter(x, [3, 3], x[:2], reduce=reduce), X)


def test_one_hot():
    assert torch.equal(ops.one_hot(IDS, 5, dtype=torch.int64), torch.nn.functional.one_hot(IDS, 5))
    assert ops.one_hot([1, 9], 2, ONE * 3, -1, axis=0, bounds="skip").tolist() == [[-1, -1], [3, -1]]


@pytest.mark.parametrize("op", [ops.index_add, ops.scatter])
def test_a_write_in_place_bumps_the_version(op):
    x = torch.zeros(3)
    product = (x * floats(3).float()).sum()
    assert op(x, [1], [5], out=x) is x
    assert x.tolist() == [0, 5, 0]
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        product.backward()


@pytest.mark.parametrize("reduce", ["set", "sum", "max"])
def test_a_write_in_place_is_differentiable(reduce):
    def write(x, y):
        x = x.clone()
        ops.scatter(x, IDS, y, reduce=reduce, out=x)
        return x

    assert torch.autograd.gradcheck(write, (X, Y * 1.5))


def test_out_may_be_an_input():
    x = torch.tensor([10, 20, 30])
    ops.gather(x, [2, 0, 1], out=x)
    assert x.tolist() == [30, 10, 20]


def test_lazy_negation_and_empty_lists_are_read_rightly():
    negated = torch.tensor([1 + 2j, 3 + 4j]).conj().imag
    assert ops.gather(negated, [1]).tolist() == [-4]
    assert ops.gather(X, []).shape == (0, 2)


def test_autocast_may_narrow_what_is_added():
    with torch.autocast("cpu"):
        assert ops.index_add(torch.ones(2), [1], torch.ones(1, 1) @ torch.ones(1)).tolist() == [1, 2]


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: ops.gather(X, WILD), IndexError, r"gather: ids\[0, 1\] is -1"),
        (lambda: ops.one_hot(IDS, 4), IndexError, r"one_hot: ids\[1, 1\] is 4"),
        (lambda: ops.segment_reduce(Y, IDS, 4), IndexError, "segment_reduce"),
        (lambda: ops.gather(X, IDS, bounds="wrap"), ValueError, "bounds"),
        (lambda: ops.gather(X, IDS, 2), ValueError, "axis"),
        (lambda: ops.gather(X.detach().to_sparse(), IDS), TypeError, "dense"),
        (lambda: ops.index_add(X, IDS, Y.float()), TypeError, "float32"),
        (lambda: ops.index_add(IDS[0], [0], [0.5]), TypeError, "floats"),
        (lambda: ops.gather(X, IDS, out=torch.empty(2, 3, 2)), TypeError, "out is"),
        (lambda: ops.gather(X, IDS, out=torch.empty(4, 2, 3, 2).double()), ValueError, "out has shape"),
        (lambda: ops.index_add(X, IDS, Y, out=X), RuntimeError, "leaf"),
        (lambda: ops.one_hot(IDS, 5, dtype="sum"), TypeError, "dtype"),
    ],
)
def test_errors(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_docstring_examples():
    runner = doctest.DocTestRunner()
    names = [module.name for module in pkgutil.iter_modules(rt.__path__, "rowkit.torch.") if not module.ispkg]
    for module in map(importlib.import_module, names):
        for test in doctest.DocTestFinder().find(module, extraglobs={"torch": torch}):
            runner.run(test)
    assert runner.failures == 0
    assert runner.tries > 10
