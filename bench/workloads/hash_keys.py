"""The keys of short strings in an Arrow column."""

from functools import partial
from typing import Any

import numpy as np

import rowkit as rk
from bench.case import LAST_CHECKED, Case, Function, Spelling, Traffic, bind
from bench.data import Array, Source
from bench.libraries import PANDAS, ROWKIT, LazyModule

pandas, pyarrow = LazyModule("pandas"), LazyModule("pyarrow")

NUM_BATCHES = 2


def case(source: Source, num_ids: int, limit: int) -> Case:
    """The libraries use different hashes, so a result is right if keys are equal just where the strings are."""
    id_sets = source.id_sets(NUM_BATCHES, (num_ids,), limit)
    # The shifts vary the lengths, so that no branch on them is predictable.
    batches = [(np.char.add("user:", (ids >> ids % 20).astype(str)).astype(object),) for ids in id_sets]
    (strings,) = batches[LAST_CHECKED]
    codes = pandas.factorize(strings)[0]

    def is_right(keys: Any) -> bool:
        return bool(np.array_equal(pandas.factorize(np.asarray(keys))[0], codes))

    def hash_array(strings: Array, *, categorize: bool) -> Any:
        return pandas.util.hash_array(strings, categorize=categorize)

    peers = [
        _spell(PANDAS, "hash_array", partial(hash_array, categorize=True), np.asarray),
        _spell(PANDAS, "hash_array(categorize=False)", partial(hash_array, categorize=False), np.asarray),
    ]
    traffic = Traffic(read=pyarrow.array(strings).nbytes, written=8 * num_ids)
    return Case(batches, _spell(ROWKIT, "hash_keys", rk.hash_keys, pyarrow.array), peers, is_right, traffic)


def _spell(library: str, name: str, function: Function, convert: Function) -> Spelling:
    return Spelling(library, name, partial(bind, function, convert))
