"""The registered `unique`, whose results have a length that depends on the data."""

from typing import Any

import torch
from torch import Tensor

import rowkit as rk

from ._bridge import to_rowkit, to_torch
from ._dispatch import define


def unique(x: Tensor, with_inverse: bool, with_counts: bool, ascending: bool) -> list[Tensor]:
    found = rk.unique(to_rowkit(x), return_inverse=with_inverse, return_counts=with_counts, sorted=ascending)
    return [to_torch(part) for part in (found if isinstance(found, tuple) else [found])]


def _fake_unique(x: Tensor, with_inverse: bool, with_counts: bool, *options: Any) -> list[Tensor]:
    length = torch.library.get_ctx().new_dynamic_size()
    shapes = [x.shape] * with_inverse + [(length,)] * with_counts
    return [x.new_empty(length), *(x.new_empty(shape, dtype=torch.int64) for shape in shapes)]


call_unique = define(unique, _fake_unique)
