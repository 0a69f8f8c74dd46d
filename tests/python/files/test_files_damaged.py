"""Files that are cut short, foreign, lying or too new."""

import contextlib
import io
import json
import os
import pickle
import tracemalloc

import numpy as np
import pytest
import safetensors
from support import raises
from support.stored import SAMPLES, entry, raw, write_raw

import rowkit as rk
from rowkit._files.reading import reading


def written_by(save):
    file = io.BytesIO()
    save(file, np.arange(100))
    return file.getvalue()


def quantized(record, field=None):
    text = record if isinstance(record, str) else json.dumps(record)
    return raw({"__metadata__": {"rowkit.quantized": text}, "t": field or entry("U8", [1, 12], 0, 12)}, bytes(12))


def table(**field):
    return {"version": 1, "tables": {"t": {"bits": 8, "width": 4} | field}}


WHOLE = raw({"t": entry("F32", [2], 0, 8)}, bytes(8))
DAMAGED = {
    "empty": (b"", "empty"),
    "cut-in-length": (WHOLE[:5], "truncated"),
    "cut-in-header": (WHOLE[:30], "truncated"),
    "cut-in-data": (WHOLE[:-1], "truncated"),
    "trailing": (WHOLE + b"\n", "trailing bytes"),
    "byte-order-mark": (b"\xef\xbb\xbf" + WHOLE, "not a safetensors file"),
    "zeros": (bytes(100), "not a safetensors file"),
    "text": (b"word,vector\nking,0.25\n", "not a safetensors file"),
    "npy": (written_by(np.save), ".npy"),
    "zip": (written_by(np.savez), "zip archive"),
    "pickle": (pickle.dumps({"table": [1.0]}), "pickle"),
    "lfs": (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "git lfs pull"),
    "long-header": (b"\xff" * 8 + WHOLE[8:], "header claims"),
    "not-json": (raw(b'{"t": oops}'), "not valid JSON"),
    "not-utf-8": (raw(b'{"\xe9": 1}'), "not valid JSON"),
    "deep-json": (raw(b'{"t":' + b"[" * 100_000), "not valid JSON"),
    "no-offsets": (raw({"t": {"dtype": "U8", "shape": [0]}}), "tensor 't'"),
    "negative-shape": (raw({"t": entry("U8", [-1], 0, 0)}), "tensor 't'"),
    "wrong-size": (raw({"t": entry("F32", [10**12], 0, 8)}, bytes(8)), "not the size of float32"),
    "overflow": (raw({"t": entry("U8", [2**32, 2**32], 0, 0)}), "not the size of uint8"),
    "absent-terabyte": (raw({"t": entry("U8", [10**12], 0, 10**12)}, bytes(8)), "truncated"),
    "overlap": (raw({"s": entry("U8", [2], 0, 2), "t": entry("U8", [2], 1, 3)}, bytes(3)), "offset"),
    "gap": (raw({"t": entry("U8", [1], 1, 2)}, bytes(2)), "offset"),
    "unknown-dtype": (raw({"t": entry("Q3", [1], 0, 1)}, bytes(1)), "dtype Q3"),
    "number-in-metadata": (raw({"__metadata__": {"epoch": 3}}), "metadata"),
    "newer": (quantized({"version": 2}), "format version 2"),
    "no-version": (quantized({"tables": {}}), "format version None"),
    "no-tables": (quantized({"version": 1}), "lists no tables"),
    "tables-not-json": (quantized("8 bits"), "not valid JSON"),
    "three-bits": (quantized(table(bits=3)), "8 or 4 bits"),
    "wrong-width": (quantized(table(width=5)), "rows of 13 bytes"),
    "wrong-rank": (quantized(table(), entry("U8", [12], 0, 12)), "rows of 12 bytes"),
    "wrong-dtype": (quantized(table(), entry("I8", [1, 12], 0, 12)), "is I8"),
    "absent-table": (quantized({"version": 1, "tables": {"u": {"bits": 8, "width": 4}}}), "no such tensor"),
}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "bad файл.safetensors"


@pytest.mark.parametrize(("data", "cause"), DAMAGED.values(), ids=DAMAGED)
def test_the_error_names_the_file_and_the_cause(tmp_path, monkeypatch, data, cause):
    # A relative path, since the folder's name repeats the test's, which may hold the cause.
    monkeypatch.chdir(tmp_path)
    (tmp_path / "мой file").write_bytes(data)
    for read in (rk.load, rk.load_metadata, lambda path: rk.load(path, mmap=True)):
        with raises(ValueError, "мой file: ", cause):
            read("мой file")


@pytest.mark.parametrize(
    ("field", "cause"),
    [
        (entry("F8_E4M3", [1], 1, 2), "dtype F8_E4M3"),
        (entry("U8", [1] * 9, 1, 2), "8"),
        (entry("F64", [0, 2**62, 2**62], 1, 1), "large"),
    ],
)
@pytest.mark.parametrize("mmap", [False, True])
def test_a_valid_tensor_that_rowkit_cannot_hold_does_not_bar_the_others(path, field, cause, mmap):
    write_raw(path, {"good": entry("U8", [1], 0, 1), "odd": field}, b"\7\0"[: field["data_offsets"][1]])
    with pytest.raises(ValueError, match=f"файл.safetensors: tensor 'odd'.*{cause}"):
        rk.load(path, mmap=mmap)
    assert rk.load(path, keys=["good"], mmap=mmap)["good"].item() == 7


def test_a_header_length_that_lies_within_a_large_file_allocates_nothing(path):
    path.write_bytes((90_000_000).to_bytes(8, "little") + WHOLE[8:])
    os.truncate(path, 100_000_000)
    tracemalloc.start()
    try:
        with raises(ValueError, path, "header"):
            rk.load(path)
        assert tracemalloc.get_traced_memory()[1] < 1_000_000
    finally:
        tracemalloc.stop()


def test_a_mindspore_checkpoint_is_sent_to_its_reader():
    with raises(ValueError, "sample.ckpt", "load_checkpoint"):
        rk.load(SAMPLES.parent / "python" / "mindspore" / "data" / "sample.ckpt")


def test_a_pickle_is_not_run(path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(path.parent / "ran"),)

    path.write_bytes(pickle.dumps(Trap()))
    with raises(ValueError, path):
        rk.load(path)
    assert os.listdir(path.parent) == [path.name]


def test_every_cut_is_refused_and_no_changed_byte_gives_another_error(path):
    whole = (SAMPLES / "quantized-v1.safetensors").read_bytes()
    for place in range(len(whole)):
        path.unlink(missing_ok=True)
        path.write_bytes(whole[:place])
        with raises(ValueError, path):
            rk.load(path)
        path.unlink()
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :])
        with contextlib.suppress(ValueError):
            for value in rk.load(path, mmap=True).values():
                assert rk.embedding_lookup(value, [1]).shape == (1, value.shape[1])


def test_what_is_no_file_is_refused_without_waiting(path):
    with raises(FileNotFoundError, path):
        rk.load(path)
    with raises(IsADirectoryError, path.parent):
        rk.load(path.parent)
    os.mkfifo(path)
    with raises(ValueError, path, "not a regular file"):
        rk.load(path)


def test_a_file_that_shrinks_while_it_is_read_is_refused(path):
    path.write_bytes(WHOLE)
    with raises(ValueError, path, "truncated while"), reading(path) as reader:
        os.truncate(path, len(WHOLE) - 1)
        reader.read("t")


def test_the_file_that_is_validated_is_the_one_that_is_read(path, monkeypatch):
    # Only the safetensors library refuses this file.
    path.write_bytes(raw({"t": entry("F32", [2], 0, 8) | {"unused": 10**400}}, bytes(8)))
    safe_open = safetensors.safe_open

    def open_after_a_save(*arguments):
        rk.save(path, {"t": [1.0, 2.0]})
        return safe_open(*arguments)

    monkeypatch.setattr(safetensors, "safe_open", open_after_a_save)
    with raises(ValueError, path, "number out of range"):
        rk.load(path)
