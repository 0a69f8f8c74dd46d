"""The datasets that start a pipeline."""

import copy
import itertools
import types
import warnings
from collections.abc import Iterable, Iterator, Sequence, Sized
from typing import Any

import numpy as np

import rowkit as rk

from .. import _checks
from . import _rows
from ._pipeline import Dataset, Names, as_names, refuse_options
from ._rows import Row
from ._samplers import BuiltinSampler, DistributedSampler, RandomSampler, Sampler, SequentialSampler, checked_limit

_ONE_COLUMN = (int, float, str, bytes, np.ndarray, np.generic, rk.Tensor, dict)


class GeneratorDataset(Dataset):
    """The rows of an object that can be indexed, of an iterable, or of the iterable that a function returns.

    Only the first kind can be shuffled, sampled or sharded, and it is shuffled unless ``shuffle`` is False. Rows are
    made on the thread that reads them, whatever the options for workers say.
    """

    def __init__(
        self,
        source: Any,
        column_names: Names | None = None,
        column_types: Sequence[rk.DType] | None = None,
        schema: Any = None,
        num_samples: int | None = None,
        num_parallel_workers: int = 1,
        shuffle: bool | None = None,
        sampler: Iterable[Any] | None = None,
        num_shards: int | None = None,
        shard_id: int | None = None,
        python_multiprocessing: bool = True,
        max_rowsize: int | None = None,
        batch_sampler: Any = None,
        collate_fn: Any = None,
    ) -> None:
        owner = type(self).__name__
        refuse_options(owner, {"schema": schema, "batch_sampler": batch_sampler, "collate_fn": collate_fn})
        self._names = as_names(owner, column_names or [])
        self._types = None if column_types is None else list(column_types)
        self._limit = checked_limit(owner, num_samples)
        if shuffle is not None:
            _checks.flag(owner, "shuffle", shuffle)
        self.source: Any = list(source) if isinstance(source, zip) else source
        self._sampler: Iterable[Any] | None = None
        self._has_sampled = False
        if hasattr(self.source, "__getitem__"):
            self._sampler = _choose_sampler(owner, sampler, self._limit, shuffle, num_shards, shard_id)
            self._limit = self._limit or getattr(self._sampler, "num_samples", None)
        elif not (isinstance(source, Iterable) or callable(source)):
            raise TypeError(f"{owner}: source must be indexable, iterable or callable, not {type(source).__name__}")
        elif sampler is not None or num_shards is not None or shard_id is not None:
            raise ValueError(f"{owner}: a sampler or shards need a source with __getitem__")
        elif shuffle:
            problem = f"{owner}: a source without __getitem__ is not shuffled; call shuffle(buffer_size)"
            warnings.warn(problem, RuntimeWarning, stacklevel=2)
        # A generator runs only once, so each pass reads a copy of this, which remembers the rows.
        self._remembered = itertools.tee(source, 1)[0] if isinstance(source, types.GeneratorType) else None

    def _indices(self, sampler: Iterable[Any]) -> Iterator[Any]:
        if isinstance(sampler, Sampler):
            sampler.dataset_size = len(self.source)
            if self._has_sampled:
                sampler.reset()
            self._has_sampled = True
        return itertools.islice(sampler, self._limit)

    def _items(self) -> Iterator[Any]:
        if self._sampler is not None:
            return (self.source[index] for index in self._indices(self._sampler))
        items = self.source if self._remembered is None else copy.copy(self._remembered)
        return itertools.islice(items if isinstance(items, Iterable) else items(), self._limit)

    def _read(self) -> Iterator[Row]:
        owner = f"{type(self).__name__}: the source"
        for item in self._items():
            row = _rows.as_row(owner, (item,) if isinstance(item, _ONE_COLUMN) else item, self._names)
            if self._types is not None and (found := [rk.asarray(column).dtype for column in row]) != self._types:
                raise RuntimeError(f"{owner} gave the dtypes {found}, but column_types is {self._types}")
            yield row

    def _count(self) -> int:
        if isinstance(self._sampler, BuiltinSampler):
            return self._sampler._count(len(self.source))
        counted = self.source if self._sampler is None else self._sampler
        if isinstance(counted, Sized):
            return min(len(counted), self._limit or len(counted))
        return sum(1 for _ in (self._items() if self._sampler is None else self._indices(self._sampler)))


def _choose_sampler(
    owner: str, sampler: Any, limit: int | None, shuffle: bool | None, num_shards: int | None, shard_id: int | None
) -> Iterable[Any]:
    if (num_shards is None) != (shard_id is None):
        raise RuntimeError(f"{owner}: num_shards and shard_id must be given together")
    if sampler is not None:
        if not isinstance(sampler, Iterable):
            raise TypeError(f"{owner}: sampler must be iterable, not {type(sampler).__name__}")
        if shuffle or num_shards is not None or (limit and isinstance(sampler, Sampler)):
            raise ValueError(f"{owner}: sampler cannot be given with shuffle, shards or num_samples")
        return list(sampler) if isinstance(sampler, types.GeneratorType) else sampler
    if num_shards is not None and shard_id is not None:
        return DistributedSampler(num_shards, shard_id, shuffle is not False, limit)
    return SequentialSampler(0, limit) if shuffle is False else RandomSampler(limit is not None, limit)


class _Slices:
    def __init__(self, columns: Sequence[Any]) -> None:
        self.columns = columns

    def __len__(self) -> int:
        return len(self.columns[0])

    def __getitem__(self, index: int) -> tuple[Any, ...]:
        return tuple(column[index] for column in self.columns)


class NumpySlicesDataset(GeneratorDataset):
    """The slices along the first axis of an array or a list, or of each column in a tuple or a dict."""

    def __init__(
        self,
        data: Any,
        column_names: Names | None = None,
        num_samples: int | None = None,
        num_parallel_workers: int = 1,
        shuffle: bool | None = None,
        sampler: Iterable[Any] | None = None,
        num_shards: int | None = None,
        shard_id: int | None = None,
    ) -> None:
        owner = type(self).__name__
        if not isinstance(data, list | tuple | dict | np.ndarray):
            raise TypeError(f"{owner}: data must be a list, a tuple, a dict or an array, not {type(data).__name__}")
        columns = tuple(data.values()) if isinstance(data, dict) else data if isinstance(data, tuple) else (data,)
        if len(lengths := {len(column) for column in columns}) != 1 or lengths == {0}:
            raise ValueError(f"{owner}: the columns must have one length above 0, not {sorted(lengths)}")
        defaults = list(data) if isinstance(data, dict) else [f"column_{place}" for place in range(len(columns))]
        names = as_names(owner, column_names or defaults)
        if len(names) != len(columns):
            raise ValueError(f"{owner}: there are {len(columns)} columns, but the names are {names}")
        options: dict[str, Any] = {"shuffle": shuffle, "sampler": sampler, "num_shards": num_shards}
        super().__init__(_Slices(columns), names, num_samples=num_samples, shard_id=shard_id, **options)

    def _read_batches(self, size: int, drop_remainder: bool) -> Iterator[Row]:
        """Pick a whole batch from each array at once, since a Python call for each row would outlast a step."""
        columns = self.source.columns
        are_arrays = all(isinstance(column, np.ndarray) and not column.dtype.hasobject for column in columns)
        if not (are_arrays and isinstance(self._sampler, BuiltinSampler)):
            return super()._read_batches(size, drop_remainder)
        order = self._sampler._indices(len(self.source))
        starts = range(0, len(order) - (size - 1 if drop_remainder else 0), size)
        return (tuple(column[order[start : start + size]] for column in columns) for start in starts)
