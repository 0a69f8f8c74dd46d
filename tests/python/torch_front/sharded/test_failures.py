"""What goes wrong on one rank is an error on the others, and never a hang."""

import copy
import itertools
import os
import signal
import threading
import time
import weakref
from datetime import timedelta
from unittest import mock

import pytest
import torch
import torch.distributed as dist
from torch_front.sharded.cluster import DIED, on_ranks, run
from torch_front.sharded.models import assert_equal, place

import rowkit.torch as rkt
from rowkit.torch._sharded._ranks import wait_for_backend

TIMEOUT = 3


@on_ranks(1, 2, 3, 4)
def test_a_bad_id_on_one_rank_raises_on_all_and_the_next_call_works():
    rank, size = place()
    good = torch.tensor([[0, 4], [2, 3]])
    for layer in (rkt.ShardedEmbedding(5, 2), rkt.ShardedEmbeddingBag(5, 2)):
        want = layer(good).detach()
        # 5 would be in the last rank's block, if that were as long as the others.
        for culprit, bad in enumerate([5, -1, 2**63 - 1, -(2**63)]):
            ids, guilty = good.clone(), rank == culprit % size
            ids[1, 0] = bad if guilty else 1
            where = "" if guilty else rf" \(on rank {culprit % size}\)"
            with pytest.raises(IndexError, match=rf"ids\[1, 0\] is {bad}, outside \[0, 5\) for axis 0{where}$"):
                layer(ids)
            assert_equal(layer(good).detach(), want)


@on_ranks(3)
def test_other_bad_input_on_one_rank_raises_on_all():
    ids, offsets = torch.tensor([0, 1, 2]), torch.tensor([0, 2])
    for mode, arguments, error, message in [
        ("sum", (ids, torch.tensor([0, 3, 2])), ValueError, r"offsets\[2\] is 2"),
        ("sum", (ids, torch.tensor([0, 4])), ValueError, r"offsets\[1\] is 4"),
        ("sum", (ids, offsets[None]), ValueError, "one axis"),
        ("sum", (ids,), ValueError, "without offsets"),
        ("sum", (ids.float(), offsets), TypeError, "integers"),
        ("sum", ([0, 1], offsets), TypeError, "not list"),
        ("sum", (ids, offsets, torch.ones(2)), ValueError, "weights have shape"),
        ("mean", (ids, offsets, torch.ones(3)), NotImplementedError, "mode='sum'"),
    ]:
        layer = rkt.ShardedEmbeddingBag(5, 2, mode=mode)
        with pytest.raises(error, match=message):
            layer(*(arguments if dist.get_rank() == 1 else (ids, offsets)))


@on_ranks(3)
def test_ranks_that_call_different_tables_get_an_error():
    odd_one_out = dist.get_rank() == 2
    first, second = rkt.ShardedEmbedding(6, 2), rkt.ShardedEmbedding(6, 2)
    for layer in (second if odd_one_out else first, rkt.ShardedEmbedding(6 + odd_one_out, 2)):
        with pytest.raises(RuntimeError, match="different sharded tables"):
            layer(torch.tensor([0, 5]))


@on_ranks(2)
def test_tables_of_one_shape_and_seed_are_told_apart():
    rank, ids = dist.get_rank(), torch.tensor([0, 5])
    first, second = (rkt.ShardedEmbedding(6, 2, seed=0) for _ in range(2))
    tables = [first, second, copy.deepcopy(first), copy.deepcopy(first), copy.deepcopy(second)]
    for pair in itertools.combinations(tables, 2):
        with pytest.raises(RuntimeError, match="different sharded tables"):
            pair[rank](ids)
    for table in tables:
        assert_equal(table(ids).detach(), first.full_weight()[ids])
    with pytest.raises(RuntimeError, match="different sharded tables"):
        first.to([torch.float16, torch.bfloat16][rank])(ids)


@on_ranks(2)
def test_a_copy_on_one_rank_does_not_upset_the_other_tables():
    layer = rkt.ShardedEmbedding(6, 2, seed=0)
    if dist.get_rank() == 0:
        copy.deepcopy(layer)
    for each in (layer, rkt.ShardedEmbedding(6, 2, seed=0)):
        assert_equal(each(torch.arange(6)).detach(), layer.full_weight())


@on_ranks(2)
def test_a_snapshot_on_one_rank_does_not_upset_the_copies_of_later_steps():
    layer = rkt.ShardedEmbedding(6, 2)
    if dist.get_rank() == 0:
        copy.deepcopy(layer)
    want = layer(torch.arange(6)).detach()
    assert_equal(copy.deepcopy(layer)(torch.arange(6)).detach(), want)


@on_ranks(2)
def test_tables_that_the_ranks_make_in_different_orders_are_told_apart_by_name():
    names, ids = [["users", "tags"], ["tags", "users"]][dist.get_rank()], torch.tensor([0, 5])
    for seed in (0, None):
        towers = torch.nn.ModuleDict(
            {name: torch.nn.Sequential(rkt.ShardedEmbedding(6, 2, seed=seed)) for name in names}
        )
        for tower in (*towers.values(), *copy.deepcopy(towers).values()):
            with pytest.raises(RuntimeError, match="different sharded tables"):
                tower(ids)


@on_ranks(2)
def test_one_rank_may_wrap_a_table_that_is_in_use():
    layer, ids = rkt.ShardedEmbedding(6, 2), torch.tensor([0, 5])
    want = layer(ids).detach()
    assert_equal((torch.nn.Sequential(layer) if dist.get_rank() else layer)(ids).detach(), want)


@on_ranks(2)
def test_backward_passes_in_another_order_raise_on_every_rank_and_the_next_step_works():
    rank, ids = dist.get_rank(), torch.tensor([0, 5])
    first, second = (rkt.ShardedEmbedding(6, 1, seed=0) for _ in range(2))
    for steps in (
        [first(ids).sum().backward, second(ids).sum().backward],
        [first(ids).sum().backward, first(ids.flip(0)).sum().backward],
        [first(ids).sum().backward, lambda: first(ids)],
    ):
        with pytest.raises(RuntimeError, match="backward passes of the same calls"):
            steps[rank]()
    assert first.weight.grad is None and second.weight.grad is None
    first(ids).sum().backward()
    assert first.weight.grad.to_dense().flatten().tolist() == [[1, 0, 0], [0, 0, 1]][rank]


@on_ranks(2)
def test_a_whole_table_in_the_place_of_a_ranks_rows_is_refused():
    layer = rkt.ShardedEmbedding(6, 2)
    layer.weight = torch.nn.Parameter(layer.full_weight())
    for use in (lambda: layer(torch.tensor([5])), layer.state_dict, layer.full_weight):
        with pytest.raises(ValueError, match="load_full_weight takes a whole table"):
            use()


@on_ranks(2)
def test_the_backend_is_lent_no_tensor_that_keeps_the_group_alive():
    layer = rkt.ShardedEmbedding(6, 2)
    with mock.patch.object(dist, "all_to_all_single", wraps=dist.all_to_all_single) as exchange:
        torch.autograd.grad(layer(torch.tensor([0, 5])).square().sum(), layer.weight, create_graph=True)
    assert [tensor.grad_fn for call in exchange.call_args_list for tensor in call.args[:2]] == [None] * 8


@on_ranks(2)
def test_the_exit_waits_for_a_backend_that_still_holds_its_tensors():
    layer = rkt.ShardedEmbedding(6, 2)
    with mock.patch.object(dist, "all_to_all_single", wraps=dist.all_to_all_single) as exchange:
        layer(torch.tensor([0, 5]))
    threading.Timer(0.2, exchange.reset_mock).start()
    wait_for_backend()
    assert not exchange.called


@on_ranks(2)
def test_a_layer_does_not_keep_a_destroyed_group_and_its_threads_alive():
    layer = rkt.ShardedEmbedding(6, 2, group=(group := dist.new_group()))
    result = layer(torch.tensor([0, 5]))
    dist.barrier()
    dist.destroy_process_group(group)
    group = weakref.ref(group)
    assert group() is None
    for use in (result.sum().backward, layer.full_weight):
        with pytest.raises(RuntimeError, match="process group of this sharded rowkit table has been destroyed"):
            use()


def lose_rank_1(moment):
    """The seconds until this rank's error."""
    layer = rkt.ShardedEmbedding(8, 2, group=(group := dist.new_group()))
    ids = torch.arange(8)
    result = layer(ids)
    dist.barrier(group)
    dist.distributed_c10d._set_pg_timeout(timedelta(seconds=TIMEOUT), group)
    if dist.get_rank() == 1:
        if moment == "stall":
            return None
        os.kill(os.getpid(), signal.SIGKILL)
    start = time.monotonic()
    with pytest.raises(RuntimeError, match=r"Timed out|onnection|Read error"):
        result.sum().backward() if moment == "backward" else layer(ids)
    return time.monotonic() - start


@pytest.mark.parametrize(("size", "moment"), [(2, "forward"), (4, "backward"), (3, "stall")])
def test_a_lost_rank_gives_the_others_an_error_within_the_timeout(size, moment):
    waits = run(size, lose_rank_1, moment=moment)
    assert waits.pop(1) == (None if moment == "stall" else DIED)
    assert max(waits) < 2 * TIMEOUT
