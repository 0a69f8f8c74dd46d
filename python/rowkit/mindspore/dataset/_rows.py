"""A dataset's rows, which are tuples of NumPy arrays, because that is what a program's own functions are given."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

import rowkit as rk

Row = tuple[NDArray[Any], ...]


def as_row(owner: str, values: Iterable[object], names: Sequence[str]) -> Row:
    """Return a copy of each value, since whatever made it may use its memory again."""
    row = tuple(np.array(value.numpy() if isinstance(value, rk.Tensor) else value) for value in values)
    if len(row) != len(names):
        raise RuntimeError(f"{owner} gave {len(row)} columns, but there are {len(names)}: {list(names)}")
    for name, column in zip(names, row, strict=True):
        if column.dtype.hasobject:
            raise TypeError(f"{owner} gave the column {name!r} something other than numbers or strings")
    return row


def batched(rows: Iterator[Row], size: int, drop_remainder: bool, names: Sequence[str]) -> Iterator[Row]:
    """Yield each ``size`` rows as one."""
    while (batch := list(itertools.islice(rows, size))) and (len(batch) == size or not drop_remainder):
        yield tuple(map(_stacked, names, zip(*batch, strict=True)))


def _stacked(name: str, parts: Sequence[NDArray[Any]]) -> NDArray[Any]:
    forms = {(part.shape, "str" if part.dtype.kind in "SU" else part.dtype) for part in parts}
    if len(forms) > 1:
        raise RuntimeError(f"batch: the rows of the column {name!r} differ in shape or dtype: {forms}")
    return np.array(parts)


def shuffled(rows: Iterator[Row], buffer_size: int, generator: np.random.Generator) -> Iterator[Row]:
    """Yield a random one of the next ``buffer_size`` rows, until none is left."""
    buffer = list(itertools.islice(rows, buffer_size))
    for row in rows:
        place = int(generator.integers(buffer_size))
        yield buffer[place]
        buffer[place] = row
    yield from (buffer[place] for place in generator.permutation(len(buffer)))
