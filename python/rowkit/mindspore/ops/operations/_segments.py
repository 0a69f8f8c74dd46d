"""Primitives that group by value."""

from typing import Literal

import rowkit as rk
from rowkit.extend import wrap

from ... import _checks, _devices, _dtypes
from ..._errors import KernelValueError, translating_bad_ids
from ...common import Tensor
from ..primitive import _WithoutAttributes


def check_segment_ids(ids: rk.Tensor, num_segments: int) -> None:
    """Refuse an id that is too large, as the CPU target does. No ``bounds`` does that and drops negative ones."""
    translating_bad_ids(rk.segment_reduce, ids, rk.maximum(ids, 0), num_segments)


class _UnsortedSegment(_WithoutAttributes):
    """Reduces the slices of ``input_x`` that have the same id. The shape of ``segment_ids`` begins that of ``input_x``.

    A negative id is dropped. One that is too large is a ``RuntimeError`` on the CPU target, and dropped on the others.
    """

    _reduce: Literal["sum", "min", "max"]

    def __call__(self, input_x: Tensor, segment_ids: Tensor, num_segments: int | Tensor) -> Tensor:
        _checks.tensors(self.name, input_x=input_x, segment_ids=segment_ids)
        count = _checks.integer_or_tensor(self.name, "num_segments", num_segments)
        _checks.positive_integer(self.name, "num_segments", count)
        x, ids = _devices.on_target(input_x, segment_ids)
        result = rk.segment_reduce(x, ids, count, reduce=self._reduce, bounds="skip")
        if self._follows_cpu_kernel():
            check_segment_ids(ids, count)
        if self._reduce == "sum":
            return wrap(Tensor, result)
        sizes = rk.segment_reduce(rk.ones_like(ids, rk.int64), ids, count, bounds="skip")
        empty = _devices.on(x.device, _dtypes.limit(x.dtype, 1 if self._reduce == "min" else -1))
        return wrap(Tensor, rk.where(rk.reshape(sizes, (count, *[1] * (result.ndim - 1))) > 0, result, empty))


class UnsortedSegmentSum(_UnsortedSegment):
    """Sums slices by segment. An empty segment gives zeros."""

    _reduce = "sum"


class UnsortedSegmentMin(_UnsortedSegment):
    """Takes the minimum of slices by segment. An empty segment gives the dtype's largest finite value."""

    _reduce = "min"


class UnsortedSegmentMax(_UnsortedSegment):
    """Takes the maximum of slices by segment. An empty segment gives the dtype's lowest finite value."""

    _reduce = "max"


def distinct_values(x: Tensor, op: "Unique | None" = None) -> tuple[Tensor, Tensor]:
    """Return the results of :class:`Unique` for a Tensor of any rank."""
    is_sorted = not (op or Unique())._follows_cpu_kernel()
    values, inverse = rk.unique(_devices.on_target(x)[0], return_inverse=True, sorted=is_sorted)
    return wrap(Tensor, values), wrap(Tensor, inverse if x.dtype == rk.int64 else inverse.astype(rk.int32))


class Unique(_WithoutAttributes):
    """Returns the distinct values of a 1-D Tensor, and each element's position among them.

    They come in order of first occurrence on the CPU target, and ascending on the others. The positions are int64 for
    an int64 input, and otherwise int32.
    """

    def __call__(self, x: Tensor) -> tuple[Tensor, Tensor]:
        _checks.tensors(self.name, x=x)
        if x.ndim != 1:
            raise KernelValueError(f"{self.name}: x must be 1-dimensional, not {x.ndim}-dimensional")
        return distinct_values(x, self)
