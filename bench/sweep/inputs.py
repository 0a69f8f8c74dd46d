"""A point's inputs, as PyTorch tensors that rowkit reads in place. They are cheap to make, even at 4 GB."""

import math
from typing import Any

import numpy as np
import torch

import rowkit as rk
from bench import data
from bench.data import MEGA, ZIPF_EXPONENT, Array
from bench.floor import CACHE_LINE_BYTES
from bench.sweep.points import Point

# Values repeat with a prime period, so no two rows that are near each other are alike.
PERIOD = 1_000_003
# This prime is above any table's number of rows, so multiplying by it permutes them.
SCRAMBLER = 2_654_435_761
# malloc puts a large block, and so a NumPy array, this many bytes past the start of a cache line.
MALLOC_OFFSET = 16
# Id sets rotate until together they reach this much of the table.
ROTATED_BYTES = 128 * MEGA
MIN_ID_SETS, MAX_ID_SETS = 2, 256


def flat_table(num_bytes: int, dtype: str, memory: str) -> Any:
    if memory == "rowkit":
        raw = torch.from_dlpack(rk.empty(num_bytes // 4)).view(torch.uint8)
    else:
        array = np.empty(num_bytes + CACHE_LINE_BYTES, np.uint8)
        raw = torch.from_numpy(array[(MALLOC_OFFSET - array.ctypes.data) % CACHE_LINE_BYTES :][:num_bytes])
    return fill(raw.view(getattr(torch, dtype)))


def empty(shape: data.Shape, dtype: Any) -> Any:
    return torch.from_numpy(data.empty((math.prod(shape) * dtype.itemsize,), np.uint8)).view(dtype).view(shape)


def fill(tensor: Any) -> Any:
    """Writes multiples of 1/128 in [-1, 1), which are exact in 16 bits."""
    flat = tensor.view(-1)
    block = torch.from_numpy(data.Source().values((min(PERIOD, len(flat)),))).to(tensor.dtype)
    whole = len(flat) // len(block) * len(block)
    flat[:whole].view(-1, len(block)).copy_(block)
    flat[whole:].copy_(block[: len(flat) - whole])
    return tensor


def id_sets(point: Point, table: Any) -> list[Any]:
    reach = point.num_ids * max(table[0].nbytes, CACHE_LINE_BYTES)
    count = min(max(math.ceil(ROTATED_BYTES / reach), MIN_ID_SETS), MAX_ID_SETS)
    ids = _draw(point.pattern, (count, point.num_ids), len(table))
    return list(torch.from_numpy(data.copy(ids.astype(point.id_type))))


def _draw(pattern: str, shape: tuple[int, int], limit: int) -> Array:
    random = np.random.default_rng(0)
    if pattern == "equal":
        return random.integers(limit, size=(shape[0], 1)).repeat(shape[1], axis=1)
    if pattern == "Zipf":
        # This inverts the continuous distribution, which needs no array as long as the table.
        power = 1 - ZIPF_EXPONENT
        ranks = (1 + random.random(shape) * ((limit + 1) ** power - 1)) ** (1 / power)
        return np.asarray(ranks.astype(np.int64) * SCRAMBLER % limit)
    ids = random.integers(limit, size=shape)
    return np.sort(ids) if pattern == "sorted" else ids
