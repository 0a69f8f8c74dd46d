"""Cases of constructors, copies and casts."""

import math
from dataclasses import replace
from itertools import product

import numpy as np

import rowkit as rk
from support import arrays, reference
from support.arrays import DTYPES, FLOATS, INTEGERS, LAYOUTS
from support.cases.case import Case, label


def filled(shape, dtype):
    return Case(
        label("filled", dtype, shape),
        lambda rng: [0],
        lambda beside: (
            rk.zeros(shape, dtype, beside.device),
            rk.ones(shape, dtype, beside.device),
            rk.full(shape, dtype == "bool" or 7, dtype, beside.device),
        ),
        lambda beside: (np.zeros(shape, dtype), np.ones(shape, dtype), np.full(shape, 7).astype(dtype)),
    )


def random(name, shape, dtype):
    return Case(
        label(f"random_{name}", dtype, shape),
        lambda rng: [rng.integers(2**62)],
        lambda seed: getattr(rk, name)(shape, -0.3, 1.7, seed=seed, dtype=dtype, device=seed.device),
        None,
    )


def random_integers(shape, high, dtype="int64"):
    return Case(
        label("randint", dtype, shape, high),
        lambda rng: [rng.integers(2**62)],
        lambda seed: rk.randint(shape, high, seed=seed, dtype=dtype, device=seed.device),
        lambda seed: plain_randint(shape, high, int(seed)).astype(dtype),
    )


def plain_randint(shape, high, seed):
    """`high` times a fraction of one or two hashed words, in Python's exact integers."""
    golden, mask = 0x9E3779B97F4A7C15, 2**64 - 1

    def mix(x):
        x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9 & mask
        x = (x ^ x >> 27) * 0x94D049BB133111EB & mask
        return x ^ x >> 31

    scrambled = mix(np.arange(math.prod(shape)).astype(object) * golden & mask)
    key = mix(seed + golden & mask)
    second_word = mix(scrambled ^ mix(key + golden & mask)) if high >= 2**32 else 0
    return ((mix(scrambled ^ key) << 64 | second_word) * high >> 128).reshape(shape)


def astype(source, target, shape=(70,)):
    def make(rng):
        x = arrays.values(rng, shape, source, "special")
        if source in FLOATS and target in INTEGERS:
            with np.errstate(all="ignore"):
                x = (x.astype("float64") * 2.0 ** rng.integers(0, 8 * np.dtype(target).itemsize, shape)).astype(source)
        return [x]

    floats = source in FLOATS and target in FLOATS
    return Case(
        label("astype", source, target, shape),
        make,
        lambda x: x.astype(target),
        lambda x: reference.cast(x, target),
        wrt=(0,) if floats else (),
        expect_grads=lambda dout, x: [reference.cast(dout, source)],
    )


def copy(shape, dtype):
    return Case(
        label("copy", dtype, shape),
        lambda rng: [arrays.values(rng, shape, dtype)],
        lambda x: x.copy(),
        lambda x: x,
        wrt=(0,),
        expect_grads=lambda dout, x: [dout],
    )


def cases():
    for dtype in DTYPES:
        yield filled((3, 37), dtype)
    for shape in ((), (0, 3), (700, 1001)):
        yield filled(shape, "float32")
    for name in ("normal", "uniform"):
        for dtype in FLOATS:
            yield random(name, (13, 77), dtype)
        for shape in ((), (0, 3), (300, 1001)):
            yield random(name, shape, "float32")
    for dtype in INTEGERS:
        yield random_integers((13, 77), min(np.iinfo(dtype).max + 1, 2**63 - 1), dtype)
    for high in (1, 1000, 2**32 - 1, 2**32 + 1, 3 * 2**61 + 12345):
        yield random_integers((1001,), high)
    for shape in ((), (0, 3), (40, 1001)):
        yield random_integers(shape, 1_000_003)
    for source, target in product(DTYPES, DTYPES):
        yield astype(source, target)
    yield astype("float32", "float16", (300, 1001))
    yield astype("float32", "bfloat16", (300, 1001))
    for layout in LAYOUTS[1:]:
        yield replace(astype("float16", "float64", (5, 19)), layout=layout)
        for dtype in ("int8", "float16", "float32", "float64"):
            yield replace(copy((3, 5, 19), dtype), layout=layout)
    yield replace(copy((701, 513), "float32"), layout="transposed")
