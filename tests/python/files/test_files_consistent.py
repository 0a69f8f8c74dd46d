"""A saved file is one moment of all its tensors, and a loaded one is one version of the file."""

import os
import threading

import numpy as np
import pytest
from support import raises
from support.stored import entry, write_raw

import rowkit as rk
from rowkit import _core
from rowkit import mindspore as ms
from rowkit._files import writing
from rowkit._files.reading import reading
from rowkit.mindspore.train import _ckpt


@pytest.fixture(params=["safetensors", "ckpt"])
def save(request, tmp_path, monkeypatch):
    """Saves in pieces of 64 bytes, and checks that a failure leaves the old file."""
    if request.param == "ckpt":
        pytest.importorskip("google.protobuf")
    monkeypatch.setattr(writing, "CHUNK_BYTES", 64)
    monkeypatch.setattr(_ckpt, "_PIECE_BYTES", 64)
    path = tmp_path / f"model.{request.param}"
    path.write_bytes(b"old")

    def run(tensors):
        try:
            rk.save(path, tensors) if request.param == "safetensors" else ms.save_checkpoint(tensors, path)
        except RuntimeError:
            assert (os.listdir(tmp_path), path.read_bytes()) == ([path.name], b"old")
            raise

    run.wrap = rk.asarray if request.param == "safetensors" else lambda tensor: ms.Tensor.from_numpy(tensor.numpy())
    return run


def after_pieces(monkeypatch, count, act):
    """Calls `act` when a save has read that many pieces."""
    to_bytes, read = _core.to_bytes, []

    def reading_a_piece(tensor):
        read.append(to_bytes(tensor))
        if len(read) == count:
            act()
        return read[-1]

    monkeypatch.setattr(_core, "to_bytes", reading_a_piece)


def with_pytorch(array):
    pytest.importorskip("torch").from_numpy(array).add_(1)


@pytest.mark.parametrize("count", [1, 3], ids=["within a tensor", "between tensors"])
@pytest.mark.parametrize("write", [lambda a: a.fill(1), lambda a: rk.asarray(a).copy_from(1), with_pytorch])
def test_a_write_during_a_save_fails_it(save, monkeypatch, write, count):
    arrays = {"first": np.zeros((3, 16), "float32"), "second": np.zeros((3, 16), "float32")}
    after_pieces(monkeypatch, count, lambda: [write(array) for array in arrays.values()])
    with raises(RuntimeError, "'first' changed while it was being saved"):
        save(arrays)


def test_a_write_through_an_array_that_a_tensor_gave_out_fails_it(save, monkeypatch):
    table = rk.zeros((3, 16))
    after_pieces(monkeypatch, 1, lambda: table.numpy().fill(1))
    with raises(RuntimeError, "'table' changed"):
        save({"table": save.wrap(table)})


def test_an_op_fails_it_even_if_the_values_come_back(tmp_path, monkeypatch):
    table = rk.zeros(4)
    after_pieces(monkeypatch, 1, lambda: table.copy_from(1).copy_from(0))
    with raises(RuntimeError, "'table' changed"):
        rk.save(tmp_path / "file", {"table": table})


def test_a_tensor_that_only_rowkit_can_reach_is_read_once(tmp_path, monkeypatch):
    after_pieces(monkeypatch, 2, lambda: pytest.fail("it was read again"))
    rk.save(tmp_path / "file", {"table": rk.zeros(4)})


def test_a_write_to_another_tensor_does_not(save, monkeypatch):
    other = rk.zeros(4)
    after_pieces(monkeypatch, 1, lambda: other.copy_from(1))
    save({"table": np.zeros((3, 16), "float32")})


def test_a_compiled_step_that_is_between_two_tables_is_never_saved_so(tmp_path):
    first, second, table = rk.zeros(()), rk.zeros(()), rk.ones((8, 64))

    @rk.jit
    def step(ids):
        first.copy_from(first + 1)
        second.copy_from(second + rk.embedding_bag(table, ids, mode="max").max())

    for _ in range(4):
        step(rk.zeros((2, 2), "int32"))
    thread = threading.Thread(target=step, args=[rk.zeros((8000, 1000), "int32")])
    thread.start()
    while thread.is_alive() and not _core.calls_in_other_threads():
        pass
    try:
        rk.save(tmp_path / "file", {"first": first, "second": second})
    except RuntimeError as error:
        outcome = str(error)
    else:
        outcome = [tensor.item() for tensor in rk.load(tmp_path / "file").values()]
    thread.join()
    assert outcome == [5, 5] or "'second' changed" in outcome


def test_a_file_without_checksums_that_is_overwritten_between_two_tensors_is_refused(tmp_path):
    path, header = tmp_path / "file", {"a": entry("U8", [1], 0, 1), "b": entry("U8", [1], 1, 2)}
    write_raw(path, header, b"\1\1")
    os.utime(path, (0, 0))
    with reading(path) as reader:
        reader.read("a")
        write_raw(path, header, b"\2\2")
        with raises(ValueError, "overwritten while"):
            reader.read("b")
