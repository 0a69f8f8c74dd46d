import numpy as np
import pytest
from numpy.testing import assert_array_equal

from rowkit import mindspore as ms
from rowkit.mindspore import Parameter, ParameterTuple, RowTensor, Tensor, nn, ops
from rowkit.mindspore.common import RowTensorInner
from rowkit.mindspore.ops import GradOperation

pytestmark = pytest.mark.usefixtures("mode")

A, B = Tensor(2.0), Tensor(3.0)


def plain(result):
    """The result with lists or numbers for its Tensors, so that == checks the structure too."""
    if isinstance(result, tuple):
        return tuple(map(plain, result))
    return result if isinstance(result, int | str) else result.asnumpy().tolist()


def dense(rows):
    assert type(rows) is RowTensorInner
    result = np.zeros(rows.dense_shape)
    np.add.at(result, rows.indices.asnumpy(), rows.values.asnumpy())
    return result.tolist()


class Product(nn.Cell):
    def __init__(self):
        super().__init__()
        self.w = Parameter(5.0)
        self.unused = Parameter([1.0, 1.0])

    def construct(self, a, b):
        return self.w * a * b


def several(a, b):
    return a * b, a + b, 7


@pytest.mark.parametrize(
    ("get_all", "get_by_list", "expected"),
    [(False, False, 15), (True, False, (15, 10)), (False, True, (6, [0, 0])), (True, True, ((15, 10), (6, [0, 0])))],
)
def test_the_four_forms_of_grad_operation(get_all, get_by_list, expected):
    net = Product()
    gradient = GradOperation(get_all, get_by_list)(net, ParameterTuple(net.trainable_params()))
    assert plain(gradient(A, B)) == plain(gradient(A, b=B)) == expected


def test_weights_may_be_bare_or_left_out():
    net, operation = Product(), GradOperation(get_by_list=True)
    assert plain(operation(net, net.w)(A, B)) == 6
    assert plain(operation(net, [net.w])(A, B)) == (6,)
    assert plain(operation(net)(A, B)) == (6, [0, 0])


def test_a_frozen_weight_gets_zeros():
    net = Product()
    gradient = ms.grad(net, None, net.w)
    for requires_grad, expected in ((True, 6), (False, 0), (True, 6)):
        net.w.requires_grad = requires_grad
        assert plain(gradient(A, B)) == expected


def test_python_scalars_have_no_slot():
    assert plain(GradOperation(get_all=True)(Product())(4, B)) == (20,)
    assert plain(GradOperation()(Product())(4, B)) == 20
    assert GradOperation()(Product())(4, 3) == ()


def test_sens_is_the_last_argument():
    gradient = GradOperation(get_all=True, sens_param=True)(Product())
    assert plain(gradient(A, B, Tensor(2.0))) == (30, 20)
    assert plain(gradient(A, B, Tensor(-1.0))) == plain(gradient(A, B, sens=Tensor(-1.0))) == (-15, -10)
    with pytest.raises(ValueError):
        gradient(A, B, Tensor([1.0, 1.0]))


def test_several_outputs_add_up():
    assert plain(GradOperation(get_all=True)(several)(A, B)) == (4, 3)
    with_sens = GradOperation(get_all=True, sens_param=True)(several)
    assert plain(with_sens(A, B, (Tensor(10.0), Tensor(100.0), 0))) == (130, 120)
    with pytest.raises(ValueError, match="3 outputs"):
        with_sens(A, B, A)


def test_a_row_tensor_output_is_differentiated_through_its_values():
    def rows(values):
        return RowTensor(Tensor([1]), values * 2, (3,))

    assert plain(GradOperation()(rows)(Tensor([1.0]))) == [2]
    assert plain(GradOperation(sens_param=True)(rows)(Tensor([1.0]), rows(Tensor([2.0])))) == [8]


@pytest.mark.parametrize("x", [A, Parameter(2.0)], ids=["tensor", "parameter"])
def test_a_tensor_passed_twice_has_a_gradient_for_each_slot(x):
    assert plain(GradOperation(get_all=True)(lambda a, b: a * 10 + b)(x, x)) == (10, 1)


def test_an_input_is_apart_from_the_same_tensor_in_a_closure():
    assert plain(ms.grad(lambda a: a * A)(A)) == 2


def test_a_parameter_may_be_an_input_and_a_weight():
    w = Parameter(3.0)
    assert plain(ms.grad(lambda x: x * x, 0, [w])(w)) == (6, (6,))
    assert plain(ms.grad(lambda a, b: a * b, (0, 1), [w])(w, w)) == ((6, 6), (6,))


def test_gathers_gradient_is_dense_and_the_indices_get_zeros(target):
    table, ids = Tensor(np.ones((3, 1), np.float16)), Tensor([1, -1, 1], ms.int32)
    by_table, by_ids = GradOperation(get_all=True)(ops.Gather())(table, ids, 0)
    assert_array_equal(by_table.asnumpy(), np.array([[0], [2], [target == "CPU"]], np.float16), strict=True)
    assert_array_equal(by_ids.asnumpy(), np.zeros(3, np.int32), strict=True)


@pytest.mark.parametrize("dtype", [ms.float16, ms.float32, ms.int32])
@pytest.mark.parametrize("lookup", [ops.SparseGatherV2(), ops.EmbeddingLookup()])
def test_a_lookups_gradient_is_a_row_tensor_in_the_tables_dtype(set_target, lookup, dtype):
    set_target("GPU")
    table, ids = Tensor(np.ones((3, 1)), dtype), Tensor([2, 9, 0, 2])
    weight = Parameter(table)
    for rows in (ms.grad(lookup)(table, ids, 0), ms.grad(lambda: lookup(weight, ids, 0), None, weight)()):
        assert dense(rows) == [[1], [0], [2]]
        assert (rows.values.dtype, rows.dense_shape) == (dtype, (3, 1))


def test_sparse_gathers_gradient_is_dense_on_another_axis():
    assert plain(ms.grad(ops.SparseGatherV2())(Tensor([[1.0, 1.0]]), Tensor([1, 1]), 1)) == [[0, 2]]


def test_a_lookups_gradient_counts_rows_from_the_offset():
    assert dense(ms.grad(ops.EmbeddingLookup())(Tensor([[1.0], [1.0]]), Tensor([11, 1]), 10)) == [[0], [1]]


@pytest.mark.parametrize("dtype", [np.float32, np.uint8])
def test_index_adds_gradients_inside_a_cell(dtype):
    class Gradients(nn.Cell):
        def __init__(self):
            super().__init__()
            self.x = Parameter(np.zeros(3, dtype))
            self.grad = GradOperation(get_all=True, get_by_list=True, sens_param=True)

        def add(self, ids, y):
            return ops.index_add(self.x, ids, y, 0)

        def construct(self, ids, y, dout):
            return self.grad(self.add, ParameterTuple([self.x]))(ids, y, dout)

    net, dout = Gradients(), np.array([7, 8, 9], dtype)
    for ids in ([2, 0], [1, 1, 2]):
        (_, by_y), (by_x,) = net(Tensor(ids), Tensor(np.ones(len(ids), dtype)), Tensor(dout))
        assert_array_equal(by_x.asnumpy(), dout, strict=True)
        assert_array_equal(by_y.asnumpy(), dout[ids], strict=True)
    assert net.x.tolist() == [1, 2, 2]


@pytest.mark.parametrize("make", [Tensor, Parameter])
def test_index_adds_gradient_for_an_input_that_it_writes(make):
    x = make([0.0, 0.0])
    gradient = GradOperation(get_all=True, sens_param=True)(ops.IndexAdd(0))
    for _ in range(2):
        assert plain(gradient(x, Tensor([1]), Tensor([1.0]), Tensor([7.0, 8.0]))) == ([7, 8], [0], [8])
    assert x.tolist() == [0, 2]


@pytest.mark.parametrize(
    ("position", "weights", "expected"),
    [
        (0, None, 15),
        ((1,), None, 10),
        ((1, 0), None, (10, 15)),
        (None, "bare", 6),
        (None, "list", (6,)),
        (1, "bare", (10, 6)),
        ((0, 1), "list", ((15, 10), (6,))),
    ],
)
def test_the_forms_of_grad_and_value_and_grad(position, weights, expected):
    net = Product()
    weights = {None: None, "bare": net.w, "list": [net.w]}[weights]
    assert plain(ms.grad(net, position, weights)(A, B)) == expected
    assert plain(ms.value_and_grad(net, position, weights)(A, B)) == (30, expected)


def test_has_aux_differentiates_the_first_output_only():
    assert plain(ms.value_and_grad(several, has_aux=True)(A, B)) == ((6, 5, 7), 3)
    assert plain(ms.grad(several, has_aux=True)(A, B)) == (3, (5, 7))
    with pytest.raises(ValueError, match="has_aux"):
        ms.grad(Product(), has_aux=True)(A, B)


def test_return_ids():
    net = Product()
    assert plain(ms.grad(net, 1, [net.w], return_ids=True)(A, B)) == ((1, 10), (("w", 6),))


@pytest.mark.parametrize(
    ("arguments", "error"),
    [
        *(((position,), ValueError) for position in (None, -1, 2, (), (0, 0))),
        (([0],), TypeError),
        ((0, [A]), TypeError),
        ((0, None, 1), TypeError),
    ],
)
def test_bad_arguments_of_grad(arguments, error):
    with pytest.raises(error):
        ms.grad(Product(), *arguments)(A, B)


def test_a_gradient_passes_through_a_jit_function_that_already_has_a_graph():
    square = ms.jit(lambda x: x * x)
    assert plain((square(B), ms.grad(square)(B), square(A))) == (9, 6, 4)


def test_a_bad_id_under_a_gradient_is_a_runtime_error():
    gradient = ms.grad(ops.Gather())
    assert plain(gradient(Tensor([1.0]), Tensor([0]), 0)) == [1]
    with pytest.raises(RuntimeError, match="4"):
        gradient(Tensor([1.0]), Tensor([4]), 0)


def test_a_custom_bprop_is_refused_rather_than_ignored():
    class Custom(Product):
        def bprop(self, a, b, out, dout):
            return dout, dout

    assert plain(Custom()(A, B)) == 30
    with pytest.raises(NotImplementedError, match="bprop"):
        ms.grad(Custom())(A, B)


def test_an_unreached_input_gets_zeros_of_its_own_dtype():
    unreached, _ = ms.grad(lambda x, y: y * 2, (0, 1))(Tensor([1, 2], ms.float16), Tensor([1.0]))
    assert (unreached.dtype, unreached.asnumpy().tolist()) == (ms.float16, [0, 0])


def test_gradients_flow_through_a_list_of_tensors():
    assert ms.grad(lambda x: Tensor([x[1], x[1]]).sum())(Tensor([1.0, 2.0])).asnumpy().tolist() == [0, 2]
