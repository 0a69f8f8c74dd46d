"""Cases of `hash_keys`, and XXH64 in Python's integers."""

from dataclasses import replace
from functools import partial

import numpy as np

import rowkit as rk
from support.arrays import INTEGERS, LAYOUTS
from support.cases.case import Case, label

P1, P2, P3, P4, P5 = 0x9E3779B185EBCA87, 0xC2B2AE3D27D4EB4F, 0x165667B19E3779F9, 0x85EBCA77C2B2AE63, 0x27D4EB2F165667C5
MASK = 2**64 - 1


def rotated(word, bits):
    return ((word & MASK) << bits | (word & MASK) >> 64 - bits) & MASK


def mixed(lane, word):
    return rotated(lane + word * P2, 31) * P1 & MASK


def xxh64(data, seed):
    def word(start, size):
        return int.from_bytes(data[start : start + size], "little")

    done, state = len(data) // 32 * 32, seed + P5
    if done:
        lanes = [seed + P1 + P2, seed + P2, seed, seed - P1]
        for start in range(0, done, 8):
            lanes[start // 8 % 4] = mixed(lanes[start // 8 % 4], word(start, 8))
        state = sum(map(rotated, lanes, (1, 7, 12, 18)))
        for lane in lanes:
            state = (state ^ mixed(0, lane)) * P1 + P4
    state += len(data)
    while len(data) - done >= 8:
        state, done = rotated(state ^ mixed(0, word(done, 8)), 27) * P1 + P4, done + 8
    if len(data) - done >= 4:
        state, done = rotated(state ^ word(done, 4) * P1, 23) * P2 + P3, done + 4
    for byte in data[done:]:
        state = rotated(state ^ byte * P5, 11) * P1
    state &= MASK
    for shift, factor in ((33, P2), (29, P3), (32, 1)):
        state = (state ^ state >> shift) * factor & MASK
    return state


def plain_keys(values, seed=0):
    """The keys of nested lists, or of an integer array."""
    items = np.array(values, object)
    hashes = [xxh64(item if isinstance(item, bytes) else str(item).encode(), seed) for item in items.flat]
    return np.array(hashes, "uint64").view("int64").reshape(items.shape)


def hashed(shape, dtype="int64", seed=0):
    """The integers have every number of digits, and include the ends of the dtype's range."""

    def make(rng):
        limits = np.iinfo(dtype)
        values = rng.integers(limits.min, limits.max, np.prod(shape, dtype=int), dtype)
        values >>= rng.integers(0, limits.bits, len(values), dtype)
        values[:3] = np.array([limits.min, limits.max, 0], dtype)[: len(values)]
        return [values.reshape(shape)]

    run, expect = partial(rk.hash_keys, seed=seed), partial(plain_keys, seed=seed)
    return Case(label("hash_keys", dtype, shape, seed=seed), make, run, expect)


def cases():
    for dtype in INTEGERS:
        yield hashed((7, 19), dtype)
    for shape in ((), (0,), (3, 0), (2,) * 8, (5000,)):
        yield hashed(shape, seed=MASK)
    for layout in LAYOUTS[1:]:
        yield replace(hashed((5, 19)), layout=layout)
