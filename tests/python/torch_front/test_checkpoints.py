"""Checkpoints of a module in one process: what they bring back, what they cost, and what they refuse."""

import copy
import shutil
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch
from support import raises
from support.checkpoints import bytes_added, files_read, sizes
from torch import nn
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper

import rowkit as rk
import rowkit.torch as rkt

SAMPLE = Path(__file__).parents[2] / "data" / "module-checkpoints-v2"


def assert_equal(got, want):
    torch.testing.assert_close(got, want, rtol=0, atol=0)


class Counter(nn.Module):
    """Has state that is no tensor."""

    def __init__(self):
        super().__init__()
        self.calls, self.seen = 0, torch.zeros(0)

    def forward(self, x):
        self.calls, self.seen = self.calls + 1, torch.cat([self.seen, x.detach().flatten()[:9]])
        return x

    def get_extra_state(self):
        return {"calls": (self.calls, None), "seen": [self.seen]}

    def set_extra_state(self, state):
        (self.calls, _), (self.seen,) = state["calls"], state["seen"]


class Model(nn.Module):
    def __init__(self, seed=0, is_keyed=True, dtype=torch.float32):
        super().__init__()
        torch.manual_seed(seed)
        self.items = nn.Embedding(4000, 16, sparse=True, dtype=dtype)
        self.again = self.items
        keyed = rkt.KeyedEmbedding(16, min_count=2, max_rows=30, dtype=dtype)
        self.users = keyed if is_keyed else rkt.Embedding(100, 16, sparse=True, dtype=dtype)
        self.head = nn.Sequential(nn.BatchNorm1d(16), Counter(), nn.Linear(16, 1))

    def forward(self, ids):
        return self.head((self.again(ids) + self.users(ids % 100)).float())


def train(model, optimizers, steps):
    for step in steps:
        model.zero_grad()
        model(torch.randint(4000, (24,), generator=torch.Generator().manual_seed(step))).square().mean().backward()
        for optimizer in optimizers:
            optimizer.step()
            optimizer.param_groups[0]["lr"] *= 0.9


def contents(model, optimizers=()):
    state = dict(model.state_dict())
    extra = state.pop("head.1._extra_state")
    states = [each.state_dict()["state"] for each in optimizers]
    return state, extra["calls"][0], extra["seen"], states, [each.param_groups[0]["lr"] for each in optimizers]


def tables_and_head(tables, head):
    return lambda model, lr: [
        tables([model.items.weight, model.users.weight], lr=lr),
        head(model.head.parameters(), lr=lr),
    ]


OPTIMIZERS = {
    "Adam": lambda model, lr: [rkt.optim.Adam(model.parameters(), lr=lr, amsgrad=True)],
    "SGD": lambda model, lr: [rkt.optim.SGD(model.parameters(), lr=lr, momentum=0.9, dampening=0.1)],
    "FTRL": lambda model, lr: [rkt.optim.FTRL(model.parameters(), lr=lr, initial_accumulator=lr)],
    "rowwise": lambda model, lr: [
        rkt.optim.Adagrad(model.parameters(), lr=lr, rowwise=True, initial_accumulator_value=lr)
    ],
    "torch SparseAdam and AdamW": tables_and_head(torch.optim.SparseAdam, torch.optim.AdamW),
    "torch Adagrad and Adafactor": tables_and_head(torch.optim.Adagrad, torch.optim.Adafactor),
}


@pytest.mark.filterwarnings("ignore:Sparse invariant checks")
@pytest.mark.parametrize(("name", "dtype"), [*((name, torch.float32) for name in OPTIMIZERS), ("Adam", torch.bfloat16)])
def test_a_resumed_run_has_the_bits_of_an_unbroken_one(tmp_path, name, dtype):
    def start(seed, lr):
        model = Model(seed, "torch" not in name, dtype)
        return model, OPTIMIZERS[name](model, lr)

    unbroken, job = start(0, 0.05), start(0, 0.05)
    checkpoints = rkt.Checkpoints(tmp_path, *job)
    assert checkpoints.restore() is None
    for step in range(12):
        checkpoints.save({"step": str(step)})
        if step % 3 == 0:
            checkpoints.close()
            job = start(step + 1, 7.0)
            # An optimizer that has stepped has state, which the first save does not.
            train(*job, range(1 - step % 2))
            checkpoints = rkt.Checkpoints(tmp_path, *job)
            assert checkpoints.restore() == {"step": str(step)}
        for each in (unbroken, job):
            train(*each, [step])
        assert_equal(contents(*job), contents(*unbroken))


@pytest.mark.parametrize("is_keyed", [False, True])
def test_a_save_writes_the_changed_rows_and_copies_no_table_or_state(tmp_path, is_keyed):
    layer = rkt.KeyedEmbedding(32) if is_keyed else nn.Embedding(20_000, 32, sparse=True)
    optimizer = rkt.optim.Adam(layer.parameters())

    def step(every):
        optimizer.zero_grad()
        layer(torch.arange(0, 20_000, every)).sum().backward()
        optimizer.step()

    step(1)
    checkpoints = rkt.Checkpoints(tmp_path, layer, optimizer)
    with (
        mock.patch.object(rk.KeyedTable, "state_dict", side_effect=AssertionError),
        optimizer.register_state_dict_pre_hook(mock.Mock(side_effect=AssertionError)),
    ):
        full = bytes_added(tmp_path, checkpoints.save)
        for prepare in (lambda: None, checkpoints.restore):
            moments = optimizer.state[layer.weight]["exp_avg"]
            prepare()
            assert optimizer.state[layer.weight]["exp_avg"] is moments
            step(100)
            assert 0.01 * full < bytes_added(tmp_path, checkpoints.save) < 0.02 * full
    assert "weight" not in layer.state_dict() or not is_keyed


def test_writes_that_pytorch_does_not_count_and_new_memory_are_saved(tmp_path):
    layer, other = nn.Embedding(1000, 8), nn.Embedding(1000, 8)
    checkpoints = rkt.Checkpoints(tmp_path, layer)
    checkpoints.save()
    for write in (
        lambda: layer.weight.data[3].fill_(1),
        lambda: layer.weight.detach().numpy()[4].fill(2),
        lambda: setattr(layer, "weight", nn.Parameter(layer.weight.detach().index_fill(0, torch.tensor(5), 3))),
    ):
        write()
        assert bytes_added(tmp_path, checkpoints.save) < 1000
        rkt.Checkpoints(tmp_path, other).restore()
        assert_equal(other.weight, layer.weight)


def test_a_reader_follows_without_an_optimizer_and_reads_only_new_saves(tmp_path):
    model, served = Model(), Model(1).eval()
    for each in (model, served):
        each.head[1] = nn.Identity()
    optimizers = OPTIMIZERS["Adam"](model, 0.05)
    writer, reader = rkt.Checkpoints(tmp_path, model, optimizers), rkt.Checkpoints(tmp_path, served)
    compiled, ids = torch.compile(served, backend="eager"), torch.arange(50)
    for step in range(10):
        train(model.train(), optimizers, [step])
        writer.save({"step": str(step)})
        with torch.inference_mode():
            files = files_read(reader.refresh)
            assert (len(files), files_read(reader.refresh), reader.refresh()) == (1, [], {"step": str(step)})
            assert_equal(compiled(ids), model.eval()(ids))
        if step == 5:
            writer.compact()
    with torch.no_grad():
        served.items.weight[0] = 0
    served.users.table = rk.KeyedTable(16)
    reader.refresh()
    assert_equal(served.state_dict(), model.state_dict())


def test_a_restore_invalidates_a_pending_backward_pass_and_runs_the_modules_hooks(tmp_path):
    layer, calls = nn.Linear(2, 2), []
    layer.register_load_state_dict_post_hook(lambda module, keys: calls.append(module))
    (checkpoints := rkt.Checkpoints(tmp_path, layer)).save()
    loss = layer.weight.square().sum()
    checkpoints.restore()
    assert calls == [layer]
    with raises(RuntimeError, "modified by an inplace operation"):
        loss.backward()


def test_compiled_modules_have_the_names_of_plain_ones(tmp_path):
    model, other = Model(), Model(1)
    optimizers, others = OPTIMIZERS["Adam"](model, 0.05), OPTIMIZERS["Adam"](other, 1.0)
    train(model, optimizers, range(2))
    wanted = contents(model, optimizers)
    model.head = torch.compile(model.head, backend="eager")
    rkt.Checkpoints(tmp_path, torch.compile(model, backend="eager"), optimizers).save()
    rkt.Checkpoints(tmp_path, other, others).restore()
    assert_equal(contents(other, others), wanted)


@pytest.mark.parametrize("wrap", [checkpoint_wrapper, nn.DataParallel])
def test_a_wrapped_part_has_the_names_of_a_plain_one(tmp_path, wrap):
    model, other = Model(), Model(1)
    optimizers, others = OPTIMIZERS["Adam"](model, 0.05), OPTIMIZERS["Adam"](other, 1.0)
    train(model, optimizers, range(2))
    wanted, head = copy.deepcopy(contents(model, optimizers)), model.head
    model.head = wrap(head)
    with rkt.Checkpoints(tmp_path, model, optimizers) as checkpoints:
        checkpoints.save()
        rkt.Checkpoints(tmp_path, other, others).restore()
        assert_equal(contents(other, others), wanted)
        nn.init.zeros_(head[2].weight)
        checkpoints.restore()
    model.head = head
    assert_equal(contents(model, optimizers), wanted)


def test_names_that_were_saved_with_a_parts_wrapper_still_load(tmp_path):
    model, other = (nn.Sequential(nn.DataParallel(nn.Linear(2, 2))) for _ in range(2))
    optimizer, other_optimizer = (rkt.optim.Adagrad(each.parameters()) for each in (model, other))
    with mock.patch("rowkit.torch._checkpoints._model.without_wrappers", lambda key, module: key):
        rkt.save_sharded(tmp_path, model, optimizer)
    rkt.load_sharded(tmp_path, other, other_optimizer)
    assert_equal(other.state_dict(), model.state_dict())


def test_weights_that_were_saved_apart_do_not_load_into_tied_ones(tmp_path):
    apart, tied = Model(), Model(1)
    apart.again = nn.Embedding(4000, 16)
    rkt.Checkpoints(tmp_path, apart).save()
    before = copy.deepcopy(contents(tied))
    with raises(ValueError, "ties items.weight and again.weight"):
        rkt.Checkpoints(tmp_path, tied).restore()
    assert_equal(contents(tied), before)


def test_a_keyed_layers_state_does_not_load_into_pytorchs_optimizer_of_the_same_name(tmp_path):
    model = Model()
    rkt.Checkpoints(tmp_path, model, rkt.optim.Adagrad(model.parameters())).save()
    with raises(ValueError, "users.weight is keyed, so its optimizer must be rowkit's"):
        rkt.Checkpoints(tmp_path, model, torch.optim.Adagrad(model.parameters())).restore()


def test_numpy_scalars_among_an_optimizers_options_keep_their_types(tmp_path):
    layer, options = nn.Linear(1, 1), {"lr": np.float32(0.1), "momentum": np.float64(0.9), "epoch": np.int64(3)}
    rkt.Checkpoints(tmp_path, layer, rkt.optim.SGD([{"params": layer.parameters(), **options}])).save()
    rkt.Checkpoints(tmp_path, layer, optimizer := rkt.optim.SGD(layer.parameters())).restore()
    for name, value in options.items():
        assert (restored := optimizer.param_groups[0][name], type(restored)) == (value, type(value))


def test_buffers_of_every_kind_are_saved(tmp_path):
    def make(seed):
        torch.manual_seed(seed)
        module = nn.ParameterDict({"complex": torch.randn(40, 2, dtype=torch.complex64), "scalar": torch.randn(())})
        module.register_buffer("small", torch.randn(40, 3).to(torch.float8_e4m3fn))
        module.register_buffer("mask", torch.rand(5, 90).T > 0.5)
        module.register_buffer("sparse", torch.randn(6, 6).relu().to_sparse())
        return module, torch.optim.Adam(module.parameters(), lr=torch.tensor(0.1 + seed))

    (module, optimizer), (other, others) = make(0), make(1)
    checkpoints = rkt.Checkpoints(tmp_path, module, optimizer)
    checkpoints.save()
    (module["complex"][3].abs().sum() * module["scalar"]).backward()
    optimizer.step()
    checkpoints.save()
    rkt.Checkpoints(tmp_path, other, others).restore()
    assert_equal(other.state_dict(), module.state_dict())
    assert_equal(others.state_dict()["state"], optimizer.state_dict()["state"])
    assert_equal(others.param_groups[0]["lr"], torch.tensor(0.1))


def test_a_sparse_momentum_and_what_a_subclass_adds_are_saved(tmp_path):
    class Counting(torch.optim.SGD):
        def state_dict(self):
            return super().state_dict() | {"count": self.count}

        def load_state_dict(self, state):
            super().load_state_dict(state)
            self.count = state["count"]

    layers = [nn.Embedding(50, 2, sparse=True) for _ in range(2)]
    optimizer, other = (Counting(layer.parameters(), lr=0.5, momentum=0.5) for layer in layers)
    layers[0](torch.tensor([3, 3, 7])).sum().backward()
    optimizer.step()
    optimizer.count = 9
    rkt.Checkpoints(tmp_path, layers[0], optimizer).save()
    rkt.Checkpoints(tmp_path, layers[1], other).restore()
    assert other.count == 9
    assert other.state[layers[1].weight]["momentum_buffer"][[3, 7, 8], 0].tolist() == [2, 1, 0]


def test_a_module_of_another_dtype_gets_converted_rows_and_saves_them_whole(tmp_path):
    model, half = Model(), Model(1, dtype=torch.bfloat16)
    optimizers = OPTIMIZERS["Adam"](model, 0.05)
    with rkt.Checkpoints(tmp_path, model) as checkpoints:
        for step in range(3):
            train(model, optimizers, [step])
            checkpoints.save()
    for name in ("items", "users"):
        getattr(model, name).bfloat16()
    with rkt.Checkpoints(tmp_path, half) as checkpoints:
        checkpoints.restore()
        assert_equal(contents(half), contents(model))
        checkpoints.save()
    rkt.Checkpoints(tmp_path, other := Model(2, dtype=torch.bfloat16)).restore()
    assert_equal(contents(other), contents(model))


@pytest.mark.parametrize(
    ("change", "name", "phrase"),
    [
        (lambda model: setattr(model, "users", nn.Embedding(3, 16)), "Adam", "keyed in only one"),
        (lambda model: setattr(model, "users", rkt.KeyedEmbedding(16, seed=4)), "Adam", "seed=0"),
        (lambda model: model.head.append(nn.Linear(1, 1)), "Adam", "head.3.bias, head.3.weight, which the checkpoint"),
        (lambda model: model.head.__setitem__(2, nn.Linear(16, 2)), "Adam", "head.2.weight has shape (1, 16)"),
        (lambda model: None, "SGD", "is Adam, not SGD"),
    ],
)
def test_what_does_not_fit_is_refused_and_loads_nothing(tmp_path, change, name, phrase):
    model, other = Model(), Model(1)
    train(model, optimizers := OPTIMIZERS["Adam"](model, 0.05), range(2))
    rkt.Checkpoints(tmp_path, model, optimizers).save()
    change(other)
    others = OPTIMIZERS[name](other, 1.0)
    before = copy.deepcopy(contents(other, others))
    with raises(ValueError, phrase):
        rkt.Checkpoints(tmp_path, other, others).restore()
    assert_equal(contents(other, others), before)


def test_another_kind_of_state_or_of_folder_is_refused(tmp_path):
    layer = nn.Embedding(5, 2)
    rkt.Checkpoints(tmp_path / "module", layer, rkt.optim.Adagrad(layer.parameters(), rowwise=True)).save()
    layer.weight.data.zero_()
    with raises(ValueError, "rowwise=True"):
        rkt.Checkpoints(tmp_path / "module", layer, rkt.optim.Adagrad(layer.parameters())).restore()
    assert not layer.weight.any()
    with raises(ValueError, "holds a module"):
        rk.Checkpoints(tmp_path / "module", {}).restore()
    rk.Checkpoints(tmp_path / "tensors", {}).save()
    with raises(ValueError, "holds no module"):
        rkt.Checkpoints(tmp_path / "tensors", layer).restore()
    with raises(FileExistsError, "has not restored"):
        rkt.Checkpoints(tmp_path / "module", layer).save()
    with raises(TypeError, "torch.nn.Module, not dict"):
        rkt.Checkpoints(tmp_path, {})
    with raises(TypeError, "torch.optim.Optimizer, not SGD"):
        rkt.Checkpoints(tmp_path, layer, rk.optim.SGD(rk.zeros(1), 0.1))
    with raises(ValueError, "weight is on the meta device"):
        rkt.Checkpoints(tmp_path, layer.to("meta")).save()


def test_a_served_copy_can_be_quantized_but_then_follows_no_more(tmp_path):
    model = Model()
    rkt.Checkpoints(tmp_path / "job", model).save()
    (reader := rkt.Checkpoints(tmp_path / "job", served := Model(1))).refresh()
    rkt.quantize(served, bits=4)
    with raises(ValueError, "items.weight is torch.float32"):
        reader.restore()
    with raises(ValueError, "users.weight", "read-only"):
        rkt.Checkpoints(tmp_path / "small", served).save()
    rkt.Checkpoints(tmp_path / "small", served.items).save()
    rkt.Checkpoints(tmp_path / "small", other := rkt.quantize(Model(2).items, bits=4)).restore()
    assert_equal(other(torch.arange(9)), served.items(torch.arange(9)))


def test_a_folder_of_version_1_is_restored_and_then_replaced(tmp_path):
    def make():
        model = nn.ModuleDict({"table": nn.Embedding(4, 2), "head": nn.Linear(2, 1, bias=False)})
        return model, rkt.optim.Adagrad(model.parameters())

    shutil.copytree(Path(__file__).parent / "sharded" / "version_1", tmp_path, dirs_exist_ok=True)
    for _ in range(2):
        model, optimizer = make()
        with rkt.Checkpoints(tmp_path, model, optimizer) as checkpoints:
            checkpoints.compact()
            assert checkpoints.restore() == {}
            assert model.table.weight.tolist() == [[0, 1], [1.5, 3.5], [4, 5], [5.5, 7.5]]
            assert optimizer.state[model.table.weight]["sum"].tolist() == [[0, 0], [4, 9]] * 2
            checkpoints.save()
        assert len(sizes(tmp_path)) == 2


def sample_job():
    model = nn.ModuleDict(
        {"goods": rkt.ShardedEmbedding(1024, 2), "users": rkt.KeyedEmbedding(2, std=0.0, sharded=True)}
    )
    model.goods.load_full_weight(torch.zeros(1024, 2))
    return model, rkt.optim.Adagrad(model.parameters(), lr=0.5, eps=0.0)


def write_sample(folder):
    """The committed sample is from two ranks."""
    model, optimizer = sample_job()
    checkpoints = rkt.Checkpoints(folder, model, optimizer)
    for step, ids in enumerate(torch.tensor([[1, 2], [3, 500]])):
        optimizer.zero_grad()
        (2 * model.goods(ids) - model.users(ids)).sum().backward()
        optimizer.step()
        checkpoints.save({"step": str(step)})


def test_the_committed_sample_loads():
    model, optimizer = sample_job()
    assert (len(sizes(SAMPLE)), rkt.Checkpoints(SAMPLE, model, optimizer).restore()) == (5, {"step": "1"})
    ids, state = torch.tensor([1, 2, 3, 500, 4]), optimizer.state_dict()["state"]
    assert model.goods(ids)[:, 0].tolist() == (-model.users(ids))[:, 0].tolist() == [-0.5] * 4 + [0]
    assert (state[0]["sum"][ids, 0].tolist(), state[1]["sum"][:, 0].tolist()) == ([4] * 4 + [0], [1] * 4)
    assert model.users.state_dict()["ages"].tolist() == [1, 1, 0, 0]
