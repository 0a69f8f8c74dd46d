"""Checkpoints resume on any number of ranks, survive an interrupted save, and refuse what does not fit."""

import contextlib
import json
import os
import shutil
import signal
import zlib
from pathlib import Path
from unittest import mock

import pytest
import torch
import torch.distributed as dist
from torch_front.sharded.cluster import DIED, on_ranks, run
from torch_front.sharded.models import Model, assert_equal, parallel, place, train, weights

import rowkit as rk
import rowkit.torch as rkt

# What `write_version_1` wrote on three ranks, and later on one. They must load for as long as that version is read.
VERSION_1 = Path(__file__).parent / "version_1"
WITH_CHECKSUMS = Path(__file__).parent / "version_1_with_checksums"

OPTIMIZERS = {
    "Adagrad": lambda model, lr: [rkt.optim.Adagrad(model.parameters(), lr=lr)],
    "Adam": lambda model, lr: [rkt.optim.Adam(model.parameters(), lr=lr)],
    "FTRL": lambda model, lr: [rkt.optim.FTRL(model.parameters(), lr=lr)],
    "torch SGD": lambda model, lr: [torch.optim.SGD(model.parameters(), lr=lr, momentum=0.9)],
    "torch SparseAdam and Adam": lambda model, lr: [
        torch.optim.SparseAdam([model.users.weight, model.tags.weight], lr=lr),
        torch.optim.Adam(model.head.parameters(), lr=lr),
    ],
}


def as_lists(model):
    return [weight.tolist() for weight in weights(model)]


def save_midway(folder, name, dtype=None):
    model = Model(dtype=dtype)
    optimizers = OPTIMIZERS[name](model, 0.05)
    train(model, optimizers, range(3))
    rkt.save_sharded(folder, model, optimizers)
    train(model, optimizers, range(3, 6))
    return as_lists(model)


def resume(folder, name, dtype=None):
    model = Model(seed=9, dtype=dtype)
    optimizers = OPTIMIZERS[name](model, 123.0)
    rkt.load_sharded(folder, model, optimizers)
    train(model, optimizers, range(3, 6))
    return as_lists(model)


@pytest.mark.parametrize("name", OPTIMIZERS)
@pytest.mark.parametrize(("before", "after"), [(3, 2), (4, 1), (1, 4)])
def test_training_resumes_on_another_number_of_ranks(tmp_path, name, before, after):
    want = run(before, save_midway, folder=tmp_path, name=name)[0]
    for got in run(after, resume, folder=tmp_path, name=name):
        torch.testing.assert_close(got, want, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_training_resumes_with_the_same_bits_on_the_same_ranks(tmp_path, dtype):
    arguments = {"folder": tmp_path / "not" / "made", "name": "Adam", "dtype": dtype}
    assert run(2, save_midway, **arguments) == run(2, resume, **arguments)


@on_ranks(2)
def test_wrappers_buffers_and_tied_tables_are_saved_once(tmp_path):
    def build(seed):
        model = Model(seed)
        model.again, model.norm = model.users, torch.nn.BatchNorm1d(2)
        return model

    model, other = build(1), build(2)
    model.norm(torch.arange(6.0).reshape(3, 2))
    rkt.save_sharded(str(tmp_path), torch.compile(parallel(model), backend="eager"))
    rkt.load_sharded(str(tmp_path), other)
    assert_equal(other.state_dict(), model.state_dict())
    (second_file,) = tmp_path.glob("rank-00001-of-00002.*.safetensors")
    assert set(rk.load(second_file)) == {"module/users.weight", "module/tags.weight"}


def small_model():
    model = torch.nn.ModuleDict({"table": rkt.ShardedEmbedding(4, 2), "head": torch.nn.Linear(2, 1, bias=False)})
    return model, rkt.optim.Adagrad(model.parameters(), lr=0.5)


def write_version_1(folder):
    model, optimizer = small_model()
    model.table.load_full_weight(torch.arange(8.0).reshape(4, 2))
    model.head.weight.data = torch.tensor([[2.0, -3.0]])
    model.head(model.table(torch.tensor([1, 3]))).sum().backward()
    optimizer.step()
    rkt.save_sharded(folder, model, optimizer)


@pytest.mark.parametrize("folder", [VERSION_1, WITH_CHECKSUMS], ids=lambda path: path.name)
@on_ranks(1, 2)
def test_a_checkpoint_of_version_1_loads(folder):
    model, optimizer = small_model()
    optimizer.param_groups[0]["lr"] = 9.0
    rkt.load_sharded(folder, model, optimizer)
    assert model.table.full_weight().tolist() == [[0, 1], [1.5, 3.5], [4, 5], [5.5, 7.5]]
    assert model.head.weight.tolist() == [[1.5, -3.5]]
    state = optimizer.state[model.table.weight]
    assert state["sum"].tolist() == [[0, 0], [4, 9]] * (2 // place()[1])
    assert (state["step"], optimizer.param_groups[0]["lr"]) == (1, 0.5)
    optimizer.zero_grad()
    model.table(torch.tensor([1])).sum().backward()
    optimizer.step()
    torch.testing.assert_close(model.table.full_weight()[1], torch.tensor([1.5 - 0.5 / 5**0.5, 3.5 - 0.5 / 10**0.5]))


def save_seed(folder, seed):
    rkt.save_sharded(folder, model := Model(seed))
    return as_lists(model)


def saved_weights(folder):
    rkt.load_sharded(folder, model := Model(seed=99))
    return as_lists(model)


def die_while_saving(folder, victim, target):
    """Rank `victim` is killed just before it gives a file whose name starts with `target` that name."""
    replace = os.replace

    def replace_or_die(source, destination, **folders):
        if dist.get_rank() == victim and Path(destination).name.startswith(target):
            os.kill(os.getpid(), signal.SIGKILL)
        replace(source, destination, **folders)

    model = Model(seed=2)
    dist.barrier()
    with mock.patch("os.replace", replace_or_die), pytest.raises(RuntimeError):
        rkt.save_sharded(folder, model)


@pytest.mark.parametrize(("victim", "target"), [(1, "rank-"), (0, "manifest.json")])
def test_a_killed_save_leaves_the_previous_checkpoint_and_the_next_save_tidies_up(tmp_path, victim, target):
    previous = run(2, save_seed, folder=tmp_path, seed=1)[0]
    (tmp_path / "notes.safetensors").touch()
    assert run(2, die_while_saving, folder=tmp_path, victim=victim, target=target)[victim] == DIED
    assert len(list(tmp_path.iterdir())) > 4
    assert saved_weights(tmp_path) == previous

    assert save_seed(tmp_path, seed=3) == saved_weights(tmp_path) != previous
    file = f"rank-00000-of-00001.{json.loads((tmp_path / 'manifest.json').read_text())['last']}.full.safetensors"
    assert sorted(os.listdir(tmp_path)) == ["manifest.json", "notes.safetensors", file]


@on_ranks(3)
def test_a_full_disk_on_one_rank_fails_the_save_on_all_and_leaves_the_folder_as_it_was(tmp_path):
    previous, files = save_seed(tmp_path, seed=1), set(os.listdir(tmp_path))
    full = mock.patch("os.fsync", side_effect=OSError(28, "No space left on device"))
    with full if dist.get_rank() == 2 else contextlib.nullcontext(), pytest.raises(OSError, match="No space"):
        save_seed(tmp_path, seed=2)
    dist.barrier()
    assert set(os.listdir(tmp_path)) == files
    assert saved_weights(tmp_path) == previous


@on_ranks(2)
def test_a_save_that_could_not_be_loaded_is_refused(tmp_path):
    model = Model()
    with pytest.raises(OSError, match="must be shared"):
        rkt.save_sharded(tmp_path / str(dist.get_rank()), model)
    with pytest.raises(ValueError, match="not in the module"):
        rkt.save_sharded(tmp_path, model.users, rkt.optim.SGD(model.parameters(), lr=0.1))

    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    if dist.get_rank() == 1:
        optimizer.state[model.users.weight]["momentum_buffer"] = torch.zeros_like(model.users.weight)
    with pytest.raises(ValueError, match=r"only one of ranks 0 and 1 has .*momentum_buffer"):
        rkt.save_sharded(tmp_path, model, optimizer)
    optimizer.state[model.users.weight]["momentum_buffer"] = torch.zeros(1, 4)
    with pytest.raises(ValueError, match=r"not a row for each of"):
        rkt.save_sharded(tmp_path, model, optimizer)

    model.tags = rkt.ShardedEmbedding(4, 2, group=dist.new_group())
    with pytest.raises(ValueError, match="different process groups"):
        rkt.save_sharded(tmp_path, model)
    assert not list(tmp_path.rglob("*.*"))


def fail_to_load(folder, error, message):
    model, optimizer = small_model()
    before = {key: value.clone() for key, value in model.state_dict().items()}
    with pytest.raises(error, match=message):
        rkt.load_sharded(folder, model, optimizer)
    assert_equal(dict(model.state_dict()), before)


def test_a_file_that_only_one_rank_reads_fails_the_load_on_all_and_changes_nothing(tmp_path):
    shutil.copytree(VERSION_1, tmp_path, dirs_exist_ok=True)
    (path,) = tmp_path.glob("rank-00001-*")
    path.write_bytes(path.read_bytes()[:-4])
    assert run(2, fail_to_load, folder=tmp_path, error=ValueError, message=path.name) == [None] * 2
    path.unlink()
    assert run(2, fail_to_load, folder=tmp_path, error=FileNotFoundError, message=path.name) == [None] * 2


def save_small_model(folder):
    rkt.save_sharded(folder, *small_model())


def test_a_changed_value_or_manifest_and_swapped_files_fail_the_load_on_all(tmp_path):
    run(2, save_small_model, folder=tmp_path)
    manifest, first, second = paths = sorted(tmp_path.iterdir())
    good = {path: path.read_bytes() for path in paths}
    flipped = {path: data[:-1] + bytes([data[-1] ^ 1]) for path, data in good.items()}
    for damage, message in [
        ({first: flipped[first]}, f"{first.name}: the checksum"),
        ({second: flipped[second]}, f"{second.name}: the checksum"),
        ({second: good[first]}, f"saved as {first.name}"),
        ({manifest: good[manifest].replace(b'"ranks": 2', b'"ranks": 3')}, "manifest.json: its checksum"),
        ({manifest: good[manifest].replace(b"checksum", b"checksun")}, "manifest.json: its checksum"),
    ]:
        for path, data in (good | damage).items():
            path.write_bytes(data)
        assert run(2, fail_to_load, folder=tmp_path, error=ValueError, message=message) == [None] * 2


def test_version_1_is_checked_against_its_checksums(tmp_path):
    shutil.copytree(WITH_CHECKSUMS, tmp_path, dirs_exist_ok=True)
    manifest, file = sorted(tmp_path.iterdir())
    text, data = manifest.read_bytes(), file.read_bytes()
    for changed_text, changed_data, message in [
        (text, data[:-1] + bytes([data[-1] ^ 1]), f"{file.name}: the checksum"),
        (text.replace(b"0.5", b"0.7"), data, "manifest.json: its checksum"),
        (text.replace(b"checksum", b"checksun"), data, "only one of this file and manifest.json"),
    ]:
        manifest.write_bytes(changed_text)
        file.write_bytes(changed_data)
        fail_to_load(tmp_path, ValueError, message)


def bytes_checked(folder):
    layer = rkt.ShardedEmbedding(2**16, 64, seed=0)
    with mock.patch("zlib.crc32", wraps=zlib.crc32) as crc:
        rkt.load_sharded(folder, layer)
    return sum(len(call.args[0]) for call in crc.call_args_list) / layer.weight.nbytes


def test_a_rank_checks_its_own_rows_and_not_the_whole_file(tmp_path):
    rkt.save_sharded(tmp_path, rkt.ShardedEmbedding(2**16, 64, seed=1))
    assert all(1 <= share < 1.01 for share in run(2, bytes_checked, folder=tmp_path))


def test_a_second_save_to_a_folder_is_refused_while_the_first_is_under_way(tmp_path):
    def replace_and_start_another(*arguments, **folders):
        replace(*arguments, **folders)
        with mock.patch("os.replace", replace), pytest.raises(OSError, match="another save"):
            save_seed(tmp_path, seed=2)

    replace = os.replace
    with mock.patch("os.replace", replace_and_start_another):
        want = save_seed(tmp_path, seed=1)
    assert saved_weights(tmp_path) == want


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda m: m.update(version=2), "version is 2, and this rowkit reads 1"),
        (lambda m: m.pop("format"), "not the manifest"),
        (lambda m: m.pop("tables"), "missing or malformed"),
        (lambda m: m.update(module=[]), "missing or malformed"),
        (lambda m: m["files"].insert(0, "../elsewhere"), "not a file of this folder"),
        (lambda m: m["tables"]["table.weight"].update(rows=[[0, 2], [3, 4], [4, 4]]), "do not cover it once"),
        (lambda m: m["tables"]["table.weight"].update(rows=[[0, 1], [1, 4], [4, 4]]), r"shape \(2, 2\), not \(1, 2\)"),
        (lambda m: m["module"]["head.weight"].update(tensor="absent"), "has no absent"),
        (lambda m: m["module"].pop("head.weight"), "the module has head.weight, which the checkpoint lacks"),
        (lambda m: m["module"].update(extra=1), "the checkpoint has extra, which the module lacks"),
        (lambda m: m["module"]["table.weight"].pop("table"), "sharded in only one"),
        (lambda m: m.update(optimizers=[]), "saved optimizers is 0, not 1"),
        (lambda m: m["optimizers"][0].update({"class": "Adam"}), "is Adam, not Adagrad"),
    ],
)
def test_a_bad_manifest_is_refused_with_its_cause(tmp_path, damage, message):
    shutil.copytree(VERSION_1, tmp_path, dirs_exist_ok=True)
    manifest = json.loads((tmp_path / "manifest.json").read_text())
    damage(manifest)
    (tmp_path / "manifest.json").write_text(json.dumps(manifest))
    fail_to_load(tmp_path, ValueError, message)


def test_a_folder_without_a_readable_manifest_is_refused(tmp_path):
    fail_to_load(tmp_path, FileNotFoundError, "manifest.json")
    (tmp_path / "manifest.json").write_text("{")
    fail_to_load(tmp_path, ValueError, "manifest.json: not JSON")


def test_a_model_or_optimizer_of_another_shape_is_refused():
    model, _ = small_model()
    with pytest.raises(ValueError, match=r"has head\.weight, which the optimizer's group 0 lacks"):
        rkt.load_sharded(VERSION_1, model, rkt.optim.Adagrad(model.table.parameters()))
    with pytest.raises(ValueError, match="parameter groups is 1, not 2"):
        rkt.load_sharded(VERSION_1, model, rkt.optim.Adagrad([{"params": [each]} for each in model.parameters()]))
    model.head = torch.nn.Linear(3, 1, bias=False)
    with pytest.raises(ValueError, match=r"head\.weight has shape \(1, 2\), and the module's has \(1, 3\)"):
        rkt.load_sharded(VERSION_1, model)
    model.table = rkt.ShardedEmbedding(5, 2)
    with pytest.raises(ValueError, match=r"table\.weight has shape \(4, 2\), and the module's has \(5, 2\)"):
        rkt.load_sharded(VERSION_1, model)
