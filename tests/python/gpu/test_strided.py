"""A GPU table of any strides and alignment gives the CPU's bits."""

import numpy as np
import pytest
from support import digest, raises
from support.devices import mirror
from support.layouts import GRADIENTS, IDS, LAYOUTS, READS, WRITES, table_of

import rowkit as rk


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", ["float16", "float64"])
def test_reads_and_gradients(layout, dtype):
    array = LAYOUTS[layout](table_of(dtype))
    table, _ = mirror(array)
    for name, use in (*READS.items(), *GRADIENTS.items()):
        assert digest(use(table)) == digest(use(rk.Tensor(array))), name


@pytest.mark.parametrize("layout", ["fortran", "reversed", "unaligned"])
def test_writes_in_place(layout):
    want = table_of("float32")
    table, _ = mirror(LAYOUTS[layout](want))
    with raises(IndexError, "ids[5]"):
        rk.scatter(table, IDS, table[:8], out=table)
    for write in WRITES:
        write(table)
        write(rk.asarray(want))
    assert np.array_equal(table.numpy(), want)
