"""Looks up sharded features: checks their input, fetches all their distinct rows at once, and pools those."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, NoReturn

import torch
from torch import Tensor

import rowkit as rk

from .. import ops
from .._bridge import on_stream, to_rowkit
from ._channel import channel_of
from ._exchange import Request, fetch
from ._keyed import KeyedShards
from ._plan import Block, Party, Plan, plan_for
from ._ranks import Ranks
from ._table import Query, ShardedTable


class _Reads(NamedTuple):
    """One block's checked input: `(batch, features)` ids, or with `counts` the bags of one feature after another."""

    ids: Tensor
    counts: list[int] | None = None
    offsets: Tensor | None = None
    weights: Tensor | None = None


@torch._disable_dynamo  # type: ignore[untyped-decorator]
def look_up_sharded(
    names: Sequence[str] | None, layers: Sequence[ShardedTable], inputs: Tensor | Sequence[tuple[Any, ...]]
) -> Tensor:
    """Return the features' rows side by side, as `(batch, sum of the widths)`. Every rank must call it.

    `inputs` is a `(batch, features)` tensor with one id for each feature, or each feature's positional arguments.
    An error on any rank is raised on all, with the feature's name. `names` is None for a layer's own call.
    """
    try:
        shards = [layer.weight for layer in layers]
        plan = plan_for(layers, shards)
        if not plan.has_right_shards:
            _each_feature(names, lambda layer: layer._check_weight(), layers)
        blocks = [block for party in plan.parties for block in party.blocks]
        with on_stream(shards[0].device):
            if isinstance(inputs, Tensor):
                ids = _checked_columns(names, layers, shards, plan, inputs)
                reads = [_Reads(ids if len(blocks) == 1 else ids[:, block.features]) for block in blocks]
            else:
                queries = _checked_queries(names, layers, shards, inputs)
                reads = [_join(block, [queries[feature] for feature in block.features]) for block in blocks]
            requests, places = [], []
            for block, each in zip(blocks, reads, strict=True):
                keys, num_asked, found = block.table.find_keys(each.ids, each.counts)
                requests.append(Request(block.table, block.features, keys, num_asked))
                places.append(found)
    except Exception as error:
        fail_sharded(layers, error)
    rows = _fetch_from_each_group(names, plan.parties, layers, shards, requests)
    return _side_by_side(blocks, list(map(_pool, blocks, reads, rows, places)))


@torch._disable_dynamo  # type: ignore[untyped-decorator]
def fail_sharded(layers: Sequence[ShardedTable], error: Exception, source: ShardedTable | None = None) -> NoReturn:
    """Take the place of `look_up_sharded` on a rank whose input is bad, and raise `error` on every rank.

    If the error came from a call of the layer `source`, then the ranks of its group have it already.
    """
    informed = set() if source is None else {source._ranks.group}
    for layer in layers:
        ranks, device = layer._ranks, layer.weight.device
        if ranks.group not in informed:
            informed.add(ranks.group)
            channel_of(ranks, device).report(ranks, error, device)
    raise error


def _fetch_from_each_group(
    names: Sequence[str] | None,
    parties: list[Party],
    layers: Sequence[ShardedTable],
    shards: list[Tensor],
    requests: list[Request],
) -> list[Tensor]:
    """Return each request's rows. An error in one group is passed on to the later groups, whose ranks are waiting."""
    rows: list[Tensor] = []
    for number, party in enumerate(parties):
        first, own = layers[party.features[0]], requests[len(rows) : len(rows) + len(party.blocks)]
        try:
            own_shards = {feature: shards[feature] for feature in party.features}
            fetched = fetch(first._ranks, party.fingerprint, own_shards, own)
            _refuse_missing_keys(names, first._ranks, own, fetched)
            rows += fetched
        except Exception as error:
            fail_sharded([layers[later.features[0]] for later in parties[number + 1 :]], error)
        for feature in party.features:
            layers[feature]._exchange.count_call()
    return rows


# ---- Checks ----


def _each_feature(names: Sequence[str] | None, function: Callable[..., Any], *columns: Sequence[Any]) -> list[Any]:
    """Map `function` over the features, and put the name of the one that raises in its error."""
    results = []
    try:
        for arguments in zip(*columns, strict=True):
            results.append(function(*arguments))
    except Exception as error:
        if names is not None:
            error.args = (f"feature {names[len(results)]!r}: {error}",)
        raise
    return results


def _refuse_missing_keys(
    names: Sequence[str] | None, ranks: Ranks, requests: Sequence[Request], rows: Sequence[Tensor]
) -> None:
    """Serve `missing="raise"`. Only the rank that asked for a key has learnt that it is missing, so it tells all."""
    absent = {
        request.features[0]: request.keys[~request.table.split_flags(own)[1]]
        for request, own in zip(requests, rows, strict=True)
        if isinstance(request.table, KeyedShards) and request.table.missing == "raise"
    }
    if not absent or not ranks.sum(requests[0].keys.new_tensor(sum(map(len, absent.values())))):
        return
    with ranks.together():
        for feature, keys in absent.items():
            if len(keys):
                about = "" if names is None else f"feature {names[feature]!r}: "
                raise KeyError(f"{about}the table does not store the key {int(keys[0])}")


def _checked_queries(
    names: Sequence[str] | None, layers: Sequence[ShardedTable], shards: list[Tensor], inputs: Sequence[tuple[Any, ...]]
) -> list[Query]:
    queries = _each_feature(names, lambda layer, shard, own: layer._query(shard, *own), layers, shards, inputs)
    if names is not None:
        _each_feature(names, lambda query: _check_examples(query, queries[0]), queries)
    return queries


def _check_examples(query: Query, first: Query) -> None:
    if query.offsets is None and query.ids.dim() != 1:
        raise ValueError(f"a lookup takes one id for each example, not shape {tuple(query.ids.shape)}")
    if query.batch_size != first.batch_size:
        raise ValueError(f"has {query.batch_size} examples, but the first feature has {first.batch_size}")


def _checked_columns(
    names: Sequence[str] | None, layers: Sequence[ShardedTable], shards: list[Tensor], plan: Plan, ids: Tensor
) -> Tensor:
    """Return `(batch, features)` ids as int64, beside the tables."""
    if ids.dim() != 2 or ids.shape[1] != len(layers):
        raise ValueError(f"the ids must have shape (batch, {len(layers)}), not {tuple(ids.shape)}")
    ids = ids.to(shards[0].device)
    try:
        rk.embedding_features(plan.empty_tables, to_rowkit(ids))
    except (IndexError, TypeError):
        # The layers' own checks find the feature.
        columns = zip(layers, ids.unbind(1), strict=True)
        inputs = [(own if layer._bag_mode() is None else own[:, None],) for layer, own in columns]
        _checked_queries(names, layers, shards, inputs)
        raise
    return ids.long()


# ---- Pooling ----


def _join(block: Block, queries: list[Query]) -> _Reads:
    if block.mode is None:
        return _Reads(queries[0].ids.reshape(-1, 1) if len(queries) == 1 else torch.stack([q.ids for q in queries], 1))
    counts, dtype = [len(query.ids) for query in queries], block.table.gradient_dtype
    weights = None
    if any(query.weights is not None for query in queries):
        ones = functools.partial(torch.ones_like, dtype=dtype)
        weights = torch.cat(
            [ones(query.ids) if query.weights is None else query.weights.to(dtype) for query in queries]
        )
    if len(queries) == 1:
        return _Reads(queries[0].ids, counts, queries[0].offsets, weights)
    ids = torch.cat([query.ids for query in queries])
    *starts, end = itertools.accumulate(counts, initial=0)
    offsets = torch.stack([query.offsets for query in queries])[:, :-1] + ids.new_tensor(starts)[:, None]
    return _Reads(ids, counts, torch.cat([offsets.flatten(), ids.new_tensor([end])]), weights)


def _pool(block: Block, reads: _Reads, rows: Tensor, places: Tensor) -> Tensor:
    """Return a block's `(batch, features * width)` result, by reading its fetched `rows` as a small table."""
    bounds = "raise"
    if isinstance(block.table, KeyedShards) and block.table.missing != "initial":
        rows, are_stored = block.table.split_flags(rows)
        places, bounds = places.long().where(are_stored[places], -1), "skip"
    num_features, width = len(block.features), rows.shape[1]
    if block.mode is None:
        result = ops.gather(rows, places, bounds=bounds)
    elif reads.counts is None:
        bags = ops.embedding_bag(rows, places.view(-1, 1), mode=block.mode, bounds=bounds)
        result = bags.view(len(places), num_features, width)
    else:
        bags = ops.embedding_bag(rows, places, reads.offsets, mode=block.mode, weights=reads.weights, bounds=bounds)
        result = bags.view(num_features, len(bags) // num_features, width).transpose(0, 1)
    return result.flatten(1).to(block.table.dtype)


def _side_by_side(blocks: list[Block], results: list[Tensor]) -> Tensor:
    if len(results) == 1:
        return results[0]
    columns: dict[int, Tensor] = {}
    for block, result in zip(blocks, results, strict=True):
        widths = [result.shape[1] // len(block.features)] * len(block.features)
        columns.update(zip(block.features, result.split_with_sizes(widths, 1), strict=True))
    # Autocast refuses to join 16-bit floats of the other kind than its own.
    with torch.autocast(results[0].device.type, enabled=False):
        return torch.cat([columns[feature] for feature in range(len(columns))], 1)
