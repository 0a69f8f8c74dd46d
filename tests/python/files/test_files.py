"""Saving and loading: values, layout in the file, mapping, and other programs' files."""

import json
import os
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import safetensors
import safetensors.numpy
from hypothesis import given, settings
from hypothesis import strategies as st
from support import assert_holds, assert_same, digest, raises, run_script
from support.arrays import DTYPES, values
from support.stored import SAMPLES, SHARED, entry, is_mapped, offsets_in, write_raw
from support.training import Trainer, batch

import rowkit as rk
from rowkit._files import header, writing

either_way = pytest.mark.parametrize("mmap", [False, True], ids=["read", "mapped"])


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.safetensors"


@either_way
def test_every_dtype_and_shape_comes_back_in_order(path, mmap):
    rng = np.random.default_rng(0)
    shapes = [(), (0,), (3, 0), (5,), (7, 3), (1, 2, 1, 2, 1, 2, 1, 2)]
    arrays = {f"{dtype}{shape}": values(rng, shape, dtype, "special") for dtype in DTYPES for shape in shapes}
    rk.save(path, arrays)
    loaded = rk.load(path, mmap=mmap)
    assert list(loaded) == list(arrays)
    assert all(type(tensor) is rk.Tensor for tensor in loaded.values())
    assert_same(list(loaded.values()), list(arrays.values()))


def test_the_library_reads_what_is_saved(path):
    rng = np.random.default_rng(0)
    arrays = {dtype: values(rng, (3, 5), dtype) for dtype in DTYPES} | {"0-d": np.array(2.5), "empty": np.zeros((0, 2))}
    rk.save(path, arrays | {"table": rk.quantize([[0.0, 15.0, 1.0]], 4)}, {"note": "ёж"})
    theirs = safetensors.numpy.load_file(path)
    assert_same([theirs[name] for name in arrays], list(arrays.values()))
    assert theirs["table"].tobytes() == b"\xf0\x01" + np.array([1, 0], "<f4").tobytes()
    with safetensors.safe_open(path, "numpy") as file:
        assert file.metadata()["note"] == "ёж"


def test_pytorch_tensors_go_out_and_come_back_through_the_library(path):
    torch = pytest.importorskip("torch")
    from safetensors.torch import load_file

    tensors = {"odd": torch.arange(99, dtype=torch.uint8), "half": torch.randn(3, 5).bfloat16().T, "n": torch.tensor(7)}
    rk.save(path, tensors)
    assert all(torch.equal(tensor, tensors[name]) for name, tensor in load_file(path).items())


@either_way
def test_what_the_library_writes_is_read(path, mmap):
    arrays = {dtype: values(np.random.default_rng(1), (5, 3), dtype) for dtype in DTYPES}
    safetensors.numpy.save_file(arrays, path, {"format": "np"})
    assert_same(list(rk.load(path, keys=arrays, mmap=mmap).values()), list(arrays.values()))
    assert rk.load_metadata(path) == {"format": "np"}


@pytest.mark.skipif(not SHARED.is_dir(), reason="needs the public data")
@either_way
def test_other_projects_files_have_the_librarys_values(mmap):
    paths = sorted(SHARED.glob("safetensors/*.safetensors"))
    assert paths
    for path in paths:
        ours, theirs = rk.load(path, mmap=mmap), safetensors.numpy.load_file(path)
        assert ours.keys() == theirs.keys()
        assert_same([ours[name] for name in theirs], list(theirs.values()))


def packed(array):
    records = np.zeros(array.shape, [("tag", "u1"), ("value", array.dtype)])
    records["value"] = array
    return records["value"]


VIEWS = {
    "contiguous": lambda array: array,
    "tensor": rk.asarray,
    "transposed": lambda array: rk.asarray(array.T),
    "reversed": lambda array: array[::-1, ::-1],
    "columns": lambda array: rk.asarray(array)[:, 1:],
    "long-rows": lambda array: array.reshape(2, -1)[:, 1:],
    "broadcast": lambda array: np.broadcast_to(array[0], array.shape),
    "big-endian": lambda array: array.astype(">i4"),
    "packed": packed,
}


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
def test_any_layout_is_saved_without_a_second_copy(path, monkeypatch, view):
    monkeypatch.setattr(writing, "CHUNK_BYTES", 1 << 18)
    table = view(np.arange(1_000_000, dtype="int32").reshape(-1, 250))
    rk.empty_cache()
    before = rk.memory_stats()["peak_bytes"]
    tracemalloc.start()
    try:
        rk.save(path, {"table": table})
        peak = tracemalloc.get_traced_memory()[1] + rk.memory_stats()["peak_bytes"] - before
    finally:
        tracemalloc.stop()
    assert peak < table.size * 4 / 3
    assert np.array_equal(rk.load(path)["table"], table)


@settings(max_examples=200, deadline=None)
@given(st.lists(st.tuples(st.sampled_from([1, 2, 4, 8]), st.integers(0, 70)), min_size=1, max_size=7))
def test_the_largest_tensor_is_on_a_boundary_and_each_is_aligned(sizes):
    entries = {str(i): header.Entry(f"U{8 * size}", (n,), n * size) for i, (size, n) in enumerate(sizes)}
    start, _ = header.lay_out(entries, {})
    offsets = {
        name: len(start) + field["data_offsets"][0] for name, field in json.loads(start[8:]).items() if name in entries
    }
    assert offsets[max(entries, key=lambda name: entries[name].nbytes)] % 64 == 0
    assert all(offsets[str(i)] % size == 0 for i, (size, _) in enumerate(sizes))
    assert len(safetensors.deserialize(start + bytes(sum(n * size for size, n in sizes)))) == len(sizes)


def test_mapped_rows_are_aligned_in_memory(path):
    rk.save(path, {"step": 3, "table": rk.ones((1001, 3)), "flag": True, "other": rk.ones((4, 16))})
    loaded = rk.load(path, mmap=True)
    assert all(is_mapped(tensor, path) for tensor in loaded.values())
    assert [loaded[name].numpy().ctypes.data % 64 for name in ("table", "other")] == [0, 0]


@either_way
@pytest.mark.parametrize("bits", [8, 4])
def test_quantised_tables_come_back(path, bits, mmap):
    tables = {str(shape): rk.quantize(rk.normal(shape, seed=0), bits) for shape in [(9, 1), (9, 33), (0, 4), (9, 0)]}
    rk.save(path, tables | {"plain": rk.ones((9, 9), "uint8")}, {"a": "b"})
    loaded = rk.load(path, mmap=mmap)
    assert type(loaded.pop("plain")) is rk.Tensor
    assert [(q.shape, q.bits, q.nbytes) for q in loaded.values()] == [
        (q.shape, bits, q.nbytes) for q in tables.values()
    ]
    assert_same([q.dequantize() for q in loaded.values()], [q.dequantize() for q in tables.values()])
    assert_same(rk.embedding_bag(loaded["(9, 33)"], [[8, 1]]), rk.embedding_bag(tables["(9, 33)"], [[8, 1]]))
    assert rk.load_metadata(path) == {"a": "b"}


def test_training_goes_on_from_a_file_in_a_new_process_with_the_same_bits(path):
    trainer = Trainer("adam", "bfloat16", seed=7)
    for size in (5, 9):
        trainer.step(*batch(size))
    rk.save(path, trainer.params | trainer.optimizer.state_dict())
    trainer.step(*batch(6))
    script = f"""
        import rowkit as rk
        from support import digest
        from support.training import Trainer, batch

        trainer, saved = Trainer("adam", "bfloat16"), rk.load({str(path)!r})
        for name, param in trainer.params.items():
            param.copy_from(saved.pop(name))
        trainer.optimizer.load_state_dict(saved)
        trainer.step(*batch(6))
        print(digest(trainer.state()))
    """
    assert run_script(script) == digest(trainer.state())


@either_way
def test_a_compiled_function_saves_and_loads_on_every_call(path, mmap):
    save = rk.jit(lambda x: rk.save(path, {"x": x * 2}))
    load = rk.jit(lambda x: rk.load(path, mmap=mmap)["x"] + x)
    for value in (1.0, 2.0, 3.0):
        save(rk.Tensor([value]))
        assert_holds(load(rk.Tensor([0.5])), [2 * value + 0.5])


def test_keys_choose_tensors(path):
    rk.save(path, {"a": [1], "b": [2], "c": [3]})
    assert [(name, t.item()) for name, t in rk.load(path, keys=iter("ca")).items()] == [("c", 3), ("a", 1)]
    assert rk.load(path, keys=[]) == {}
    with raises(KeyError, path, "'d'"):
        rk.load(path, keys=["a", "d"])
    with raises(TypeError, "['a']"):
        rk.load(path, keys="a")


def test_a_file_may_hold_nothing(path):
    rk.save(path, {})
    assert (rk.load(path), rk.load_metadata(path)) == ({}, {})


@pytest.mark.parametrize("name", ["my model.bin", "表 модель نموذج 🙂", "cafe\u0301", os.fsdecode(b"\xe9"), "x" * 255])
@pytest.mark.parametrize("kind", [str, Path])
def test_paths_and_names_may_be_in_any_script(tmp_path, monkeypatch, name, kind):
    monkeypatch.chdir(tmp_path)
    rk.save(kind(name), {'語 "\n': [1.0], "": [2.0]}, {"ключ": "🙂"})
    assert os.listdir() == [name]
    assert {key: t.item() for key, t in rk.load(kind(name), mmap=True).items()} == {'語 "\n': 1.0, "": 2.0}
    assert rk.load_metadata(kind(name)) == {"ключ": "🙂"}


@pytest.mark.parametrize(
    ("tensors", "metadata", "error", "phrase"),
    [
        (rk.ones(2), None, TypeError, "must be a dict"),
        ({1: [1]}, None, TypeError, "must be strings"),
        ({"a": None}, None, TypeError, "tensors['a']"),
        ({"a": {"b": [1]}}, None, TypeError, "prefix"),
        ({"a": np.zeros(2, "complex64")}, None, TypeError, "complex64"),
        ({"a": rk.RowTensor([0], [1.0], (2,))}, None, TypeError, "RowTensor"),
        ({"a": np.zeros((1,) * 9)}, None, ValueError, "tensors['a']"),
        ({"__metadata__": [1]}, None, ValueError, "reserved"),
        ({}, {"epoch": 3}, TypeError, "metadata['epoch']"),
        ({}, {"rowkit.quantized": ""}, ValueError, "reserved"),
    ],
)
def test_bad_arguments_write_nothing(path, tensors, metadata, error, phrase):
    with raises(error, "save", phrase):
        rk.save(path, tensors, metadata)
    assert os.listdir(path.parent) == []


def test_a_header_that_could_not_be_loaded_is_not_written(path, monkeypatch):
    monkeypatch.setattr(header, "MAX_HEADER_BYTES", 1000)
    with raises(ValueError, "allows 1,000"):
        rk.save(path, {}, {"words": "x" * 1000})


def test_writing_to_a_mapped_tensor_leaves_the_file(path):
    rk.save(path, {"table": rk.ones((4, 2))})
    before = path.read_bytes()
    table = rk.Parameter(rk.load(path, mmap=True)["table"], copy=False)
    rk.optim.SGD(table, 1.0).step(rk.RowTensor([1], [[3.0, 4.0]], (4, 2)))
    assert is_mapped(table, path)
    assert_holds(table[1], [-2, -3])
    assert path.read_bytes() == before


def test_a_mapped_table_can_be_saved_over_its_own_file_and_outlives_it(path):
    rk.save(path, {"table": rk.ones((5000, 4))})
    table = rk.load(path, mmap=True)["table"]
    table[7] = 2
    rk.save(path, {"first": [0.5], "table": table})
    assert rk.load(path)["table"].sum().item() == 20_004
    path.unlink()
    assert table.sum().item() == 20_004


def test_a_file_larger_than_memory_is_read_only_where_it_is_used(path):
    size = 4 * os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    rows = size // 256
    write_raw(path, {"table": entry("F32", [rows, 64], 0, size), "bias": entry("F32", [1], size, size + 4)}, b"")
    with path.open("r+b") as file:
        file.seek(offsets_in(path)["table"] + size - 256)
        file.write(np.arange(65, dtype="float32").tobytes())
    script = f"""
        import pathlib, re
        import rowkit as rk
        table = rk.load({str(path)!r}, mmap=True)["table"]
        print(rk.embedding_lookup(table, [0, {rows // 2}, {rows - 1}]).sum(axis=1).tolist())
        print(rk.load({str(path)!r}, keys=["bias"])["bias"].item())
        print(re.search(r"VmHWM:\\s*(\\d+)", pathlib.Path("/proc/self/status").read_text())[1])
    """
    try:
        sums, bias, peak_kilobytes = run_script(script).splitlines()
    finally:
        path.unlink()
    assert (sums, bias) == ("[0.0, 0.0, 2016.0]", "64.0")
    assert int(peak_kilobytes) < 200_000


def test_a_foreign_tensor_that_is_not_aligned_is_read_once(path):
    data = b"\7" + np.array([1.5, 2.5], "float32").tobytes()
    write_raw(path, {"byte": entry("U8", [1], 0, 1), "table": entry("F32", [2], 1, 9)}, data)
    loaded = rk.load(path, mmap=True)
    assert is_mapped(loaded["byte"], path)
    assert loaded["table"].numpy().flags.aligned
    assert_holds(loaded["table"], [1.5, 2.5])


def test_nothing_stays_open(path):
    rk.save(path, {"a": [1]})
    before = len(os.listdir("/dev/fd"))
    rk.save(path, rk.load(path, mmap=True))
    with raises(KeyError):
        rk.load(path, keys=["b"])
    assert len(os.listdir("/dev/fd")) == before
    assert str(path) not in Path("/proc/self/maps").read_text()


def test_importing_rowkit_does_not_import_the_library():
    assert run_script("import sys, rowkit; print({'safetensors', 'tqdm'} & set(sys.modules))") == "set()"


@either_way
def test_the_sample_of_plain_tensors(mmap):
    loaded = rk.load(SAMPLES / "plain.safetensors", mmap=mmap)
    assert_same([loaded[dtype] for dtype in DTYPES], [np.array([[0, 1, 2], [3, 4, 5]]).astype(d) for d in DTYPES])
    assert rk.load_metadata(SAMPLES / "plain.safetensors") == {"note": "one tensor of each dtype"}


@either_way
def test_the_sample_of_quantised_tables(mmap):
    loaded = rk.load(SAMPLES / "quantized-v1.safetensors", mmap=mmap)
    assert (loaded["eight"].bits, loaded["four"].bits) == (8, 4)
    assert_holds(loaded["eight"].dequantize(), [[-1, 0.5, 126.5], [2, 2, 2]])
    assert_holds(loaded["four"].dequantize(), [[-1, 0.5, 6.5], [2, 2, 2]])


@pytest.mark.parametrize(("version", "options"), [(1, {}), (2, {"eps": 9.0, "weight_decay": 9.0})])
def test_the_sample_of_optimizer_state(version, options):
    """It was saved after one step of Adagrad at 0.5 with a gradient of 3 for row 1."""
    saved = rk.load(SAMPLES / f"optimizer-v{version}.safetensors")
    table = rk.Parameter(saved.pop("table"))
    optimizer = rk.optim.Adagrad({"table": table}, lr=9.0, **options)
    optimizer.load_state_dict(saved)
    optimizer.step({"table": rk.RowTensor([1], [[4.0]], (2, 1))})
    assert_same(table, np.array([[1], [1 - 0.5 - 0.5 * 4 / 5]], "float32"), slack=2)
