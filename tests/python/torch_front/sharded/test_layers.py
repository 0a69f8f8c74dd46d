"""What a sharded layer holds and gives, and how it survives being copied, converted and loaded."""

import copy
import doctest
import pickle
from unittest import mock

import ml_dtypes
import pytest
import torch
import torch.distributed as dist
from support import growth_of, needs_peak_memory
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.fsdp import FullyShardedDataParallel, fully_shard
from torch.nn import functional
from torch.nn.parallel import DistributedDataParallel
from torch.utils.checkpoint import checkpoint
from torch_front.sharded.cluster import on_ranks, run
from torch_front.sharded.models import Model, assert_equal, batch, place, unsharded

import rowkit as rk
import rowkit.torch as rkt
from rowkit.torch._sharded import _layers

# Long enough to be drawn in three pieces, whose ends are not those of any rank's rows.
LONG = (10_001, 64)


def own_ids(*shape, high=11):
    return torch.randint(high, shape, generator=torch.Generator().manual_seed(place()[0]))


def test_docstring_examples():
    failed, attempted = doctest.testmod(_layers)
    assert (failed, attempted) == (0, 4)


@on_ranks(4)
def test_ranks_own_blocks_of_the_rounded_up_length():
    expected = {8: [0, 2, 4, 6, 8], 10: [0, 3, 6, 9, 10], 5: [0, 2, 4, 5, 5], 1: [0, 1, 1, 1, 1], 0: [0] * 5}
    for num_rows, edges in expected.items():
        layer, (start, stop) = rkt.ShardedEmbedding(num_rows, 3), edges[dist.get_rank() :][:2]
        assert (layer.rows.start, layer.rows.stop, layer.weight.shape) == (start, stop, (stop - start, 3))
        assert_equal(layer.full_weight()[start:stop], layer.weight.detach())


def long_table():
    return rkt.ShardedEmbedding(*LONG, seed=7).full_weight().numpy()


def test_a_table_starts_as_a_standard_normal_whatever_the_number_of_ranks():
    table = torch.from_numpy(long_table())
    assert abs(table.mean()) < 0.01 and abs(table.std() - 1) < 0.01 and abs((table**4).mean() - 3) < 0.1
    assert len(table.unique(dim=0)) == len(table)
    assert not (rkt.ShardedEmbedding(*LONG, seed=8).weight == table).all(1).any()
    assert_equal(rkt.ShardedEmbeddingBag(*LONG, seed=7, dtype=torch.bfloat16).weight.detach(), table.bfloat16())
    for size in (2, 3, 4):
        for result in run(size, long_table):
            assert_equal(torch.from_numpy(result), table)


def table_without_a_seed(first_seed):
    torch.manual_seed(first_seed + place()[0])
    return [rkt.ShardedEmbedding(6, 2).full_weight().tolist() for _ in range(2)]


def test_the_default_seed_comes_from_the_generator_of_rank_0():
    first, second = table_without_a_seed(5)
    assert first != second and first != table_without_a_seed(6)[0]
    assert run(3, table_without_a_seed, first_seed=5) == [[first, second]] * 3


@needs_peak_memory
@on_ranks(4)
def test_no_rank_builds_the_whole_table(tmp_path):
    def work(num_rows):
        layer = rkt.ShardedEmbeddingBag(num_rows, 64)
        layer(own_ids(8, 4, high=num_rows)).sum().backward()
        rkt.optim.SGD(layer.parameters(), lr=1.0).step()
        rkt.save_sharded(tmp_path, layer)

    work(4)
    assert growth_of(lambda: work(2**19)) < 0.5 * 2**19 * 64 * 4


@on_ranks(1, 2, 3, 4)
def test_lookups_equal_pytorchs():
    for dtype in (torch.float32, torch.float64, torch.float16, torch.bfloat16):
        layer = rkt.ShardedEmbedding(11, 3, dtype=dtype)
        table = layer.full_weight()
        for ids in (own_ids(), own_ids(0), own_ids(place()[0], 2), own_ids(2, 3, 4).int(), own_ids(5, 6).T[::2]):
            assert_equal(layer(ids).detach(), functional.embedding(ids, table))


@on_ranks(1, 4)
def test_bags_and_their_gradients_equal_pytorchs():
    offsets, weights = torch.tensor([0, 0, 3, 7]), torch.linspace(-1, 2, 7)
    cases = [(mode, offsets, None) for mode in ("sum", "mean", "max")]
    cases += [("mean", None, None), ("max", None, None), ("sum", offsets.int(), weights.requires_grad_())]
    for mode, offsets, weights in cases:
        layer = rkt.ShardedEmbeddingBag(5, 3, mode=mode)
        table = layer.full_weight().requires_grad_()
        ids = own_ids(2, 4, high=5) if offsets is None else own_ids(7, high=5).to(offsets.dtype)
        got = layer(ids, offsets, per_sample_weights=weights)
        want = functional.embedding_bag(ids, table, offsets, mode=mode, per_sample_weights=weights)
        torch.testing.assert_close(got, want)

        others = [] if weights is None else [weights]
        got_rows, *got_others = torch.autograd.grad(got.square().sum(), [layer.weight, *others])
        want_rows, *want_others = torch.autograd.grad(want.square().sum(), [table, *others])
        dist.all_reduce(want_rows)
        torch.testing.assert_close(got_rows.to_dense(), want_rows[layer.rows.start : layer.rows.stop] / place()[1])
        torch.testing.assert_close(got_others, want_others)


@on_ranks(1, 2)
def test_the_gradient_is_sparse_and_does_not_alias_the_ids():
    layer, ids = rkt.ShardedEmbedding(4, 1), torch.tensor([0, 0, 2])
    result = layer(ids)
    ids.fill_(1)
    result.sum().backward()
    ids.fill_(3)
    assert layer.weight.grad.layout == torch.sparse_coo
    assert layer.weight.grad.to_dense().flatten().tolist() == [[2, 0, 1, 0][row] for row in layer.rows]


@on_ranks(2)
def test_a_float16_gradient_is_averaged_without_overflow():
    layer = rkt.ShardedEmbedding(2, 1, dtype=torch.float16)
    layer(torch.tensor([0, 1])).backward(torch.full((2, 1), 60000.0, dtype=torch.float16))
    assert layer.weight.grad.to_dense().tolist() == [[60000.0]]


@on_ranks(2)
def test_a_16_bit_gradient_is_rounded_once_after_the_mean_over_ranks():
    # Rank 0's sum is 120,000 in float16, which overflows, and 257 in bfloat16, which rounds to 256.
    for dtype, terms, want in [
        (torch.float16, [[60000, 60000], [0, 0]], 60000),
        (torch.bfloat16, [[256, 1], [-256, 0]], 0.5),
    ]:
        ids, dout = torch.tensor([[0], [0]]), torch.tensor(terms[dist.get_rank()], dtype=dtype)
        bags = [rkt.ShardedEmbeddingBag(2, 1, mode=mode, dtype=dtype) for mode in ("sum", "mean", "max")]
        calls = [(layer, ()) for layer in (rkt.ShardedEmbedding(2, 1, dtype=dtype), *bags)]
        for layer, more in [*calls, (bags[0], (None, torch.ones(2, 1, dtype=dtype)))]:
            result = layer(ids, *more)
            (gradient,) = torch.autograd.grad(result, layer.weight, dout.view(result.shape))
            assert (result.dtype, gradient.dtype) == (dtype, dtype)
            assert gradient.to_dense().item() == [want, 0][dist.get_rank()]


@on_ranks(2)
def test_a_16_bit_bag_has_the_same_bits_with_and_without_a_gradient():
    for dtype in (torch.float16, torch.bfloat16):
        for mode, weights in (("mean", None), ("sum", torch.rand(9, 7, dtype=dtype)), ("sum", torch.rand(9, 7))):
            layer = rkt.ShardedEmbeddingBag(11, 5, mode=mode, dtype=dtype)
            want = rkt.ops.embedding_bag(layer.full_weight(), own_ids(9, 7), mode=mode, weights=weights)
            assert_equal(layer(own_ids(9, 7), None, weights).detach(), want)


@on_ranks(2)
def test_a_backward_pass_reads_only_what_autograd_saved():
    def move_away(tensor):
        saved = tensor.clone()
        originals.append(tensor)
        return saved

    ids, originals = own_ids(4, 3), []
    for layer in (rkt.ShardedEmbedding(11, 3), *(rkt.ShardedEmbeddingBag(11, 3, mode=m) for m in ("mean", "max"))):
        layer(ids).square().sum().backward()
        want = layer.weight.grad.to_dense()
        for reentrant in (False, True):
            layer.zero_grad()
            one = torch.ones((), requires_grad=True)
            checkpoint(lambda x: layer(ids) * x, one, use_reentrant=reentrant).square().sum().backward()  # noqa: B023
            assert_equal(layer.weight.grad.to_dense(), want)

        layer.zero_grad()
        with torch.autograd.graph.saved_tensors_hooks(move_away, lambda saved: saved):
            loss = layer(ids).square().sum()
        # The places that this rank served are the only saved ids with one axis.
        assert any(each.dim() == 1 and each.dtype is torch.int64 for each in originals)
        while originals:
            originals.pop().detach().zero_()
        layer.weight.data = torch.zeros_like(layer.weight)
        loss.backward()
        assert_equal(layer.weight.grad.to_dense(), want)


@on_ranks(2)
def test_traffic_follows_the_distinct_ids_and_not_the_table():
    def bytes_sent(num_rows, repeats):
        layer = rkt.ShardedEmbeddingBag(num_rows, 8)
        ids = torch.tensor([[0, 1, 2, num_rows - 3, num_rows - 2, num_rows - 1]]).repeat(repeats, 1)
        with mock.patch.object(dist, "all_to_all_single", wraps=dist.all_to_all_single) as exchange:
            layer(ids).sum().backward()
        return sum(call.args[1].nbytes for call in exchange.call_args_list)

    headers, one_id = 2 * 2 * 24, 8 + 2 * 8 * 4
    assert bytes_sent(10, 1) == bytes_sent(100_000, 1) == bytes_sent(10, 500) == headers + 6 * one_id


@on_ranks(2)
def test_layers_run_frozen_without_gradients_under_autocast_and_compiled():
    layer, ids = rkt.ShardedEmbeddingBag(11, 3), own_ids(4, 2)
    want = layer(ids).detach()
    for mode in (torch.no_grad, torch.inference_mode):
        with mode():
            assert_equal(layer(ids), want)
    with torch.autocast("cpu"):
        assert_equal(layer(ids).detach(), want)
    doubled = torch.compile(lambda ids: layer(ids) * 2, backend="eager")(ids)
    assert_equal(doubled.detach(), want * 2)
    assert_equal(*(torch.autograd.grad(each.sum(), layer.weight)[0].to_dense() for each in (doubled, layer(ids) * 2)))
    assert not layer.requires_grad_(False)(ids).requires_grad


@on_ranks(3)
def test_a_layer_may_use_some_of_the_ranks():
    group = dist.new_group([1, 2])
    if dist.get_rank() == 0:
        with pytest.raises(ValueError, match="not a member"):
            rkt.ShardedEmbedding(11, 3, group=group)
        return
    layer = rkt.ShardedEmbedding(11, 3, group=group)
    assert layer.rows == [range(6), range(6, 11)][dist.get_rank() - 1]
    assert layer.weight._rowkit_group is group
    assert_equal(layer(own_ids(9)).detach(), layer.full_weight()[own_ids(9)])


@on_ranks(1, 4)
def test_a_whole_table_loads_from_a_tensor_an_array_or_a_plain_state_dict():
    table = torch.arange(15.0).reshape(5, 3)
    array = table.numpy()
    for source in (table, table.double(), array, array.astype(ml_dtypes.bfloat16), rk.Tensor(array)):
        layer = rkt.ShardedEmbedding(5, 3)
        layer.load_full_weight(source)
        assert_equal(layer.full_weight(), table)
    layer = rkt.ShardedEmbedding(5, 3)
    layer.load_state_dict(torch.nn.Embedding.from_pretrained(table).state_dict())
    assert_equal(layer.full_weight(), table)
    with pytest.raises(ValueError, match=r"shape \(4, 3\), not \(5, 3\)"):
        layer.load_full_weight(table[:4])


@on_ranks(1, 2)
def test_ddp_refuses_a_sharded_layer_that_is_not_excluded():
    model = Model()
    table = model.users.full_weight()
    with pytest.raises(RuntimeError, match=r"users\.weight.*exclude_sharded_from_ddp"):
        DistributedDataParallel(model)
    rkt.exclude_sharded_from_ddp(model)
    with pytest.raises(RuntimeError, match=r"0\.users\.weight.*exclude_sharded_from_ddp"):
        DistributedDataParallel(torch.nn.Sequential(model))
    DistributedDataParallel(model)
    assert_equal(model.users.full_weight(), table)


@on_ranks(2)
def test_fsdp_refuses_a_sharded_layer_that_is_not_ignored():
    model, mesh = Model(), DeviceMesh.from_group(dist.group.WORLD, "cpu")
    table = model.users.full_weight()
    with pytest.raises(RuntimeError, match="ignored_params"):
        fully_shard(model.users, mesh=mesh)
    with pytest.raises(RuntimeError, match="ignored_states"):
        FullyShardedDataParallel(model, device_id=torch.device("cpu"))
    assert_equal(model.users.full_weight(), table)

    model = Model()
    plain = unsharded(model)
    fully_shard(model, mesh=mesh, ignored_params={model.users.weight, model.tags.weight})
    inputs, _ = batch(1, *place())
    torch.testing.assert_close(model(*inputs), plain(*inputs))


def wrap(model):
    with pytest.raises(RuntimeError, match=r"users\.weight was made before the process group"):
        DistributedDataParallel(rkt.exclude_sharded_from_ddp(pickle.loads(model)))


def test_ddp_refuses_a_layer_that_was_made_before_the_group():
    assert run(2, wrap, model=pickle.dumps(Model())) == [None] * 2


@on_ranks(2)
def test_exclusion_covers_a_root_layer_and_aliases_and_keeps_earlier_names():
    root = rkt.ShardedEmbedding(7, 3)
    root.first = root.second = rkt.ShardedEmbedding(5, 3)
    root.shared, root.private = torch.nn.Linear(1, 1), torch.nn.Linear(1, 1)
    torch.nn.init.constant_(root.private.weight, dist.get_rank())
    DistributedDataParallel._set_params_and_buffers_to_ignore_for_model(root, ["private.weight"])
    tables = [root.full_weight(), root.first.full_weight()]
    DistributedDataParallel(rkt.exclude_sharded_from_ddp(root))
    assert_equal([root.full_weight(), root.first.full_weight()], tables)
    assert root.private.weight.item() == dist.get_rank()


@on_ranks(2)
def test_a_deep_copy_is_a_working_layer_with_rows_of_its_own():
    layer = rkt.ShardedEmbedding(11, 3)
    table, twin = layer.full_weight(), copy.deepcopy(layer)
    layer.load_full_weight(torch.zeros(11, 3))
    assert_equal(twin(own_ids(9)).detach(), table[own_ids(9)])
    assert twin.weight._rowkit_group is dist.group.WORLD


@on_ranks(2)
def test_the_weight_keeps_its_group_whenever_it_is_remade():
    layer = rkt.ShardedEmbedding(11, 3, seed=1, device="meta")
    want = rkt.ShardedEmbedding(11, 3, seed=1)
    layer.to_empty(device="cpu").reset_parameters()
    assert_equal(layer.full_weight(), want.full_weight())
    assert layer.weight._rowkit_group is dist.group.WORLD
    try:
        for swap in (False, True):
            torch.__future__.set_swap_module_params_on_conversion(swap)
            assert layer.double().weight._rowkit_group is dist.group.WORLD
            for assign in (False, True):
                layer.load_state_dict(want.state_dict(), assign=assign)
                assert layer.weight._rowkit_group is dist.group.WORLD
    finally:
        torch.__future__.set_swap_module_params_on_conversion(False)


def test_without_a_process_group_a_layer_has_every_row_and_can_be_pickled():
    layer = pickle.loads(pickle.dumps(rkt.ShardedEmbeddingBag(5, 2, mode="max")))
    assert repr(layer) == "ShardedEmbeddingBag(5, 2, rows=range(0, 5), mode='max')"
    assert_equal(layer(torch.tensor([[1, 4]])), layer.weight[[1, 4]].amax(0, keepdim=True))


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"num_embeddings": -1}, ValueError, "negative"),
        ({"embedding_dim": 2.5}, TypeError, "integer"),
        ({"mode": "min"}, ValueError, "mode is 'min'"),
        ({"dtype": torch.int32}, TypeError, "torch.int32"),
    ],
)
def test_bad_arguments_are_refused(arguments, error, message):
    with pytest.raises(error, match=message):
        rkt.ShardedEmbeddingBag(**{"num_embeddings": 4, "embedding_dim": 2, **arguments})
