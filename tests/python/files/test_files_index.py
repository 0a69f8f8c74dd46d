"""Checkpoints in shards, which a Hugging Face ``*.index.json`` names."""

import json

import numpy as np
import pytest
import safetensors.numpy
from support import raises
from support.stored import flip, is_mapped

import rowkit as rk

PLACES = {"c": "two.safetensors", "a": "one.safetensors", "b": "two.safetensors", "words": "more/three"}


@pytest.fixture
def index(tmp_path):
    safetensors.numpy.save_file({"a": np.float32([1])}, tmp_path / "one.safetensors")
    rk.save(tmp_path / "two.safetensors", {"b": [2.0], "c": [3.0]})
    (tmp_path / "more").mkdir()
    rk.save(tmp_path / "more/three", {"words": rk.quantize([[0.0, 15.0]], 4)})
    path = tmp_path / "model.safetensors.index.json"
    path.write_text(json.dumps({"metadata": {"total_size": 21, "note": "ёж"}, "weight_map": PLACES}))
    return path


@pytest.mark.parametrize("mmap", [False, True])
def test_all_tensors_come_in_the_order_of_the_index(index, mmap):
    loaded = rk.load(index, mmap=mmap)
    assert list(loaded) == list(PLACES)
    assert loaded.pop("words").dequantize().tolist() == [[0, 15]]
    assert [tensor.item() for tensor in loaded.values()] == [3, 1, 2]
    assert is_mapped(loaded["a"], index.with_name("one.safetensors")) == mmap


def test_only_the_shards_that_are_needed_are_opened(index):
    index.with_name("one.safetensors").unlink()
    assert [(name, t.item()) for name, t in rk.load(index, keys=iter("bc")).items()] == [("b", 2), ("c", 3)]
    assert rk.load_metadata(index) == {"total_size": "21", "note": "ёж"}
    with raises(FileNotFoundError, index, "one.safetensors", "'a'"):
        rk.load(index)
    with raises(KeyError, index, "'d'"):
        rk.load(index, keys=["d"])


def test_a_damaged_shard_is_named(index):
    flip(index.with_name("two.safetensors"), -1)
    with raises(ValueError, "two.safetensors: the checksum"):
        rk.load(index)


def test_a_cache_of_links_is_followed(index, monkeypatch):
    snapshot = index.with_name("snapshot")
    snapshot.mkdir()
    (snapshot / "model.index.fp16.json").symlink_to(index)
    (snapshot / "one.safetensors").symlink_to(index.with_name("one.safetensors").rename(index.with_name("blob")))
    monkeypatch.chdir(snapshot)
    assert rk.load("model.index.fp16.json", keys=["a"])["a"].item() == 1


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_an_index_that_windows_saved(index, encoding):
    index.write_bytes(json.dumps({"weight_map": PLACES}, indent=2).replace("\n", "\r\n").encode(encoding))
    assert (rk.load(index)["a"].item(), rk.load_metadata(index)) == (1, {})


def test_a_safetensors_file_may_have_the_name_of_an_index(index):
    rk.save(index, {"a": 5})
    assert rk.load(index)["a"].item() == 5


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "not a valid JSON index"),
        ("[" * 100_000, "not a valid JSON index"),
        ("[]", "no object 'weight_map'"),
        ('{"hidden_size": 384}', "no object 'weight_map'"),
        ('{"weight_map": {"a": 1}}', "not a file's name"),
        ('{"weight_map": {"a": "../one.safetensors"}}', "leaves the index's folder"),
        ('{"weight_map": {"a": "more/../../one.safetensors"}}', "leaves the index's folder"),
        ('{"weight_map": {"a": "/one.safetensors"}}', "leaves the index's folder"),
        ('{"weight_map": {"a": "two.safetensors"}}', "two.safetensors, which has no such tensor"),
        ('{"weight_map": {"a": "one.safetensors", "a": "two.safetensors"}}', "gives 'a' two values"),
        ('{"weight_map": {"a": "model.safetensors.index.json"}}', "not a safetensors file"),
        ('{"weight_map": {}, "metadata": [1]}', "'metadata' is not an object"),
    ],
    ids=lambda text: text[:20],
)
def test_a_bad_index_is_named_with_the_cause(index, text, cause):
    index.write_text(text)
    with raises(ValueError, index, cause):
        rk.load(index)
