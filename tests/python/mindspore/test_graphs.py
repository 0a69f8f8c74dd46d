import gc
import weakref

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support import run_log

import rowkit as rk
from rowkit import mindspore as ms
from rowkit.mindspore import Parameter, Tensor, nn, ops
from rowkit.mindspore.common.initializer import initializer

LENGTHS = (2, 5, 0, 1, 300)


class Everything(nn.Cell):
    def __init__(self):
        super().__init__()
        self.table = Parameter(np.arange(4, dtype=np.float32).reshape(4, 1))
        self.counts = Parameter(np.zeros((4, 1), np.float32))
        self.one_hot = nn.OneHot(depth=4)
        self.log = run_log()

    def construct(self, ids):
        self.log.info("ran")
        rows = ops.EmbeddingLookup()(self.table, ids, 0) + ops.SparseGatherV2()(self.table, ids, 0)
        return self.table.gather(ids, 0), self.one_hot(ids), ops.index_add(self.counts, ids, rows, 0)


def test_construct_runs_once_for_batches_of_any_length_in_graph_mode_only(mode):
    net, counts = Everything(), np.zeros((4, 1))
    for length in LENGTHS:
        ids = np.arange(length) % 4
        rows, encoded, total = net(Tensor(ids))
        np.add.at(counts, ids, 2 * ids[:, None])
        assert_array_equal(rows.asnumpy(), ids[:, None])
        assert_array_equal(encoded.asnumpy(), np.eye(4)[ids])
        assert_array_equal(total.asnumpy(), counts)
    assert net.log.runs == (1 if mode == ms.GRAPH_MODE else len(LENGTHS))


def test_the_mode_is_read_at_call_time(cell):
    net = cell(lambda x: x + 1)
    for mode, runs in ((ms.GRAPH_MODE, 1), (ms.GRAPH_MODE, 1), (ms.PYNATIVE_MODE, 2), (ms.GRAPH_MODE, 2)):
        ms.set_context(mode=mode)
        net(Tensor(1))
        assert net.log.runs == runs


def test_gradients_replay_on_batches_of_any_length(graph_mode, cell):
    table, operation = Parameter(np.ones((4, 1), np.float32)), ops.GradOperation(get_all=True, get_by_list=True)
    net = cell(lambda ids, scale, unused: ops.EmbeddingLookup()(table, ids, 0) * scale)
    for length in LENGTHS:
        ids, scale = np.arange(length) % 4, np.full((length, 1), 3, np.float32)
        (by_ids, by_scale, by_unused), (rows,) = operation(net, [table])(Tensor(ids), Tensor(scale), Tensor(scale))
        assert_array_equal(by_ids.asnumpy(), np.zeros_like(ids), strict=True)
        assert_array_equal(by_scale.asnumpy(), np.ones_like(scale), strict=True)
        assert_array_equal(by_unused.asnumpy(), np.zeros_like(scale), strict=True)
        assert_array_equal(rows.indices.asnumpy(), ids)
        assert_array_equal(rows.values.asnumpy(), scale, strict=True)
    assert net.log.runs == 1


@pytest.mark.parametrize("decorate", [ms.jit, ms.ms_function, ms.jit(), ms.jit(jit_level="O1")])
def test_jit_records_in_either_mode(mode, cell, decorate):
    net = cell(lambda x: x * 2)
    double = decorate(lambda x: net(x))
    for length in LENGTHS:
        assert double(Tensor(np.ones(length))).asnumpy().tolist() == [2] * length
    assert net.log.runs == 1


def test_jit_refuses_an_unknown_option():
    with pytest.raises(TypeError, match="colour"):
        ms.jit(colour=1)


class Scale(nn.Cell):
    def __init__(self, factor):
        super().__init__()
        self.factor = Parameter(factor)
        self.log = run_log()

    @ms.jit
    def construct(self, x):
        self.log.info("ran")
        return x * self.factor if self.training else x


def test_a_jit_method_has_graphs_for_each_cell_and_training_state(mode):
    nets = Scale(2.0), Scale(3.0)
    results = [net.set_train(training)(Tensor(1.0)).item() for training in (True, False) * 2 for net in nets]
    assert results == [2, 3, 1, 1] * 2
    assert [net.log.runs for net in nets] == [2, 2]


def test_a_jit_function_follows_set_train_of_a_cell_that_it_captures(mode):
    net = Scale(2.0)
    step = ms.jit(lambda x: net(x))
    for training, expected in [(True, 2), (False, 1)] * 2:
        net.set_train(training)
        assert step(Tensor(1.0)).item() == expected


def test_graphs_do_not_keep_a_cell_or_an_input_alive(mode):
    net, array = Scale(2.0), np.ones(2, np.float32)
    net.set_train()(Tensor.from_numpy(array))
    array_reference, net_reference = weakref.ref(array), weakref.ref(net)
    del array
    gc.collect()
    assert array_reference() is None
    del net
    gc.collect()
    assert net_reference() is None


def test_arguments_other_than_tensors_are_constants():
    show = ms.jit(repr)
    for value in (1, 1.0, True, 0.0, -0.0, None, [1, 2], (1, 2), [1, 3], {"a": 1}, np.ones(1), np.zeros(1)):
        assert show(value) == repr(value)


def test_equal_keys_of_different_types_are_different_constants():
    show = ms.jit(repr)
    for key in (1, 1.0, True, 0.0, -0.0):
        assert show({key: None}) == repr({key: None})


def test_a_compiled_function_does_not_keep_every_cell_that_it_has_met():
    apply, factors = ms.jit(lambda x, net: net(x)), []
    with pytest.warns(RuntimeWarning, match="recorded over 32 times"):
        for number in range(100):
            net = Scale(float(number))
            assert apply(Tensor(1.0), net.set_train()).item() == number
            factors.append(weakref.ref(next(net.get_parameters())))
    gc.collect()
    assert sum(factor() is not None for factor in factors) == 32


def test_tensors_inside_containers_and_keywords_are_inputs(graph_mode, cell):
    net = cell(lambda pair, named: {"sum": pair[0] + pair[1][0] * named["x"]})
    for value in (2, 3):
        assert net((Tensor(1), [Tensor(10)]), named={"x": Tensor(value)})["sum"].item() == 1 + 10 * value
    assert net.log.runs == 1


def test_a_graph_returns_a_snapshot_of_a_parameter(graph_mode, cell):
    parameter = Parameter(1.0)
    net = cell(lambda: parameter)
    first = net()
    parameter.set_data(2)
    second = net()
    parameter.set_data(3)
    assert (first.item(), second.item()) == (1, 2)


def test_a_programs_own_index_error_is_left_as_it_is(graph_mode, cell):
    with pytest.raises(IndexError) as caught:
        cell(lambda x: [x][1])(Tensor(1))
    assert type(caught.value) is IndexError


def test_a_graph_does_not_follow_an_array_that_was_an_argument():
    scale, array = ms.jit(lambda x, by: x * by), np.array([2], "float32")
    scale(Tensor([1.0]), array)
    array[0] = 7
    assert scale(Tensor([1.0]), np.array([2], "float32")).asnumpy().tolist() == [2]


class Configured(nn.Cell):
    def __init__(self):
        super().__init__()
        self.scale, self.shifts = 1.0, [Tensor(0.0)]
        self.pick = ops.Argmax(axis=0)
        self.log = run_log()

    def construct(self, x):
        self.log.info("ran")
        return x * self.scale + self.shifts[-1] + self.pick(x)


@pytest.mark.parametrize(
    "change",
    [
        lambda net: setattr(net, "scale", 3.0),
        lambda net: setattr(net, "scale", Tensor(3.0)),
        lambda net: net.shifts.append(Tensor(5.0)),
        lambda net: net.pick.add_prim_attr("axis", 1),
        lambda net: setattr(net, "pick", ops.Neg()),
    ],
    ids=["number", "tensor", "list", "attribute of a primitive", "primitive"],
)
def test_a_graph_follows_the_attributes_of_a_cell_below(graph_mode, cell, change):
    inner, x = Configured(), Tensor([[1.0, 5.0], [0.0, 2.0]])
    net = cell(inner)
    before = net(x).asnumpy()
    change(inner)
    results = [net(x).asnumpy() for _ in range(10)]
    assert inner.log.runs == 2
    ms.set_context(mode=ms.PYNATIVE_MODE)
    assert_array_equal(results, [net(x).asnumpy()] * 10)
    assert (results[0] != before).any()


def test_a_cell_that_counts_its_calls_or_draws_numbers_does_so_on_each(mode):
    class Counting(nn.Cell):
        calls = 0

        def construct(self, x):
            self.calls += 1
            return x * self.calls

    class Drawing(nn.Cell):
        def construct(self, x):
            return x * initializer("normal", (1,))

    counting, drawing = Counting(), Drawing()
    assert [counting(Tensor(1)).item() for _ in range(10)] == [*range(1, 11)]
    assert len({drawing(Tensor(1.0)).item() for _ in range(10)}) == 10


def test_a_gradient_that_a_cell_takes_itself_replays(graph_mode, cell):
    class Gradient(nn.Cell):
        def __init__(self, net):
            super().__init__()
            self.net, self.grad = net, ops.GradOperation()

        def construct(self, x):
            return self.grad(self.net)(x)

    net = Gradient(cell(lambda x: x * x))
    assert [net(Tensor(value)).item() for value in (1.0, 2.0, 3.0)] == [2, 4, 6]
    assert net.net.log.runs == 1


def test_rowkits_own_jit_follows_the_target(set_target):
    step = rk.jit(lambda x, ids: ops.gather(x, ids, 0))
    assert step(Tensor([1.0]), Tensor([-1])).item() == 1
    set_target("GPU")
    assert step(Tensor([1.0]), Tensor([-1])).item() == 0
