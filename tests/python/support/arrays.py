"""Random data, ids and memory layouts for tests."""

import numpy as np

from support.reference import finfo, is_float

FLOATS = ("float16", "bfloat16", "float32", "float64")
INTEGERS = ("int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64")
NUMBERS = INTEGERS + FLOATS
DTYPES = ("bool", *NUMBERS)
BOUNDS = ("raise", "signed", "skip", "clip")
WIDTHS = (1, 2, 3, 4, 8, 15, 16, 17, 32, 64, 100, 128, 129, 300)

# "packed" strides are not multiples of the item size, as in a field of a NumPy record.
WRITABLE_LAYOUTS = ("contiguous", "columns", "stepped", "reversed", "transposed", "unaligned")
LAYOUTS = (*WRITABLE_LAYOUTS, "packed")

# Ids outside a table of 10 rows even if they are signed. Most come back inside it in arithmetic that wraps.
BAD_IDS = [
    (10, "int64"),
    (-11, "int8"),
    (255, "uint8"),
    (2**32 - 1, "uint32"),
    (2**32 + 1, "int64"),
    (2**63 - 1, "int64"),
    (-(2**63), "int64"),
    (2**63 + 1, "uint64"),
    (2**64 - 1, "uint64"),
]

GUARD_BYTE = 0xA5
GUARD_SIZE = 256


def values(rng, shape, dtype="float32", kind="normal"):
    """Random data. Unless `kind` makes them small, integers span their dtype, so that sums wrap."""
    dtype = np.dtype(dtype)
    if dtype.kind == "b":
        return np.asarray(rng.random(shape) < 0.3)
    if kind == "ties":
        return np.asarray(rng.integers(0 if dtype.kind == "u" else -2, 3, shape)).astype(dtype)
    if kind == "positive":
        return np.asarray(rng.uniform(0.5, 2, shape) if is_float(dtype) else rng.integers(1, 9, shape)).astype(dtype)
    if not is_float(dtype):
        return np.asarray(rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True))
    if kind == "zeros":
        return np.where(rng.random(shape) < 0.8, -0.0, 0.0).astype(dtype)
    limits = finfo(dtype)
    data = np.asarray(rng.standard_normal(shape, "float64" if dtype.itemsize == 8 else "float32"))
    if kind == "near-one":
        data = 1 + data / 16
    if kind == "subnormal":
        data = data * float(limits.smallest_normal) / 8
    if kind == "special":
        special = [np.nan, np.inf, -np.inf, 0.0, -0.0, float(limits.max), float(limits.smallest_subnormal)]
        data = np.where(rng.random(shape) < 0.15, rng.choice(special, shape), data)
    return data.astype(dtype, copy=False)


def ids(rng, shape, n, bounds="raise", dtype="int64"):
    """Ids for `n` rows, from the whole range that `bounds` accepts."""
    limits = np.iinfo(dtype)
    low, high = {"raise": (0, n), "signed": (-n, n)}.get(bounds, (-n // 2 - 2, n + n // 2 + 2))
    if 0 in shape:
        return np.zeros(shape, dtype)
    drawn = np.asarray(rng.integers(max(low, limits.min), min(high, limits.max + 1), shape)).astype(dtype)
    if bounds in ("skip", "clip") and drawn.size > 4:
        drawn.flat[rng.choice(drawn.size, 2, replace=False)] = [limits.min, limits.max]
    return drawn


def id_tuples(rng, shape, lengths, bounds="raise", dtype="int64"):
    """Ids whose last axis holds one for each of the first axes of `lengths`."""
    tuples = np.empty(shape, dtype)
    for part in range(shape[-1]):
        tuples[..., part] = ids(rng, shape[:-1], lengths[part], bounds, dtype)
    return tuples


def hot_ids(rng, n, terms):
    """Shuffled ids in which one row has exactly `terms` terms, another one fewer, and the rest a few."""
    hot, second, *rest = rng.permutation(n)
    return rng.permutation(np.concatenate([np.full(terms, hot), np.full(terms - 1, second), rng.choice(rest, 40)]))


def zipf_ids(rng, count, n):
    odds = np.arange(1, n + 1) ** -1.05
    return rng.permutation(n)[rng.choice(n, count, p=odds / odds.sum())]


def patterned_ids(rng, pattern, count, n):
    """Ids in one of the patterns that a kernel might treat specially."""
    if pattern == "zipf":
        return zipf_ids(rng, count, n)
    if pattern == "equal":
        return np.full(count, rng.integers(n))
    if pattern == "distinct":
        return rng.permutation(n)[:count]
    if pattern == "uniform":
        return rng.integers(0, n, count)
    ascending = np.sort(zipf_ids(rng, count, n))
    return {"sorted": ascending, "descending": ascending[::-1].copy(), "nearly-sorted": np.roll(ascending, -1)}[pattern]


def offsets(rng, num_ids, num_bags):
    """Offsets of uneven bags, of which the first and the last are empty if there are more than three."""
    cuts = np.sort(rng.integers(0, num_ids + 1, num_bags + 1))
    ends = 2 if num_bags > 3 else 1
    cuts[:ends], cuts[-ends:] = 0, num_ids
    return cuts


def guarded(shape, dtype, layout="contiguous"):
    """An array in the middle of a larger buffer, its `.base`. Every byte of both is `GUARD_BYTE`."""
    dtype = np.dtype(dtype)
    stride = {"stepped": 2 * dtype.itemsize, "packed": dtype.itemsize + 1}.get(layout, dtype.itemsize)
    strides = [0] * len(shape)
    for axis in range(len(shape)) if layout == "transposed" else reversed(range(len(shape))):
        strides[axis] = stride
        stride *= max(shape[axis], 1) + (3 if layout == "columns" and axis == len(shape) - 1 else 0)
    buffer = np.full(stride + 2 * GUARD_SIZE + 65, GUARD_BYTE, "uint8")
    start = GUARD_SIZE + -buffer.ctypes.data % 64 + {"unaligned": 1, "columns": dtype.itemsize}.get(layout, 0)
    array = np.ndarray(shape, dtype, buffer, start, strides)
    return np.flip(array) if layout == "reversed" and shape else array


def lay_out(array, layout):
    """A copy of `array` with other strides or another alignment."""
    copy = guarded(array.shape, array.dtype, layout)
    copy[...] = array
    return copy


def guards_intact(array):
    """Whether the buffer around and between the elements of a `guarded` array is unchanged. Erases the array."""
    array.view(f"u{array.itemsize}")[...] = int.from_bytes(bytes([GUARD_BYTE]) * array.itemsize, "little")
    return bool((array.base == GUARD_BYTE).all())
