import numpy as np
import pytest

from rowkit import mindspore as ms
from rowkit.mindspore import Parameter, Tensor, nn, ops

IDS = np.array([[3, 0, 3], [1, 2, 0]])
SCALARS = {"Adam": (0.81, 0.998, 0.05, 0.9, 0.999, 1e-8), "Proximal": (0.1, 0.03, 0.2)}
WRITERS = {
    "FusedSparseAdam": (ops.FusedSparseAdam(), 3, SCALARS["Adam"]),
    "FusedSparseLazyAdam": (ops.FusedSparseLazyAdam(), 3, SCALARS["Adam"]),
    "FusedSparseFtrl": (ops.FusedSparseFtrl(0.1, 0.03, 0.2, -0.5), 3, ()),
    "FusedSparseProximalAdagrad": (ops.FusedSparseProximalAdagrad(), 2, SCALARS["Proximal"]),
    "SparseApplyFtrl": (ops.SparseApplyFtrl(0.1, 0.03, 0.2, -0.5), 3, ()),
    "SparseApplyAdagrad": (ops.SparseApplyAdagrad(0.1), 2, ()),
    "SparseApplyProximalAdagrad": (ops.SparseApplyProximalAdagrad(), 2, SCALARS["Proximal"]),
    "ScatterAdd": (lambda x, y, ids: (ops.scatter_add(x, ids, y),), 1, ()),
    "IndexAdd": (lambda x, y, ids: (ops.index_add(x, ids, y, 0),), 1, ()),
}


def values(*shape, seed=0):
    return np.random.default_rng(seed).uniform(0.5, 2, shape).astype(np.float32)


def test_gathers_along_any_axes(mode):
    x, take = values(4, 2, 5), ms.vmap(ops.gather, (1, 0, None), -1)
    for ids in (IDS, IDS[::-1], IDS[:, :2]):
        expected = np.stack([x[:, at][ids[at]] for at in range(2)], -1)
        np.testing.assert_array_equal(take(Tensor(x), Tensor(ids), 0).asnumpy(), expected)


def test_nested_arguments_and_results(mode):
    def fn(pair, y):
        return pair[0] + pair[1], (y, None)

    total, (same, nothing) = ms.vmap(fn, ((0, None), None), (0, None))((Tensor([1, 2]), Tensor(10)), Tensor(5))
    assert (total.tolist(), same.tolist(), nothing) == ([11, 12], 5, None)


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize("axis", [0, 1])
def test_each_slice_is_updated_as_a_parameter_of_its_own_would_be(mode, name, axis):
    op, count, scalars = WRITERS[name]
    starts, gradient = [values(2, 4, 5, seed=seed) for seed in range(count)], values(2, 3, 5)
    whole = [Parameter(Tensor(start.swapaxes(0, axis))) for start in starts]
    parts = [[Parameter(Tensor(start[at])) for start in starts] for at in range(2)]
    step = ms.vmap(op, (axis,) * count + (None,) * len(scalars) + (0, 0))
    for _ in range(3):
        results = step(*whole, *scalars, Tensor(gradient), Tensor(IDS))
        for at, own in enumerate(parts):
            op(*own, *scalars, Tensor(gradient[at]), Tensor(IDS[at]))
    for place, (parameter, result) in enumerate(zip(whole, results, strict=True)):
        expected = [own[place].tolist() for own in parts]
        assert parameter.asnumpy().swapaxes(0, axis).tolist() == result.tolist() == expected


def test_a_nested_map_writes_through(mode):
    table = Parameter(Tensor(np.zeros((2, 2, 3), np.float32)))
    ms.vmap(ms.vmap(ops.scatter_add))(table, Tensor([[[0], [1]], [[2], [0]]]), Tensor(np.ones((2, 2, 1), np.float32)))
    assert table.tolist() == [[[1, 0, 0], [0, 1, 0]], [[0, 0, 1], [1, 0, 0]]]


def test_an_optimizer_primitive_writes_through_a_parameters_slice():
    table, squares = (Parameter(Tensor(np.full((2, 2), start, np.float32))) for start in (1, 0))
    result, _ = ops.SparseApplyAdagrad(0.5)(table[1], squares[1], Tensor([2.0]), Tensor([0]))
    assert (table.tolist(), squares.tolist(), result.tolist()) == ([[1, 1], [0.5, 1]], [[0, 0], [4, 0]], [0.5, 1])


def test_gradients_pass_both_ways(mode):
    table = Parameter(Tensor(values(2, 4, 1)))
    counts = [[[1], [0], [0], [2]], [[1], [1], [1], [0]]]

    def total(rows, ids):
        return ops.EmbeddingLookup()(rows, ids, 0).sum()

    assert ms.grad(lambda ids: ms.vmap(total)(table, ids), None, table)(Tensor(IDS)).tolist() == counts
    assert ms.vmap(ms.grad(total), (None, 0))(table[0], Tensor(IDS)).tolist() == counts


def test_a_write_that_each_slice_would_repeat_is_refused(mode):
    table, ids, y = Parameter(Tensor([0.0, 0.0]), "table"), Tensor([[0], [1]]), Tensor([[1.0], [1.0]])
    attempts = [
        lambda: ms.vmap(ops.scatter_add, (None, 0, 0))(table, ids, y),
        lambda: ms.vmap(ms.vmap(ops.assign), (None, 0))(table, Tensor([[1.0, 2.0]])),
        lambda: ms.vmap(ops.SparseApplyAdagrad(0.1), (None, None, 0, 0))(table, table.clone("ones"), y, ids),
        lambda: ms.vmap(nn.SGD([table]))((Tensor([[1.0, 2.0]]),)),
    ]
    for attempt in attempts:
        with pytest.raises(ValueError, match="must then be a mapped argument"):
            attempt()
    assert table.tolist() == [0, 0]


@pytest.mark.parametrize(
    ("in_axes", "out_axes", "message"),
    [
        (None, 0, "single None"),
        ((0,), 0, "1 entries for 2"),
        (2, 0, "outside"),
        (0, 0, "one length"),
        ((0, None), (None,), "differs"),
    ],
)
def test_bad_axes(in_axes, out_axes, message):
    with pytest.raises(ValueError, match=message):
        ms.vmap(ops.add, in_axes, out_axes)(Tensor([1, 2]), Tensor([1]))
