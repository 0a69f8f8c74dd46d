"""Fetches the rows of many tables from the ranks that own them, and sends their gradients back.

A forward pass sends the distinct keys through the group's channel, and their rows in one more all-to-all. A backward
pass sends the rows' gradients through the channel. Tables of different widths and dtypes share a message, as bytes.
"""

from __future__ import annotations

import weakref
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch import Tensor

from .._bridge import on_stream
from .._coalesced import remember_coalesced
from .._dispatch import final_gradients
from ._channel import channel_of
from ._keyed import KeyedShards
from ._merged import MergedTable
from ._ranks import Ranks, digest
from ._rooms import Call, Sizes

# For each merged table, a number of rows for each rank.
Counts = Sequence[Sequence[int]]

# For each process group, how many tables of each origin it has had.
_tables_made: weakref.WeakKeyDictionary[dist.ProcessGroup, Counter[int]] = weakref.WeakKeyDictionary()


class Exchange:
    """One table's side of the protocol, which is the fingerprint by which the ranks know that they mean the same table.

    `origin` stands for the table's shape and seed, or for the table that it is a copy of. Tables of one origin are told
    apart by the order in which they were made, and by their names in the model.
    """

    _num_calls = 0

    def __init__(self, ranks: Ranks, origin: int) -> None:
        self.ranks = ranks
        made = Counter[int]() if ranks.group is None else _tables_made.setdefault(ranks.group, Counter())
        made[origin] += 1
        self.fingerprint = digest(origin, made[origin])

    def __deepcopy__(self, memo: dict[int, object]) -> Exchange:
        # With the count of calls, a snapshot that one rank took at an earlier step does not renumber this copy.
        return Exchange(self.ranks, digest(self.fingerprint, self._num_calls))

    def add_name(self, name: str) -> None:
        """Makes `name` part of what the ranks must agree on, unless they have already agreed on this table."""
        if not self._num_calls:
            self.fingerprint = digest(self.fingerprint, *name.encode())

    def count_call(self) -> None:
        self._num_calls += 1


class Request(NamedTuple):
    """What this rank wants of one merged table."""

    table: MergedTable | KeyedShards
    features: list[int]
    keys: Tensor  # distinct, and in the order of their owners
    num_asked: list[int]  # of each rank


@dataclass(frozen=True)
class _Route:
    """Who reads how many rows in one call. The lists have an entry for each merged table."""

    ranks: Ranks
    call: Call
    tables: list[MergedTable | KeyedShards]
    features: list[list[int]]
    is_trained: list[bool]
    num_asked: Counts  # by this rank, of each rank
    num_served: Counts  # by this rank, to each rank


def fetch(
    ranks: Ranks, fingerprint: int, shards: Mapping[int, Tensor], requests: Sequence[Request]
) -> tuple[Tensor, ...]:
    """Return the rows of each request's keys.

    `shards` has this rank's rows for each feature, and `fingerprint` stands for their tables, order and dtypes.
    """
    tables, features, keys, num_asked = map(list, zip(*requests, strict=True))
    is_trained = [torch.is_grad_enabled() and shards[each[0]].requires_grad for each in features]
    channel = channel_of(ranks, keys[0].device)
    served, num_served = keys, num_asked
    if ranks.size > 1:
        received = channel.send_keys(ranks, fingerprint, any(is_trained), _pack_keys(keys, num_asked))
        served, num_served = _unpack_keys(received, len(keys))

    row_bytes = [t.width * t.gradient_dtype.itemsize * trains for t, trains in zip(tables, is_trained, strict=True)]
    call = channel.make_call(fingerprint, Sizes(_bytes(num_asked, row_bytes), _bytes(num_served, row_bytes)))
    route = _Route(ranks, call, tables, features, is_trained, num_asked, num_served)
    # Autograd adds a shared table's gradients in the order of these inputs, and separate calls' from last to first.
    order = sorted(shards, reverse=True)
    rows: tuple[Tensor, ...] = _Fetch.apply(route, served, order, *map(shards.get, order))
    return rows


def _pack_keys(keys: list[Tensor], num_asked: Counts) -> list[list[Tensor]]:
    """Return, for each rank, its share of each merged table's keys. If there are several, their counts come first."""
    parts = [each.split_with_sizes(sizes) for each, sizes in zip(keys, num_asked, strict=True)]
    if len(keys) > 1:
        parts.insert(0, keys[0].new_tensor(num_asked).T)
    return [list(message) for message in zip(*parts, strict=True)]


def _unpack_keys(messages: Sequence[Tensor], num_tables: int) -> tuple[list[Tensor], list[Sequence[int]]]:
    """Return, for each merged table, the keys that one rank after another wants of this one, and how many each does."""
    if num_tables == 1:
        return [torch.cat(list(messages))], [[len(message) for message in messages]]
    by_rank = torch.stack([message[:num_tables] for message in messages]).tolist()
    parts = [each[num_tables:].split_with_sizes(sizes) for each, sizes in zip(messages, by_rank, strict=True)]
    return [torch.cat(each) for each in zip(*parts, strict=True)], list(zip(*by_rank, strict=True))


def _bytes(counts: Counts, row_bytes: list[int]) -> list[int]:
    """The size of each rank's message."""
    return [sum(n * size for n, size in zip(each, row_bytes, strict=True)) for each in zip(*counts, strict=True)]


def _pack(rows: Sequence[Tensor], counts: Counts) -> list[list[Tensor]]:
    """Return, for each rank, the bytes of its share of each of `rows`."""
    shares = []
    for each, numbers in zip(rows, counts, strict=True):
        row_bytes = each.shape[1] * each.element_size()
        flat = each.contiguous().as_strided((each.numel(),), (1,))
        shares.append(flat.view(torch.uint8).split_with_sizes([n * row_bytes for n in numbers]))
    return [list(message) for message in zip(*shares, strict=True)]


def _unpack(messages: Sequence[Tensor], counts: Counts, forms: Sequence[tuple[int, torch.dtype]]) -> list[Tensor]:
    """Join what `_pack` made on each rank into a tensor for each `(width, dtype)` of `forms`."""
    shares = [
        message.split_with_sizes([n * width * dtype.itemsize for n, (width, dtype) in zip(each, forms, strict=True)])
        for message, *each in zip(messages, *counts, strict=True)
    ]
    return [
        torch.cat(parts).view(dtype).view(sum(numbers), width)
        for (width, dtype), numbers, *parts in zip(forms, counts, *shares, strict=True)
    ]


def _swap_rows(route: _Route, rows: list[Tensor]) -> list[Tensor]:
    """Send the rows that this rank serves, and return those that it asked for."""
    if len(rows) == 1:
        return [route.ranks.all_to_all(rows[0], list(route.num_served[0]), list(route.num_asked[0]))]
    sizes = _bytes(route.num_asked, [table.width * table.dtype.itemsize for table in route.tables])
    received = route.ranks.swap(_pack(rows, route.num_served), sizes)
    return _unpack(received, route.num_asked, [(table.width, table.dtype) for table in route.tables])


def _swap_gradients(route: _Route, trained: list[int], douts: list[Tensor]) -> list[Tensor]:
    """Send the gradients of the rows that this rank asked for, and return those of the rows that it served."""
    if route.ranks.size == 1:
        return douts
    messages = _pack(douts, [route.num_asked[place] for place in trained])
    received = channel_of(route.ranks, douts[0].device).send_gradients(route.ranks, route.call, messages)
    forms = [(route.tables[place].width, route.tables[place].gradient_dtype) for place in trained]
    return _unpack(received, [route.num_served[place] for place in trained], forms)


class _Fetch(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, route: _Route, served: list[Tensor], order: list[int], *inputs: Tensor) -> tuple[Tensor, ...]:
        """`inputs` are the shards of the features in `order`."""
        shards = dict(zip(order, inputs, strict=True))
        ctx.save_for_backward(*served)
        ctx.route, ctx.shapes = route, {feature: shard.shape for feature, shard in shards.items()}
        ctx.repeats = _float16_repeats(shards) if any(table.dtype is torch.float16 for table in route.tables) else []
        with on_stream(served[0].device):
            read = [
                table.read([shards[feature] for feature in features], keys)
                for table, features, keys in zip(route.tables, route.features, served, strict=True)
            ]
        ctx.counts = [counts for _, counts in read]
        rows = _swap_rows(route, [own for own, _ in read])
        for place, table in enumerate(route.tables):
            if route.is_trained[place]:
                rows[place] = rows[place].to(table.gradient_dtype)
        ctx.mark_non_differentiable(*(each for each, trains in zip(rows, route.is_trained, strict=True) if not trains))
        return tuple(rows)

    @staticmethod
    def backward(ctx: Any, *douts: Tensor) -> tuple[Tensor | None, ...]:
        return None, None, None, *final_gradients(lambda: _Fetch._gradients(ctx, douts), *douts)

    @staticmethod
    def _gradients(ctx: Any, douts: Sequence[Tensor]) -> list[Tensor | None]:
        route: _Route = ctx.route
        served, device = ctx.saved_tensors, douts[0].device
        trained = [place for place, trains in enumerate(route.is_trained) if trains]
        terms = _swap_gradients(route, trained, [douts[place] for place in trained])
        gradients: dict[int, Any] = dict.fromkeys(ctx.shapes)
        with on_stream(device):
            for place, own_terms in zip(trained, terms, strict=True):
                features = route.features[place]
                shapes = [ctx.shapes[feature] for feature in features]
                own = route.tables[place].gradients(served[place], own_terms, ctx.counts[place], shapes)
                gradients.update(zip(features, own, strict=True))
        for first, later in ctx.repeats:
            gradients[first], gradients[later] = (gradients[first].float() + gradients[later].float()).half(), None
        if device.type == "cuda":
            remember_coalesced(gradients.values())
        return list(gradients.values())


def _float16_repeats(shards: Mapping[int, Tensor]) -> list[tuple[int, int]]:
    """Pairs of features that train one float16 table, whose sparse gradients autograd cannot add on the CPU."""
    firsts: dict[int, int] = {}
    return [
        (first, feature)
        for feature, shard in shards.items()
        if shard.dtype is torch.float16
        and shard.requires_grad
        and (first := firsts.setdefault(id(shard), feature)) != feature
    ]
