import math

import numpy as np
import pytest

from rowkit import mindspore as ms
from rowkit.mindspore import Parameter, Tensor, nn, ops
from rowkit.mindspore.common import initializer as init

X = np.random.default_rng(0).normal(size=(6, 4)).astype(np.float32)


class Classifier(nn.Cell):
    def __init__(self):
        super().__init__()
        self.words = nn.EmbeddingLookup(9, 4, init.XavierUniform())
        self.layers = nn.SequentialCell(
            nn.Dense(4, 8, activation="relu").to_float(ms.float16), nn.BatchNorm1d(8), nn.Dropout(p=0.1)
        )
        self.heads = nn.CellList([nn.Dense(8, 3)])

    def construct(self, ids):
        return self.heads[0](self.layers(self.words(ids).mean(1)).float())


def trained(mode):
    ms.set_context(mode=mode)
    ms.set_seed(5)
    net = Classifier()
    loss = nn.WithLossCell(net, nn.CrossEntropyLoss())
    step = nn.TrainOneStepCell(loss, nn.LazyAdam(net.trainable_params(), 0.05)).set_train()
    ids = np.arange(18).reshape(9, 2) // 2
    losses = [step(Tensor(ids), Tensor(ids[:, 0] % 3)).item() for _ in range(40)]
    return step, losses, [weight.tolist() for weight in net.get_parameters()]


def test_a_whole_step_is_one_graph_with_the_bits_of_pynative_mode(target):
    _, *eager = trained(ms.PYNATIVE_MODE)
    step, losses, weights = trained(ms.GRAPH_MODE)
    assert [losses, weights] == eager
    assert losses[-1] < losses[0] / 4
    assert step._cell_graphs.traces == 1
    assert "op by op" not in step._cell_graphs.explain()


def test_dropout_draws_anew_on_each_replay_and_its_gradient_has_the_same_mask(mode):
    layer, x = nn.Dropout(p=0.25).set_train(), ops.ones(4000)
    both = ms.value_and_grad(layer)
    masks = set()
    for _ in range(10):
        result, gradient = (each.asnumpy() for each in both(x))
        np.testing.assert_array_equal(result, gradient)
        np.testing.assert_allclose(np.unique(result), [0, 4 / 3])
        assert abs((result == 0).mean() - 0.25) < 0.05
        masks.add(result.tobytes())
    assert len(masks) == 10
    layer.set_train(False)
    assert both(x)[0].tolist() == x.tolist()


def test_set_seed_restarts_dropout_in_a_graph_that_is_already_recorded(graph_mode):
    layer, x = nn.Dropout(p=0.5).set_train(), ops.ones(64)

    def masks(seed):
        ms.set_seed(seed)
        return [tuple(layer(x).tolist()) for _ in range(3)]

    assert masks(1) == masks(1)
    assert not {*masks(1)} & {*masks(2)}


def test_dense_serves_any_batch_with_one_graph(graph_mode):
    layer = nn.Dense(4, 3, activation="tanh")
    for rows in (6, 2, 0):
        expected = np.tanh(X[:rows] @ layer.weight.asnumpy().T + layer.bias.asnumpy())
        np.testing.assert_allclose(layer(Tensor(X[:rows])).asnumpy(), expected, atol=1e-6)
    assert layer._cell_graphs.traces == 1


class Scaling(nn.Cell):
    def __init__(self):
        super().__init__()
        self.factor, self.last, self.shift = Parameter(Tensor([2.0])), Parameter(Tensor([0.0])), 0

    def construct(self, x):
        ops.assign(self.last, x)
        return x * self.factor + self.shift


def test_to_float_applies_after_a_graph_has_run_and_leaves_the_parameters_as_they_are(mode):
    inner, x = Scaling(), Tensor([1.5])
    net = nn.SequentialCell(inner)
    assert net(x).dtype == ms.float32
    assert net.to_float(ms.float16)(x).dtype == ms.float16
    inner.shift = 1
    assert net(Tensor([4.0])).tolist() == [9]
    assert (inner.last.tolist(), inner.last.dtype) == ([4], ms.float32)


def test_to_float_keeps_a_lookups_gradient_sparse(mode):
    layer = nn.EmbeddingLookup(5, 2).to_float(ms.float16)
    rows, (gradient,) = ms.value_and_grad(layer, None, layer.trainable_params())(Tensor([3]))
    assert (rows.dtype, gradient.dtype, gradient.indices.tolist()) == (ms.float16, ms.float32, [3])


def test_batch_norm_moves_its_statistics_only_in_training(mode):
    layer = nn.BatchNorm1d(4, momentum=0.5).set_train()
    for _ in range(3):
        result = layer(Tensor(X))
    np.testing.assert_allclose(result.asnumpy(), (X - X.mean(0)) / np.sqrt(X.var(0) + 1e-5), atol=1e-5)
    mean, variance = X.mean(0) * 7 / 8, X.var(0, ddof=1) * 7 / 8 + 1 / 8
    for _ in range(2):
        result = layer.set_train(False)(Tensor(X))
    np.testing.assert_allclose(result.asnumpy(), (X - mean) / np.sqrt(variance + 1e-5), atol=1e-5)


def test_containers_name_their_members_by_position_and_a_graph_sees_a_new_one(mode):
    net = nn.Cell()
    net.layers = nn.SequentialCell(nn.Dense(1, 1, 2.0, has_bias=False))
    assert net.layers(Tensor([1.0])).tolist() == [2]
    net.layers.append(nn.Dense(1, 1, 3.0, has_bias=False))
    assert (net.layers(Tensor([1.0])).tolist(), net.layers[1:](Tensor([1.0])).tolist()) == ([6], [3])
    net.list = nn.CellList([nn.PReLU()])
    net.list.insert(0, nn.LayerNorm((1,)))
    names = ["layers.0.weight", "layers.1.weight", "list.0.gamma", "list.0.beta", "list.1.w"]
    assert list(net.parameters_dict()) == names


@pytest.mark.parametrize(
    ("kind", "std", "limit"),
    [
        (init.Uniform(3), math.sqrt(3), 3),
        (init.Normal(2), 2, math.inf),
        (init.TruncatedNormal(1, 0, -1, 1), 0.54, 1),
        (init.XavierUniform(2), 2 * math.sqrt(2 / 300), 2 * math.sqrt(6 / 300)),
        ("xavier_normal", math.sqrt(2 / 300), math.inf),
        ("HeUniform", 0.1, 0.1 * math.sqrt(3)),
        (init.HeNormal(mode="fan_out", nonlinearity="linear"), 0.1, math.inf),
    ],
)
def test_initializers_have_their_spread(kind, std, limit):
    ms.set_seed(0)
    values = init.initializer(kind, (100, 200)).asnumpy()
    assert values.std() == pytest.approx(std, rel=0.03)
    assert abs(values).max() <= limit


def test_a_programs_initializer_fills_an_array_and_may_call_the_built_in_ones():
    class Doubled(init.One):
        def _initialize(self, arr):
            super()._initialize(arr)
            arr *= 2

    assert Tensor(shape=(2,), dtype=ms.int32, init=Doubled()).tolist() == [2, 2]


@pytest.mark.parametrize(("name", "value"), [("p", 0), ("keep_prob", 1)])
def test_dropout_can_be_switched_off_by_its_attributes(name, value):
    layer = nn.Dropout(p=0.5).set_train()
    setattr(layer, name, value)
    assert layer(ops.ones(64)).asnumpy().tolist() == [1] * 64
