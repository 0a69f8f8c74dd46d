"""Sums of equally long bags of 8-bit or 4-bit rows. Each library packs the same table in its own layout."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import torch

import rowkit as rk
from bench import data
from bench.case import LAST_CHECKED, Batch, Call, Case, Spelling, bind, matches
from bench.data import Shape
from bench.floor import Traffic, touched_bytes
from bench.libraries import TORCH, with_rowkit
from bench.workloads.bag import NUM_BATCHES


def case(shape: Shape, ids_shape: Shape, bits: int) -> Case:
    source = data.Source()
    table, steps = source.values(shape), 2 ** (bits - 1)
    # Every row spans exactly its codes, so that no library rounds a value.
    np.divide(np.floor(np.multiply(table, steps, out=table), out=table), steps, out=table)
    table[:, :2] = -1, 1 - 1 / steps
    id_sets = source.id_sets(NUM_BATCHES, ids_shape, len(table))
    ids = id_sets[LAST_CHECKED]
    expected = table[ids].sum(axis=1)
    prefix = "embedding_bag_byte" if bits == 8 else "embedding_bag_4bit"
    packed = data.copy(getattr(torch.ops.quantized, f"{prefix}_prepack")(torch.from_numpy(table)).numpy())

    def bind_torch(batches: Sequence[Batch]) -> list[Call]:
        bags, rows = getattr(torch.ops.quantized, f"{prefix}_rowwise_offsets").default, torch.from_numpy(packed)
        offsets = torch.arange(ids_shape[0] + 1) * ids_shape[1]
        return bind(lambda ids: bags(rows, ids.view(-1), offsets, include_last_offset=True), torch.from_numpy, batches)

    return Case(
        [(ids,) for ids in id_sets],
        with_rowkit("embedding_bag", partial(rk.embedding_bag, rk.quantize(table, bits))),
        [Spelling(TORCH, prefix, bind_torch)],
        partial(matches, expected=expected),
        Traffic(read=touched_bytes(packed, ids) + ids.nbytes, written=expected.nbytes),
    )
