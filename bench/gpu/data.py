"""Random inputs, made on the device by PyTorch. The other libraries read the same memory through DLPack."""

from typing import Any, Literal

import torch

from bench.data import ZIPF_EXPONENT, Shape

Pattern = Literal["uniform", "zipf", "equal"]


class Source:
    """The same random inputs in every run."""

    def __init__(self, device: str) -> None:
        self.device = device
        self._options = {"generator": torch.Generator(device).manual_seed(0), "device": device}

    def values(self, shape: Shape, dtype: Any = torch.float32) -> Any:
        """Multiples of 1/16 in [-1, 1]. Their sums are exact in any order, so atomic adds can be checked too."""
        return torch.randint(-16, 17, shape, dtype=torch.int8, **self._options).to(dtype).div_(16)

    def id_sets(self, count: int, shape: Shape, limit: int, pattern: Pattern = "uniform") -> list[Any]:
        """`count` tensors of int64 ids below `limit`. Zipf sets share their hot rows, as a model's batches do."""
        if pattern == "equal":
            return [torch.full(shape, place % limit, dtype=torch.int64, device=self.device) for place in range(count)]
        if pattern == "uniform":
            return [torch.randint(limit, shape, **self._options) for _ in range(count)]
        cumulative = torch.arange(1, limit + 1, dtype=torch.float64, device=self.device).pow(-ZIPF_EXPONENT).cumsum(0)
        rows = torch.randperm(limit, **self._options)
        draws = (torch.rand(shape, dtype=torch.float64, **self._options) * cumulative[-1] for _ in range(count))
        return [rows[torch.searchsorted(cumulative, draw)] for draw in draws]


def touched_bytes(x: Any, ids: Any, axis: int = 0) -> int:
    """The size of the distinct slices of `x` that `ids` names."""
    named = torch.zeros(x.shape[axis], dtype=torch.bool, device=x.device).index_fill_(0, ids.view(-1), True)
    return int(x.nbytes // x.shape[axis] * int(named.sum()))
