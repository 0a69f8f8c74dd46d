"""Sorts a call's features by process group, and then into merged tables. A model's calls share one plan."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

import rowkit as rk

from ._keyed import KeyedShards
from ._merged import MergedTable
from ._ranks import Ranks, block_of, digest
from ._table import ShardedTable, empty_table


class _Feature(NamedTuple):
    """All that a plan depends on."""

    fingerprint: int
    width: int
    dtype: torch.dtype
    mode: str | None
    requires_grad: bool
    num_rows: int | None  # None for a keyed table
    missing: str | None  # of a keyed table
    shard_shape: torch.Size
    device: torch.device
    ranks: Ranks


@dataclass(frozen=True)
class Block:
    """Features whose rows one op can read and pool. `mode` is None for lookups."""

    features: list[int]
    mode: str | None
    table: MergedTable | KeyedShards


@dataclass(frozen=True)
class Party:
    """The features whose tables are on one process group, and so share an exchange."""

    features: list[int]
    fingerprint: int
    blocks: list[Block]


@dataclass(frozen=True)
class Plan:
    parties: list[Party]
    empty_tables: list[rk.Tensor | rk.KeyedTable]  # for each feature
    has_right_shards: bool


def plan_for(layers: Sequence[ShardedTable], shards: Sequence[Tensor]) -> Plan:
    """Return the plan for features that read `layers`, whose weights are `shards`."""
    # Plain tuples take a third of the time that named ones do.
    return _plan(tuple(map(_entry_for, layers, shards)))


def _entry_for(layer: ShardedTable, shard: Tensor) -> tuple[Any, ...]:
    return (
        layer._exchange.fingerprint,
        layer.embedding_dim,
        shard.dtype,
        layer._bag_mode(),
        shard.requires_grad,
        layer.num_embeddings,
        layer.missing if layer.num_embeddings is None else None,
        shard.shape,
        shard.device,
        layer._ranks,
    )


@functools.lru_cache(maxsize=1024)
def _plan(descriptions: tuple[tuple[Any, ...], ...]) -> Plan:
    features = [_Feature(*description) for description in descriptions]
    if len(devices := {str(feature.device) for feature in features}) > 1:
        raise ValueError(f"sharded tables that are read together must be on one device, not on {sorted(devices)}")
    by_group: dict[object, list[int]] = {}
    for place, feature in enumerate(features):
        by_group.setdefault(feature.ranks.group, []).append(place)
    return Plan(
        parties=[_party(features, members) for members in by_group.values()],
        empty_tables=[empty_table(feature.num_rows, torch.float32, feature.device) for feature in features],
        has_right_shards=all(
            each.shard_shape == (len(block_of(each.num_rows, each.ranks.rank, each.ranks.size)), each.width)
            for each in features
            if each.num_rows is not None
        ),
    )


def _merge(features: list[_Feature]) -> MergedTable | KeyedShards:
    first = features[0]
    if first.missing is not None:
        return KeyedShards(first.width, first.dtype, first.missing, first.ranks.size)
    sizes = [feature.num_rows or 0 for feature in features]
    return MergedTable(sizes, first.width, first.dtype, first.device, first.ranks.rank, first.ranks.size)


def _party(features: list[_Feature], members: list[int]) -> Party:
    by_kind: dict[tuple[Any, ...], list[int]] = {}
    for place in members:
        feature = features[place]
        # Keys leave no bits in which to tell features apart, so each keyed feature is a block of its own.
        keyed = () if feature.missing is None else (feature.missing, place)
        kind = feature.width, feature.dtype, feature.mode, feature.requires_grad, *keyed
        by_kind.setdefault(kind, []).append(place)
    blocks = [
        Block(places, features[places[0]].mode, _merge([features[place] for place in places]))
        for places in by_kind.values()
    ]
    agreed = [(features[place].fingerprint, kind) for kind, places in by_kind.items() for place in places]
    return Party(members, digest(*repr(agreed).encode()), blocks)
