"""State dicts serve torch.distributed.checkpoint on any number of ranks, and no tool saves one rank's rows as all."""

import copy
import io
import pickle
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from safetensors.torch import save_file
from torch.distributed.checkpoint.state_dict import (
    StateDictOptions,
    get_state_dict,
    set_model_state_dict,
    set_optimizer_state_dict,
    set_state_dict,
)
from torch.distributed.tensor import DTensor, Replicate
from torch_front.sharded.cluster import on_ranks, run
from torch_front.sharded.models import Model, assert_equal, parallel, train, unsharded, weights

import rowkit as rk
import rowkit.torch as rkt

pytestmark = pytest.mark.filterwarnings("ignore:torch.distributed is disabled", "ignore:Sparse invariant checks")

# What each of two ranks wrote with torch.save, before state dicts held DTensors. `layer` has arange(6) in three rows,
# and `optimizer` is an Adagrad whose sums are ten times that.
PER_RANK = Path(__file__).parent / "per_rank"

OPTIMIZERS = {
    "Adam": lambda model, lr: rkt.optim.Adam(model.parameters(), lr=lr),
    "FTRL": lambda model, lr: rkt.optim.FTRL(model.parameters(), lr=lr),
    "torch Adagrad": lambda model, lr: torch.optim.Adagrad(model.parameters(), lr=lr),
    "torch SGD": lambda model, lr: torch.optim.SGD(model.parameters(), lr=lr, momentum=0.9),
}


def trained(name, seed=1, lr=0.05, steps=range(3), plain=False):
    # torch.distributed.checkpoint cannot write the sparse momentum that SGD keeps for an unsharded sparse gradient.
    model = unsharded(Model(seed), sparse=name != "torch SGD") if plain else Model(seed)
    optimizer = OPTIMIZERS[name](model, lr)
    train(model, [optimizer], steps)
    return model, optimizer


def finish(model, optimizer):
    train(model, [optimizer], range(3, 6))
    return [weight.tolist() for weight in weights(model)]


def save_midway(folder, plain):
    results = []
    for name in OPTIMIZERS:
        model, optimizer = trained(name, plain=plain)
        model_state, optimizer_state = get_state_dict(parallel(model), optimizer)
        dcp.save({"model": model_state, "optimizer": optimizer_state}, checkpoint_id=folder / name)
        results.append(finish(model, optimizer))
    return results


def resume(folder, plain):
    results = []
    for name in OPTIMIZERS:
        model, optimizer = trained(name, seed=9, lr=123.0, steps=(), plain=plain)
        state = dict(zip(("model", "optimizer"), get_state_dict(model, optimizer), strict=True))
        dcp.load(state, checkpoint_id=folder / name)
        set_state_dict(model, optimizer, model_state_dict=state["model"], optim_state_dict=state["optimizer"])
        results.append(finish(model, optimizer))
    return results


def on(ranks, body, folder):
    """`ranks` is their number, "alone" for a process without a group, or "plain" for that with PyTorch's layers."""
    if isinstance(ranks, int):
        return run(ranks, body, folder=folder, plain=False)
    return [body(folder, plain=ranks == "plain")]


@pytest.mark.parametrize(("before", "afters"), [(4, (3, "alone", "plain")), ("plain", (4,))])
def test_training_resumes_on_other_ranks_and_in_an_unsharded_model(tmp_path, before, afters):
    want = on(before, save_midway, tmp_path)[0]
    for after in afters:
        for got in on(after, resume, tmp_path):
            torch.testing.assert_close(got, want, rtol=1e-5, atol=1e-5)


@on_ranks(2)
@pytest.mark.parametrize("name", ["Adam", "torch SGD"])
def test_an_asynchronous_save_of_the_objects_themselves_holds_the_moment_of_its_call(tmp_path, name):
    model, optimizer = trained(name)
    saving = dcp.async_save(
        {"model": model, "optimizer": optimizer}, checkpoint_id=tmp_path, process_group=dist.new_group()
    )
    want = finish(model, optimizer)
    saving.result()
    model, optimizer = trained(name, seed=9, lr=0.001, steps=[7])
    dcp.load({"model": model, "optimizer": optimizer}, checkpoint_id=tmp_path)
    torch.testing.assert_close(finish(model, optimizer), want)


@on_ranks(4)
@pytest.mark.parametrize("broadcast", [False, True])
def test_full_state_dicts_hold_whole_tables_and_load_again(broadcast):
    model, optimizer = trained("Adam")
    options = StateDictOptions(full_state_dict=True, cpu_offload=broadcast, broadcast_from_rank0=broadcast)
    file, table = io.BytesIO(), model.tags.full_weight()
    torch.save(get_state_dict(model, optimizer, options=options), file)
    model_state, optimizer_state = torch.load(io.BytesIO(file.getvalue()))
    if dist.get_rank() == 0:
        assert_equal(model_state["tags.weight"], table)
        assert optimizer_state["state"]["tags.weight"]["exp_avg"].shape == table.shape
    want = finish(model, optimizer)
    model, optimizer = trained("Adam", seed=9, steps=())
    set_model_state_dict(model, model_state, options=options)
    set_optimizer_state_dict(model, optimizer, optimizer_state, options=options)
    assert finish(model, optimizer) == want


@on_ranks(4)
def test_an_optimizer_takes_its_rows_of_an_unsharded_ones_state_and_refuses_other_rows():
    for kind in (rkt.optim.Adagrad, torch.optim.Adagrad):
        layer, whole = rkt.ShardedEmbedding(5, 2), torch.arange(10.0).reshape(5, 2)
        optimizer, saved = kind(layer.parameters()), kind([torch.nn.Parameter(whole)]).state_dict()
        saved["state"][0]["sum"] = whole
        optimizer.load_state_dict(saved)
        assert_equal(optimizer.state[layer.weight]["sum"], whole[layer.rows.start : layer.rows.stop])
        assert_equal(optimizer.state_dict()["state"][0]["sum"].full_tensor(), whole)
        saved["state"][0]["sum"] = whole[:3]
        with pytest.raises(ValueError, match="neither all 5 rows"):
            optimizer.load_state_dict(saved)


@on_ranks(2)
def test_a_state_dict_shares_the_rows_and_a_copy_of_it_restores_them():
    layer = rkt.ShardedEmbedding(5, 2)
    table, state = layer.full_weight(), layer.state_dict()
    assert list(state) == ["weight"] and isinstance(state["weight"], DTensor)
    best = copy.deepcopy(state)
    state["weight"].mul_(2)
    assert_equal(layer.full_weight(), table * 2)
    layer.load_state_dict(best)
    assert_equal(layer.full_weight(), table)
    for other in (
        best["weight"].redistribute(placements=[Replicate()]),
        rkt.ShardedEmbedding(6, 2).state_dict()["weight"],
    ):
        with pytest.raises(RuntimeError, match="does not hold the rows of rank"):
            layer.load_state_dict({"weight": other})


@on_ranks(2)
def test_saving_one_ranks_rows_as_the_table_is_refused(tmp_path):
    model, optimizer = trained("Adam")
    _, torchs = trained("torch Adagrad", steps=())
    state, path = model.state_dict(), tmp_path / str(dist.get_rank())
    table = state["users.weight"]
    copies = [
        copy.deepcopy(table),
        table.cpu(),
        table.detach().clone(),
        table.half().contiguous(),
        table.data,
        table * 2,
    ]
    objects = [
        model,
        model.users.weight,
        copy.deepcopy(model.users.weight),
        model.state_dict(keep_vars=True),
        optimizer,
    ]
    for each in (state, optimizer.state_dict(), torchs.state_dict(), *copies, *objects):
        with pytest.raises(RuntimeError, match="save_sharded"):
            torch.save(each, path)
    for save in (
        lambda: save_file(state, path),
        lambda: rk.save(path, state),
        lambda: rk.save(path, dict(model.named_parameters())),
        lambda: pickle.dumps(state),
        table.numpy,
    ):
        with pytest.raises((RuntimeError, TypeError), match="save_sharded"):
            save()
    with pytest.raises(dcp.CheckpointException, match="save_sharded"):
        dcp.save(dict(model.named_parameters()), checkpoint_id=tmp_path / "parameters")
    torch.nn.utils.parametrize.register_parametrization(model.users, "weight", torch.nn.Tanh())
    with pytest.raises(RuntimeError, match="save_sharded"):
        model.state_dict()


@on_ranks(1)
def test_a_group_of_one_rank_saves_the_whole_table(tmp_path):
    layer = rkt.ShardedEmbedding(5, 2)
    torch.save([layer.state_dict(), layer], tmp_path / "file")
    state, loaded = torch.load(tmp_path / "file", weights_only=False)
    assert_equal([state["weight"], loaded(torch.arange(5)).detach()], [layer.full_weight()] * 2)


@on_ranks(2)
def test_files_of_one_ranks_rows_load_on_that_rank_alone():
    layer, table = rkt.ShardedEmbedding(3, 2), torch.arange(6.0).reshape(3, 2)
    optimizer, before = rkt.optim.Adagrad(layer.parameters()), layer.full_weight()
    mine, theirs = (torch.load(PER_RANK / f"{rank}.pt") for rank in (dist.get_rank(), 1 - dist.get_rank()))
    with pytest.raises(RuntimeError, match=r"weight holds rows \[., .\) of 3, but rank . owns rows"):
        layer.load_state_dict(theirs["layer"], strict=False)
    with pytest.raises(RuntimeError, match="not the whole table"):
        layer.load_state_dict({"weight": mine["layer"]["weight"]}, strict=False)
    assert_equal(layer.full_weight(), before)

    layer.load_state_dict(mine["layer"])
    optimizer.load_state_dict(mine["optimizer"])
    assert_equal([layer.full_weight(), optimizer.state_dict()["state"][0]["sum"].full_tensor()], [table, table * 10])
