"""Checksums: what they notice, what they cost, and files that other programs have rewritten."""

import json
import os
import zlib

import numpy as np
import pytest
import safetensors
import safetensors.numpy
from support import assert_same, raises
from support.stored import SAMPLES, flip, offsets_in

import rowkit as rk
from rowkit._files import checksums, writing
from rowkit._files.reading import reading

TABLE = np.arange(1000, dtype="float32").reshape(100, 10)


@pytest.fixture
def path(tmp_path, monkeypatch):
    """A table of four blocks, the last one short, written in pieces that do not end where blocks do."""
    monkeypatch.setattr(checksums, "BLOCK_BYTES", 1024)
    monkeypatch.setattr(writing, "CHUNK_BYTES", 700)
    rk.save(tmp_path / "file", {"table": TABLE, "bias": np.ones(3, "float32")}, {"epoch": "3"})
    return tmp_path / "file"


def metadata_of(path):
    with safetensors.safe_open(path, "numpy") as file:
        return file.metadata()


def test_the_record_is_as_the_manual_specifies(path):
    def crc(data):
        return f"{zlib.crc32(data):08x}"

    table = "".join(crc(TABLE.tobytes()[first : first + 1024]) for first in range(0, 4000, 1024))
    bias = crc(np.ones(3, "float32").tobytes())
    meaning = f'[1024,{{"epoch":"3"}},{{"bias":["F32",[3],"{bias}"],"table":["F32",[100,10],"{table}"]}}]'
    assert json.loads(metadata_of(path)["rowkit.checksums"]) == {
        "version": 1,
        "block_bytes": 1024,
        "header": crc(meaning.encode()),
        "tensors": {"table": table, "bias": bias},
    }
    assert rk.load_metadata(path) == {"epoch": "3"}


def test_every_changed_byte_is_noticed(tmp_path):
    path = tmp_path / "file"
    rk.save(path, {"ids": np.arange(6, dtype="int32"), "words": rk.quantize([[0.0, 1.0, 2.0]], 4)}, {"epoch": "3"})
    for place in range(path.stat().st_size):
        flip(path, place)
        with raises(ValueError, path):
            rk.load(path)
        flip(path, place)
    assert rk.load(path)["ids"].tolist() == [0, 1, 2, 3, 4, 5]


@pytest.mark.parametrize(
    ("old", "new"), [(b'"F32"', b'"I32"'), (b"[100,10]", b"[10,100]"), (b'"bias":{', b'"bids":{'), (b'"3"', b'"4"')]
)
def test_a_valid_header_with_another_meaning_is_refused_even_when_mapped(path, old, new):
    path.write_bytes(path.read_bytes().replace(old, new))
    for read in (rk.load, rk.load_metadata, lambda path: rk.load(path, mmap=True)):
        with raises(ValueError, path, "checksum of its header"):
            read(path)


def test_damage_is_located_and_does_not_bar_other_tensors(path):
    flip(path, offsets_in(path)["table"] + 3999)
    with raises(ValueError, path, "tensor 'table' (bytes 3,072 to 4,000)", "damaged"):
        rk.load(path, keys=["table"])
    assert rk.load(path, keys=["bias"])["bias"].tolist() == [1, 1, 1]


def test_a_range_of_rows_is_checked_by_reading_only_its_blocks(path, monkeypatch):
    flip(path, offsets_in(path)["table"] + 2048)
    sizes, preadv = [], os.preadv
    monkeypatch.setattr(os, "preadv", lambda *arguments: sizes.append(preadv(*arguments)) or sizes[-1])
    with reading(path) as reader:
        for rows in (range(30, 51), range(77, 100), range(60, 60)):
            reader.verify("table", rows)
        assert sizes == [1024, 928]
        for rows in (range(30, 52), range(76, 100), None):
            with raises(ValueError, "2,048 to 3,072"):
                reader.verify("table", rows)


def test_another_program_may_store_the_same_tensors_in_its_own_order(path):
    before = offsets_in(path)
    safetensors.numpy.save_file(safetensors.numpy.load_file(path), path, metadata_of(path))
    after = offsets_in(path)
    assert (before["bias"] < before["table"]) != (after["bias"] < after["table"])
    assert_same(rk.load(path)["table"], TABLE)


@pytest.mark.parametrize("change", [{"table": TABLE + 1}, {"table": TABLE[:5]}, {"new": TABLE}])
def test_an_edit_that_kept_the_metadata_is_named_with_ways_on_that_work(path, change):
    tensors, metadata = safetensors.numpy.load_file(path) | change, metadata_of(path)
    safetensors.numpy.save_file(tensors, path, metadata)
    with raises(ValueError, path, "another program changed it", "rowkit.save or without that key"):
        rk.load(path)

    rk.save(path, tensors, metadata)
    assert_same(list(rk.load(path, keys=tensors).values()), list(tensors.values()))
    del metadata["rowkit.checksums"]
    safetensors.numpy.save_file(tensors, path, metadata)
    assert_same(list(rk.load(path, keys=tensors).values()), list(tensors.values()))


def test_checksums_of_a_newer_version_are_refused(path):
    path.write_bytes(path.read_bytes().replace(b'version\\":1', b'version\\":2'))
    with raises(ValueError, path, "checksums have format version 2", "newer rowkit"):
        rk.load(path)


def test_the_sample_with_checksums():
    with reading(SAMPLES / "checksums-v1.safetensors") as reader:
        assert (reader.has_checksums, reader.metadata) == (True, {"note": "ёж"})
        assert reader.read("語").tolist() == [[1, 2], [3, 4]]
