"""Checks of results. They run in PyTorch, on whichever device holds the data."""

from collections.abc import Sequence
from typing import Any

import torch

from bench.case import Batch, Case, Function, Request, Spelling, Traffic, start


def as_torch(array: Any) -> Any:
    """A view of any library's array."""
    return array if isinstance(array, torch.Tensor) else torch.from_dlpack(array)


def on_host(array: Any) -> Any:
    """Any library's array in NumPy. It is a copy only if it was on a GPU."""
    return as_torch(array).cpu().numpy()


def matches(actual: Any, expected: Any, tolerance: float = 0.0) -> bool:
    actual, expected = as_torch(actual), as_torch(expected)
    if (actual.shape, actual.dtype, actual.device) != (expected.shape, expected.dtype, expected.device):
        return False
    return bool((actual - expected).abs_().max() <= tolerance if tolerance else torch.equal(actual, expected))


def restorer(*arrays: Any, rows: Any = slice(None)) -> Function:
    """A function that gives the arrays' `rows` the values that they have now."""
    saved = [(tensor, tensor[rows].clone()) for tensor in map(as_torch, arrays)]

    def restore() -> None:
        for tensor, values in saved:
            tensor[rows] = values

    return restore


def checked_by_first_peer(
    batches: Sequence[Batch],
    subject: Spelling,
    peers: Sequence[Spelling],
    traffic: Traffic | None = None,
    *,
    reset: Function = lambda: None,
    requests: Sequence[Request] = (),
    tolerance: float = 0.0,
    sample: Function = lambda *parts: parts,
) -> Case:
    """A case whose right result is that of its first peer, which should be a plain spelling in PyTorch.

    A result is an array or a sequence of them. If they are too large to compare, `sample` picks what to compare.
    """

    def parts(result: Any) -> Any:
        return sample(*(result if isinstance(result, tuple | list) else [result]))

    expected = [as_torch(part).clone() for part in parts(start(peers[0], batches)[1])]

    def is_right(result: Any) -> bool:
        return all(matches(*pair, tolerance) for pair in zip(parts(result), expected, strict=True))

    return Case(batches, subject, peers, is_right, traffic, reset, requests)
