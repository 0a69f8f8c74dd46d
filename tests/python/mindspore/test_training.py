"""The optimizer primitives, the optimizer Cells and TrainOneStepCell."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from rowkit import mindspore as ms
from rowkit.mindspore import Parameter, RowTensor, Tensor, nn, ops

TABLE = np.random.default_rng(0).uniform(-1, 1, (5, 2)).astype(np.float32)
LR = 0.1

# Each rule maps (step, gradient, weight, *states) to the next (weight, *states).


def sgd(momentum=0.0, dampening=0.0, nesterov=False):
    def rule(step, g, w, accum):
        accum = momentum * accum + (1 if step == 1 else 1 - dampening) * g
        return w - LR * (g + momentum * accum if nesterov else accum), accum

    return rule


def adam(eps, nesterov=False):
    def rule(step, g, w, m, v):
        m, v = 0.9 * m + 0.1 * g, 0.999 * v + 0.001 * g * g
        rate = LR * np.sqrt(1 - 0.999**step) / (1 - 0.9**step)
        return w - rate * (0.9 * m + 0.1 * g if nesterov else m) / (np.sqrt(v) + eps), m, v

    return rule


def amsgrad(step, g, w, m, v, vhat):
    m, v = 0.9 * m + 0.1 * g, 0.5 * v + 0.5 * g * g
    vhat = np.maximum(vhat, v)
    return w - LR * np.sqrt(1 - 0.5**step) / (1 - 0.9**step) * m / (np.sqrt(vhat) + 0.01), m, v, vhat


def adagrad(l1=0.0, l2=0.0, update_slots=True):
    def rule(step, g, w, accum):
        accum = accum + g * g * update_slots
        rate = LR / np.sqrt(accum)
        moved = w - g * rate
        return np.sign(moved) * np.maximum(np.abs(moved) - rate * l1, 0) / (1 + l2 * rate), accum

    return rule


def ftrl(l1, l2, power):
    def rule(step, g, w, accum, linear):
        grown = accum + g * g
        linear = linear + g - (grown**power - accum**power) / LR * w
        return (linear.clip(-l1, l1) - linear) / (grown**power / LR + 2 * l2), grown, linear

    return rule


def apply(rule, step, arrays, ids, values, is_lazy):
    """Step `arrays`, a weight and its states, in place. Rows that the weight lacks are dropped."""
    kept = (ids >= 0) & (ids < len(arrays[0]))
    gradient = np.zeros_like(arrays[0])
    np.add.at(gradient, ids[kept], values[kept])
    rows = ids[kept] if is_lazy else slice(None)
    for array, updated in zip(arrays, rule(step, gradient, *arrays), strict=True):
        array[rows] = updated[rows]


def start(*states):
    return [TABLE.astype(float), *(np.full(TABLE.shape, state, float) for state in states)]


def sparse_gradients():
    rng = np.random.default_rng(1)
    for step, ids in enumerate([[3, 0, 3], [1, 5, -1, 3], [0]], 1):
        yield step, np.array(ids, np.int32), rng.uniform(-2, 2, (len(ids), 2)).astype(np.float32)


def check(tensor, expected):
    # 1 - beta2 has only five good digits in float32.
    assert_allclose(tensor.asnumpy(), expected, rtol=5e-5, atol=5e-6)


def adam_scalars(step):
    return Tensor(0.9**step), Tensor(0.999**step), LR, 0.9, 0.999, 0.01


@pytest.mark.parametrize(
    ("op", "scalars", "rule", "states"),
    [
        (ops.FusedSparseAdam(), adam_scalars, adam(0.01), (0.5, 0.25)),
        (ops.FusedSparseLazyAdam(), adam_scalars, adam(0.01), (0.5, 0.25)),
        (ops.FusedSparseLazyAdam(use_nesterov=True), adam_scalars, adam(0.01, nesterov=True), (0.5, 0.25)),
        (ops.FusedSparseFtrl(LR, 0.9, 0.2, -0.5), lambda step: (), ftrl(0.9, 0.2, 0.5), (0.5, 0.25)),
        (ops.SparseApplyFtrl(LR, 0.9, 0.2, -0.3), lambda step: (), ftrl(0.9, 0.2, 0.3), (0.5, 0.25)),
        (ops.FusedSparseProximalAdagrad(), lambda step: (LR, 0.9, 0.2), adagrad(0.9, 0.2), (0.5,)),
        (ops.SparseApplyProximalAdagrad(), lambda step: (LR, 0.9, 0.2), adagrad(0.9, 0.2), (0.5,)),
        (ops.SparseApplyAdagrad(LR), lambda step: (), adagrad(), (0.5,)),
        (ops.SparseApplyAdagrad(LR, update_slots=False), lambda step: (), adagrad(update_slots=False), (0.5,)),
    ],
)
def test_primitives_sum_duplicates_and_drop_bad_rows(mode, cell, op, scalars, rule, states):
    expected, net = start(*states), cell(op)
    parameters = [Parameter(array.astype(np.float32)) for array in expected]
    for step, ids, values in sparse_gradients():
        results = net(*parameters, *scalars(step), Tensor(values), Tensor(ids))
        apply(rule, step, expected, ids, values, is_lazy=not isinstance(op, ops.FusedSparseAdam))
        for parameter, result, array in zip(parameters, results, expected, strict=True):
            check(parameter, array)
            check(result, array)


@pytest.mark.parametrize(
    ("dtype", "width", "ids", "error"),
    [
        (np.float64, 2, [0], TypeError),
        (np.float32, 2, [0.0], TypeError),
        (np.float32, 3, [0], ValueError),
        (np.float32, 2, [[0]], ValueError),
    ],
)
def test_a_primitive_with_bad_operands_writes_nothing(mode, cell, dtype, width, ids, error):
    var, accum = Parameter(TABLE.astype(dtype)), Parameter(TABLE.astype(dtype))
    with pytest.raises(error):
        cell(ops.SparseApplyAdagrad(LR))(var, accum, Tensor(np.ones((1, width), dtype)), Tensor(ids))
    assert var.tolist() == accum.tolist() == TABLE.tolist()


OPTIMIZERS = [
    (nn.SGD, {}, sgd(), (0,)),
    (nn.SGD, {"momentum": 0.9, "dampening": 0.25}, sgd(0.9, 0.25), (0,)),
    (nn.SGD, {"momentum": 0.5, "nesterov": True}, sgd(0.5, nesterov=True), (0,)),
    (nn.Adagrad, {}, adagrad(), (0.1,)),
    (nn.Adam, {"eps": 0.01}, adam(0.01), (0, 0)),
    (nn.Adam, {"eps": 0.01, "beta2": 0.5, "use_amsgrad": True}, amsgrad, (0, 0, 0)),
    (nn.LazyAdam, {"eps": 0.01, "use_nesterov": True}, adam(0.01, nesterov=True), (0, 0)),
    (nn.FTRL, {"l1": 0.9, "l2": 0.2}, ftrl(0.9, 0.2, 0.5), (0.1, 0)),
    (nn.ProximalAdagrad, {"l1": 0.9, "l2": 0.2}, adagrad(0.9, 0.2), (0.1,)),
]


@pytest.mark.parametrize(("kind", "options", "rule", "states"), OPTIMIZERS)
@pytest.mark.parametrize(("decay", "scale"), [(0.0, 1.0), (0.5, 4.0)])
def test_optimizers_on_sparse_and_dense_gradients(mode, kind, options, rule, states, decay, scale):
    table, dense = Parameter(TABLE, "table"), Parameter(TABLE, "dense")
    optimizer = kind([table, dense], learning_rate=LR, weight_decay=decay, loss_scale=scale, **options)
    by_rows, whole = start(*states), start(*states)
    for step, ids, values in sparse_gradients():
        gradient = TABLE[::-1] * step
        optimizer((RowTensor(Tensor(ids), Tensor(values), TABLE.shape), Tensor(gradient)))
        values = values / scale + decay * by_rows[0].take(ids, 0, mode="clip")
        apply(rule, step, by_rows, ids, values, is_lazy=kind is not nn.Adam)
        apply(rule, step, whole, np.arange(5), gradient / scale + decay * whole[0], is_lazy=False)
        check(table, by_rows[0])
        check(dense, whole[0])
    assert optimizer.global_step.tolist() == [3]


def test_groups_schedules_and_the_order_of_gradients(mode):
    a, b = Parameter([1.0], "a"), Parameter([1.0], "b")
    groups = [{"params": [b], "lr": 0.5, "weight_decay": 1.0}, {"params": [a]}, {"order_params": [a, b]}]
    optimizer = nn.SGD(groups, learning_rate=[0.25, 2.0])
    for expected in ([0.75, -1], [-1.25, -2]):
        optimizer((Tensor([1.0]), Tensor([3.0])))
        assert a.tolist() + b.tolist() == expected
    with pytest.raises(RuntimeError):
        optimizer((Tensor([1.0]), Tensor([3.0])))
    assert a.tolist() + b.tolist() == expected


def test_a_parameter_named_for_a_normalisation_does_not_decay(mode):
    weights = [Parameter([1.0], name) for name in ("weight", "norm.gamma", "norm.beta")]
    nn.SGD(weights, 0.5, weight_decay=1.0)((Tensor([0.0]),) * 3)
    assert [weight.item() for weight in weights] == [0.5, 1, 1]


@pytest.mark.parametrize("own", [{}, {"lr": 0.5}], ids=["one rate", "two rates"])
@pytest.mark.parametrize(
    ("bad", "error"),
    [
        (TABLE[:1], ValueError),
        (TABLE.astype(np.float64), TypeError),
    ],
)
def test_a_bad_gradient_changes_no_parameter_and_no_state(mode, own, bad, error):
    optimizer = nn.Adam([{"params": [Parameter(TABLE, "a")]}, {"params": [Parameter(TABLE, "b")], **own}])
    optimizer((Tensor(TABLE), Tensor(TABLE)))
    before = [each.tolist() for each in optimizer.get_parameters()]
    with pytest.raises(error):
        optimizer((Tensor(TABLE), Tensor(bad)))
    assert [each.tolist() for each in optimizer.get_parameters()] == before


@pytest.mark.parametrize(
    ("kind", "options", "error"),
    [
        (nn.SGD, {"learning_rate": -1.0}, ValueError),
        (nn.SGD, {"nesterov": True}, ValueError),
        (nn.Adagrad, {"accum": 1}, TypeError),
        (nn.Adam, {"beta1": 1.0}, ValueError),
        (nn.Adam, {"use_amsgrad": True, "use_lazy": True}, ValueError),
        (nn.LazyAdam, {"loss_scale": 0.0}, ValueError),
        (nn.FTRL, {"learning_rate": [0.1, 0.2]}, ValueError),
        (nn.ProximalAdagrad, {"l1": -1.0}, ValueError),
    ],
)
def test_bad_options(kind, options, error):
    with pytest.raises(error):
        kind([Parameter(TABLE)], **options)


def squared_error(rows, wanted):
    return ops.square(rows - wanted).mean()


def test_train_one_step_scales_the_gradients_and_not_the_loss(mode):
    net = nn.Embedding(2, 1, embedding_table="ones")
    train = nn.TrainOneStepCell(nn.WithLossCell(net, squared_error), nn.SGD(net.trainable_params(), 0.25), 4.0, True)
    loss, gradients = train(Tensor([1]), Tensor([[4.0]]))
    assert loss.item() == 9
    assert {name: gradient.tolist() for name, gradient in gradients.items()} == {"embedding_table": [[0], [-24]]}
    assert net.embedding_table.tolist() == [[1], [7]]


def test_lazy_adam_trains_a_lookup_alike_in_both_modes_with_one_graph(cell, target):
    rng = np.random.default_rng(2)
    batches = [
        (rng.integers(0, 5, length), rng.normal(size=(length, 2)).astype(np.float32))
        for length in (1, 4, 2, 9, 3, 17, 5, 8, 6, 7)
    ]

    def train(mode):
        ms.set_context(mode=mode)
        net = cell(nn.EmbeddingLookup(5, 2, Tensor(TABLE)))
        step = nn.TrainOneStepCell(nn.WithLossCell(net, squared_error), nn.LazyAdam(net.trainable_params(), LR))
        step.set_train()
        losses = [step(Tensor(ids), Tensor(wanted)).item() for ids, wanted in batches]
        return losses, net.fn.embedding_table, net.log.runs

    eager_losses, eager_table, eager_runs = train(ms.PYNATIVE_MODE)
    losses, table, runs = train(ms.GRAPH_MODE)
    assert (eager_runs, runs) == (10, 1)
    assert losses == eager_losses
    assert_array_equal(table.asnumpy(), eager_table.asnumpy())

    expected = start(0, 0)
    for step, ((ids, wanted), loss) in enumerate(zip(batches, losses, strict=True), 1):
        errors = expected[0][ids] - wanted
        assert loss == pytest.approx(np.square(errors).mean(), rel=5e-5)
        apply(adam(1e-8), step, expected, ids, 2 * errors / errors.size, is_lazy=True)
    check(table, expected[0])
