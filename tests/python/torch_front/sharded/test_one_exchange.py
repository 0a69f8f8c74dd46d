"""A collection's sharded members share one exchange, and give the bits that they give one by one."""

import collections
import copy
import itertools
from unittest import mock

import pytest
import torch
import torch.distributed as dist
from torch.distributed.distributed_c10d import _get_default_group
from torch.utils.checkpoint import checkpoint
from torch_front.sharded.cluster import on_ranks
from torch_front.sharded.models import assert_equal, place

import rowkit.torch as rkt
from rowkit.torch._sharded import _rooms

FEATURES = {
    **{"user": "users", "title": "words", "tiny": "tiny", "friend": "users", "body": "words", "tags": "tags"},
    **{"item": "items", "frozen": "frozen", "rival": "users", "best": "best", "half": "half", "echo": "half"},
    **{"double": "double", "nothing": "nothing", "odd": "odd"},
}


def mixed():
    """Every mode and dtype, shared and frozen tables, and tables with fewer rows than ranks or with no columns."""
    tables = {
        "users": rkt.ShardedEmbedding(23, 4),
        "items": rkt.ShardedEmbedding(1000, 4),
        "tiny": rkt.ShardedEmbedding(1, 4),
        "frozen": rkt.ShardedEmbedding(9, 4).requires_grad_(False),
        "words": rkt.ShardedEmbeddingBag(17, 3, mode="sum"),
        "tags": rkt.ShardedEmbeddingBag(2, 3, mode="mean"),
        "best": rkt.ShardedEmbeddingBag(11, 3, mode="max"),
        "half": rkt.ShardedEmbeddingBag(7, 5, mode="mean", dtype=torch.bfloat16),
        "odd": rkt.ShardedEmbedding(5, 1, dtype=torch.float16),
        "double": rkt.ShardedEmbedding(6, 2, dtype=torch.float64),
        "nothing": rkt.ShardedEmbedding(3, 0),
    }
    # A ModuleDict has methods named after dtypes.
    return rkt.EmbeddingCollection(
        {f"{name}_table": layer for name, layer in tables.items()},
        {feature: f"{table}_table" for feature, table in FEATURES.items()},
    )


def layers_of(collection):
    return {feature: collection[f"{table}_table"] for feature, table in FEATURES.items()}


def is_bag(layer):
    return hasattr(layer, "mode")


def batch_for(layers, size, step=0):
    """Each feature's arguments, which differ between the ranks. Only the title has weights."""
    generator, batch = torch.Generator().manual_seed(10 * step + place()[0]), {}
    for name, layer in layers.items():
        lengths = torch.randint(4, (size,), generator=generator)
        num_ids = int(lengths.sum()) if is_bag(layer) else size
        batch[name] = (torch.randint(layer.num_embeddings, (num_ids,), generator=generator),)
        if is_bag(layer):
            batch[name] += (lengths.cumsum(0) - lengths,)
        if name == "title":
            batch[name] += (torch.randn(num_ids, generator=generator).requires_grad_(),)
    return batch


def one_by_one(layers, batch):
    return torch.cat([layer(*batch[name]) for name, layer in layers.items()], 1)


def with_gradients(result, leaves):
    dout = torch.randn(result.shape, dtype=result.dtype, generator=torch.Generator().manual_seed(place()[0]))
    return [result.detach(), *(each.to_dense() for each in torch.autograd.grad(result, leaves, dout))]


def count_collectives(work):
    """The group numbers every collective, of whatever kind."""
    before = _get_default_group()._get_sequence_number_for_group()
    work()
    return _get_default_group()._get_sequence_number_for_group() - before


@on_ranks(1, 2, 3)
def test_results_and_gradients_have_the_bits_of_the_layers_one_by_one():
    collection, rank = mixed(), place()[0]
    layers, trained = layers_of(collection), [each for each in collection.parameters() if each.requires_grad]
    for step, size in enumerate([5 + rank, 0, 4 * rank, 1, 3000]):
        batch = batch_for(layers, size, step)
        leaves = [*trained, batch["title"][2]]
        assert_equal(with_gradients(collection(batch), leaves), with_gradients(one_by_one(layers, batch), leaves))

        ids = torch.stack([torch.randint(layer.num_embeddings, (size,)) for layer in layers.values()], 1).int()
        columns = zip(layers.items(), ids.unbind(1), strict=True)
        batch = {name: (own[:, None] if is_bag(layer) else own,) for (name, layer), own in columns}
        assert_equal(with_gradients(collection(ids), trained), with_gradients(one_by_one(layers, batch), trained))


@on_ranks(3)
def test_results_and_gradients_equal_those_of_pytorchs_layers():
    collection = mixed().to(torch.float64)
    layers, plain = layers_of(collection), {}
    for layer in collection.values():
        table = layer.full_weight()
        plain[layer] = torch.nn.Embedding.from_pretrained(table, freeze=False)
        if is_bag(layer):
            plain[layer] = torch.nn.EmbeddingBag.from_pretrained(table, freeze=False, mode=layer.mode)
    batch = batch_for(layers, 6)
    batch["title"] = (*batch["title"][:2], batch["title"][2].detach().double())
    got, want = collection(batch), one_by_one({name: plain[layer] for name, layer in layers.items()}, batch)
    torch.testing.assert_close(got, want)
    (got.square().sum() + want.square().sum()).backward()
    assert collection["frozen_table"].weight.grad is None
    for layer in collection.values():
        if layer.weight.requires_grad and layer.embedding_dim:
            dist.all_reduce(total := plain[layer].weight.grad)
            torch.testing.assert_close(layer.weight.grad.to_dense(), total[layer.rows.start : layer.rows.stop] / 3)


@on_ranks(2)
def test_features_may_share_a_float16_table():
    layer = rkt.ShardedEmbedding(4, 1, dtype=torch.float16)
    collection = rkt.EmbeddingCollection({"table": layer}, dict.fromkeys("abc", "table"))
    collection(torch.tensor([[0, 0, 0], [1, 3, 3]])).backward(torch.tensor([[1.0, 2.0, 4.0]]).half().expand(2, 3))
    assert layer.weight.grad.to_dense().flatten().tolist() == [[7, 1], [0, 6]][dist.get_rank()]


@on_ranks(2)
def test_a_weight_that_a_lookup_and_a_bag_share_gets_the_bits_of_separate_calls():
    lookup, bag = rkt.ShardedEmbedding(5, 8), rkt.ShardedEmbeddingBag(5, 8)
    bag.weight = lookup.weight
    features = {"a": "lookup", "b": "bag", "c": "lookup", "d": "bag"}
    collection = rkt.EmbeddingCollection({"lookup": lookup, "bag": bag}, features)
    layers = {feature: collection[table] for feature, table in features.items()}
    batch = batch_for(layers, 20)
    assert_equal(*(with_gradients(each, [bag.weight]) for each in (collection(batch), one_by_one(layers, batch))))


@on_ranks(2)
def test_a_step_is_four_collectives_and_an_evaluation_three():
    collection = mixed()
    for step in range(10):
        batch = batch_for(layers_of(collection), [4, 0, 300][(step + place()[0]) % 3], step)
        collection.zero_grad()
        assert count_collectives(lambda: collection(batch).sum().backward()) == 4  # noqa: B023
        with torch.set_grad_enabled(step % 3 == 0):
            assert count_collectives(lambda: collection(batch)) == 3  # noqa: B023


@on_ranks(2)
def test_several_calls_in_a_step_are_at_most_four_collectives_each_and_soon_send_no_padding():
    layers, ids = [rkt.ShardedEmbedding(6, 8) for _ in range(3)], torch.arange(6)
    for _ in range(10):
        with mock.patch.object(dist, "all_to_all_single", wraps=dist.all_to_all_single) as exchange:
            sum(layer(ids).sum() for layer in (*layers, layers[0])).backward()
        assert exchange.call_count <= 4 * 4
    assert exchange.call_count == 4 * 4
    headers, one_id = 2 * 2 * 24, 8 + 2 * 8 * 4
    assert sum(call.args[1].nbytes for call in exchange.call_args_list) == 4 * (headers + 6 * one_id)


@on_ranks(2)
def test_backward_passes_may_come_in_any_order_that_all_ranks_share():
    collection = mixed()
    layers, trained = layers_of(collection), [each for each in collection.parameters() if each.requires_grad]
    batches = [batch_for(layers, 2 + 3 * step, step) for step in range(3)]
    want = [with_gradients(collection(batch), trained) for batch in batches]
    for order in itertools.permutations(range(3)):
        results = [collection(batch) for batch in batches]
        for step in order:
            assert_equal(with_gradients(results[step], trained), want[step])


def run_schedule(layers, schedule, step):
    """Make each numbered call at its first place, and its backward pass at its second. `-1` is an evaluation."""
    results, counts = {}, collections.Counter()
    generator = torch.Generator().manual_seed(10 * step + place()[0])
    for call in schedule:
        layer, before = layers[call % len(layers)], _get_default_group()._get_sequence_number_for_group()
        if call in results:
            ids, result = results.pop(call)
            (gradient,) = torch.autograd.grad(result.sum(), layer.weight)
        else:
            # Now and then, one rank's batch is far larger than any that the room was judged from.
            size = 150 if (step, call, place()[0]) == (4, 1, 0) else int(torch.randint(6, (), generator=generator))
            ids = torch.randint(layer.num_embeddings, (size,), generator=generator)
            with torch.set_grad_enabled(call >= 0):
                result, gradient = layer(ids), None
            if call < 0:
                continue
            results[call] = ids, result
        counts[call] += _get_default_group()._get_sequence_number_for_group() - before
        if gradient is not None:
            dist.all_reduce(reads := ids.bincount(minlength=layer.num_embeddings).float())
            assert_equal(gradient.to_dense()[:, -1], reads[layer.rows.start : layer.rows.stop] / 2)
    return counts


@on_ranks(2)
def test_a_call_and_its_backward_pass_are_at_most_four_collectives_in_any_schedule():
    layers = [rkt.ShardedEmbedding(200, 1), rkt.ShardedEmbedding(9, 5)]
    for schedule in ([0, 1, 2, 0, 1, 2], [0, 1, 0, 2, 1, 3, 2, 3], [0, 1, 2, 1, 2, 0], [0, *[-1] * 9, 0]):
        for step in range(6):
            assert max(run_schedule(layers, schedule, step).values()) <= 4


@on_ranks(2)
def test_activation_checkpointing_adds_only_the_collectives_of_a_forward_pass():
    layer, ids = rkt.ShardedEmbedding(6, 2), torch.arange(6)
    (want,) = torch.autograd.grad(layer(ids).square().sum(), layer.weight)
    for _ in range(10):
        layer.zero_grad()
        count = count_collectives(lambda: checkpoint(lambda: layer(ids).square(), use_reentrant=False).sum().backward())
        assert count <= 4 + 3
        assert_equal(layer.weight.grad.to_dense(), want.to_dense())


@on_ranks(2)
def test_no_room_is_kept_for_a_result_that_a_rank_has_dropped_or_that_waits_too_long():
    layer, ids = rkt.ShardedEmbedding(6, 8), torch.arange(6)

    @torch.no_grad()
    def has_room():
        with mock.patch.object(dist, "all_to_all_single", wraps=dist.all_to_all_single) as exchange:
            layer(ids)
        return exchange.call_args_list[0].args[1].nbytes > 2 * 24

    result = layer(ids)
    assert has_room() and has_room()
    if dist.get_rank() == 1:
        del result
    assert [has_room(), has_room()] == [True, False]
    with mock.patch.object(_rooms, "_MAX_CALLS_TO_WAIT", 2):
        result = layer(ids)
        assert [has_room() for _ in range(4)] == [True, True, True, False]
    result.sum().backward()
    assert layer.weight.grad.to_dense().eq(1).all()


@on_ranks(3)
def test_ranks_that_are_out_of_step_all_raise_and_get_no_gradient():
    collection, is_odd = mixed(), dist.get_rank() == 1
    batch, other = batch_for(layers_of(collection), 2 + 5 * dist.get_rank()), copy.deepcopy(collection)
    trained = [each for each in collection.parameters() if each.requires_grad]
    want = with_gradients(collection(batch), trained)
    for steps in (
        lambda: [collection(batch).sum().backward, lambda: collection(batch)],
        lambda: [collection(batch).sum().backward, collection(batch).sum().backward],
        lambda: [collection(batch).sum().backward, other(batch).sum().backward],
        lambda: [lambda: collection(batch), lambda: other(batch)],
        lambda: [lambda: collection(batch), lambda: collection["users_table"](*batch["user"])],
    ):
        with pytest.raises(RuntimeError, match="different sharded tables, or are in different passes"):
            steps()[is_odd]()
        assert all(each.grad is None for each in (*trained, *other.parameters()))
        assert_equal(with_gradients(collection(batch), trained), want)
    collection["items_table"].requires_grad_(is_odd)
    with pytest.raises(RuntimeError, match="freeze rowkit's tables alike"):
        collection(batch)


@on_ranks(2)
def test_one_rank_may_evaluate_without_gradients_while_another_records_them():
    layer, ids = rkt.ShardedEmbedding(6, 2), torch.arange(6)
    for _ in range(2):
        with torch.set_grad_enabled(dist.get_rank() == 0):
            result = layer(ids)
        assert_equal(result.detach(), layer.full_weight())
    with pytest.raises(RuntimeError, match="different passes"):
        result.sum().backward() if dist.get_rank() == 0 else layer(ids)


@on_ranks(3)
def test_bad_input_on_one_rank_names_the_feature_on_all():
    collection = mixed()
    layers = layers_of(collection)
    good, matrix = batch_for(layers, 2), torch.zeros(2, len(layers), dtype=torch.int64)
    ids, offsets = torch.tensor([0, 1, 1]), torch.tensor([0, 2])
    waiting = collection(good)
    for bad, error, message in [
        (good | {"item": torch.tensor([0, 1000])}, IndexError, r"'item'.*ids\[1\] is 1000, outside \[0, 1000\)"),
        (good | {"body": (-ids, offsets)}, IndexError, r"'body'.*ids\[1\] is -1"),
        (good | {"body": (ids, offsets + 1)}, ValueError, r"'body'.*offsets"),
        (good | {"body": (ids, offsets + torch.tensor([0, 2]))}, ValueError, r"'body'.*offsets\[1\] is 4"),
        (good | {"tags": (ids, offsets, torch.ones(3))}, NotImplementedError, "'tags'.*sum"),
        (good | {"title": (ids, offsets, torch.ones(2))}, ValueError, "'title'.*weights"),
        (good | {"rival": torch.zeros(2)}, TypeError, "'rival'.*integers"),
        (good | {"rival": ids}, ValueError, "'rival'.*3 examples"),
        (matrix.index_fill(1, torch.tensor([2]), 1), IndexError, r"'tiny'.*is 1, outside \[0, 1\)"),
        (matrix.index_fill(1, torch.tensor([5]), -1), IndexError, r"'tags'.*is -1"),
        (matrix.float(), TypeError, "integers"),
        (matrix[:, 1:], ValueError, "15"),
        (None, TypeError, "NoneType"),
    ]:
        with pytest.raises(error, match=message):
            collection(bad if dist.get_rank() == 1 else good)
    waiting.sum().backward()
    assert_equal(collection(good), waiting)


@on_ranks(4)
def test_members_may_have_different_groups_and_an_error_reaches_them_all():
    pairs = [dist.new_group([0, 1]), dist.new_group([2, 3])]
    pair = pairs[dist.get_rank() // 2]
    layers = {name: rkt.ShardedEmbedding(7, 2, group=pair if name in "ac" else None) for name in "abcd"}
    collection, batch = rkt.EmbeddingCollection(layers), batch_for(layers, 5)
    trained = list(collection.parameters())
    for name in "ab":
        with pytest.raises(IndexError, match=f"'{name}'.*is 7"):
            collection(batch | {name: torch.full((5,), 7)} if dist.get_rank() == 3 else batch)
        assert_equal(with_gradients(collection(batch), trained), with_gradients(one_by_one(layers, batch), trained))
    with mock.patch.object(dist, "all_to_all_single", wraps=dist.all_to_all_single) as exchange:
        collection(batch).sum().backward()
    assert [call.kwargs["group"] is pair for call in exchange.call_args_list].count(True) == 4
    assert exchange.call_count == 8

    # A layer with a hook makes an exchange of its own.
    layers["a"].register_forward_hook(lambda *arguments: None)
    for bad, error in [(batch | {"a": torch.full((5,), 7)}, IndexError), ({}, KeyError)]:
        with pytest.raises(error, match="feature"):
            collection(bad if dist.get_rank() == 3 else batch)
        assert_equal(collection(batch), one_by_one(layers, batch))
