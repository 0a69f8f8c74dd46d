import numpy as np
import pytest

from rowkit import mindspore as ms
from rowkit.mindspore import Tensor, nn, ops

RNG = np.random.default_rng(0)
X, Y, CUBE = (RNG.normal(size=shape).astype(np.float32) for shape in [(3, 4), (3, 4), (2, 3, 4)])
CHANCES, CLASSES, IDS = 1 / (1 + np.exp(Y)), np.array([3, 0, 1]), np.array([1, -1, 0])
LOGS = X - np.log(np.exp(X).sum(1, keepdims=True))
BINARY = np.logaddexp(0, X) - X * CHANCES

CASES = {
    "MatMul": (ops.MatMul(True), (X, Y), X.T @ Y),
    "BatchMatMul": (ops.BatchMatMul(False, True), (CUBE, CUBE), CUBE @ CUBE.transpose(0, 2, 1)),
    "BiasAdd": (ops.BiasAdd(), (CUBE, X[:, 0]), CUBE + X[:, :1]),
    "tensor_dot": (lambda a, b: ops.tensor_dot(a, b, (1, 0)), (CUBE, X), np.tensordot(CUBE, X, (1, 0))),
    "norm": (lambda x: x.norm(1, -1), (CUBE,), abs(CUBE).sum(-1)),
    "Tile": (lambda x: x.tile((2, 1, 3)), (X,), np.tile(X, (2, 1, 3))),
    "repeat_elements": (lambda x: ops.repeat_elements(x, 2, 1), (X,), X.repeat(2, 1)),
    "Pad": (ops.Pad(((0, 1), (2, 0))), (X,), np.pad(X, ((0, 1), (2, 0)))),
    "Slice": (lambda x: ops.slice(x, (1, 1), (2, -1)), (X,), X[1:3, 1:]),
    "Squeeze": (ops.Squeeze(0), (X[None, :1],), X[:1]),
    "flatten": (ops.flatten, (CUBE,), CUBE.reshape(2, 12)),
    "CumSum": (lambda x: x.cumsum(0), (CUBE.ravel(),), CUBE.cumsum()),
    "Sort": (lambda x: ops.sort(x)[1], (np.float32([1, np.nan, 0, 1, 0]),), np.int32([2, 4, 0, 3, 1])),
    "TopK": (lambda x: ops.TopK()(x, 2)[1], (X,), np.argsort(-X)[:, :2].astype(np.int32)),
    "argmin": (ops.argmin, (np.uint8([3, 0, 0]),), np.int32(1)),
    "FloatStatus": (lambda x: ops.cat([ops.FloatStatus()(x / by) for by in (0, 1)]), (X,), np.float32([1, 0])),
    "LogSigmoid": (nn.LogSigmoid(), (X * 200,), -np.logaddexp(0, X * -200)),
    "ClipByNorm": (nn.ClipByNorm(), (X, np.float32([2])), 2 * X / np.linalg.norm(X)),
    "clip_by_global_norm": (lambda a, b: ops.clip_by_global_norm((a, b))[0], (X, Y), X / np.linalg.norm([X, Y])),
    "sigmoid cross-entropy": (ops.SigmoidCrossEntropyWithLogits(), (X, CHANCES), BINARY),
    "BCELoss": (nn.BCELoss(), (1 / (1 + np.exp(-X)), CHANCES), BINARY.mean()),
    "softmax cross-entropy": (nn.SoftmaxCrossEntropyWithLogits(True), (X, CLASSES), -LOGS[range(3), CLASSES]),
    "ignore_index": (nn.CrossEntropyLoss(ignore_index=0), (X, CLASSES), -LOGS[[0, 2], [3, 1]].mean()),
    "MSELoss": (nn.MSELoss("sum"), (X, Y), np.square(X - Y).sum()),
}


@pytest.mark.parametrize("name", CASES)
def test_an_operator_agrees_with_numpy_and_replays(name, mode, cell):
    op, arrays, expected = CASES[name]
    net = cell(op)
    for _ in range(2):
        result = net(*map(Tensor, arrays))
        assert type(result) is Tensor
        np.testing.assert_allclose(result.asnumpy(), expected, rtol=1e-5, atol=1e-6, strict=True)
    assert "op by op" not in net._cell_graphs.explain()


@pytest.mark.parametrize(
    "key",
    [
        np.s_[:, IDS],
        np.s_[:, [0, 0, 2], :],
        np.s_[..., None, IDS],
        np.s_[:, IDS, IDS],
        np.s_[IDS[:, None], 1:, IDS],
        np.s_[0, :, IDS],
        np.s_[None, IDS, ..., 2],
    ],
    ids=str,
)
def test_ids_on_any_axes_follow_numpy(key, mode, cell):
    parts = tuple(Tensor(part) if isinstance(part, np.ndarray) else part for part in key)
    result, gradient = ms.value_and_grad(cell(lambda x: x[parts]))(Tensor(CUBE))
    counts = np.zeros_like(CUBE)
    np.add.at(counts, key, 1)
    np.testing.assert_array_equal(result.asnumpy(), CUBE[key], strict=True)
    np.testing.assert_array_equal(gradient.asnumpy(), counts)


@pytest.mark.parametrize(
    ("op", "good", "bad", "error"),
    [
        (ops.SigmoidCrossEntropyWithLogits(), (X, Y), (X, Y[:, :1]), ValueError),
        (ops.BiasAdd(), (X, Y[0]), (X[:, :1], Y[0]), ValueError),
        (nn.CrossEntropyLoss(), (X, CLASSES), (X, CLASSES[:1]), ValueError),
        (nn.CrossEntropyLoss(), (X, CLASSES), (X, CLASSES + 1), RuntimeError),
        (lambda x, ids: x[:, ids], (X, CLASSES), (X, CLASSES + 1), IndexError),
        (ops.MatMul(), (X, Y.T), (X, Y.T.astype(np.float16)), TypeError),
    ],
)
def test_bad_operands_are_refused_also_by_a_replay(op, good, bad, error, mode, cell):
    net = cell(op)
    net(*map(Tensor, good))
    with pytest.raises(error):
        net(*map(Tensor, bad))


def test_numpys_functions_still_read_a_tensor_that_has_methods_of_their_names():
    for function in (np.any, np.all, np.min, np.argmin, np.cumsum, np.squeeze, np.sort):
        np.testing.assert_array_equal(function(Tensor(X)), function(X))


def test_hyper_map_picks_a_definition_for_each_gradient(mode, cell):
    scaled = ops.MultitypeFuncGraph("scaled")
    scaled.register("Number", "Tensor")(lambda factor, x: x * factor)
    scaled.register("Number", "RowTensor")(lambda factor, rows: rows.values + factor)
    net = cell(lambda *gradients: ops.HyperMap()(ops.partial(scaled, 3), gradients))
    for value in (1.0, 2.0):
        dense, (sparse,) = net(Tensor([value]), [ms.RowTensor(Tensor([0]), Tensor([value]), (2,))])
        assert (dense.item(), sparse.item()) == (value * 3, value + 3)
    assert "op by op" not in net._cell_graphs.explain()
    with pytest.raises(ValueError, match=r"no definition for \(int, str\)"):
        scaled(1, "a")


def test_a_sens_of_one_element_serves_a_scalar_loss(mode):
    gradient = ops.GradOperation(sens_param=True)(ops.L2Loss())
    assert gradient(Tensor([1.0, 2.0]), Tensor([3.0])).tolist() == [3, 6]
    with pytest.raises(ValueError, match="shape"):
        gradient(Tensor([1.0, 2.0]), Tensor([3.0, 4.0]))


def test_print_repeats_in_graph_mode(graph_mode, cell, capsys):
    net = cell(lambda: ops.Print()("step"))
    net(), net()
    assert capsys.readouterr().out == "step\nstep\n"


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int32, np.uint32, np.int64])
def test_floor_division_of_integers_is_exact(dtype, mode, cell):
    rng, limits = np.random.default_rng(1), np.iinfo(dtype)
    drawn = rng.integers(limits.min, limits.max, 150, dtype) >> rng.integers(limits.bits, size=150).astype(dtype)
    edges = np.array([limits.min, limits.min + 1, limits.max - 1, limits.max, 0, 1, 10, -1]).astype(dtype)
    values, net = np.concatenate([edges, drawn, drawn + 1]), cell(lambda x, y: (x // y, x % y))
    for x in (values[:3, None], values[:, None]):
        with np.errstate(all="ignore"):
            for found, wanted in zip(net(Tensor(x), Tensor(values)), np.divmod(x, values), strict=True):
                np.testing.assert_array_equal(found.asnumpy(), wanted, strict=True)
    assert "op by op" not in net._cell_graphs.explain()


def test_floor_division_of_floats_and_numbers(mode, cell):
    x = np.float32([1, -7.5, 6, 1e6])
    found = cell(lambda x: (x // 0.1, x % -2, 7 // x, 7 % x))(Tensor(x))
    for each, wanted in zip(found, (x // 0.1, x % -2, 7 // x, 7 % x), strict=True):
        np.testing.assert_array_equal(each.asnumpy(), wanted, strict=True)
    gradients = ms.grad(lambda a, b: a % b + a // b, (0, 1))(Tensor([7.5]), Tensor([2.0]))
    assert [each.item() for each in gradients] == [1, -3]
    with pytest.raises(TypeError, match="uint64"):
        Tensor([1], ms.uint64) % 2


def test_an_exponent_gets_its_gradient_and_broadcasts(mode):
    exponent = ms.Parameter([[3.0]])
    differentiate = ms.value_and_grad(lambda x: x**exponent, 0, exponent)
    for power in (3, 2, 4):
        exponent.set_data(power)
        result, (by_base, by_exponent) = differentiate(Tensor([2.0, 0.0]))
        assert (result.tolist(), by_base.tolist()) == ([[2**power, 0]], [power * 2 ** (power - 1), 0])
        assert by_exponent.item() == pytest.approx(2**power * np.log(2))
    assert (2 ** Tensor([3.0])).tolist() == [8]


@pytest.mark.parametrize("name", ["sum", "mean", "max", "min"])
def test_a_method_reduces_all_axes_for_an_empty_tuple(name):
    assert getattr(Tensor(X), name)(()).item() == pytest.approx(getattr(X, name)(), rel=1e-5)


def test_the_mean_of_integers_keeps_their_dtype():
    np.testing.assert_array_equal(Tensor(np.int32([[1, 2]])).mean(1).asnumpy(), np.int32([1]), strict=True)


def test_a_numpy_float_widens_no_tensor(mode, cell):
    net = cell(lambda x: (x / np.sqrt(2), np.sqrt(2) * x, ops.maximum(x, np.float64(0))))
    assert [each.dtype for each in net(Tensor(X))] == [ms.float32] * 3
