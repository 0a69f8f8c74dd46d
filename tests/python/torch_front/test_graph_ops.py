"""`Edges`, and the ops on graphs, dot products and elements, beyond the gradient checks of test_ops.py."""

import copy
import gc
import pickle

import pytest

torch = pytest.importorskip("torch")
rt = pytest.importorskip("rowkit.torch")
ops, assert_close = rt.ops, torch.testing.assert_close

SOURCE, TARGET = torch.tensor([[0, 4, 4, 1, 0, 2, 0], [2, 0, 0, 2, 3, 2, 2]])


def floats(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape))).requires_grad_()


def with_gradients(function, *inputs):
    result = function(*inputs)
    return result, torch.autograd.grad(result.float().square().sum(), inputs)


def attend(x, edges):
    weights = ops.segment_softmax(ops.gather_dot(x, edges.source, x, edges.target), edges, edges.num_targets)
    spread = ops.segment_reduce(weights, edges, edges.num_targets, reduce="logsumexp")
    return ops.aggregate(x, edges, weights=weights) + ops.aggregate(x, edges, reduce="max") + spread[:, None]


def test_edges_describe_themselves():
    edges = rt.Edges(SOURCE.int(), TARGET.tolist(), 5, torch.tensor(4))
    assert (len(edges), edges.num_sources, edges.num_targets) == (7, 5, 4)
    assert_close((edges.source, edges.target), (SOURCE, TARGET))
    assert edges.to("cpu") is edges
    assert repr(edges) == "Edges(7 edges, num_sources=5, num_targets=4)"


def test_no_write_changes_edges():
    source, x = SOURCE.clone(), floats(5, 3)
    edges = rt.Edges(source, TARGET, 5)
    for tensor in (source, edges.source, edges.target):
        tensor.zero_()
    assert_close(attend(x, edges), attend(x, rt.Edges(SOURCE, TARGET, 5)))


@pytest.mark.parametrize("clone", [copy.copy, copy.deepcopy, lambda edges: pickle.loads(pickle.dumps(edges))])
def test_edges_can_be_copied(clone):
    edges, x = rt.Edges(SOURCE, TARGET, 5, 4), floats(5, 3)
    assert_close(ops.aggregate(x, clone(edges)), torch.zeros(4, 3).index_add(0, TARGET, x[SOURCE]))


def test_a_sort_is_made_once_and_lives_until_the_backward_pass(sorts):
    result = attend(floats(5, 3), rt.Edges(SOURCE, TARGET, 5))
    gc.collect()
    result.sum().backward()
    del result
    gc.collect()
    assert [edges() for edges in sorts] == [None]


def test_edges_made_during_inference_can_be_trained_on():
    with torch.inference_mode():
        edges = rt.Edges(SOURCE.clone(), TARGET.clone(), 5)
    attend(floats(5, 3), edges).sum().backward()


@pytest.mark.parametrize("mode", ["reentrant", "checkpoint", "copied"])
def test_saved_tensors_may_be_recomputed_or_copied(mode):
    from torch.utils.checkpoint import checkpoint

    edges, x = rt.Edges(SOURCE, TARGET, 5), floats(5, 3)
    if mode == "copied":
        with torch.autograd.graph.saved_tensors_hooks(lambda tensor: tensor.detach().clone(), lambda tensor: tensor):
            result = attend(x, edges)
    else:
        result = checkpoint(attend, x, edges, use_reentrant=mode == "reentrant")
    result.square().sum().backward()
    assert_close((result, (x.grad,)), with_gradients(lambda x: attend(x, edges), x))


@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
def test_a_compiled_function_reuses_the_sort_of_the_edges_that_it_is_given(backend, sorts):
    torch.compiler.reset()
    compiled, x = torch.compile(attend, fullgraph=True, backend=backend), floats(5, 3)
    for edges in (rt.Edges(SOURCE, TARGET, 5), rt.Edges(TARGET, SOURCE, 5)):
        assert_close(*(with_gradients(lambda x, f=f, e=edges: f(x, e), x) for f in (compiled, attend)))
    assert len(sorts) == 2


def test_a_compiled_function_may_make_edges_of_any_size():
    def layer(x, source, target):
        return attend(x, rt.Edges(source, target, x.shape[0]))

    torch.compiler.reset()
    compiled = torch.compile(layer, fullgraph=True, backend="aot_eager", dynamic=True)
    for nodes, ends in ((5, (SOURCE, TARGET)), (6, (SOURCE[:4], TARGET[:4]))):
        assert_close(*(with_gradients(lambda x, f=f, e=ends: f(x, *e), floats(nodes, 3)) for f in (compiled, layer)))
    with pytest.raises(IndexError, match=r"source\[1\] is 4"):
        compiled(floats(4, 3), SOURCE, TARGET)


def test_the_ops_on_elements_compile_whole():
    def everything(x):
        ids = ops.segment_argmax(x, [0, 1, 0, 1, 1], 2) + 0 * ops.segment_argmin(x, [0, 1, 0, 1, 1], 2)
        distinct, inverse = ops.unique(ids, return_inverse=True)
        moved = ops.scatter_elements(x, inverse, ops.gather_elements(x, ids) * 2, reduce="max")
        return moved * distinct.sum()

    torch.compiler.reset()
    compiled = torch.compile(everything, fullgraph=True, backend="aot_eager")
    assert_close(with_gradients(compiled, floats(5, 3)), with_gradients(everything, floats(5, 3)))


def test_autocast_may_narrow_either_operand():
    edges, x, weights, matrix = rt.Edges(SOURCE, TARGET, 5), floats(5, 3), floats(7), floats(3, 3)

    def fused(x, weights):
        return ops.aggregate(x @ matrix, edges, weights=weights + ops.gather_dot(x, SOURCE, x @ matrix, TARGET))

    def plain(x, weights):
        weights = weights + (x[SOURCE] * (x @ matrix)[TARGET]).sum(-1)
        return torch.zeros(5, 3).index_add(0, TARGET, (x @ matrix)[SOURCE] * weights[:, None])

    with torch.autocast("cpu"):
        assert_close(with_gradients(fused, x, weights), with_gradients(plain, x, weights), rtol=0.03, atol=0.03)


def test_gather_dots_sparse_gradients_are_the_dense_ones_rows():
    a, b = floats(5, 3), floats(4, 3)
    dense, sparse = (
        with_gradients(lambda a, b, s=flag: ops.gather_dot(a, SOURCE, b, TARGET, sparse_grad=s), a, b)[1]
        for flag in (False, True)
    )
    assert [gradient._indices().tolist() for gradient in sparse] == [[[0, 1, 2, 4]], [[0, 2, 3]]]
    assert_close([gradient.to_dense() for gradient in sparse], list(dense))


def test_a_graph_may_have_no_edges():
    result, (gradient,) = with_gradients(lambda x: ops.aggregate(x, rt.Edges([], [], 5, 2)), floats(5, 3))
    assert_close((result, gradient), (torch.zeros(2, 3), torch.zeros(5, 3)))


@pytest.mark.parametrize("as_edges", [False, True])
def test_argmax_and_argmin(as_edges):
    y, ids = (
        torch.tensor([3.0, 1, 1, 5, 0, 5, -1]).requires_grad_(),
        rt.Edges(SOURCE, TARGET, 5) if as_edges else TARGET,
    )
    assert ops.segment_argmax(y, ids, 5).tolist() == [1, -1, 3, 4, -1]
    assert ops.segment_argmin(y, ids, 5).tolist() == [1, -1, 6, 4, -1]


def test_unique_is_pytorchs():
    options = {"return_inverse": True, "return_counts": True}
    x = floats(4, 5).round()
    assert_close(ops.unique(x, **options), torch.unique(x, **options))
    assert ops.unique(SOURCE, sorted=False).tolist() == [0, 4, 1, 2]


def test_scatter_elements_works_in_place():
    x = torch.zeros(2, 2)
    assert ops.scatter_elements(x, [[1, 0]], [[5, 6]], out=x) is x
    assert (x.tolist(), x._version) == ([[0, 6], [5, 0]], 1)

    def write(x, y):
        x = x.clone()
        return ops.scatter_elements(x, [[1, 0], [1, 1]], y, reduce="prod", out=x)

    assert torch.autograd.gradcheck(write, (floats(2, 2).double(), floats(2, 2).double() + 1))


def second_gradient(function):
    x = floats(7, 2)
    torch.autograd.grad(function(x).square().sum(), x, create_graph=True)[0].sum().backward()


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: rt.Edges(SOURCE, TARGET, 5, 3), IndexError, r"target\[4\] is 3"),
        (lambda: rt.Edges(SOURCE, TARGET[1:], 5), ValueError, "shape|length"),
        (lambda: rt.Edges(SOURCE.float(), TARGET, 5), TypeError, "float32"),
        (lambda: rt.Edges(SOURCE, TARGET, 5.0), TypeError, "integer"),
        (lambda: ops.aggregate(floats(5, 2), torch.stack([SOURCE, TARGET])), TypeError, "must be a rowkit.torch.Edges"),
        (lambda: ops.aggregate(floats(6, 2), rt.Edges(SOURCE, TARGET, 5)), ValueError, "aggregate"),
        (lambda: ops.aggregate(floats(5, 2), rt.Edges(SOURCE, TARGET, 5), weights=floats(6)), ValueError, "weights"),
        (lambda: ops.gather_dot(floats(5, 2), SOURCE, floats(3, 2), TARGET), IndexError, r"\[4\] is 3"),
        (lambda: second_gradient(lambda y: ops.segment_reduce(y, TARGET, 5, reduce="std")), RuntimeError, "second"),
        (
            lambda: second_gradient(lambda x: ops.aggregate(x, rt.Edges(SOURCE, TARGET, 7), reduce="max")),
            RuntimeError,
            "second",
        ),
    ],
)
def test_errors(call, error, message):
    with pytest.raises(error, match=message):
        call()
