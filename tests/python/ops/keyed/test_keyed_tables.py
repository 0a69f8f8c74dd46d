"""A keyed table's rows, keys, memory and errors."""

import errno
import os
import resource

import numpy as np
import pytest
from support import arrays, assert_same, needs_plain_malloc, raises, run_script, scratch_bytes, stat, tuned
from support.keyed import ODD_KEYS, contents, gradient_for, hashed

import rowkit as rk


@pytest.mark.parametrize("dtype", arrays.FLOATS)
@pytest.mark.parametrize("width", [1, 7, 600])
def test_initial_rows_are_those_of_normal(dtype, width):
    table, keys = rk.KeyedTable(width, std=0.5, seed=2**64 - 3, dtype=dtype), np.array([[49, 0], [3, 3]], "uint8")
    assert_same(rk.embedding_lookup(table, keys), rk.normal((50, width), std=0.5, seed=-3, dtype=dtype)[keys])
    assert (len(table), table.nbytes) == (0, 0)


@pytest.mark.parametrize("width", [1, 64])
def test_keys_that_differ_in_any_bit_get_independent_rows(width):
    keys = np.array([0] + [1 << bit for bit in range(64)], "uint64")
    rows = rk.embedding_lookup(rk.KeyedTable(width, std=1, dtype="float64"), keys).numpy()
    assert np.unique(rows).size == rows.size
    assert width == 1 or np.abs(np.corrcoef(rows) - np.eye(65)).max() < 0.55


def test_every_int64_is_a_key_and_a_uint64_is_the_same_bits():
    table, rows = rk.KeyedTable(1), np.arange(len(ODD_KEYS), dtype="float32")[:, None]
    table.put(ODD_KEYS[::-1], rows[::-1])
    assert table.keys().tolist() == ODD_KEYS
    assert_same(rk.embedding_lookup(table, np.array(ODD_KEYS).view("uint64"), missing="raise"), rows)
    assert table.contains([2**64 - 1, 2**63, 7]).tolist() == [True, True, False]
    assert rk.embedding_bag(table, [[2**64 - 1, 2**64 - 2]], padding_id=-1).tolist() == [[2.0]]


def test_the_last_of_equal_keys_is_put_in_the_tables_dtype():
    table = rk.KeyedTable(2, dtype="float16")
    table.put([[4, 4], [5, 4]], np.arange(8.0).reshape(2, 2, 2))
    assert_same(table.state_dict()["rows"], np.array([[6, 7], [4, 5]], "float16"))


@pytest.mark.parametrize("keys", [hashed(60_000), np.arange(60_000) << 44, np.arange(-30_000, 30_000)])
def test_keys_are_found_after_many_have_come_and_gone(keys):
    table, is_stored = rk.KeyedTable(1, dtype="float64"), np.zeros(len(keys), bool)
    for turn in range(12):
        chosen = np.random.default_rng(turn).choice(len(keys), 20_000)
        if turn % 3 == 2:
            table.erase(keys[chosen])
        else:
            table.put(keys[chosen], chosen[:, None].astype("float64"))
        is_stored[chosen] = turn % 3 != 2
        assert_same(table.contains(keys), is_stored)
    assert rk.embedding_lookup(table, keys[is_stored]).numpy()[:, 0].tolist() == np.flatnonzero(is_stored).tolist()


@pytest.mark.parametrize("growth", [1.15, 4])
def test_every_key_keeps_its_row_as_the_index_is_enlarged_between_erases(growth):
    # Keys near the index's two ends take another path, which depends on the salt that each table draws.
    keys, random = hashed(60_000), np.random.default_rng(0)
    for _ in range(6):
        table, rows, end = rk.KeyedTable(1, std=0), np.zeros((len(keys), 1), "float32"), 0
        while end < len(keys):
            start, end = end, min(int(end * growth) + 2000, len(keys))
            rows[start:end, 0] = np.arange(start, end) + 1
            table.put(keys[start:end], rows[start:end])
            assert_same(rk.embedding_lookup(table, keys[:end]), rows[:end])
            gone = random.integers(0, end, (end - start) // 4)
            table.erase(keys[gone])
            rows[gone] = 0
        assert_same(table.contains(keys), rows[:, 0] > 0)
        table.erase(keys)
        assert len(table) == 0 and not table.contains(keys).numpy().any()


@pytest.mark.parametrize("limits", [{}, {"max_age": 10**6}])
def test_the_bookkeeping_takes_at_most_40_bytes_a_key_and_growing_copies_no_rows(limits):
    table = rk.KeyedTable(16, **limits)
    optimizer = rk.optim.SGD(table, 0.1)
    for turn in range(60):
        gradient, before = gradient_for(table, hashed(10_000, turn)), table.nbytes
        peak = scratch_bytes(lambda gradient=gradient: optimizer.step(gradient))
        assert peak - (table.nbytes - before) < 6 << 20
        assert turn < 30 or table.nbytes / len(table) < 40 + 64


def test_memory_stays_flat_under_max_rows_and_goes_with_the_table():
    before = stat("allocated_bytes")
    table = rk.KeyedTable(4, max_rows=5000, min_count=2)
    optimizer, sizes = rk.optim.Adam(table, 0.1), []
    for turn in range(150):
        optimizer.step(gradient_for(table, np.concatenate([hashed(1000, turn), hashed(500, turn + 1)])))
        sizes.append(stat("allocated_bytes"))
    assert sizes[50] == sizes[-1]
    assert 5000 * 15 // 16 <= len(table) <= 5000
    del optimizer
    assert stat("allocated_bytes") < sizes[-1] - 2 * 5000 * 16
    del table
    assert stat("allocated_bytes") == before


@needs_plain_malloc
def test_a_step_that_cannot_grow_the_table_changes_nothing():
    run_script("""
        import resource
        import numpy as np
        import pytest
        import rowkit as rk
        from support import assert_same
        from support.keyed import contents, gradient_for

        rk.set_num_threads(1)
        table = rk.KeyedTable(1024)
        optimizer = rk.optim.Adam(table, 0.1)
        optimizer.step(gradient_for(table, [1, 2]))
        before, values = contents(table, optimizer), np.broadcast_to(np.ones(1024, "float32"), (50_000, 1024))
        gradient = rk.RowTensor(np.arange(50_000), values, (None, 1024))
        in_use = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (in_use + (500 << 20), -1))
        with pytest.raises(MemoryError):
            optimizer.step(gradient)
        assert_same(contents(table, optimizer), before)
    """)


def resident_bytes():
    """The memory that the system could not take back from this process."""
    with open("/proc/self/status") as status:
        return next(int(line.split()[1]) * 1024 for line in status if line.startswith("RssAnon"))


@pytest.mark.parametrize("room", [0, 25, 2**30])
def test_a_table_in_a_folder_has_the_same_bits_and_leaves_no_file(tmp_path, room):
    results = []
    for folder in (None, tmp_path / "scratch"):
        table = rk.KeyedTable(24, folder=folder, max_rows=9000)
        optimizer = rk.optim.Adam(table, 0.1)
        for turn in range(6):
            with tuned(most_unwritten_pages=room):
                optimizer.step(gradient_for(table, hashed(3000, turn % 5)))
                table.put(hashed(40, turn), rk.embedding_bag(table, hashed(80, 1).reshape(40, 2)))
        results.append(contents(table, optimizer))
    assert_same(*results)
    assert (table.folder, os.listdir(folder)) == (str(folder), [])


def test_a_table_in_a_folder_gives_its_memory_up_when_that_runs_short(tmp_path):
    table = rk.KeyedTable(1024, folder=tmp_path)
    optimizer, ones, sizes = rk.optim.Adagrad(table, 0.1), rk.ones((250, 1024)), []
    with tuned(most_unwritten_pages=1000):
        for turn in range(30):
            optimizer.step(gradient_for(table, np.arange(250) + 250 * turn, ones))
            sizes.append(resident_bytes())
    assert sizes[-1] - sizes[5] < 16 << 20
    assert_same(optimizer.state_dict()["0.accumulator"], rk.ones((7500, 1024)))


def test_a_full_disk_is_an_error_from_the_step_that_needed_the_room(tmp_path):
    table = rk.KeyedTable(256, folder=tmp_path)
    optimizer = rk.optim.Adagrad(table, 0.1)
    optimizer.step(gradient_for(table, [1]))
    before, limits = contents(table, optimizer), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, limits[1]))
    try:
        with pytest.raises(OSError, match="scratch file") as caught:
            optimizer.step(gradient_for(table, np.arange(2000)))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert caught.value.errno == errno.ENOSPC
    assert_same(contents(table, optimizer), before)


def test_a_quantised_table_has_the_bits_of_its_quantised_rows_and_exact_initial_ones():
    table, keys = rk.KeyedTable(12, std=1), hashed(50)
    table.put(keys[:40], rk.normal((40, 12), seed=1))
    small, rows = rk.quantize(table, bits=4), rk.embedding_lookup(table, keys)
    rows[:40] = rk.quantize(rows[:40], bits=4).dequantize()
    assert_same(rk.embedding_lookup(small, keys), rows)
    assert_same(rk.embedding_bag(small, keys.reshape(5, 10)), rk.embedding_bag(rows, np.arange(50).reshape(5, 10)))
    assert (small.bits, table.bits, len(small)) == (4, None, 40)
    with raises(ValueError, "read-only"):
        small.put(keys, rows)


@pytest.mark.parametrize(
    ("call", "kind", "phrase"),
    [
        (lambda t: rk.embedding_lookup(t, [[1, 2], [9, 1]], missing="raise"), KeyError, "keys[1, 0] is 9"),
        (lambda t: rk.embedding_bag(t, [[1, 9]], missing="raise"), KeyError, "keys[0, 1] is 9"),
        (lambda t: rk.embedding_features([t], [[9]], missing=["raise"]), KeyError, "feature 0"),
        (lambda t: rk.embedding_lookup(t, [1], bounds="clip"), ValueError, "missing"),
        (lambda t: rk.embedding_lookup(t, [1], offset=1), ValueError, "offset"),
        (lambda t: rk.embedding_lookup([[1.0]], [0], missing="skip"), ValueError, "keyed"),
        (lambda t: rk.embedding_lookup(t, [1.0]), TypeError, "integers"),
        (lambda t: t.contains([True]), TypeError, "integers"),
        (lambda t: t.put([3], [[1.0]]), ValueError, "(1, 1)"),
        (lambda t: t.put([3], np.ones((1, 2), "int32")), TypeError, "floats"),
        (lambda t: t.new_state().put([3], [[1.0, 1.0]]), KeyError, "3"),
        (lambda t: t.load_state_dict({"keys": [2, 2], "rows": np.ones((2, 2))}), ValueError, "ascend"),
        (lambda t: t.load_state_dict({"keys": [2], "rows": np.ones((1, 2)), "ages": [-1]}), ValueError, "ages[0]"),
        (lambda t: t.load_state_dict({"keys": [2]}), ValueError, "rows"),
        (lambda t: rk.gather(t, [1]), TypeError, "no dense form"),
        (lambda t: rk.sum(t), TypeError, "no dense form"),
        (lambda t: rk.asarray(t), TypeError, "no dense form"),
        (lambda t: t * 2, TypeError, "no dense form"),
        (lambda t: rk.KeyedTable(0), ValueError, "width"),
        (lambda t: rk.KeyedTable(2**24 + 1), ValueError, "width"),
        (lambda t: rk.KeyedTable(1, dtype="int32"), TypeError, "float"),
        (lambda t: rk.KeyedTable(1, std=-1), ValueError, "std"),
        (lambda t: rk.KeyedTable(1, min_count=0), ValueError, "min_count"),
        (lambda t: rk.KeyedTable(1, max_rows=0), ValueError, "max_rows"),
        (lambda t: rk.KeyedTable(1, max_age=-1), ValueError, "max_age"),
    ],
)
def test_bad_calls_name_their_cause_and_change_nothing(call, kind, phrase):
    table = rk.KeyedTable(2)
    table.put([1, 2], np.ones((2, 2)))
    before = contents(table)
    with raises(kind, phrase):
        call(table)
    assert_same(contents(table), before)


@pytest.mark.parametrize("name", [name for name in rk.__all__ if type(getattr(rk, name)) is type(rk.gather)])
def test_any_function_takes_a_keyed_table_or_refuses_it(name):
    table, others = rk.KeyedTable(2), [rk.Tensor([0]), rk.ones((1, 2)), 1]
    for odd in (table, gradient_for(table, [1])):
        for first, second in ((a, b) for a in (odd, *others) for b in (odd, *others) if odd is a or odd is b):
            for arguments in ([odd], [[odd]], [first, second], *([first, second, c] for c in (odd, *others))):
                try:
                    getattr(rk, name)(*arguments)
                except (TypeError, ValueError, IndexError):
                    continue
    assert len(table) == 0
