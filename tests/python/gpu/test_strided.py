"""A GPU table of any strides and alignment gives the CPU's bits."""

import numpy as np
import pytest
from support import digest, raises
from support.devices import mirror
from support.layouts import GRADIENTS, IDS, LAYOUTS, READS, WRITES, table_of
from support.optimizers import every_recipe, snapshot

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


@every_recipe
def test_a_strided_16_bit_table_is_rounded_by_its_own_row_numbers(recipe):
    start = np.random.default_rng(0).normal(size=(2000, 5)).astype("float16")
    results = []
    for table in (mirror(LAYOUTS["fortran"](start))[0], rk.Tensor(start)):
        optimizer = recipe(table, seed=3)
        rows = rk.RowTensor([1999, 7, 300, 7], rk.normal((4, 5), seed=1), start.shape)
        optimizer.step(rows.to(table.device))
        results.append(digest(snapshot([table], optimizer)))
    assert results[0] == results[1]
