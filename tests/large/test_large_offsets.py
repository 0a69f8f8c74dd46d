"""Tables, results, terms and ids of more than 2^31 elements, where a 32-bit offset would wrap.

A large array is zeros but for a few rows at both ends, and the reference works on those rows alone.
"""

import numpy as np
import pytest
from support import assert_same, flatten
from support.cases.use import inputs
from support.uses import USES

import rowkit as rk

WIDTH = 2048
LENGTH = 2**31 // WIDTH + 3
# Where the rows of a small array lie in a large one.
PLACES = np.array([0, 1, 2, LENGTH - 2, LENGTH - 1], "int32")
SMALL_IDS = np.array([3, 0, 3, 2, 4], "int32")
ROW_USES = [name for name in USES if not name.startswith("unique")]


def small_inputs(name):
    """In the narrowest dtype that the use takes, and for which the reference has its bits."""
    if name.startswith(("step", "quantized")):
        dtype = "float32"
    else:
        dtype = "float16" if any(word in name for word in ("mean", "weighted backward", "clipping")) else "int8"
    return inputs(SMALL_IDS.copy(), len(PLACES), WIDTH, dtype)


def enlarged(small):
    large = rk.zeros((LENGTH, WIDTH), small.dtype)
    large.numpy()[PLACES] = small
    return large


def shrunk(array):
    if LENGTH not in array.shape:
        return array
    kept, bits = array[(*[slice(None)] * array.shape.index(LENGTH), PLACES)], f"u{array.itemsize}"
    assert np.count_nonzero(array.view(bits)) == np.count_nonzero(kept.view(bits)), "another row was written"
    return kept


def for_a_small_table(result):
    if isinstance(result, tuple | list):
        return [for_a_small_table(part) for part in result]
    if isinstance(result, rk.RowTensor):
        assert result.dense_shape == (LENGTH, WIDTH)
        indices = [PLACES.tolist().index(row) for row in result.indices.tolist()]
        return np.array(indices), result.values, (len(PLACES), WIDTH)
    return shrunk(result.numpy())


def check_large_table(name, table):
    small = small_inputs(name)
    got = USES[name].run(table, rk.Tensor(PLACES[SMALL_IDS]), rk.Tensor(small[2]))
    assert_same(for_a_small_table(got), USES[name].expect(*small))


@pytest.mark.parametrize("name", [name for name in ROW_USES if not name.startswith("quantized")])
def test_the_last_rows_of_a_table_are_reached_with_int32_ids(name):
    check_large_table(name, enlarged(small_inputs(name)[0]))


def test_the_last_rows_of_a_table_are_quantized_and_reached_with_int32_ids():
    table = rk.quantize(enlarged(small_inputs("quantized")[0]))
    for name in ROW_USES:
        if name.startswith("quantized"):
            check_large_table(name, table)


# The gradient of a bag's weights would take 17 GB.
@pytest.mark.parametrize("name", [name for name in ROW_USES if not name.endswith("weighted backward")])
def test_the_last_rows_of_the_terms_and_of_the_result_are_reached(name):
    """The ids in between are skipped. If a use cannot skip, they name row 0; that row and their terms are zero."""
    use, (x, ids, y) = USES[name], small_inputs(name)
    x[0] = y[ids == 0] = 0
    many_ids, options = np.full(LENGTH, -1 if use.bounds else 0, "int32"), use.options("skip")
    many_ids[PLACES] = ids
    got = use.run(rk.Tensor(x), rk.asarray(many_ids), enlarged(y), **options)
    assert_same([shrunk(part) for part in flatten(got)], use.expect(x, ids, y, **options))


MANY = 2**31 + 5


def many_ids(last):
    ids = rk.zeros(MANY, "int8")
    ids[-1] = last
    return ids


def test_the_last_of_more_than_2_to_the_31_ids_is_gathered():
    got = rk.gather(np.int8([0, 7]), many_ids(1)).numpy()
    assert (got[-1], np.count_nonzero(got)) == (7, 1)


def test_a_bad_id_past_position_2_to_the_31_is_named():
    with pytest.raises(IndexError, match=rf"ids\[{MANY - 1}\] is 2,"):
        rk.gather(np.int8([0, 7]), many_ids(2))
