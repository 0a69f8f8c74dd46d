"""The base class of metrics."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

import rowkit as rk


class Metric(ABC):
    """Gathers batches with ``update``, gives a result with ``eval``, and forgets them with ``clear``."""

    _indexes: list[int] | None = None

    @property
    def indexes(self) -> list[int] | None:
        """What ``set_indexes`` was given."""
        return self._indexes

    def set_indexes(self, indexes: list[int]) -> Self:
        """Choose which inputs reach an ``update`` that has :func:`rearrange_inputs`, as the built-in ones do."""
        if not isinstance(indexes, list) or not all(isinstance(index, int) for index in indexes):
            raise ValueError(f"set_indexes: indexes must be a list of ints, not {indexes!r}")
        self._indexes = indexes
        return self

    def __call__(self, *inputs: Any) -> Any:
        self.clear()
        self.update(*inputs)
        return self.eval()

    @abstractmethod
    def clear(self) -> None:
        """Forget every batch."""

    @abstractmethod
    def update(self, *inputs: Any) -> None:
        """Add a batch."""

    @abstractmethod
    def eval(self) -> Any:
        """Return the result for the batches so far."""

    def _convert_data(self, data: object) -> NDArray[Any]:
        """Return a Tensor, a list or an array as an array. Programs' own metrics call this."""
        if not isinstance(data, rk.Tensor | list | np.ndarray):
            raise TypeError(f"{type(self).__name__}: an input must be a Tensor, a list or an array, not {data!r}")
        return data.numpy() if isinstance(data, rk.Tensor) else np.asarray(data)

    def _operands(self, inputs: Sequence[object], count: int) -> list[rk.Tensor]:
        """Return the inputs on the CPU, in float64, which holds labels and counts exactly."""
        if len(inputs) != count:
            raise ValueError(f"{type(self).__name__}: update takes {count} inputs, not {len(inputs)}")
        return [rk.asarray(self._convert_data(each)).astype(rk.float64) for each in inputs]

    def _check_updated(self, is_updated: object) -> None:
        if not is_updated:
            raise RuntimeError(f"{type(self).__name__}: eval needs at least one sample; call update first")


def rearrange_inputs(func: Callable[..., None]) -> Callable[..., None]:
    """Make an ``update`` follow :meth:`Metric.set_indexes`."""

    @functools.wraps(func)
    def update(self: Metric, *inputs: Any) -> None:
        func(self, *([inputs[index] for index in self.indexes] if self.indexes else inputs))

    return update


class Mean(Metric):
    """A sum over the batches, divided by a count."""

    def __init__(self) -> None:
        self.clear()

    def clear(self) -> None:
        self._total, self._count = 0.0, 0

    def _add(self, terms: rk.Tensor, count: int) -> None:
        self._total += float(rk.sum(terms).item())
        self._count += count

    def eval(self) -> float:
        self._check_updated(self._count)
        return self._total / self._count
