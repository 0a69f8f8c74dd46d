"""``python -m rowkit inspect``, ``verify`` and ``quantize``."""

import functools
import json
import os
import re
import tracemalloc

import numpy as np
import pytest
import safetensors
from support import assert_same, python
from support.arrays import FLOATS
from support.stored import SAMPLES, entry, flip, offsets_in, write_raw

import rowkit as rk
from rowkit._cli import main
from rowkit._files import converting


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    return lambda *arguments: (main(list(map(str, arguments))), *capsys.readouterr())


def test_inspect_lists_tensors_and_metadata(run):
    tensors = {"table": rk.zeros((1000, 8), "bfloat16"), "語": rk.quantize(rk.ones((3, 5)), 4), "a\nb": 1}
    rk.save("in", tensors, {"note": "short", "words": "x" * 101})
    assert run("inspect", "in") == (
        0,
        "name    dtype            shape      size\n"
        "table   bfloat16         (1000, 8)  16.0 kB\n"
        "語       quantised 4-bit  (3, 5)     33 B\n"
        "'a\\nb'  int64            ()         8 B\n"
        f"3 tensors in a file of {os.path.getsize('in') / 1000:.1f} kB\n"
        "metadata note: short\n"
        f"metadata words: {'x' * 100}... (101 characters)\n",
        "",
    )


def test_the_module_runs_in_an_ascii_locale_and_sets_the_exit_status(tmp_path):
    rk.save(tmp_path / "表 1", {"語": [1]})
    done = python("-m", "rowkit", "inspect", tmp_path / "表 1", PYTHONIOENCODING="ascii")
    assert (done.returncode, done.stderr) == (0, "")
    assert "\\u8a9e" in done.stdout
    done = python("-m", "rowkit", "inspect", tmp_path / "absent")
    assert (done.returncode, done.stderr) == (1, f"error: {tmp_path / 'absent'}: No such file or directory\n")


@pytest.mark.parametrize("bits", [8, 4])
@pytest.mark.parametrize("dtype", FLOATS)
def test_quantize_converts_the_tables_in_pieces_and_copies_the_rest(run, monkeypatch, dtype, bits):
    monkeypatch.setattr(converting, "CHUNK_BYTES", 1000)
    table = rk.normal((101, 33), seed=0, dtype=dtype)
    table[50] *= 9
    others = {"bias": rk.ones(3), "ids": rk.ones((2, 2), "int32"), "flat": rk.ones((2, 0)), "step": rk.Tensor(4)}
    rk.save("in", {"table": table, "old": rk.quantize([[1.0, 2.0]], 4)} | others, {"note": "kept"})
    status, output, progress = run("quantize", "in", "out", "--bits", bits)

    loaded, want = rk.load("out"), rk.quantize(table, bits).dequantize()
    assert (status, loaded["table"].bits, loaded["old"].bits) == (0, bits, 4)
    assert_same(loaded["table"].dequantize(), want)
    assert_same([loaded[name] for name in others], list(others.values()))
    assert rk.load_metadata("out") == {"note": "kept"}
    error = np.abs(want.numpy() - table.numpy().astype("float64")).max()
    assert f"Largest error at {bits} bits: {error:.3g}\n" in output
    assert f"Wrote out: {os.path.getsize('out') / 1000:.1f} kB" in output
    assert "100%" in progress


def test_quantize_takes_names(run):
    rk.save("in", {"a": rk.ones((9, 1)), "b": rk.ones((9, 1))})
    status, output, _ = run("quantize", "in", "out", "--tables", "b")
    assert (status, [type(value) for value in rk.load("out").values()]) == (0, [rk.Tensor, rk.QuantizedTable])
    assert "The file grew" in output


def quantized_names(path):
    return [name for name, value in rk.load(path).items() if isinstance(value, rk.QuantizedTable)]


@pytest.mark.parametrize("target", ["in", "./in", "soft", "hard", "absent/../in"])
def test_quantize_never_replaces_its_input(run, tmp_path, target):
    rk.save("in", {"a": rk.ones((9, 4))})
    os.symlink("in", "soft")
    os.link("in", "hard")
    for source in ("in", "soft"):
        status, _, errors = run("quantize", source, target)
        assert (status, "give the output another name" in errors) == (1, True)
    assert quantized_names("in") == quantized_names("hard") == []


@pytest.mark.parametrize("prefix", ["", "run/", "second_"])
@pytest.mark.parametrize(
    "make", [rk.optim.Adam, rk.optim.Adagrad, rk.optim.FTRL, functools.partial(rk.optim.SGD, momentum=0.9)]
)
def test_quantize_leaves_rowkits_optimizer_state_alone(run, make, prefix):
    table = rk.Parameter(rk.normal((9, 4), seed=0))
    optimizer = make([table], 0.1)
    optimizer.step([rk.normal((9, 4), seed=1)])
    state = {prefix + key: value for key, value in optimizer.state_dict().items()}
    rk.save("in", {"table": table} | state)
    status, output, _ = run("quantize", "in", "out")
    assert (status, quantized_names("out")) == (0, ["table"])
    assert f"as optimizer state: {prefix}0." in output
    assert_same(list(rk.load("out", keys=state).values()), list(state.values()))


def test_quantize_tells_other_frameworks_state_from_layers_with_like_names(run):
    layers = ["w", "linear.weight", "wide.linear", "head.sum", "momentum_encoder.weight", "opt.embed_tokens.weight"]
    state = ["state.0.exp_avg", "w.exp_avg_sq", "0_max_exp_avg_sq", "state.0.sum", "w.sum", "1.momentum_buffer"]
    state += ["optimizer/3/m", "moment1.w", "moments.w", "accum.w", "linear.w", "linear.linear.weight", "adam_v.w"]
    rk.save("in", dict.fromkeys(layers + state, rk.ones((2, 2))))
    assert (run("quantize", "in", "out")[0], quantized_names("out")) == (0, layers)
    assert (run("quantize", "in", "out", "--tables", "linear.w")[0], quantized_names("out")) == (0, ["linear.w"])
    rk.save("in", {"w.exp_avg": rk.ones((2, 2))})
    assert "are all optimizer state" in run("quantize", "in", "out")[2]


@pytest.mark.parametrize("damaged", ["table", "bias"])
def test_quantize_and_verify_refuse_a_damaged_file(run, damaged):
    rk.save("in", {"table": rk.ones((9, 4)), "bias": rk.ones(4)})
    assert run("quantize", "in", "good")[0] == 0
    assert run("verify", "in", "good") == (0, "in: OK, 2 tensors checked\ngood: OK, 2 tensors checked\n", "")
    flip("in", offsets_in("in")[damaged])
    for arguments in (["verify", "in"], ["quantize", "in", "out"]):
        status, _, errors = run(*arguments)
        assert (status, f"error: in: the checksum of tensor {damaged!r}" in errors) == (1, True)
    assert not os.path.exists("out")


def test_verify_does_not_vouch_for_a_file_without_checksums(run):
    status, output, _ = run("verify", SAMPLES / "plain.safetensors", SAMPLES / "checksums-v1.safetensors")
    assert status == 3
    assert re.fullmatch(r".*plain.safetensors: NOT VERIFIED: .* has no checksums\n.*: OK, 1 tensor checked\n", output)


def test_verify_reads_mindspore_checkpoints(run):
    pytest.importorskip("google.protobuf")
    from rowkit import mindspore as ms

    ms.save_checkpoint({"w": np.ones(9)}, "with.ckpt")
    ms.save_checkpoint({"w": np.ones(9)}, "without.ckpt", crc_check=False)
    rk.save("safetensors.ckpt", {"w": np.ones(9)})
    assert [run("verify", f"{name}.ckpt")[0] for name in ("with", "without", "safetensors")] == [0, 3, 0]
    flip("with.ckpt", -30)
    assert run("verify", "with.ckpt") == (1, "", "error: with.ckpt: its CRC does not match: it is damaged\n")


def test_the_commands_follow_an_index(run, tmp_path):
    rk.save("one", {"a": rk.ones((9, 4))}, {"format": "pt"})
    rk.save("two", {"b": rk.ones((9, 4)), "bias": [1.0]}, {"format": "pt"})
    index = {"metadata": {"total_size": 292}, "weight_map": {"a": "one", "b": "two", "bias": "two"}}
    (tmp_path / "m.index.json").write_text(json.dumps(index))
    assert re.search(r"3 tensors in 2 files of .*\nmetadata total_size: 292\n$", run("inspect", "m.index.json")[1])
    assert run("verify", "m.index.json") == (0, "one: OK, 1 tensor checked\ntwo: OK, 2 tensors checked\n", "")
    assert [run("quantize", "m.index.json", target)[0] for target in ("two", "m.index.json", "out")] == [1, 1, 0]
    assert (quantized_names("m.index.json"), quantized_names("out")) == ([], ["a", "b"])
    assert (rk.load("out")["bias"].tolist(), rk.load_metadata("out")) == ([1.0], {"format": "pt"})


def test_a_dtype_that_rowkit_lacks_is_listed_and_copied(run, tmp_path):
    write_raw(tmp_path / "in", {"t": entry("F32", [1, 1], 0, 4), "small": entry("F8_E5M2", [2], 4, 6)}, b"\0\0\0\0ab")
    assert re.search(r"small +F8_E5M2 +\(2,\) +2 B", run("inspect", "in")[1])
    assert run("quantize", "in", "out")[0] == 0
    copied = dict(safetensors.deserialize((tmp_path / "out").read_bytes()))["small"]
    assert (copied["dtype"], bytes(copied["data"])) == ("F8_E5M2", b"ab")


def test_quantize_holds_little_of_a_large_table(run, tmp_path, monkeypatch):
    monkeypatch.setattr(converting, "CHUNK_BYTES", 1 << 18)
    size = 24 << 20
    write_raw(tmp_path / "in", {"table": entry("F32", [size // 1024, 256], 0, size)}, b"")
    os.truncate("in", os.path.getsize("in") + size)
    rk.empty_cache()
    before = rk.memory_stats()["peak_bytes"]
    tracemalloc.start()
    try:
        assert run("quantize", "in", "out", "--bits", 4)[0] == 0
        peak = tracemalloc.get_traced_memory()[1] + rk.memory_stats()["peak_bytes"] - before
    finally:
        tracemalloc.stop()
    assert peak < size / 4


def test_a_value_that_is_not_finite_is_located_and_the_old_output_stays(run, monkeypatch, tmp_path):
    monkeypatch.setattr(converting, "CHUNK_BYTES", 160)
    table = np.ones((100, 4), "float32")
    table[[57, 59], 2] = np.nan
    rk.save("in", {"table": table})
    (tmp_path / "out").write_text("old")
    status, output, errors = run("quantize", "in", "out")
    assert (status, output) == (1, "")
    assert errors.splitlines()[-1].startswith("error: in: row 57 of table 'table' has a value")
    assert (sorted(os.listdir()), (tmp_path / "out").read_text()) == (["in", "out"], "old")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["inspect", "."], ".: Is a directory"),
        (["inspect", __file__], "not a safetensors file"),
        (["quantize", "absent", "out"], "absent: No such file"),
        (["quantize", SAMPLES / "plain.safetensors", "absent/out"], "absent/out: No such file"),
        (["quantize", SAMPLES / "plain.safetensors", "out", "--tables", "int8"], "'int8' is not among its 2-D float"),
        (["quantize", SAMPLES / "quantized-v1.safetensors", "out"], "quantised already"),
    ],
)
def test_a_mistake_gets_one_line(run, arguments, cause):
    status, output, errors = run(*arguments)
    assert (status, output, os.listdir()) == (1, "", [])
    assert re.fullmatch(f"error: .*{re.escape(cause)}.*", errors.splitlines()[-1])
