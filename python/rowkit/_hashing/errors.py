"""The errors for a value that has no key. Each names the value's position."""

from collections.abc import Sequence

import numpy as np

from .._columns import Array


def name(position: Sequence[int]) -> str:
    return f"values{[int(index) for index in position] or ''}"


def wrong_type(position: Sequence[int], type_name: str) -> TypeError:
    return TypeError(f"hash_keys: {name(position)} has the type {type_name}, but must be a string, bytes or an integer")


def missing(position: Sequence[int]) -> ValueError:
    return ValueError(f"hash_keys: {name(position)} is null, NaN or missing, and so has no key; fill or drop it")


def refuse_missing(mask: Array | None) -> None:
    if mask is not None and mask.dtype == bool and mask.any():
        raise missing(np.argwhere(mask)[0].tolist())
