"""The base class of datasets, whose methods each add a stage to a pipeline."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, Self

from rowkit.extend import wrap

from .. import _checks, _devices, context
from .._errors import not_provided
from ..common import Tensor
from . import _rows, config
from ._rows import Row

Names = str | Sequence[str]

# These say how MindSpore spreads the work, which changes no row.
_WORKER_OPTIONS = {"max_rowsize", "python_multiprocessing"}


class Dataset:
    """Rows with named columns. The methods leave it as it is, and return a new dataset that reads it."""

    _names: list[str]
    _batch_size = 1
    _repeat_count = 1
    _is_endless = False
    _size: int | None = None

    def _read(self) -> Iterator[Row]:
        """Make one pass."""
        raise NotImplementedError

    def _read_batches(self, size: int, drop_remainder: bool) -> Iterator[Row]:
        return _rows.batched(self._read(), size, drop_remainder, self._names)

    def _count(self) -> int:
        return sum(1 for _ in self._read())

    def _places(self, owner: str, columns: Names) -> list[int]:
        names = as_names(owner, columns)
        if missing := [name for name in names if name not in self._names]:
            raise RuntimeError(f"{owner}: there is no column {missing[0]!r}, only {self._names}")
        return [self._names.index(name) for name in names]

    def batch(
        self, batch_size: int, drop_remainder: bool = False, num_parallel_workers: int | None = None, **kwargs: Any
    ) -> "Dataset":
        """Stack each ``batch_size`` rows, which must agree in shape and dtype."""
        size = _checks.positive_integer("batch", "batch_size", batch_size)
        _checks.flag("batch", "drop_remainder", drop_remainder)
        refuse_options("batch", kwargs)
        spare = 0 if drop_remainder else size - 1
        stage = _Stage(self, lambda: self._read_batches(size, drop_remainder), lambda rows: (rows + spare) // size)
        stage._batch_size = size
        return stage

    def map(
        self,
        operations: Callable[..., Any] | Sequence[Callable[..., Any]],
        input_columns: Names | None = None,
        output_columns: Names | None = None,
        num_parallel_workers: int | None = None,
        **kwargs: Any,
    ) -> "Dataset":
        """Pass ``input_columns``, by default the first, through each operation in turn.

        The results take the inputs' places if they are as many, and otherwise come before the other columns.
        """
        refuse_options("map", kwargs)
        chain = list(operations) if isinstance(operations, Sequence) else [operations]
        if not chain or not all(map(callable, chain)):
            raise TypeError("map: operations must be a callable or a list of them")
        places = self._places("map", input_columns or self._names[0])
        outputs = as_names("map", output_columns or [self._names[place] for place in places])

        def merged(old: Sequence[Any], new: Sequence[Any]) -> tuple[Any, ...]:
            if len(new) != len(places):
                return (*new, *(item for place, item in enumerate(old) if place not in places))
            replacements = dict(zip(places, new, strict=True))
            return tuple(replacements.get(place, item) for place, item in enumerate(old))

        def convert(row: Row) -> Row:
            values = tuple(row[place] for place in places)
            for operation in chain:
                result = operation(*values)
                values = result if isinstance(result, tuple) else (result,)
            return merged(row, _rows.as_row("map: the last operation", values, outputs))

        return _Stage(self, lambda: map(convert, self._read()), names=as_names("map", merged(self._names, outputs)))

    def shuffle(self, buffer_size: int) -> "Dataset":
        """Draw each row at random from the next ``buffer_size``."""
        if _checks.integer("shuffle", "buffer_size", buffer_size) < 2:
            raise ValueError(f"shuffle: buffer_size must be at least 2, but is {buffer_size}")
        generator = config._new_generator()
        return _Stage(self, lambda: _rows.shuffled(self._read(), buffer_size, generator))

    def repeat(self, count: int | None = None) -> "Dataset":
        """Make ``count`` passes, or with None or -1 passes without end, whose size counts as that of one."""
        times = -1 if count in (None, -1) else _checks.positive_integer("repeat", "count", count)

        def read() -> Iterator[Row]:
            for _ in itertools.count() if times == -1 else range(times):
                rows = self._read()
                if (first := next(rows, None)) is None:
                    return
                yield first
                yield from rows

        stage = _Stage(self, read, lambda rows: rows * abs(times))
        stage._repeat_count, stage._is_endless = times, self._is_endless or times == -1
        return stage

    def take(self, count: int = -1) -> "Dataset":
        """Keep the first ``count`` rows, or all for -1."""
        if count == -1:
            return self
        _checks.positive_integer("take", "count", count)
        stage = _Stage(self, lambda: itertools.islice(self._read(), count), lambda rows: min(rows, count))
        stage._size, stage._is_endless = count if self._is_endless else None, False
        return stage

    def skip(self, count: int) -> "Dataset":
        """Leave out the first ``count`` rows."""
        if _checks.integer("skip", "count", count) < 0:
            raise ValueError(f"skip: count must not be negative, but is {count}")
        return _Stage(self, lambda: itertools.islice(self._read(), count, None), lambda rows: max(rows - count, 0))

    def project(self, columns: Names) -> "Dataset":
        """Keep those columns, in that order."""
        places = self._places("project", columns)
        names = as_names("project", columns)
        return _Stage(self, lambda: (tuple(row[place] for place in places) for row in self._read()), names=names)

    def rename(self, input_columns: Names, output_columns: Names) -> "Dataset":
        """Give columns other names."""
        new = dict(zip(self._places("rename", input_columns), as_names("rename", output_columns), strict=True))
        names = as_names("rename", [new.get(place, name) for place, name in enumerate(self._names)])
        return _Stage(self, self._read, names=names)

    def concat(self, datasets: "Dataset | Sequence[Dataset]") -> "Dataset":
        """Go on with the rows of other datasets, which have the same columns."""
        others = [datasets] if isinstance(datasets, Dataset) else list(datasets)
        if any(other.get_col_names() != self._names for other in others):
            raise RuntimeError(f"concat: every dataset must have the columns {self._names}")
        return _Stage(
            self,
            lambda: (row for part in (self, *others) for row in part._read()),
            lambda rows: rows + sum(map(len, others)),
        )

    __add__ = concat

    def get_dataset_size(self) -> int:
        """Return the number of rows in a pass. A source with no length is read once to count them."""
        if self._size is None:
            self._size = self._count()
        return self._size

    __len__ = get_dataset_size

    def get_batch_size(self) -> int:
        """Return the size of the last ``batch``, or 1."""
        return self._batch_size

    def get_repeat_count(self) -> int:
        """Return the count of the last ``repeat``, or 1."""
        return self._repeat_count

    def get_col_names(self) -> list[str]:
        """Return the names of the columns."""
        return list(self._names)

    def output_shapes(self) -> list[list[int]]:
        """Return the shapes of the first row's columns."""
        return [list(column.shape) for column in next(self._read(), ())]

    def output_types(self) -> list[Any]:
        """Return the NumPy dtypes of the first row's columns."""
        return [column.dtype for column in next(self._read(), ())]

    def reset(self) -> None:
        """Do nothing: every pass starts from the first row."""

    def create_tuple_iterator(
        self, columns: Names | None = None, num_epochs: int = -1, output_numpy: bool = False, do_copy: bool = False
    ) -> Iterator[list[Any]]:
        """Return an iterator over lists of Tensors or arrays, which can be run through ``num_epochs`` times."""
        return _Epochs(self.project(columns) if columns else self, list, num_epochs, output_numpy)

    def create_dict_iterator(
        self, num_epochs: int = -1, output_numpy: bool = False, do_copy: bool = False
    ) -> Iterator[dict[str, Any]]:
        """Return the same over dicts by column name."""
        return _Epochs(self, lambda row: dict(zip(self._names, row, strict=True)), num_epochs, output_numpy)

    def __iter__(self) -> Iterator[list[Tensor]]:
        return self.create_tuple_iterator(num_epochs=1)

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            raise AttributeError(not_provided(f"mindspore.dataset.Dataset.{name}"))


class _Stage(Dataset):
    """What ``read`` makes of another dataset. ``count`` gives its size from that one's."""

    def __init__(
        self,
        source: Dataset,
        read: Callable[[], Iterator[Row]],
        count: Callable[[int], int] = lambda rows: rows,
        names: list[str] | None = None,
    ) -> None:
        self._source, self._reader, self._counter = source, read, count
        self._names = names or source._names
        self._batch_size, self._repeat_count = source._batch_size, source._repeat_count
        self._is_endless = source._is_endless

    def _read(self) -> Iterator[Row]:
        return self._reader()

    def _count(self) -> int:
        return self._counter(self._source.get_dataset_size())


class _Epochs:
    """An iterator that stops at the end of each pass, and starts the next if it is asked again."""

    def __init__(self, dataset: Dataset, pack: Callable[[Any], Any], num_epochs: int, output_numpy: bool) -> None:
        self._dataset, self._pack = dataset, pack
        self._left = -1 if num_epochs == -1 else _checks.positive_integer("iterator", "num_epochs", num_epochs)
        self._gives_arrays = _checks.flag("iterator", "output_numpy", output_numpy)
        self._pass: Iterator[Row] | None = None

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        if self._pass is None:
            if self._left == 0:
                raise RuntimeError("the iterator has made all the passes that num_epochs allows")
            self._pass, self._left = self._dataset._read(), self._left - 1
        if (row := next(self._pass, None)) is None:
            self._pass = None
            raise StopIteration
        if self._gives_arrays:
            return self._pack(row)
        device = context._device()
        return self._pack(wrap(Tensor, _devices.on(device, column)) for column in row)


def as_names(owner: str, columns: Names) -> list[str]:
    """Return one name or several as a list."""
    names = list(columns) if isinstance(columns, list | tuple) else [columns]
    if not all(isinstance(name, str) for name in names):
        raise TypeError(f"{owner}: a column's name must be a string, but the names are {columns!r}")
    if not names or len(set(names)) < len(names):
        raise ValueError(f"{owner}: there must be one or more columns with distinct names, not {names}")
    return names  # type: ignore[return-value]


def refuse_options(owner: str, options: dict[str, Any]) -> None:
    """Refuse the options that are given and that could change a row."""
    for name, value in options.items():
        if name not in _WORKER_OPTIONS and value is not None:
            raise NotImplementedError(not_provided(f"{owner} with {name}"))
