"""Sharded keyed layers store, admit and evict what one table does, on any number of ranks."""

import collections
import contextlib
import copy
import faulthandler
import functools
import io
import math
import resource
import signal
import tempfile
import time
from unittest import mock

import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch.distributed.fsdp import fully_shard
from torch.nn.parallel import DistributedDataParallel
from torch_front.sharded.cluster import on_ranks, run
from torch_front.sharded.models import assert_equal, parallel, place

import rowkit as rk
import rowkit.torch as rkt

BATCH = 24
FEATURES = {"user": "users", "day": "days", "tags": "tags", "friend": "users", "shop": "shops", "best": "best"}
KEYED = ("users", "tags", "best")


class Model(torch.nn.Module):
    def __init__(self, sharded=True):
        super().__init__()
        torch.manual_seed(0)
        options = {"std": 1.0, "sharded": sharded}
        tables = {
            "users": rkt.KeyedEmbedding(4, seed=1, min_count=2, max_rows=20, **options),
            "days": torch.nn.Embedding(7, 2),
            "tags": rkt.KeyedEmbeddingBag(3, seed=2, max_rows=50, max_age=2, **options),
            "shops": rkt.ShardedEmbedding(5, 4, seed=3),
            "best": rkt.KeyedEmbeddingBag(1, mode="max", seed=4, min_count=3, max_age=3, **options),
        }
        self.tables, self.head = rkt.EmbeddingCollection(tables, FEATURES), torch.nn.Linear(18, 1)

    def forward(self, inputs):
        return self.head(self.tables(inputs)).square().sum()


def batch(step, rank=0, size=1):
    """Keys of both signs, with only high bits set. In every third step, one rank has all the examples."""
    ids = torch.randint(64, (BATCH, 8), generator=torch.Generator().manual_seed(step))
    ids = ids[rank::size] if step % 3 else ids[: BATCH * (rank == step % size)]
    keys = ids << 58
    return dict(
        zip(FEATURES, [keys[:, 0], ids[:, 0] % 7, keys[:, 1:4], keys[:, 4], ids[:, 4] % 5, keys[:, 5:]], strict=True)
    )


def with_optimizer(sharded=True):
    model = Model(sharded)
    return model, rkt.optim.Adagrad(model.parameters(), lr=0.1, initial_accumulator_value=0.1)


def contents(model, optimizer):
    """This rank's part of each keyed table, with its optimizer state."""
    found = {}
    for name in KEYED:
        layer = model.tables[name]
        own = layer.table.state_dict()
        own["sum"] = rk.embedding_lookup(optimizer.state[layer.weight]["sum"].table, own["keys"])
        found[name] = {entry: each.tolist() for entry, each in own.items()}
    return found


def joined(parts):
    """All ranks' `contents` as those of one table."""
    whole = {}
    for name in KEYED:
        merged = {entry: [item for part in parts for item in part[name][entry]] for entry in parts[0][name]}
        for entry, items in merged.items():
            keys = merged["waiting_keys" if entry.startswith("waiting") else "keys"]
            whole[name, entry] = [item for _, item in sorted(zip(keys, items, strict=True))]
    return whole


def assert_alike(got, want):
    """Sums over ranks are rounded in another order. All else is exact."""
    for (name, entry), items in want.items():
        if entry in ("rows", "sum"):
            torch.testing.assert_close(torch.tensor(got[name, entry]), torch.tensor(items), atol=1e-5, rtol=1e-4)
        else:
            assert got[name, entry] == items, (name, entry)


def train(steps, load=None, save=None, sharded=True):
    """The contents at the start, and after each step."""
    (model, optimizer), (rank, size) = with_optimizer(sharded), place()
    if load:
        rkt.load_sharded(load, model, optimizer)
    wrapped, history = parallel(model), [contents(model, optimizer)]
    for step in steps:
        optimizer.zero_grad(set_to_none=step % 2 == 0)
        (wrapped(batch(step, rank, size)) * size / BATCH).backward()
        rkt.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        history.append(contents(model, optimizer))
    if save:
        rkt.save_sharded(save, model, optimizer)
    return history


def train_on(size, **arguments):
    histories = run(size, train, **arguments) if size else [train(sharded=False, **arguments)]
    return list(map(joined, zip(*histories, strict=True)))


@pytest.fixture(scope="module")
def alone():
    history = train_on(0, steps=range(12))
    # Both limits are at work, on stored and on waiting keys.
    assert (
        max(len(each["users", "keys"]) for each in history)
        <= 20
        < len({key for each in history for key in each["users", "keys"]})
    )
    assert len(history[1]["users", "waiting_keys"]) == 20 * 15 // 16
    assert any(len(each["tags", "keys"]) == 50 * 15 // 16 for each in history) and history[-1]["best", "keys"]
    return history


@pytest.mark.parametrize("size", [1, 2, 3, 4])
def test_keys_admissions_and_evictions_do_not_depend_on_the_ranks(size, alone):
    for got, want in zip(train_on(size, steps=range(12)), alone, strict=True):
        assert_alike(got, want)


@pytest.mark.parametrize(("first", "second"), [(3, 2), (2, 4), (2, 0), (0, 3)])
def test_training_resumes_on_any_number_of_ranks(first, second, alone, tmp_path):
    saved = train_on(first, steps=range(6), save=tmp_path)[-1]
    resumed = train_on(second, steps=range(6, 12), load=tmp_path)
    assert resumed[0] == saved
    assert_alike(resumed[-1], alone[-1])


@on_ranks(2)
def test_a_resumed_run_has_the_same_bits_and_a_bad_folder_loads_nothing(tmp_path):
    train(range(4), save=tmp_path)
    assert train(range(4, 8), load=tmp_path)[-1] == train(range(8))[-1]
    model = Model()
    model.tables["best"] = rkt.KeyedEmbeddingBag(2, sharded=True)
    with pytest.raises(ValueError, match=r"best\.weight has shape"):
        rkt.load_sharded(tmp_path, model)
    model = Model()
    if dist.get_rank() == 0:
        (path,) = tmp_path.glob("rank-00001*")
        rows, data = (
            rk.load(path)["module/tables.tags.weight"].state_dict()["rows"].numpy().tobytes(),
            path.read_bytes(),
        )
        path.write_bytes(data.replace(rows, bytes(len(rows))))
    dist.barrier()
    with pytest.raises(ValueError, match="checksum"):
        rkt.load_sharded(tmp_path, model)
    assert not any(len(model.tables[name].table) for name in KEYED)


@contextlib.contextmanager
def counting_collectives():
    calls = collections.Counter()

    def counted(name):
        original = getattr(dist, name)
        return lambda *args, **kwargs: (calls.update([name]), original(*args, **kwargs))[1]

    names = ("all_to_all_single", "all_reduce", "all_gather_object")
    with mock.patch.multiple(dist, **{name: counted(name) for name in names}):
        yield calls


@on_ranks(3)
def test_a_collection_takes_one_exchange_and_gives_the_bits_of_its_layers():
    together, inputs = Model().tables, batch(1, *place())
    apart = copy.deepcopy(together)
    with counting_collectives() as calls:
        (got := together(inputs)).square().sum().backward()
    assert calls == {"all_to_all_single": 4}
    (want := torch.cat([apart[table](inputs[name]) for name, table in FEATURES.items()], 1)).square().sum().backward()
    assert_equal(got, want)
    assert_equal(*([each[name].weight.grad.values() for name in KEYED] for each in (together, apart)))


@contextlib.contextmanager
def full_disk(model, optimizer):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@contextlib.contextmanager
def bad_gradient(model, optimizer):
    bias = model["head"].bias
    good, bias.grad = bias.grad, torch.sparse_coo_tensor([[5]], [1.0], (1,), check_invariants=False)
    yield
    bias.grad = good


def no_memory_for_state(model, optimizer):
    return mock.patch.object(optimizer, "_borrow", side_effect=MemoryError("out of memory"))


@on_ranks(3)
def test_a_step_that_fails_on_one_rank_changes_no_rank(tmp_path):
    def everything(model, optimizer):
        states = [state for each in optimizer.state_dict()["state"].values() for state in each.values()]
        return [each.clone().as_subclass(torch.Tensor) for each in (*model.state_dict().values(), *states)]

    runs = []
    for folder in (None, tmp_path):
        torch.manual_seed(0)
        layers = {
            "few": rkt.KeyedEmbedding(256, sharded=True, min_count=2, max_rows=20),
            "many": rkt.KeyedEmbedding(256, sharded=True, folder=folder),
        }
        model = torch.nn.ModuleDict(layers | {"head": torch.nn.Linear(256, 1)})
        optimizer = rkt.optim.Adam([{"params": each.parameters()} for each in model.values()])
        for count in (9, 4000):
            optimizer.step()
            optimizer.zero_grad()
            model["head"](sum(layer(torch.arange(count)) for layer in layers.values())).sum().backward()
        runs.append((model, optimizer))
    before = everything(model, optimizer)
    failures = [(full_disk, OSError), (bad_gradient, IndexError), (no_memory_for_state, MemoryError)]
    for rank, (failure, error) in enumerate(failures):
        is_failing = dist.get_rank() == rank
        with failure(model, optimizer) if is_failing else contextlib.nullcontext(), pytest.raises(error) as caught:
            optimizer.step()
        assert (f"(on rank {rank})" in str(caught.value)) != is_failing
        assert_equal(everything(model, optimizer), before)
    for _, optimizer in runs:
        optimizer.step()
    assert_equal(everything(*runs[1]), everything(*runs[0]))


@on_ranks(3)
def test_a_closure_that_raises_on_some_ranks_fails_the_step_on_all():
    def closure(failing=()):
        optimizer.zero_grad()
        layer(keys).sum().backward()
        if rank in failing:
            raise ValueError("no loss")
        time.sleep(0.05 * bool(failing))
        return 7

    def fail_before_the_lookup():
        raise ValueError("no batch")

    layer, keys, rank = rkt.KeyedEmbedding(1, std=0.0, sharded=True, max_rows=99), torch.arange(9), dist.get_rank()
    optimizer = rkt.optim.SGD(layer.parameters(), lr=1.0)
    for steps_done, failing in enumerate([(1,), (0, 2), (0, 1, 2)]):
        message = "no loss$" if rank in failing else rf"no loss \(on rank {failing[0]}\)"
        with pytest.raises(ValueError, match=message):
            optimizer.step(functools.partial(closure, failing))
        assert layer(keys).flatten().tolist() == [-steps_done] * 9
        with counting_collectives() as calls:
            assert optimizer.step(closure) == 7
        assert (calls["all_reduce"], calls["all_gather_object"]) == (1, 0)

    # The others wait in their lookup, which a vote must not meet. So this rank raises alone, and can try again.
    if rank == 1:
        patience = mock.patch("rowkit.torch._sharded._step._PATIENCE_SECONDS", 0.1)
        with patience, pytest.raises(ValueError, match="no batch"):
            optimizer.step(fail_before_the_lookup)
    optimizer.step(closure)
    with pytest.raises(ValueError, match="no loss"):
        optimizer.step(functools.partial(closure, [2]))
    kind, message = (StopIteration, None) if rank == 0 else (RuntimeError, r"^StopIteration\(\) \(on rank 0\)")
    with pytest.raises(kind, match=message):
        optimizer.step(lambda: next(iter(range(rank))))
    assert layer(keys).flatten().tolist() == [-4] * 9


@on_ranks(2)
def test_a_full_disk_on_one_rank_loads_nothing_on_any(tmp_path):
    whole = rkt.KeyedEmbedding(256)
    whole.table.put(torch.arange(3000), torch.ones(3000, 256))
    if dist.get_rank() == 0:
        rkt.Checkpoints(tmp_path / "saves", whole).save()
    dist.barrier()
    layer = rkt.KeyedEmbedding(256, sharded=True, folder=tmp_path / "scratch")
    reader = rkt.Checkpoints(tmp_path / "saves", layer)
    with (
        full_disk(layer, None) if dist.get_rank() == 1 else contextlib.nullcontext(),
        pytest.raises(OSError, match="scratch file"),
    ):
        reader.refresh()
    assert len(layer.table) == 0
    reader.refresh()
    assert len(layer.table) == layer.owns(torch.arange(3000)).sum()


@on_ranks(2)
def test_the_ranks_agree_in_one_sum_that_a_lone_rank_and_ctrl_c_do_not_upset():
    layers = torch.nn.ModuleList(rkt.KeyedEmbedding(1, sharded=True, max_rows=most) for most in (None, 32, 99))
    plain = rkt.ShardedEmbedding(9, 1, seed=0)
    optimizer = rkt.optim.SGD([{"params": layer.parameters()} for layer in layers])
    sum(layer(torch.arange(9)).sum() for layer in (*layers, plain)).backward()
    with counting_collectives() as calls:
        optimizer.step()
        rkt.optim.SGD(plain.parameters()).step()
    assert calls == {"all_reduce": 1}
    if dist.get_rank() == 1:
        optimizer.zero_grad()
    optimizer.step()

    optimizer.zero_grad()
    layers[1](torch.arange(100, 140)).sum().backward()
    all_reduce = dist.all_reduce
    with contextlib.ExitStack() as stack:
        if dist.get_rank() == 1:
            stack.enter_context(pytest.raises(KeyboardInterrupt))
            interrupted = lambda *args, **kwargs: (all_reduce(*args, **kwargs), signal.raise_signal(signal.SIGINT))  # noqa: E731
            stack.enter_context(mock.patch.object(dist, "all_reduce", interrupted))
        optimizer.step()
    kept = torch.arange(110, 140)
    assert layers[1].table.keys().tolist() == kept[layers[1].owns(kept)].tolist()


@on_ranks(2)
def test_a_handler_that_exits_waits_for_the_step_that_the_ranks_have_agreed_on():
    def leave(number, frame):
        sizes.append(len(layer.table))
        raise SystemExit

    def sum_and_be_told_to_stop(*args, **kwargs):
        all_reduce(*args, **kwargs)
        signal.raise_signal(signal.SIGTERM)

    layer, sizes, all_reduce = rkt.KeyedEmbedding(1, sharded=True), [], dist.all_reduce
    layer(keys := torch.arange(9)).sum().backward()
    usual = signal.signal(signal.SIGTERM, leave)
    with mock.patch.object(dist, "all_reduce", sum_and_be_told_to_stop), pytest.raises(SystemExit):
        rkt.optim.SGD(layer.parameters()).step()
    assert signal.signal(signal.SIGTERM, usual) is leave
    assert sizes == [layer.owns(keys).sum()]


@on_ranks(2)
def test_a_step_keeps_a_handler_that_python_does_not_know_of():
    with tempfile.TemporaryFile() as log:
        faulthandler.register(signal.SIGINT, log, chain=True)
        rkt.optim.SGD(rkt.KeyedEmbedding(1, sharded=True).parameters()).step()
        with pytest.raises(KeyboardInterrupt):
            signal.raise_signal(signal.SIGINT)
        faulthandler.unregister(signal.SIGINT)
        assert log.tell() > 0


@on_ranks(2)
def test_the_limit_counts_the_keys_of_a_rank_without_a_gradient():
    layer = rkt.KeyedEmbedding(1, sharded=True, max_rows=32)
    optimizer = rkt.optim.SGD(layer.parameters())
    for keys in (torch.arange(32), torch.arange(100, 110)):
        optimizer.zero_grad()
        layer(keys).sum().backward()
        if len(layer.table) and dist.get_rank() == 1:
            optimizer.zero_grad()
        optimizer.step()
    dist.all_reduce(total := torch.tensor(len(layer.table)))
    assert total == 32 * 15 // 16


@on_ranks(3)
def test_missing_keys_are_skipped_or_raise_on_every_rank():
    layer, whole = rkt.KeyedEmbeddingBag(2, sharded=True, missing="skip"), rkt.KeyedEmbeddingBag(2, missing="skip")
    whole.table.put(list(range(9)), torch.randn(9, 2))
    layer.load_state_dict(whole.state_dict())
    assert layer.table.keys().tolist() == torch.arange(9)[layer.owns(torch.arange(9))].tolist()
    keys = torch.tensor([[0, -1, 5], [20, 21, 22], [8, 8, 3]])
    assert_equal(got := layer(keys), want := whole(keys))
    (got.sum() + want.sum()).backward()
    is_own = layer.owns(whole.weight.grad.indices())
    assert_equal(layer.weight.grad.indices(), whole.weight.grad.indices()[is_own])
    torch.testing.assert_close(layer.weight.grad.values(), whole.weight.grad.values()[is_own])

    layer.missing, collection = "raise", rkt.EmbeddingCollection({"tags": layer, "local": rkt.KeyedEmbedding(1)})
    with pytest.raises(KeyError, match=r"feature 'tags'.*-77"):
        collection(torch.tensor([[-77 if dist.get_rank() == 1 else 3, 0]]))
    with pytest.raises(TypeError, match="float"):
        collection(torch.ones(1, 2, dtype=torch.float32 if dist.get_rank() == 2 else torch.int64))
    assert_equal(layer(keys[2:]), whole(keys[2:]))


@on_ranks(4)
def test_keys_with_a_pattern_spread_evenly():
    layer = rkt.KeyedEmbedding(1, sharded=True)
    for shift in (0, 2, 32, 52):
        assert 900 < layer.owns(torch.arange(4000) << shift).sum() < 1100


@on_ranks(2)
def test_an_overflow_on_one_rank_skips_the_step_on_all():
    layer, scaler = rkt.KeyedEmbedding(1, sharded=True, max_rows=100), torch.amp.GradScaler("cpu")
    scaler.scale((layer(torch.arange(9))[:, 0] * torch.tensor([math.inf] + [1] * 8)).sum()).backward()
    scaler.step(rkt.optim.SGD(layer.parameters()))
    assert len(layer.weight.grad.indices()) and not len(layer.table)


@on_ranks(2)
def test_an_overflow_skips_the_collective_step_on_all_ranks_also_if_the_layer_has_no_gradient():
    layer, own = rkt.KeyedEmbedding(1, sharded=True), torch.nn.Parameter(torch.zeros(1))
    optimizer, scaler = rkt.optim.SGD([layer.weight, own], lr=1.0), torch.amp.GradScaler("cpu", init_scale=4.0)
    for factor in (math.inf if dist.get_rank() == 1 else 1, 2):
        optimizer.zero_grad()
        scaler.scale(own.sum() * factor).backward()
        scaler.step(optimizer)
        scaler.update()
        assert (own.item(), scaler.get_scale()) == (-2 if factor == 2 else 0, 2)


@on_ranks(2)
def test_what_would_take_one_ranks_keys_for_all_is_refused(tmp_path):
    layer = rkt.KeyedEmbedding(2, sharded=True)
    optimizer = rkt.optim.Adam(layer.parameters())
    layer(torch.arange(9)).sum().backward()
    optimizer.step()
    with pytest.raises(RuntimeError, match=r"rowkit\.torch\.clip_grad_norm_"):
        torch.nn.utils.clip_grad_norm_(layer.parameters(), 1.0)
    for value in (layer, optimizer, layer.state_dict(), optimizer.state_dict(), copy.deepcopy(layer.state_dict())):
        with pytest.raises(RuntimeError, match="save_sharded"):
            torch.save(value, io.BytesIO())
    with pytest.raises(TypeError, match="save_sharded"):
        rk.save(tmp_path / "part.safetensors", layer.state_dict())
    with pytest.raises(dcp.CheckpointException, match="save_sharded"):
        dcp.save(layer.state_dict(), checkpoint_id=tmp_path)
    with pytest.raises(RuntimeError, match="another rank's keys"):
        rkt.KeyedEmbedding(2).load_state_dict(layer.state_dict())
    twin = rkt.KeyedEmbedding(2, sharded=True)
    twin.load_state_dict(layer.state_dict())
    (twins_optimizer := rkt.optim.Adam(twin.parameters())).load_state_dict(copy.deepcopy(optimizer.state_dict()))
    twin(torch.arange(9)).sum().backward()
    optimizer.step()
    twins_optimizer.step()
    assert_equal(twin(torch.arange(9)), layer(torch.arange(9)))


@on_ranks(1, 2)
def test_replicas_are_refused_unless_they_are_frozen():
    model = torch.nn.Sequential(rkt.KeyedEmbedding(2), torch.nn.Linear(2, 1))
    with pytest.raises(RuntimeError, match="sharded=True"):
        parallel(model)
    with pytest.raises(TypeError, match="sharded=True"):
        fully_shard(copy.deepcopy(model))
    model[0].requires_grad_(False)
    with pytest.raises(RuntimeError, match="exclude_sharded_from_ddp"):
        DistributedDataParallel(model)
    parallel(model)(torch.tensor([dist.get_rank()])).sum().backward()
    with pytest.raises(RuntimeError, match="exclude_sharded_from_ddp"):
        DistributedDataParallel(Model())
