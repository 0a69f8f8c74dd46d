"""Keyed tables in files."""

import json
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from support import assert_same, python, raises, scratch_bytes
from support.keyed import contents, gradient_for, hashed

import rowkit as rk

SAMPLE = Path(__file__).parents[2] / "data" / "keyed-v1.safetensors"
either_way = pytest.mark.parametrize("mmap", [False, True])


def trained(dtype="float32", order=1):
    table = rk.KeyedTable(5, std=0.5, seed=-1, dtype=dtype, min_count=2, max_rows=500, max_age=9)
    table.put(hashed(30, 9)[::order], rk.ones((30, 5)))
    optimizer = rk.optim.SGD(table, 0.1)
    for count in (40, 20, 60):
        optimizer.step(gradient_for(table, hashed(count)[::order]))
    return table


@either_way
def test_the_sample(mmap):
    table = rk.load(SAMPLE, mmap=mmap)["users"]
    limits = {"min_count": 2, "max_rows": 100, "max_age": None}
    assert table.options == {"std": 0.5, "seed": 7, "dtype": rk.float32} | limits
    assert {name: tensor.tolist() for name, tensor in table.state_dict().items()} == {
        "keys": [-(2**63), 3],
        "rows": [[1, 2], [3, 4]],
        "ages": [2, 0],
        "waiting_keys": [-1],
        "waiting_counts": [1],
        "waiting_ages": [1],
    }
    initial = json.loads(rk.load_metadata(SAMPLE)["initial row of -5"])
    assert rk.embedding_lookup(table, [-5]).tolist() == [initial]


@either_way
@pytest.mark.parametrize(
    "make", [trained, lambda: trained("bfloat16"), lambda: rk.quantize(trained(), 4), lambda: rk.KeyedTable(3)]
)
def test_a_table_comes_back_whole_and_saves_the_same_file(tmp_path, make, mmap):
    table = make()
    rk.save(tmp_path / "a", {"first": [1.0], "table": table}, {"day": "3"})
    loaded = rk.load(tmp_path / "a", mmap=mmap)
    assert (list(loaded), rk.load_metadata(tmp_path / "a")) == (["first", "table"], {"day": "3"})
    assert (loaded["table"].options, loaded["table"].bits) == (table.options, table.bits)
    keys = hashed(80).reshape(8, 10)
    for each in (table, loaded["table"]):
        assert_same([*contents(each), rk.embedding_bag(each, keys)], [*contents(table), rk.embedding_bag(table, keys)])
    rk.save(tmp_path / "b", loaded, {"day": "3"})
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()


def test_a_file_does_not_show_where_rows_were_stored(tmp_path):
    other = trained(order=-1)
    other.put([5], rk.ones((1, 5)))
    other.erase([5])
    for name, table in (("a", trained()), ("b", other)):
        rk.save(tmp_path / name, {"table": table})
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()


def test_saving_evicts_nothing(tmp_path):
    table = rk.KeyedTable(1, max_rows=2)
    table.put(np.arange(9), rk.ones((9, 1)))
    rk.save(tmp_path / "a", {"table": table})
    assert (len(table), len(rk.load(tmp_path / "a")["table"])) == (9, 9)


def test_rows_are_not_held_twice_and_mapped_ones_not_at_all(tmp_path):
    table, size = rk.KeyedTable(4096), 2000 * 4096 * 4
    table.put(np.arange(2000), np.broadcast_to(np.float32(1), (2000, 4096)))
    assert scratch_bytes(lambda: rk.save(tmp_path / "a", {"table": table})) < size / 3
    assert scratch_bytes(lambda: rk.load(tmp_path / "a")) < size * 1.3
    assert scratch_bytes(lambda: rk.load(tmp_path / "a", mmap=True)) < size / 50


def test_a_mapped_table_is_read_only_and_notices_that_its_file_has_changed(tmp_path):
    rk.save(tmp_path / "a", {"table": trained()})
    table = rk.load(tmp_path / "a", mmap=True)["table"]
    for write in (lambda: table.erase([1]), lambda: table.put([1], rk.ones((1, 5))), lambda: rk.optim.SGD(table, 1)):
        with raises(ValueError, "read-only"):
            write()
    (tmp_path / "a").write_bytes(b"")
    with raises(RuntimeError, tmp_path / "a"):
        rk.embedding_lookup(table, hashed(9))


def test_the_command_quantises_a_keyed_table(tmp_path):
    rk.save(tmp_path / "a", {"table": trained()})
    assert python("-m", "rowkit", "quantize", tmp_path / "a", tmp_path / "b").returncode == 0
    assert_same(contents(rk.load(tmp_path / "b")["table"]), contents(rk.quantize(trained())))


def test_a_name_that_a_table_needs_is_refused(tmp_path):
    with raises(ValueError, "'table/keys'"):
        rk.save(tmp_path / "a", {"table": rk.KeyedTable(1), "table/keys": [1]})


@either_way
@pytest.mark.parametrize(
    ("tensors", "record", "phrase"),
    [
        ({"users/keys": np.array([3, 3])}, {}, "ascend"),
        ({"users/keys": np.array([3])}, {}, "shape"),
        ({"users/ages": np.array([0])}, {}, "ages"),
        ({"users/ages": np.zeros(2)}, {}, "users/ages"),
        ({"users/waiting_keys": np.array([3])}, {}, "both stored and waiting"),
        ({"users/waiting_counts": np.array([0])}, {}, "waiting_counts[0]"),
        ({"users": np.zeros((2, 2), "int32")}, {}, "floats"),
        ({}, {"version": 2}, "a newer rowkit"),
        ({}, {"tables": {"users": {"std": 1.0}}}, "options"),
    ],
)
def test_a_file_that_contradicts_itself_is_refused(tmp_path, mmap, tensors, record, phrase):
    with safetensors.safe_open(SAMPLE, "numpy") as file:
        metadata = {"rowkit.keyed": json.dumps(json.loads(file.metadata()["rowkit.keyed"]) | record)}
    safetensors.numpy.save_file(safetensors.numpy.load_file(SAMPLE) | tensors, tmp_path / "a", metadata)
    with raises(ValueError, tmp_path / "a", phrase):
        rk.load(tmp_path / "a", mmap=mmap)
