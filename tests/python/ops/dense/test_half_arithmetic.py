"""Numbers and counts beside a 16-bit tensor are not rounded to 16 bits first."""

import operator

import numpy as np
import pytest
from support import assert_same, grad

import rowkit as rk

X = np.array([100, 60000, -0.5, 0], "float16")
EXPRESSIONS = {
    "x / large": lambda x: x / 100_000,
    "x / small": lambda x: x[2:] / 1e-5,
    "large / x": lambda x: 100_000 / x[:2],
    "x * small": lambda x: x * 1e-8,
    "large * x": lambda x: 100_000 * x[2:],
    "x - large": lambda x: x[1] - 70_000,
    "in place": lambda x: operator.itruediv(x.copy(), 100_000),
    "list": lambda x: x / [100_000, 2049, 3, 1e-8],
    "integers": lambda x: x / np.full(4, 100_001, "int32"),
}


@pytest.mark.parametrize("expression", EXPRESSIONS.values(), ids=EXPRESSIONS)
def test_the_result_is_rounded_once(expression):
    expected, compiled = np.asarray(expression(X.astype("float32"))).astype("float16"), rk.jit(expression)
    for function in expression, compiled, compiled, compiled:
        assert_same(function(rk.Tensor(X)), expected)


def test_bfloat16_is_divided_by_the_whole_count():
    assert (rk.full((), 256, "bfloat16") / 257).item() == 255 / 256


def test_a_row_tensor_keeps_its_dtype():
    rows = rk.RowTensor([0, 1, 2, 3], X, (9,))
    assert_same(
        [(rows / 100_000).values, (1e-5 * rows).values], [(X.astype("float32") / 100_000).astype("float16")] * 2
    )


def test_gradients_of_quotients():
    x = rk.Parameter(np.float16([0.25]))
    assert_same(grad(lambda: rk.sum(x / 100_000 * 1000), x), np.float16([0.01]))
    assert_same(grad(lambda: rk.sum(2**-10 / x * 30_000), x), np.float16([-30_000 / 64]))


@pytest.mark.parametrize(
    "mean", [rk.mean, lambda x: rk.mean(x, 0), lambda x: rk.segment_reduce(x, np.zeros(70_000, int), 1, reduce="mean")]
)
def test_means_of_many_and_their_gradients(mean):
    x = rk.Parameter(rk.full((70_000, 2), 100, "float16"))
    out, pullback = rk.vjp(lambda: mean(x), x)
    assert np.all(out.numpy() == 100)
    assert_same(pullback(rk.full_like(out, 35_000)), np.full(x.shape, out.size / 4, "float16"))
