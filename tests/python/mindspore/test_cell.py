import copy

import pytest

from rowkit import mindspore as ms
from rowkit.mindspore import Parameter, ParameterTuple, RowTensor, Tensor, nn
from rowkit.mindspore.common import RowTensorInner


class Inner(nn.Cell):
    def __init__(self):
        super().__init__()
        self.scale = Parameter([2.0], name="given")
        self.bias = Parameter([1.0])
        self.frozen = Parameter([0.0], requires_grad=False)

    def construct(self, x):
        return x * self.scale + (self.bias if self.training else self.frozen)


class Outer(nn.Cell):
    def __init__(self, inner, **options):
        super().__init__(**options)
        self.inner = inner
        self.own = Parameter([3.0])

    def construct(self, x):
        return self.inner(x)


def names(parameters):
    return [parameter.name for parameter in parameters]


def test_a_parameter_without_a_name_takes_its_attributes():
    assert names(Inner().get_parameters()) == ["given", "bias", "frozen"]
    assert [path for path, _ in Inner().parameters_and_names()] == ["scale", "bias", "frozen"]


def test_nested_parameters_come_after_the_cells_own_and_are_named_by_path():
    net = Outer(Outer(Inner()))
    assert names(net.trainable_params()) == ["own", "inner.own", "inner.inner.scale", "inner.inner.bias"]
    assert names(net.untrainable_params()) == ["inner.inner.frozen"]
    assert names(net.trainable_params(recurse=False)) == ["own"]
    assert net.parameters_dict()["inner.own"] is net.inner.own
    assert [path for path, _ in net.cells_and_names()] == ["", "inner", "inner.inner"]


def test_without_auto_prefix_names_stay():
    assert names(Outer(Inner(), auto_prefix=False).trainable_params()) == ["own", "given", "bias"]


def test_shared_members_are_listed_once():
    net = Outer(Inner())
    net.again = net.inner
    net.weights = ParameterTuple([*net.trainable_params(), Parameter(1.0, "extra")])
    assert names(net.get_parameters()) == ["own", "again.scale", "again.bias", "extra", "again.frozen"]
    assert net.cells() == [net.inner]


def test_assigning_to_a_parameters_attribute():
    net = Inner()
    scale = net.scale
    net.scale = Tensor([7.0])
    assert net.scale is scale
    assert scale.tolist() == [7]
    with pytest.raises(TypeError, match="scale"):
        net.scale = 1
    net.scale = None
    del net.frozen
    assert names(net.get_parameters()) == ["bias"]
    net.scale = scale
    assert net.scale is scale


def test_augmented_assignment_updates_a_parameter_once_per_call(mode):
    class Accumulator(Inner):
        def construct(self, x):
            self.bias += x

    net = Accumulator()
    for _ in range(3):
        net(Tensor([10.0]))
    assert net.bias.tolist() == [31]


def test_set_train_reaches_nested_cells(mode):
    net = Outer(Inner())
    assert net(Tensor([1.0])).tolist() == [2]
    assert net.set_train() is net
    assert net(Tensor([1.0])).tolist() == [3]
    net.inner.set_train(False)
    assert net(Tensor([1.0])).tolist() == [2]


def test_a_cell_sees_new_data_and_new_members(mode):
    net = Outer(Inner())
    assert net(Tensor([1.0])).tolist() == [2]
    net.inner.scale.set_data(4)
    assert net(Tensor([1.0])).tolist() == [4]
    net.inner.scale = Parameter([5.0])
    assert net(Tensor([1.0])).tolist() == [5]
    net.inner = Inner()
    assert net(Tensor([1.0])).tolist() == [2]


def test_a_deep_copy_has_its_own_parameters(mode):
    net = Outer(Inner())
    net(Tensor([1.0]))
    twin = copy.deepcopy(net)
    twin.inner.scale.set_data(9)
    assert (net(Tensor([1.0])).tolist(), twin(Tensor([1.0])).tolist()) == ([2], [9])


def test_a_cell_takes_builds_and_returns_row_tensors_and_python_values(mode, cell):
    def double(rows, label):
        return RowTensor(rows.indices, rows.values * 2, rows.dense_shape), (rows.dense_shape, label, None, [1, 2])

    net = cell(double)
    for indices, shape in (([1], (3,)), ([2], (3,)), ([0, 4], (5,))):
        rows, constants = net(RowTensorInner(Tensor(indices), Tensor(indices, ms.float32), shape), label="a")
        assert type(rows) is RowTensor
        assert (rows.indices.asnumpy().tolist(), rows.dense_shape) == (indices, shape)
        assert rows.values.asnumpy().tolist() == [2 * index for index in indices]
        assert constants == (shape, "a", None, [1, 2])


def test_a_cell_branches_on_a_tensor(mode, cell):
    net = cell(lambda a, b: a * 2 if a > b else a - 1)
    assert [net(Tensor(a), Tensor(2)).item() for a in (0, 3, 1, 4)] == [-1, 6, 0, 8]


def test_set_inputs_accepts_what_fits(mode, cell):
    net = cell(lambda x, y, factor: x.sum() * factor + y.sum())
    net.set_inputs(Tensor(shape=[None, 2], dtype=ms.int64), Tensor(dtype=ms.int64), 3)
    assert net(Tensor([[1, 2]]), Tensor(1), 3).item() == 10
    assert net(Tensor([[1, 2], [3, 4]]), Tensor([1, 1]), 3).item() == 32


@pytest.mark.parametrize(
    ("inputs", "error"),
    [([[[1.0, 2.0]]], TypeError), ([], TypeError), ([[1, 2]], ValueError), ([[[1, 2, 3]]], ValueError)],
)
def test_graph_mode_refuses_what_set_inputs_rules_out(graph_mode, cell, inputs, error):
    net = cell(lambda *inputs: inputs)
    net.set_inputs(Tensor(shape=[None, 2], dtype=ms.int64))
    with pytest.raises(error, match="set_inputs"):
        net(*map(Tensor, inputs))


def test_a_cell_without_construct_cannot_be_called(mode):
    with pytest.raises(AttributeError, match="construct"):
        nn.Cell()()
