import numpy as np
import pytest
from numpy.testing import assert_allclose

from rowkit import mindspore as ms
from rowkit.mindspore import Parameter, Tensor, ops

pytestmark = pytest.mark.usefixtures("mode")

X = np.array([[1.5, -2, 0.25, 3], [-1, 4, 2, 0.5]], np.float32)
ROW = np.array([1.5, 2, 3, 0.5], np.float32)
WHOLE = np.array([[7, -7], [2, 5]], np.int32)

UNARY = {
    "Neg": np.negative,
    "Abs": np.abs,
    "Square": np.square,
    "Sqrt": np.sqrt,
    "Exp": np.exp,
    "Log": np.log,
    "Tanh": np.tanh,
    "Sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "Softplus": lambda x: np.log1p(np.exp(x)),
    "ReLU": lambda x: np.maximum(x, 0),
}
BINARY = [
    (ops.Add(), ops.add, np.add),
    (ops.Sub(), ops.sub, np.subtract),
    (ops.Mul(), ops.mul, np.multiply),
    (ops.Div(), ops.div, np.divide),
    (ops.Maximum(), ops.maximum, np.maximum),
    (ops.Minimum(), ops.minimum, np.minimum),
    (ops.Equal(), ops.equal, np.equal),
    (ops.NotEqual(), ops.not_equal, np.not_equal),
    (ops.Less(), ops.less, np.less),
    (ops.LessEqual(), ops.less_equal, np.less_equal),
    (ops.Greater(), ops.greater, np.greater),
    (ops.GreaterEqual(), ops.greater_equal, np.greater_equal),
]


def as_tensors(value):
    if isinstance(value, tuple):
        return tuple(map(as_tensors, value))
    return Tensor(value) if isinstance(value, np.ndarray) else value


def check(result, expected):
    if isinstance(expected, tuple):
        for pair in zip(result, expected, strict=True):
            check(*pair)
    else:
        assert type(result) is Tensor
        assert_allclose(result.asnumpy(), expected, rtol=2e-6, strict=True)


@pytest.mark.parametrize("name", UNARY)
def test_unary_operators(cell, name):
    x = np.abs(X) if name in ("Sqrt", "Log") else X
    for op in (getattr(ops, name)(), getattr(ops, name.lower())):
        check(cell(op)(Tensor(x)), UNARY[name](x))


@pytest.mark.parametrize(("primitive", "function", "reference"), BINARY)
def test_binary_operators_broadcast_and_take_numbers(cell, primitive, function, reference):
    check(cell(primitive)(Tensor(X), Tensor(ROW)), reference(X, ROW))
    check(cell(function)(2, Tensor(X)), reference(np.float32(2), X))
    check(cell(getattr(Tensor, function.__name__))(Tensor(X), 2), reference(X, np.float32(2)))


@pytest.mark.parametrize(
    ("op", "arguments", "expected"),
    [
        (ops.RealDiv(), (WHOLE, 2), np.trunc(WHOLE / 2).astype(np.int32)),
        (ops.Div(), (WHOLE, 2), (WHOLE / 2).astype(np.float32)),
        (ops.Pow(), (ROW, 1.5), ROW**1.5),
        (ops.Select(), (X > 1, X, -X), np.where(X > 1, X, -X)),
        (ops.clip_by_value, (X, -1.0, 2.0), X.clip(-1, 2)),
        (ops.clamp, (X, None, 2.0), X.clip(None, 2)),
        (ops.ReduceSum(), (X,), X.sum()),
        (ops.ReduceSum(), (WHOLE, 0), WHOLE.sum(0, np.int32)),
        (ops.ReduceSum(skip_mode=True), (X, ()), X),
        (ops.sum, (WHOLE,), WHOLE.sum(dtype=np.int64)),
        (ops.ReduceMean(keep_dims=True), (X, -1), X.mean(-1, keepdims=True)),
        (ops.ReduceMax(), (X, (0,)), X.max(0)),
        (ops.max, (X, 1), (X.max(1), X.argmax(1))),
        (ops.Argmax(), (X,), X.argmax(-1).astype(np.int32)),
        (ops.LogSoftmax(0), (X / 4,), X / 4 - np.log(np.exp(X / 4).sum(0))),
        (ops.Reshape(), (X, (-1, 2)), X.reshape(-1, 2)),
        (ops.Transpose(), (X, (1, 0)), X.T),
        (ops.ExpandDims(), (X, -2), X[:, None]),
        (ops.Concat(1), ((X, X[:, :1]),), np.concatenate([X, X[:, :1]], 1)),
        (ops.Split(1, 2), (X,), (X[:, :2], X[:, 2:])),
        (ops.split, (X, 3, 1), (X[:, :3], X[:, 3:])),
        (ops.split, (X, (1, 3), -1), (X[:, :1], X[:, 1:])),
        (ops.Cast(), (X, ms.int8), X.astype(np.int8)),
        (ops.ZerosLike(), (WHOLE,), np.zeros_like(WHOLE)),
        (ops.OnesLike(), (WHOLE,), np.ones_like(WHOLE)),
    ],
)
def test_results(cell, op, arguments, expected):
    check(cell(op)(*as_tensors(arguments)), expected)


def test_a_gradient_is_summed_over_broadcast_axes_and_ends_at_stop_gradient():
    def loss(x, row):
        return ops.ReduceSum()(ops.Mul()(x, row) + ops.stop_gradient(x))

    check(ms.grad(loss, (0, 1))(Tensor(X), Tensor(ROW)), (np.broadcast_to(ROW, X.shape), X.sum(0)))


def test_assign_writes_in_place_and_leaves_earlier_views_alone(cell):
    def assign(x, value):
        before = ops.Reshape()(x, (-1,))
        return ops.depend(before, ops.Assign()(x, value))

    x, net = Parameter(X), cell(assign)
    check(net(x, Tensor(2 * X)), X.ravel())
    check(net(x, Tensor(3 * X)), 2 * X.ravel())
    check(x.value(), 3 * X)


@pytest.mark.parametrize(
    ("op", "arguments", "error"),
    [
        (ops.Abs(), ([1.0],), TypeError),
        (ops.Add(), (X, ROW[:3]), ValueError),
        (ops.Select(), (WHOLE, WHOLE, WHOLE), TypeError),
        (ops.Pow(), (ROW, ROW), NotImplementedError),
        (ops.ReduceSum(), (X, 2), ValueError),
        (ops.Reshape(), (X, (3,)), ValueError),
        (ops.ExpandDims(), (X, 3), ValueError),
        (ops.Split(1, 3), (X,), ValueError),
        (ops.split, (X, (1, 1), 1), ValueError),
        (ops.clamp, (X,), ValueError),
        (ops.Assign(), (X, ROW), ValueError),
    ],
)
def test_bad_arguments(cell, op, arguments, error):
    with pytest.raises(error):
        cell(op)(*as_tensors(arguments))
