"""Every case's gradients match the reference's, and finite differences."""

import ml_dtypes
import numpy as np
import pytest
from support import assert_same, flatten, reference
from support.cases import CASES

import rowkit as rk

STEP = 1e-6


def gradients(case):
    inputs = case.inputs()
    tensors, dout = case.arguments()
    result, grads = case.outcome(tensors, dout)
    assert_same(result, case.run(*tensors))
    return inputs, dout.numpy(), grads


@pytest.mark.parametrize("case", [case for case in CASES if case.wrt and case.expect_grads], ids=str)
def test_gradients_match_the_reference(case):
    inputs, dout, grads = gradients(case)
    with np.errstate(all="ignore"):
        wanted = case.expect_grads(dout, *inputs)
    for got, want, slack in zip(grads, wanted, case.grad_slack, strict=False):
        assert_same(got, want, slack)


def dense(grad):
    if isinstance(grad, rk.RowTensor):
        indices, values, _ = flatten(grad)
        return reference.to_dense(reference.Rows(indices, values, grad.dense_shape))
    return grad.numpy()


def slope(case, inputs, dout, position, direction):
    """The derivative of `sum(result * dout)` along a direction of one input, by central differences in float64."""

    def result_at(distance):
        moved = [x.astype("float64") if reference.is_float(x.dtype) else x for x in inputs]
        moved[position] = np.asarray(moved[position] + distance * direction)
        return case.expected(moved)

    return np.sum((result_at(STEP) - result_at(-STEP)) * dout.astype("float64")) / (2 * STEP)


@pytest.mark.parametrize("case", [case for case in CASES if case.smooth], ids=str)
def test_gradients_match_finite_differences(case):
    inputs, dout, grads = gradients(case)
    for position, grad in zip(case.wrt, grads, strict=True):
        x, grad = inputs[position], dense(grad)
        assert (grad.shape, grad.dtype) == (x.shape, x.dtype)
        epsilon = max(float(ml_dtypes.finfo(array.dtype).eps) for array in (x, dout))
        tolerance = max(1e-6, 4 * epsilon, 1e-5 if epsilon > 1e-8 else 0)
        for trial in range(3 if x.size < 10_000 else 1):
            direction = case.rng(position, trial, 2).standard_normal(x.shape)
            terms = grad.astype("float64") * direction
            want = slope(case, inputs, dout, position, direction)
            assert abs(terms.sum() - want) <= tolerance * (1 + np.linalg.norm(terms.ravel()))
