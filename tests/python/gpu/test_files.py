"""Saving from a GPU, and loading onto one."""

import numpy as np
import pytest
from support import assert_same
from support.arrays import DTYPES, values
from support.devices import GPU, upload

import rowkit as rk
from rowkit._files import writing
from rowkit._files.header import CHUNK_BYTES

pytest.importorskip("safetensors")


@pytest.mark.parametrize("mmap", [False, True])
def test_every_dtype_goes_out_and_comes_back(tmp_path, mmap):
    rng = np.random.default_rng(0)
    arrays = {f"{dtype}{shape}": values(rng, shape, dtype) for dtype in DTYPES for shape in [(), (0, 2), (5, 3)]}
    rk.save(tmp_path / "file", {name: rk.Tensor(array, device=GPU) for name, array in arrays.items()})
    loaded = list(rk.load(tmp_path / "file", device="cuda", mmap=mmap).values())
    assert {tensor.device for tensor in loaded} == {GPU}
    assert_same(loaded, list(arrays.values()))


@pytest.mark.parametrize("view", [np.transpose, lambda a: a[:, 3:9], lambda a: a[::-2], lambda a: a.reshape(2, -1)])
def test_strided_tensors_are_saved_in_pieces(tmp_path, monkeypatch, view):
    monkeypatch.setattr(writing, "CHUNK_BYTES", 256)
    array = view(np.arange(600, dtype="float32").reshape(50, 12))
    rk.save(tmp_path / "file", {"table": upload(array)})
    assert_same(rk.load(tmp_path / "file")["table"], array)


def test_a_large_table_never_lies_whole_on_the_host(tmp_path):
    array = np.arange(2 * CHUNK_BYTES + 6, dtype="int32").reshape(-1, 2)
    table = rk.Tensor(array, device=GPU)
    rk.empty_cache()
    before = rk.memory_stats()["peak_bytes"]
    rk.save(tmp_path / "file", {"table": table})
    loaded = rk.load(tmp_path / "file", device=GPU)["table"]
    assert rk.memory_stats()["peak_bytes"] - before < array.nbytes / 2
    assert np.array_equal(loaded.numpy(), array)


@pytest.mark.parametrize("bits", [8, 4])
def test_a_quantised_table_goes_out_and_comes_back(tmp_path, bits):
    table = rk.quantize(rk.normal((9, 7), seed=0), bits)
    rk.save(tmp_path / "file", {"table": table.to(GPU)})
    loaded = rk.load(tmp_path / "file", device=GPU)["table"]
    assert loaded.device == GPU
    assert_same(rk.embedding_bag(loaded, [[8, 0]]), rk.embedding_bag(table, [[8, 0]]))


def test_an_optimizer_on_a_gpu_goes_on_from_a_file(tmp_path):
    grad = rk.RowTensor([2, 0], rk.normal((2, 3), seed=0), (4, 3)).to(GPU)
    first = rk.Parameter(rk.ones((4, 3), "bfloat16", GPU))
    optimizer = rk.optim.Adam(first, 0.1, seed=5)
    optimizer.step(grad)
    rk.save(tmp_path / "file", {"table": first} | optimizer.state_dict())
    optimizer.step(grad)

    saved = rk.load(tmp_path / "file", device=GPU)
    second = rk.Parameter(saved.pop("table"))
    restored = rk.optim.Adam(second)
    restored.load_state_dict(saved)
    restored.step(grad)
    assert_same(second, first)
