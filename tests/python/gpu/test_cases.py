"""Every case gives the CPU's bits on a GPU: eager, compiled, and into `out`."""

import re

import numpy as np
import pytest
from support import Compiled, arrays, assert_same
from support.cases import CASES
from support.devices import GPU, IS_STAND_IN, devices_in, mirror, upload

import rowkit as rk

# CUDA has a libm of its own, and these are what comes from it.
FROM_LIBM = re.compile(r"(exp|log|tanh|sigmoid|softplus|sin|cos|softmax|log_softmax)-.*float64|power")
LIBM_SLACK = 64


def uploaded(tensors, dout):
    return [upload(tensor.numpy()) for tensor in tensors], None if dout is None else upload(dout.numpy())


@pytest.mark.parametrize("case", CASES, ids=str)
def test_a_gpu_gives_the_cpus_bits(case):
    slack = LIBM_SLACK if FROM_LIBM.match(case.name) and not IS_STAND_IN else 0
    step = Compiled(case.outcome)
    for variant in (0, 1):
        on_cpu = case.arguments(variant)
        got = step(*uploaded(*on_cpu))
        assert_same(got, case.outcome(*on_cpu), slack)
        assert devices_in(got) == {GPU}
    assert step.runs == 1, step.step.explain()


@pytest.mark.parametrize("case", [case for case in CASES if case.takes_out], ids=str)
def test_out_receives_the_result_and_nothing_else_is_written(case):
    inputs = case.inputs()
    want = case.run(*inputs).numpy()
    on_gpu = [upload(array) for array in inputs]
    layouts = case.rng(3).permutation(arrays.WRITABLE_LAYOUTS)[: 1 if want.nbytes > 2**17 else 3]
    for layout in layouts if want.size else ():
        expected = arrays.guarded(want.shape, want.dtype, layout)
        out, memory = mirror(expected)
        if case.name.startswith(("index_add", "scatter")) and layout == layouts[0]:
            case.run(out.copy_from(on_gpu[0]), *on_gpu[1:], out=out)
        else:
            case.run(*on_gpu, out=out)
        assert_same(out, want)
        expected[...] = out.numpy()
        np.testing.assert_array_equal(memory.numpy(), expected.base)


def test_out_may_overlap_an_input():
    x = rk.Tensor([10, 20, 30], device=GPU)
    assert rk.gather(x, [2, 0, 1], out=x).tolist() == [30, 10, 20]
    x[1:] = x[:-1]
    assert x.tolist() == [30, 30, 10]
