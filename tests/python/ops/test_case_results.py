"""Every case gives the reference's result, with and without `out=`."""

from collections import Counter

import numpy as np
import pytest
from support import arrays, assert_same
from support.cases import CASES

import rowkit as rk


def test_case_names_are_unique():
    assert [name for name, count in Counter(map(str, CASES)).items() if count > 1] == []


@pytest.mark.parametrize("case", [case for case in CASES if case.expect], ids=str)
def test_result_matches_the_reference(case):
    inputs = case.inputs()
    before = [array.copy() for array in inputs]
    assert_same(case.run(*map(rk.asarray, inputs)), case.expected(before), case.slack)
    assert_same(inputs, before)


def check_separate_out(case, inputs, want, layout):
    out = arrays.guarded(want.shape, want.dtype, layout)
    result = case.run(*inputs, out=out)
    assert_same(out, want)
    assert_same(result, want)
    assert out.size == 0 or np.may_share_memory(result.numpy(), out)
    assert arrays.guards_intact(out)


def check_overlapping_out(case, inputs, want, position):
    """`out` and one input lie in the same bytes, a little apart."""
    source = inputs[position]
    buffer = np.zeros(max(source.nbytes, want.nbytes) + 8, "uint8")
    moved = np.ndarray(source.shape, source.dtype, buffer, 0)
    moved[...] = source
    out = np.ndarray(want.shape, want.dtype, buffer, 8 if source.nbytes > 8 else 0)
    case.run(*inputs[:position], moved, *inputs[position + 1 :], out=out)
    assert_same(out, want)


def check_in_place(case, inputs, want, layout):
    x = arrays.lay_out(inputs[0], layout)
    case.run(x, *inputs[1:], out=x)
    assert_same(x, want)
    assert arrays.guards_intact(x)


@pytest.mark.parametrize("case", [case for case in CASES if case.takes_out], ids=str)
def test_out_receives_the_result_and_nothing_else_is_written(case):
    inputs = case.inputs()
    want = case.run(*inputs).numpy()
    large = max(array.nbytes for array in [want, *inputs]) > 2**19
    for layout in ("contiguous", "columns", "unaligned") if large else arrays.WRITABLE_LAYOUTS:
        check_separate_out(case, inputs, want, layout)
        if case.name.startswith(("index_add", "scatter")):
            check_in_place(case, inputs, want, layout)
    for position in range(len(inputs)):
        check_overlapping_out(case, inputs, want, position)
