"""Ops, gradients and optimizers agree with PyTorch's, to within rounding."""

import numpy as np
import pytest
from support import arrays

import rowkit as rk

torch = pytest.importorskip("torch")
F = torch.nn.functional

floats = pytest.mark.parametrize("dtype", ["float32", "float64"])
SCATTERS = {"sum": "sum", "prod": "prod", "min": "amin", "max": "amax"}


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def assert_close(got, want):
    got = (got.to_dense() if isinstance(got, rk.RowTensor) else got).numpy()
    want = want.detach().to_dense().numpy()
    tolerance = 200 * np.finfo(want.dtype).eps if want.dtype.kind == "f" else 0
    np.testing.assert_allclose(got, want, tolerance, tolerance, strict=True)


def compare(ours, theirs, *inputs):
    """Compares the results, and the gradients of the float inputs."""
    own = [rk.Tensor(array) for array in inputs]
    other = [torch.tensor(array, requires_grad=array.dtype.kind == "f") for array in inputs]
    wrt = [i for i, tensor in enumerate(other) if tensor.requires_grad]
    got, pullback = rk.vjp(ours, [own[i] for i in wrt], *own)
    want = theirs(*other)
    assert_close(got, want)
    dout = arrays.values(np.random.default_rng(1), got.shape, str(got.dtype))
    wanted = torch.autograd.grad(want, [other[i] for i in wrt], torch.tensor(dout))
    for grad, wanted_grad in zip(pullback(dout), wanted, strict=True):
        assert_close(grad, wanted_grad)


@floats
@pytest.mark.parametrize("axis", [0, 1, -1])
def test_gather_and_index_add(rng, dtype, axis):
    x = arrays.values(rng, (5, 6, 19), dtype)
    ids = rng.integers(0, x.shape[axis], 30)
    compare(lambda x, i: rk.gather(x, i, axis), lambda x, i: x.index_select(axis, i), x, ids)
    y = arrays.values(rng, x.take(ids, axis).shape, dtype)
    compare(lambda x, i, y: rk.index_add(x, i, y, axis), lambda x, i, y: x.index_add(axis, i, y), x, ids, y)


@floats
def test_lookups_and_subscripts(rng, dtype):
    table, ids = arrays.values(rng, (9, 19), dtype), rng.integers(0, 9, (4, 7))
    compare(rk.embedding_lookup, lambda t, i: F.embedding(i, t, sparse=True), table, ids)
    compare(lambda t, i: t[i], lambda t, i: t[i], table, ids - 4)


@floats
@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
@pytest.mark.parametrize("padding_id", [None, 2])
def test_bags(rng, dtype, mode, padding_id):
    table, ids = arrays.values(rng, (9, 19), dtype), rng.integers(0, 9, 40)
    own, other = {"mode": mode, "padding_id": padding_id}, {"mode": mode, "padding_idx": padding_id}
    compare(
        lambda t, i: rk.embedding_bag(t, i, **own),
        lambda t, i: F.embedding_bag(i, t, **other),
        table,
        ids.reshape(8, 5),
    )
    compare(
        lambda t, i, offsets: rk.embedding_bag(t, i, offsets, **own),
        lambda t, i, offsets: F.embedding_bag(i, t, offsets[:-1], **other),
        *(table, ids, arrays.offsets(rng, 40, 12)),
    )


@floats
def test_weighted_bags(rng, dtype):
    compare(
        lambda t, i, weights: rk.embedding_bag(t, i, weights=weights),
        lambda t, i, weights: F.embedding_bag(i, t, mode="sum", per_sample_weights=weights),
        *(arrays.values(rng, (9, 19), dtype), rng.integers(0, 9, (8, 5)), arrays.values(rng, (8, 5), dtype)),
    )


def test_one_hot(rng):
    ids = rng.integers(0, 7, (4, 5))
    assert_close(rk.one_hot(ids, 7, dtype="int64"), F.one_hot(torch.tensor(ids), 7))


@floats
@pytest.mark.parametrize("axis", [0, 1, -1])
def test_gather_elements(rng, dtype, axis):
    x = arrays.values(rng, (5, 6, 7), dtype)
    ids = rng.integers(0, x.shape[axis], (4, 6, 3))
    compare(lambda x, i: rk.gather_elements(x, i, axis), lambda x, i: x.gather(axis, i), x, ids)


@floats
@pytest.mark.parametrize("depth", [1, 2, 3])
def test_tuples(rng, dtype, depth):
    x = arrays.values(rng, (5, 6, 7), dtype)
    ids = arrays.id_tuples(rng, (4, 9, depth), x.shape, "signed")
    compare(lambda x, i: rk.gather_nd(x, i, bounds="signed"), lambda x, i: x[i.unbind(-1)], x, ids)
    compare(
        lambda x, i, y: rk.scatter_nd(x, i, y, reduce="sum", bounds="signed"),
        lambda x, i, y: x.index_put(i.unbind(-1), y, accumulate=True),
        *(x, ids, arrays.values(rng, (4, 9, *x.shape[depth:]), dtype)),
    )


@floats
def test_setting(rng, dtype):
    """The ids are distinct, since PyTorch lets any of the values for one place win."""
    x, y, ids = arrays.values(rng, (9, 5), dtype), arrays.values(rng, (6, 5), dtype), rng.permutation(9)[:6]

    def assign(x, ids, y):
        t = x * 1
        t[ids - 9] = y[0]
        return t

    compare(assign, assign, x, ids, y)
    compare(rk.scatter, lambda x, i, y: x.index_copy(0, i, y), x, ids, y)
    compare(rk.scatter_nd, lambda x, i, y: x.index_put(i.unbind(-1), y), x, ids[:, None], y)
    compare(rk.scatter_elements, lambda x, i, y: x.scatter(0, i, y), x, rng.random((9, 5)).argsort(0)[:6], y)


@floats
@pytest.mark.parametrize("reduce", SCATTERS)
@pytest.mark.parametrize("axis", [0, 1])
def test_scatters_that_reduce(rng, dtype, reduce, axis):
    """No two values are equal, since PyTorch shares a gradient among ties."""
    x, y = arrays.values(rng, (8, 8), dtype), arrays.values(rng, (20, 8) if axis == 0 else (8, 20), dtype)
    for op, ids in ((rk.scatter_elements, rng.integers(0, 8, y.shape)), (rk.scatter, rng.integers(0, 8, 20))):
        spread = torch.tensor(ids if ids.ndim == 2 else np.expand_dims(ids, 1 - axis)).expand(y.shape)
        compare(
            lambda x, i, y, op=op: op(x, i, y, axis, reduce=reduce),
            lambda x, _, y, spread=spread: x.scatter_reduce(axis, spread, y, SCATTERS[reduce]),
            *(x, ids, y),
        )


@floats
@pytest.mark.parametrize("reduce", ["sum", "mean", "min", "max"])
def test_segments(rng, dtype, reduce):
    def theirs(y, ids):
        spread = ids[:, None].expand(y.shape)
        return y.new_zeros(15, 19).scatter_reduce(0, spread, y, SCATTERS.get(reduce, reduce), include_self=False)

    y, ids = arrays.values(rng, (30, 19), dtype), rng.integers(1, 15, 30)
    compare(lambda y, ids: rk.segment_reduce(y, ids, 15, reduce=reduce), theirs, y, ids)


@pytest.mark.parametrize("dtype", ["bool", "int8", "int64", "float32"])
def test_unique(rng, dtype):
    x = rng.choice(arrays.values(rng, (20,), dtype), (6, 9))
    options = {"return_inverse": True, "return_counts": True}
    for got, want in zip(rk.unique(x, **options), torch.unique(torch.tensor(x), **options), strict=True):
        assert_close(got, want)


def train_both(ours, theirs, dtype, is_sparse):
    rng, shape = np.random.default_rng(0), (12, 19)
    start = arrays.values(rng, shape, dtype)
    own, other = rk.Parameter(start), torch.tensor(start, requires_grad=True)
    ours, theirs = ours([own]), theirs([other])
    for step in range(12):
        ids, values = rng.integers(0, 12, 12), arrays.values(rng, shape, dtype)
        other.grad = torch.tensor(values)
        if is_sparse:
            other.grad = torch.sparse_coo_tensor(torch.tensor(ids[None]), other.grad, shape, check_invariants=True)
        ours.lr = theirs.param_groups[0]["lr"] = 0.1 / (1 + step // 4)
        ours.step([rk.RowTensor(ids, values, shape) if is_sparse else values])
        theirs.step()
        assert_close(own, other)


@floats
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("SGD", {}),
        ("SGD", {"momentum": 0.9}),
        ("SGD", {"momentum": 0.5, "weight_decay": 0.3}),
        ("Adagrad", {}),
        ("Adagrad", {"eps": 0.1, "weight_decay": 0.3}),
        ("Adam", {}),
        ("Adam", {"betas": (0.5, 0.7), "eps": 0.1, "weight_decay": 0.3}),
    ],
    ids=str,
)
def test_dense_steps(dtype, name, options):
    ours, theirs = getattr(rk.optim, name), getattr(torch.optim, name)
    train_both(lambda p: ours(p, 0.1, **options), lambda p: theirs(p, 0.1, **options), dtype, is_sparse=False)


@floats
def test_decoupled_weight_decay_is_adamws(dtype):
    train_both(
        lambda p: rk.optim.Adam(p, weight_decay=0.3, decoupled_weight_decay=True),
        lambda p: torch.optim.AdamW(p, weight_decay=0.3),
        dtype,
        is_sparse=False,
    )


SPARSE = {
    "SGD": (lambda p: rk.optim.SGD(p, 0.1), lambda p: torch.optim.SGD(p, 0.1)),
    "Adagrad": (
        lambda p: rk.optim.Adagrad(p, 0.1, initial_accumulator=0.2),
        lambda p: torch.optim.Adagrad(p, 0.1, initial_accumulator_value=0.2),
    ),
    # SparseAdam adds eps before the bias correction, so the two agree only where it is negligible.
    "Adam": (lambda p: rk.optim.Adam(p, eps=1e-30), lambda p: torch.optim.SparseAdam(p, eps=1e-30)),
}


@floats
@pytest.mark.parametrize("name", SPARSE)
@pytest.mark.filterwarnings("ignore:Sparse invariant checks")
def test_sparse_steps(dtype, name):
    train_both(*SPARSE[name], dtype, is_sparse=True)


@floats
@pytest.mark.parametrize("max_norm", [0.5, 1000])
def test_clipping(rng, dtype, max_norm):
    """PyTorch adds 1e-6 to the norm, which is lost in rounding beside one this large."""
    values, bias = (arrays.values(rng, shape, dtype) * 1e10 for shape in ((30, 5), (7,)))
    grads = [rk.RowTensor(rng.integers(0, 9, 30), values, (9, 5)), rk.Tensor(bias)]
    params = [torch.tensor(grads[0].to_dense().numpy()), torch.tensor(bias)]
    for param in params:
        param.grad = param.clone()
    clipped, norm = rk.optim.clip_by_global_norm(grads, max_norm * 1e10)
    assert_close(norm, torch.nn.utils.clip_grad_norm_(params, max_norm * 1e10))
    for got, param in zip(clipped, params, strict=True):
        assert_close(got / 1e10, param.grad / 1e10)
