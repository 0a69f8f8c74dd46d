"""Nested tuples, lists and dicts."""

from collections.abc import Callable
from typing import Any


def map_leaves(convert: Callable[[Any], Any], tree: Any) -> Any:
    """Return ``tree`` with ``convert`` applied to each leaf, in order."""
    if isinstance(tree, dict):
        return {key: map_leaves(convert, item) for key, item in tree.items()}
    if isinstance(tree, list):
        return [map_leaves(convert, item) for item in tree]
    if isinstance(tree, tuple):
        items = [map_leaves(convert, item) for item in tree]
        return type(tree)(*items) if hasattr(tree, "_fields") else tuple(items)
    return convert(tree)
