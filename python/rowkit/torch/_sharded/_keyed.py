"""A sharded keyed table's side of the exchange. It has the methods of `MergedTable`, for one feature."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor

import rowkit as rk

from .._bridge import dtype_name, to_rowkit, to_torch
from .._keyed import KeyedGradient, owners_of, read_stored_keys


class KeyedShards:
    """Routes keys to their owners. It holds no rows itself.

    Unless `missing` is "initial", a row travels with one more column, which is 1 if its owner stores it and else 0.
    """

    def __init__(self, width: int, dtype: torch.dtype, missing: str, num_ranks: int) -> None:
        self.missing, self.dtype, self._num_ranks, self._row_width = missing, dtype, num_ranks, width
        self.width = width + (missing != "initial")
        self.gradient_dtype = torch.promote_types(dtype, torch.float32)

    def find_keys(self, ids: Tensor, counts: list[int] | None) -> tuple[Tensor, list[int], Tensor]:
        """Return the distinct int64 `ids` by owner, how many each rank owns, and each id's place among them."""
        distinct, places = map(to_torch, rk.unique(to_rowkit(ids), return_inverse=True))
        if self._num_ranks == 1:
            return distinct, [len(distinct)], places
        owners = owners_of(distinct, self._num_ranks)
        order = owners.argsort(stable=True)
        new_places = torch.empty_like(order).scatter_(0, order, torch.arange(len(order), device=order.device))
        return distinct[order], owners.bincount(minlength=self._num_ranks).tolist(), new_places[places]

    def read(self, shards: Sequence[Tensor], keys: Tensor) -> tuple[Tensor, Tensor | None]:
        """Return the rows of `keys`, which this rank owns, and for `gradients` whether each is stored."""
        table, dtype = shards[0].table, dtype_name(self.dtype)
        if self.missing == "initial":
            return to_torch(rk.embedding_lookup(table, to_rowkit(keys), dtype=dtype)), None

        def read_flagged(are_stored: Tensor) -> tuple[Tensor, Tensor]:
            rows = to_torch(rk.embedding_lookup(table, to_rowkit(keys[are_stored]), missing="raise", dtype=dtype))
            are_stored = are_stored.to(rows.device)
            flagged = rows.new_zeros((len(keys), self.width))
            flagged[are_stored, :-1], flagged[:, -1] = rows, are_stored
            return flagged, are_stored

        return read_stored_keys(table, keys, read_flagged)

    def split_flags(self, fetched: Tensor) -> tuple[Tensor, Tensor]:
        """Return the rows that have come with the further column, and whether each is stored."""
        return fetched[:, :-1].contiguous(), fetched[:, -1] != 0

    def gradients(
        self, keys: Tensor, terms: Tensor, are_stored: Tensor | None, shapes: Sequence[torch.Size]
    ) -> list[Tensor]:
        """Return the mean over ranks of the `terms` that they sent for `keys`."""
        if are_stored is not None:
            keys, terms = keys[are_stored], terms[are_stored, :-1]
        total = rk.RowTensor(to_rowkit(keys), to_rowkit(terms), (None, self._row_width)).coalesce()
        return [KeyedGradient.from_rows(total / self._num_ranks, self.dtype, is_partial=self._num_ranks > 1)]
