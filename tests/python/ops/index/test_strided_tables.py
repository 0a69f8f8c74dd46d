"""A table of any strides and alignment gives a contiguous one's bits, at the cost of the batch."""

import numpy as np
import pytest
from support import digest, raises, scratch_bytes, threads
from support.layouts import GRADIENTS, IDS, LAYOUTS, OFFSETS, READS, ROWS, WRITES, table_of

import rowkit as rk

every_layout = pytest.mark.parametrize("layout", LAYOUTS)
writable_layouts = pytest.mark.parametrize("layout", [name for name in LAYOUTS if name != "broadcast"])
every_size = pytest.mark.parametrize("dtype", ["int8", "float16", "float32", "float64"])


def assert_costs_the_batch(use, array, name):
    table, results = rk.asarray(array), []
    assert scratch_bytes(lambda: results.append(use(table))) < array.nbytes // 4, name
    assert digest(results[0]) == digest(use(rk.Tensor(array))), name


@every_layout
@every_size
def test_reads(layout, dtype):
    array = LAYOUTS[layout](table_of(dtype))
    for name, read in READS.items():
        assert_costs_the_batch(read, array, name)


@every_layout
def test_gradients(layout):
    array = LAYOUTS[layout](table_of("float32"))
    for name, gradient in GRADIENTS.items():
        assert_costs_the_batch(gradient, array, name)


@every_layout
def test_a_graph_that_was_recorded_on_a_contiguous_table(layout):
    array = LAYOUTS[layout](table_of("float32"))
    step = rk.jit(lambda x: [use(x) for use in (*READS.values(), *GRADIENTS.values())])
    for _ in range(3):
        step(rk.Tensor(array))
    assert_costs_the_batch(step, array, "all")


@writable_layouts
@every_size
def test_writes_in_place(layout, dtype):
    want = table_of(dtype)
    array = LAYOUTS[layout](want.copy())
    for index, write in enumerate(WRITES):
        assert scratch_bytes(lambda write=write: write(rk.asarray(array))) < array.nbytes // 4, index
        write(rk.asarray(want))
        assert np.array_equal(array, want), index


@writable_layouts
def test_a_bad_id_writes_nothing(layout):
    array, out = LAYOUTS[layout](table_of("float32")), np.zeros((8, 3, 8), "float32")
    with raises(IndexError, f"ids[5] is {ROWS}"):
        rk.gather(array, IDS, out=out)
    with raises(IndexError, f"ids[5] is {ROWS}"):
        rk.embedding_bag(array, IDS, OFFSETS, out=out[:3])
    with raises(IndexError, f"ids[5] is {ROWS}"):
        rk.scatter(array, IDS, out, out=array)
    assert not out.any()
    assert np.array_equal(array, table_of("float32"))


@pytest.mark.parametrize("bits", [8, 4])
def test_a_quantised_table_in_fortran_order(bits):
    plain = rk.quantize(table_of("float32").reshape(ROWS, -1), bits)
    rebuild, (rows, *layout) = plain.__reduce__()
    table = rebuild(rk.asarray(np.asfortranarray(rows.numpy())), *layout)
    for name in ("lookup", "bag", "padded-bag", "max-bag"):
        assert scratch_bytes(lambda name=name: READS[name](table)) < ROWS
        assert digest(READS[name](table)) == digest(READS[name](plain))


def test_a_transposed_view_of_a_mapped_file(tmp_path):
    array = table_of("float32")
    rk.save(tmp_path / "table.safetensors", {"table": array.T})
    table = rk.transpose(rk.load(tmp_path / "table.safetensors", mmap=True)["table"])
    for read in READS.values():
        assert scratch_bytes(lambda read=read: read(table)) < array.nbytes // 4
        assert digest(read(table)) == digest(read(rk.asarray(array)))


@pytest.mark.parametrize("count", [ROWS // 8, ROWS // 8 + 1])
def test_many_ids_on_several_threads_on_both_sides_of_the_whole_copy(count):
    want = np.random.default_rng(0).integers(0, 100, (ROWS, 300)).astype("int16")
    array, ids = np.asfortranarray(want), np.random.default_rng(1).integers(0, ROWS, count)
    with threads(3):
        is_copied = scratch_bytes(lambda: rk.gather(array, ids)) >= array.nbytes
        assert is_copied == (count > ROWS // 8)
        rows = rk.gather(array, ids)
        rk.index_add(array, ids[::-1], rows, out=array)
    assert np.array_equal(rows, want[ids])
    np.add.at(want, ids[::-1], want[ids])
    assert np.array_equal(array, want)
