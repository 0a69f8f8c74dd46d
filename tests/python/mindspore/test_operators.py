import numpy as np
import pytest
from numpy.testing import assert_array_equal

from rowkit import mindspore as ms
from rowkit.mindspore import Parameter, Tensor, nn, ops
from rowkit.mindspore.ops.operations import _inner_ops

pytestmark = pytest.mark.usefixtures("mode")

TABLE = np.arange(1, 7, dtype=np.float32).reshape(3, 2)
ON, OFF = Tensor(5, ms.int16), Tensor(-1, ms.int16)
GATHERS = [ops.Gather(), ops.GatherV2(), ops.SparseGatherV2(), ops.gather, Tensor.gather]
ADDERS = [
    lambda x, indices, y, axis: ops.IndexAdd(axis)(x, indices, y),
    ops.index_add,
    Tensor.index_add,
]


def ids(*values):
    return Tensor(np.array(values, np.int32))


def check(tensor, expected):
    assert type(tensor) is Tensor
    assert_array_equal(tensor.asnumpy(), expected, strict=True)


@pytest.mark.parametrize("gather", GATHERS)
@pytest.mark.parametrize("axis", [0, 1, -1])
def test_gather_equals_take(cell, gather, axis):
    check(cell(gather)(Tensor(TABLE), ids([1, 0], [1, 1]), axis), TABLE.take([[1, 0], [1, 1]], axis))


def test_gather_reads_a_tensor_axis_on_every_call(cell):
    net = cell(ops.Gather())
    for axis in (0, 1, [0], [1]):
        check(net(Tensor(TABLE), ids(1), Tensor(axis)), TABLE.take([1], np.ravel(axis)[0]))


@pytest.mark.parametrize("gather", [ops.Gather(1), ops.Gather(-1), ops.Gather().add_prim_attr("batch_dims", 1)])
def test_gather_with_batch_dims(cell, gather):
    indices = np.array([[1], [0], [1]])
    check(cell(gather)(Tensor(TABLE), Tensor(indices), 1), np.take_along_axis(TABLE, indices, 1))


@pytest.mark.parametrize("gather", GATHERS)
@pytest.mark.parametrize("bad", [3, -4])
def test_gather_on_the_cpu_target_wraps_negatives_and_refuses_the_rest(cell, gather, bad):
    net = cell(gather)
    for _ in range(2):
        with pytest.raises(RuntimeError, match=str(bad)) as caught:
            net(Tensor(TABLE), ids(0, bad), 0)
        assert isinstance(caught.value, IndexError)
        check(net(Tensor(TABLE), ids(-1, -3), 0), TABLE[[2, 0]])


@pytest.mark.parametrize("gather", GATHERS)
@pytest.mark.parametrize("accelerator", ["GPU", "Ascend"])
def test_gather_follows_the_target_at_call_time(cell, set_target, gather, accelerator):
    net, arguments = cell(gather), (Tensor(TABLE), ids(-1, 1), 0)
    check(net(*arguments), TABLE[[2, 1]])
    set_target(accelerator)
    check(net(*arguments), np.array([[0, 0], [3, 4]], np.float32))
    check(net(Tensor(TABLE), ids(3), 0), np.zeros((1, 2), np.float32))
    set_target("CPU")
    check(net(*arguments), TABLE[[2, 1]])


@pytest.mark.parametrize("offset", [10, Tensor(10)], ids=["int", "tensor"])
def test_embedding_lookup_gives_zeros_outside_its_shard(cell, target, offset):
    result = cell(ops.EmbeddingLookup())(Tensor(TABLE), ids([12, 9], [13, 10]), offset)
    check(result, np.array([[[5, 6], [0, 0]], [[0, 0], [1, 2]]], np.float32))


def test_embedding_lookup_in_a_vector(cell):
    check(cell(ops.EmbeddingLookup())(ids(7, 8), ids(1, -1), 0), np.array([8, 0], np.int32))


def test_one_hot_takes_the_dtype_of_its_values_and_is_all_off_for_bad_ids(cell, target):
    expected = np.array([[-1, 5], [-1, -1], [-1, -1]], np.int16)
    check(cell(ops.OneHot())(ids(1, -1, 2), 2, ON, OFF), expected)
    check(cell(ops.OneHot(1))(ids(1, -1, 2), Tensor(2), ON.reshape(1), OFF.reshape(1)), expected)
    check(cell(ops.OneHot(0))(ids(1, -1, 2), 2, ON, OFF), expected.T)


def test_one_hot_reads_its_values_on_every_call(cell):
    net = cell(ops.OneHot())
    for on in (2.0, 3.0):
        check(net(ids(0), 2, Tensor(on), Tensor(0.0)), np.array([[on, 0]], np.float32))


def test_one_hot_function_and_layer(cell):
    check(cell(ops.one_hot)(ids(1), 2), np.array([[0, 1]], np.int64))
    check(cell(ops.one_hot)(ids(1), 2, 0.5, 2.0, axis=0), np.array([[2], [0.5]], np.float32))
    check(nn.OneHot()(ids(0, 1)), np.array([[1], [0]], np.float32))
    check(nn.OneHot(0, 2, 7, 3, ms.int32)(ids(1)), np.array([[3], [7]], np.int32))


@pytest.mark.parametrize("add", ADDERS)
@pytest.mark.parametrize("dtype", [np.float16, np.float64, np.uint8])
def test_index_add_writes_in_place_and_returns_a_snapshot(cell, add, dtype):
    x, net = Parameter(np.zeros((2, 3), dtype)), cell(add)
    results = [net(x, ids(2, 0, 2), Tensor(np.ones((2, 3), dtype)), -1) for _ in range(3)]
    once = np.array([[1, 0, 2]] * 2, dtype)
    for calls, result in enumerate(results, 1):
        check(result, calls * once)
    check(x.value(), 3 * once)


def test_index_add_writes_to_a_plain_tensor_too(cell):
    net = cell(ops.IndexAdd(0))
    for _ in range(2):
        x = Tensor([1.0, 2.0])
        net(x, ids(1), Tensor([5.0]))
        assert x.tolist() == [1, 7]


def test_index_add_method_with_dim_first_leaves_the_tensor_alone(cell):
    x, net = Parameter([1.0, 2.0]), cell(Tensor.index_add)
    for _ in range(2):
        check(net(x, 0, ids(1), Tensor([5.0]), alpha=2), np.array([1, 12], np.float32))
    assert x.tolist() == [1, 2]


@pytest.mark.parametrize("bad", [3, -1])
def test_index_add_with_a_bad_id_writes_nothing(cell, target, bad):
    x, y, net = Parameter(TABLE), Tensor(TABLE[:2]), cell(ops.IndexAdd(0, check_index_bound=False))
    for _ in range(2):
        before = x.asnumpy()
        with pytest.raises(RuntimeError, match=str(bad)):
            net(x, ids(0, bad), y)
        check(x.value(), before)
        net(x, ids(0, 1), y)


@pytest.mark.parametrize(
    ("op", "arguments", "error"),
    [
        (ops.Gather(), (Tensor(TABLE), [0], 0), TypeError),
        (ops.Gather(), (TABLE, ids(0), 0), TypeError),
        (ops.Gather(), (Tensor(TABLE), Tensor([0.0]), 0), TypeError),
        (ops.Gather(), (Tensor(TABLE), ids(0), 0.0), TypeError),
        (ops.Gather(), (Tensor(TABLE), ids(0), True), TypeError),
        (ops.Gather(), (Tensor(TABLE), ids(0), Tensor(0.0)), TypeError),
        (ops.Gather(), (Tensor(TABLE), ids(0), ids(0, 1)), TypeError),
        (ops.Gather(), (Tensor(TABLE), ids(0), 2), ValueError),
        (ops.EmbeddingLookup(), (Tensor(TABLE), [0], 0), TypeError),
        (ops.EmbeddingLookup(), (Tensor(TABLE), ids(0), 0.0), TypeError),
        (ops.EmbeddingLookup(), (Tensor(TABLE[None]), ids(0), 0), ValueError),
        (ops.OneHot(), (ids(0), 2, 1.0, 0.0), TypeError),
        (ops.OneHot(), (ids(0), 2, ON, Tensor(0.0)), TypeError),
        (ops.OneHot(), (ids(0), 2.0, ON, OFF), TypeError),
        (ops.OneHot(), (Tensor([0.0]), 2, ON, OFF), TypeError),
        (ops.OneHot(), (ids(0), -1, ON, OFF), ValueError),
        (ops.OneHot(), (ids(0), 2, ids(1, 2), ids(0, 0)), ValueError),
        (ops.OneHot(-2), (ids(0), 2, ON, OFF), ValueError),
        (ops.OneHot(2), (ids(0), 2, ON, OFF), ValueError),
        (ops.IndexAdd(0), (Parameter(TABLE), ids(0), [[1.0, 1.0]]), TypeError),
        (ops.IndexAdd(0), (Parameter(TABLE), ids(0), ids([1, 1])), TypeError),
        (ops.IndexAdd(0), (Parameter(TABLE), ids(0), Tensor(TABLE[0])), ValueError),
        (ops.IndexAdd(0), (Parameter(TABLE), ids(0), Tensor(TABLE[:2])), ValueError),
        (ops.IndexAdd(0), (Parameter(TABLE), ids(0), Tensor(TABLE[:1, :1])), ValueError),
        (ops.IndexAdd(0), (Parameter(TABLE), ids([0]), Tensor(TABLE[None, :1])), ValueError),
        (ops.IndexAdd(2), (Parameter(TABLE), ids(0), Tensor(TABLE[:1])), ValueError),
    ],
)
def test_bad_arguments(cell, op, arguments, error):
    with pytest.raises(error):
        cell(op)(*arguments)


@pytest.mark.parametrize("primitive", [ops.IndexAdd, ops.OneHot, ops.Gather])
@pytest.mark.parametrize("value", [1.0, True])
def test_an_attribute_that_is_not_an_int_is_refused_at_construction(primitive, value):
    with pytest.raises(TypeError, match="must be an int"):
        primitive(value)


def test_primitives_keep_attributes_and_return_themselves():
    op = ops.EmbeddingLookup()
    assert op.set_device("CPU").add_prim_attr("note", 3) is op
    assert op.attrs == {"primitive_target": "CPU", "note": 3}
    with pytest.raises(ValueError, match="TPU"):
        op.set_device("TPU")


def test_convert_to_dynamic_shape_is_the_identity(cell):
    check(cell(_inner_ops.GpuConvertToDynamicShape())(Tensor(TABLE)), TABLE)
