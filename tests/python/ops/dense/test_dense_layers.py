"""What the cases leave out about matmul, top_k, stack, softmax, min and the bitwise operators."""

import operator
from fractions import Fraction

import numpy as np
import pytest
from support import Compiled, assert_holds, assert_same, raises

import rowkit as rk


def normal(*shape, dtype="float32"):
    return rk.normal(shape, seed=sum(shape), dtype=dtype)


def test_a_float64_product_is_fused_and_summed_in_runs_of_256():
    a, b = normal(3, 600, dtype="float64"), normal(600, dtype="float64")

    def dot(row):
        total = 0.0
        for first in range(0, 600, 256):
            run = 0.0
            for x, y in zip(row[first : first + 256], b.tolist()[first : first + 256], strict=True):
                run = float(Fraction(x) * Fraction(y) + Fraction(run))
            total += run
        return total

    assert (a @ b).tolist() == [dot(row) for row in a.tolist()]


def test_a_score_does_not_depend_on_the_batch_that_it_is_in():
    users, items = normal(50, 300), rk.transpose(normal(90, 300))
    scores = users @ items
    assert_same(users[7] @ items, scores[7])
    assert_same(users @ items[:, 3], scores[:, 3])
    assert_same(users[7] @ items[:, 3], scores[7, 3])


def test_16_bit_products_and_their_gradients_over_a_batch_are_summed_in_float32():
    ones = rk.full((4096,), 1, "float16")
    assert (ones @ ones).item() == 4096
    # Each matrix's share of the gradient overflows float16, and their sum does not.
    x, batch = rk.Parameter([[0.0]], "float16"), rk.Tensor([[[6e4, 6e4]], [[-6e4, -5e4]]], "float16")
    assert rk.value_and_grad(lambda: (x @ batch).sum(), x)()[1].item() == 60_000 - float(np.float16(5e4))


def test_a_weights_gradient_has_the_same_bits_in_either_layout():
    x, weight = normal(300, 20), rk.Parameter(normal(20, 9))
    turned = rk.Parameter(rk.transpose(weight).copy())
    plain = rk.value_and_grad(lambda: rk.sin(x @ weight).sum(), weight)()[1]
    assert_same(rk.value_and_grad(lambda: rk.sin(x @ rk.transpose(turned)).sum(), turned)()[1], rk.transpose(plain))


def test_a_model_with_dense_layers_trains_alike_compiled_on_batches_of_any_length():
    def train(compile_step):
        table, hidden, last = params = [rk.Parameter(normal(*shape) / 4) for shape in ((30, 4), (8, 16), (16,))]
        optimizer = rk.optim.Adagrad(params, lr=0.1)

        def loss(ids):
            rows = rk.stack([rk.embedding_lookup(table, ids[:, 0]), rk.embedding_lookup(table, ids[:, 1])], 1)
            return rk.mean((rk.relu(rows.reshape(-1, 8) @ hidden) @ last - 1) ** 2)

        def step(ids):
            value, grads = rk.value_and_grad(loss, params)(ids)
            optimizer.step(grads)
            return value

        step = compile_step(step)
        return step, [step(rk.randint((5 + 7 * i, 2), 30, seed=i)) for i in range(10)], params

    (_, *eager), (step, *compiled) = train(lambda step: step), train(Compiled)
    assert_same(compiled, eager)
    assert step.runs == 1
    assert eager[0][-1].item() < eager[0][0].item() / 2


@pytest.mark.parametrize("mode", [lambda fn: fn, rk.jit], ids=["eager", "compiled"])
@pytest.mark.parametrize("apply", [operator.matmul, operator.and_, operator.or_])
@pytest.mark.parametrize("make", [np.array, list])
def test_an_array_or_a_list_on_either_side_of_a_tensor_gives_a_tensor(make, apply, mode):
    tensor, both = rk.Tensor([[1, 2], [3, 4]]), mode(lambda other, t: (apply(other, t), apply(t, other)))
    for values in ([5, 6], [7, 1]):
        left, right = both(make(values), tensor)
        assert_holds(left, apply(np.array(values), tensor.numpy()), "int64")
        assert_holds(right, apply(tensor.numpy(), np.array(values)), "int64")


def test_masks_combine_with_numbers_and_in_place():
    x = rk.Tensor([1, 5, 9])
    assert_holds(x & 3 | 8, [9, 9, 9], "int64")
    mask = alias = x > 1
    mask &= x < 9
    mask |= False
    assert_holds(alias, [False, True, False], "bool")


def test_top_k_puts_nan_first_and_takes_the_zeros_as_equal():
    values, indices = rk.top_k([-0.0, np.inf, -np.nan, 0.0, np.nan, -1.0], 5)
    assert_holds(values, [np.nan, np.nan, np.inf, -0.0, 0.0])
    assert_holds(indices, [2, 4, 1, 0, 3], "int64")


def test_the_gradient_of_min_goes_to_the_first_of_equals():
    x = rk.Parameter([[2.0, 1.0, 1.0], [2.0, 3.0, 0.0]])
    assert rk.value_and_grad(lambda: x.min(1).sum(), x)()[1].tolist() == [[0, 1, 0], [0, 0, 1]]
    assert rk.value_and_grad(lambda: x.min(0).sum(), x)()[1].tolist() == [[1, 1, 0], [0, 0, 1]]


def test_softmax_survives_large_and_masked_logits():
    assert_holds(rk.softmax([1000.0, 1000.0, -np.inf]), [0.5, 0.5, 0])


ERRORS = {
    "matmul-depth": (lambda t: t @ t, ValueError, ["matmul", "(2, 3)", "3 columns meet 2 rows"]),
    "matmul-scalar": (lambda t: t @ 2, ValueError, ["matmul", "()", "*"]),
    "matmul-batch": (lambda t: rk.zeros((4, 1, 2)) @ rk.stack([t] * 3), ValueError, ["(4, 1, 2)", "broadcast"]),
    "matmul-dtypes": (lambda t: t.astype("uint64") @ t[0].astype("int8"), TypeError, ["matmul", "uint64"]),
    "matmul-rows": (lambda t: t @ rk.RowTensor([0], t[:1], (3, 3)), TypeError, ["matmul", "RowTensor"]),
    "top_k-large": (lambda t: rk.top_k(t, 4), ValueError, ["top_k", "k is 4", "[0, 3]"]),
    "top_k-negative": (lambda t: rk.top_k(t, -1), ValueError, ["top_k", "k is -1"]),
    "top_k-axis": (lambda t: rk.top_k(t, 1, 2), ValueError, ["top_k", "axis"]),
    "stack-shapes": (lambda t: rk.stack([t, t[:1]]), ValueError, ["stack", "(2, 3)", "(1, 3)"]),
    "stack-nothing": (lambda t: rk.stack([]), ValueError, ["stack", "at least one"]),
    "stack-axis": (lambda t: rk.stack([t], 3), ValueError, ["stack", "axis"]),
    "min-empty": (lambda t: t[:0].min(0), ValueError, ["min", "empty"]),
    "and-float": (lambda t: (t > 0) & t, TypeError, ["bitwise_and", "float32"]),
    "invert-float": (lambda t: ~t, TypeError, ["invert", "float32"]),
}


@pytest.mark.parametrize(("call", "kind", "phrases"), ERRORS.values(), ids=ERRORS)
def test_bad_arguments_are_named(call, kind, phrases):
    with raises(kind, *phrases):
        call(normal(2, 3))
