"""Mapped files that change under their tensors, and processes that run out of mappings or descriptors."""

import os
import pickle
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
from support import python, raises, run_script
from support.stored import entry, is_mapped, write_raw

import rowkit as rk


def contents(value, rows=2000):
    table = rk.full((rows, 4), value)
    return {"table": table, "words": rk.quantize(table), "ids": rk.full(3, int(value), "int64")}


@pytest.fixture
def path(tmp_path):
    rk.save(tmp_path / "served", contents(1.0))
    return tmp_path / "served"


def copy_over(path, rows=2000):
    rk.save(path.with_name("new"), contents(2.0, rows))
    shutil.copyfile(path.with_name("new"), path)


def copy_over_and_keep_the_date(path):
    before = path.stat()
    copy_over(path)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def write_one_byte_through_another_name(path):
    path.rename(path.with_name("moved"))
    with path.with_name("moved").open("r+b") as file:
        file.seek(5000)
        file.write(b"\1")


CHANGES = [
    copy_over,
    lambda path: copy_over(path, rows=1),
    lambda path: os.truncate(path, 0),
    copy_over_and_keep_the_date,
    write_one_byte_through_another_name,
]


def uses_of(loaded, folder):
    """Functions that read the file's pages. Views, arrays and graphs are made beforehand."""
    table, words, ids = loaded["table"], loaded["words"], loaded["ids"]
    view, array, parameter = table[1000:].reshape(-1), table.numpy(), rk.Parameter(table, copy=False)
    lookup, chain = rk.jit(lambda i: rk.gather(table, i)), rk.jit(lambda x: rk.exp(table * x) + x)
    last, half = rk.Tensor([1999]), rk.Tensor(0.5)
    uses = {
        "gather": lambda: rk.gather(table, [1999]),
        "bag": lambda: rk.embedding_bag(table, [[0, 1999]]),
        "as ids": lambda: rk.gather(rk.ones((3, 2)), ids),
        "view": view.sum,
        "through NumPy": lambda: rk.gather(array, [1999]),
        "quantised": lambda: rk.embedding_lookup(words, [1999]),
        "dequantize": words.dequantize,
        "out": lambda: rk.gather(rk.ones((1, 4)), [0] * 2000, out=table),
        "step": lambda: rk.optim.SGD(parameter, 0.0).step(rk.ones((2000, 4))),
        "replay": lambda: lookup(last),
        "fused replay": lambda: chain(half),
        "numpy": table.numpy,
        "asarray": lambda: np.asarray(table),
        "tolist": table.tolist,
        "DLPack": lambda: np.from_dlpack(table),
        "pickle": lambda: pickle.dumps(words),
        "save": lambda: rk.save(folder / "again", loaded),
    }
    for use in [*uses.values()] + [uses["replay"], uses["fused replay"]] * 3:
        use()
    return uses


@pytest.mark.parametrize("change", CHANGES)
def test_every_use_of_an_overwritten_file_raises(path, change):
    uses, other = uses_of(rk.load(path, mmap=True), path.parent), rk.load(path.with_name("again"), mmap=True)
    change(path)
    for use in uses.values():
        with raises(RuntimeError, path.parent, "overwritten", "load it again"):
            use()
    assert other["table"].sum().item() == 8000


def test_loading_again_gives_the_new_values(path):
    old = rk.load(path, mmap=True)["table"]
    copy_over(path)
    assert rk.load(path, mmap=True)["table"].sum().item() == 16_000
    with raises(RuntimeError, "overwritten"):
        old.sum()


def test_what_leaves_the_contents_alone_does_not_raise(path):
    table, other = rk.load(path, mmap=True)["table"], path.with_name("other")
    for act in (
        lambda: path.chmod(0o600),
        lambda: os.link(path, other),
        lambda: rk.save(path, contents(2.0)),
        lambda: copy_over(path),
        lambda: other.rename(path),
        path.unlink,
    ):
        act()
        assert table.sum().item() == 8000


@pytest.mark.parametrize("handler", ["", "faulthandler.enable(open(os.devnull, 'w'))"])
def test_a_truncation_during_an_op_raises(tmp_path, handler):
    """The op lets go of the GIL only once it has begun, and is repeated until the other thread has seen it so."""
    script = f"""
        import faulthandler, os, threading
        import rowkit as rk

        def truncate_during_an_op(path):
            while not rk._core.calls_in_other_threads():
                pass
            os.truncate(path, 0)

        for attempt in range(3):
            rk.save(path := {str(tmp_path / "file")!r}, dict(table=rk.ones((1000, 64))))
            table, ids = rk.load(path, mmap=True)["table"], rk.zeros((4000, 1000), "int32")
            {handler}
            threading.Thread(target=truncate_during_an_op, args=[path]).start()
            try:
                while True:
                    assert rk.embedding_bag(table, ids, mode="max").numpy().all()
            except RuntimeError as error:
                print("truncated" in str(error))
    """
    assert run_script(script, ROWKIT_NUM_THREADS="2").split() == ["True"] * 3


def test_a_bus_error_outside_rowkit_is_not_swallowed(path):
    script = f"import os, rowkit; array = rowkit.load({str(path)!r}, mmap=True)['table'].numpy()"
    done = python("-X", "faulthandler", "-c", f"{script}; os.truncate({str(path)!r}, 0); array.sum()")
    assert (done.returncode, "Bus error" in done.stderr) == (-signal.SIGBUS, True)
    assert "mapped file that has been truncated" in done.stderr


def test_many_tensors_share_one_mapping_and_one_descriptor_but_not_their_writes(path):
    rk.save(path, {str(number): rk.full(2, number) for number in range(5000)})
    before = len(os.listdir("/dev/fd"))
    first, second = rk.load(path, mmap=True), rk.load(path, mmap=True)
    assert Path("/proc/self/maps").read_text().count(str(path)) == 2
    assert len(os.listdir("/dev/fd")) == before + 1
    assert all(is_mapped(first[name], path) for name in ("0", "4999"))

    def loss(x):
        product = (x * first["7"]).sum()
        first["8"].copy_from(0)
        return product

    assert rk.value_and_grad(loss, [x := rk.ones(2)])(x)[1][0].tolist() == [7, 7]
    assert (first["8"].tolist(), second["8"].tolist()) == ([0, 0], [8, 8])


def test_files_are_read_when_descriptors_run_low(tmp_path):
    for number in range(50):
        write_raw(tmp_path / str(number), {"t": entry("U8", [1], 0, 1)}, bytes([number]))
    script = f"""
        import os, resource
        import rowkit as rk

        resource.setrlimit(resource.RLIMIT_NOFILE, (40, 40))
        kept = [rk.load(f"{tmp_path}/{{number}}", mmap=True)["t"] for number in range(50)]
        spare = [open(os.devnull) for _ in range(10)]
        print([t.item() for t in kept] == list(range(50)), open("/proc/self/maps").read().count("{tmp_path}"))
    """
    assert run_script(script) == "True 20"


def test_a_file_is_read_when_it_cannot_be_mapped(tmp_path):
    size, good, bad = 1 << 40, tmp_path / "good", tmp_path / "bad"
    write_raw(good, {"small": entry("U8", [1], 0, 1), "vast": entry("U8", [size - 1], 1, size)}, b"\7")
    write_raw(bad, {"small": entry("U8", [1], 0, 1), "vast": entry("U8", [size], 0, size)}, b"\7")
    for path in (good, bad):
        os.truncate(path, path.stat().st_size + size - 1)
    script = f"""
        import pathlib, resource
        import rowkit as rk

        used = int(pathlib.Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + {size // 2},) * 2)
        print(rk.load({str(good)!r}, keys=["small"], mmap=True)["small"].item())
        try:
            rk.load({str(bad)!r}, keys=["small"], mmap=True)
        except ValueError as error:
            print(error)
    """
    try:
        assert run_script(script) == f"7\n{bad}: the offsets of tensor 'vast' leave a gap or overlap another's"
    finally:
        good.unlink()
        bad.unlink()
