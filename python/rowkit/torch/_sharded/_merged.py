"""Makes several features' sharded tables look like one, so that their ids and rows are handled in bulk."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import torch
from torch import Tensor

import rowkit as rk

from .._bridge import dtype_name, to_rowkit, to_sparse, to_torch
from ._ranks import block_length


class MergedTable:
    """One space of keys for the rows of tables that have one width and dtype. It holds no rows itself.

    Keys ascend by owning rank, then by feature, then by id. A table that two features read has a range of keys for
    each, so that each feature's gradient is summed and rounded as in a call of its own.
    """

    def __init__(
        self, sizes: Sequence[int], width: int, dtype: torch.dtype, device: torch.device, rank: int, num_ranks: int
    ) -> None:
        self.width, self.dtype, self.num_features = width, dtype, len(sizes)
        # Rows that need a gradient have at least 32 bits, so that it is rounded only after the mean over ranks.
        self.gradient_dtype = torch.promote_types(dtype, torch.float32)
        self._num_ranks = num_ranks
        lengths = [max(1, block_length(size, num_ranks)) for size in sizes]
        # Every feature has equally many keys on a rank, so a key's remainder is its row in the shard.
        self._stride = max(lengths)
        keys_per_rank = self._stride * len(sizes)
        starts = list(range(0, keys_per_rank, self._stride))
        self._num_keys = keys_per_rank * num_ranks
        self._own_starts = [rank * keys_per_rank + start for start in starts]

        def tensor(numbers: object) -> Tensor:
            return torch.tensor(numbers, dtype=torch.int64, device=device)

        self._rank_edges = tensor([keys_per_rank * each for each in range(num_ranks + 1)])
        self._own_edges = tensor([*self._own_starts, (rank + 1) * keys_per_rank])
        self._key_terms = [tensor(each) for each in (lengths, starts, [keys_per_rank - length for length in lengths])]

    def find_keys(self, ids: Tensor, counts: list[int] | None) -> tuple[Tensor, list[int], Tensor]:
        """Return the distinct keys of valid int64 `ids`, how many each rank owns, and each id's place among them.

        `ids` has a column for each feature; or, with `counts`, it has so many ids of one feature after another.
        """
        keys = ids
        if self.num_features > 1:
            lengths, starts, gaps = self._key_terms
            if counts is not None:
                features = torch.repeat_interleave(ids.new_tensor(counts), output_size=len(ids))
                lengths, starts, gaps = (each.index_select(0, features) for each in self._key_terms)
            keys = torch.addcmul(ids + starts, ids.div(lengths, rounding_mode="trunc"), gaps)
        distinct, places = map(to_torch, rk.unique(to_rowkit(keys), return_inverse=True))
        return distinct, _gaps(torch.searchsorted(distinct, self._rank_edges).tolist()), places

    def read(self, shards: Sequence[Tensor], keys: Tensor) -> tuple[Tensor, list[int]]:
        """Return the rows of `keys`, which this rank owns, from each feature's shard.

        With several features, the second result has the number of distinct keys of each, for `gradients`.
        """
        if self.num_features == 1:
            return to_torch(rk.embedding_lookup(to_rowkit(shards[0]), to_rowkit(keys), offset=self._own_starts[0])), []
        distinct, places = rk.unique(to_rowkit(keys), return_inverse=True)
        edges = torch.searchsorted(to_torch(distinct), self._own_edges).tolist()
        rows = rk.empty((len(distinct), self.width), dtype_name(self.dtype), distinct.device)
        for shard, first_key, (start, stop) in zip(shards, self._own_starts, itertools.pairwise(edges), strict=True):
            rk.embedding_lookup(to_rowkit(shard), distinct[start:stop], offset=first_key, out=rows[start:stop])
        return to_torch(rk.embedding_lookup(rows, places)), _gaps(edges)

    def gradients(self, keys: Tensor, terms: Tensor, counts: list[int], shapes: Sequence[torch.Size]) -> list[Tensor]:
        """Return each shard's sparse gradient: the mean over ranks of the `terms` that they sent for `keys`."""
        mean = rk.RowTensor(to_rowkit(keys), to_rowkit(terms), (self._num_keys, self.width)).coalesce()
        mean = mean / self._num_ranks
        if self.num_features == 1:
            return [to_sparse(rk.RowTensor(mean.indices - self._own_starts[0], mean.values, shapes[0]), self.dtype)]
        indices, values = to_torch(mean.indices[None]) % self._stride, to_torch(mean.values).to(self.dtype)
        parts = zip(indices.split_with_sizes(counts, 1), values.split_with_sizes(counts), shapes, strict=True)
        return [torch.sparse_coo_tensor(*part, is_coalesced=True, check_invariants=False) for part in parts]


def _gaps(edges: list[int]) -> list[int]:
    return [stop - start for start, stop in itertools.pairwise(edges)]
