"""Hugging Face's ``*.index.json``, which says which of several safetensors files holds each tensor."""

import errno
import json
import os
import reprlib
from collections.abc import Iterable
from pathlib import PurePosixPath
from typing import Any

from .._atomic import PathLike
from .reading import Reader, naming
from .validation import is_other_format


def is_index(path: PathLike) -> bool:
    return is_other_format(path, ".json")


class Index:
    """``files`` gives the path of each tensor's shard, in the index's order. No shard is opened."""

    def __init__(self, path: PathLike) -> None:
        self.path = os.fsdecode(path)
        with open(path, "rb") as file, naming(self.path):
            places, metadata = _parse(file.read())
        # The index may be a link into Hugging Face's cache. Its shards are the links beside it.
        self.files = {name: os.path.join(os.path.dirname(self.path), place) for name, place in places.items()}
        self.metadata = {
            key: value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
            for key, value in metadata.items()
        }

    def shards(self, names: Iterable[str]) -> dict[str, list[str]]:
        """Return these names by the path of their shard. A shard that is absent is refused before any is read."""
        shards: dict[str, list[str]] = {}
        for name in names:
            shards.setdefault(self.files[name], []).append(name)
        for shard, held in shards.items():
            if not os.path.exists(shard):
                raise FileNotFoundError(errno.ENOENT, f"No such shard, which {self.path} names for {held[0]!r}", shard)
        return shards

    def check_shard(self, reader: Reader, names: Iterable[str]) -> None:
        for name in names:
            if name not in reader.entries:
                raise ValueError(f"{self.path}: it places tensor {name!r} in {reader.path}, which has no such tensor")


def _parse(text: bytes) -> tuple[dict[str, str], dict[str, Any]]:
    try:
        fields = json.loads(text, object_pairs_hook=_without_contradiction)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"not a valid JSON index ({error})") from None
    places = fields.get("weight_map") if isinstance(fields, dict) else None
    if not isinstance(places, dict):
        raise ValueError("not an index of safetensors files: it has no object 'weight_map'")
    for name, place in places.items():
        if not isinstance(place, str) or not place or "\0" in place:
            raise ValueError(f"it places tensor {name!r} in {reprlib.repr(place)}, which is not a file's name")
        if PurePosixPath(place).is_absolute() or ".." in PurePosixPath(place).parts:
            raise ValueError(f"it places tensor {name!r} in {place!r}, which leaves the index's folder")
    metadata = fields.get("metadata") or {}
    if not isinstance(metadata, dict):
        raise ValueError("its 'metadata' is not an object")
    return places, metadata


def _without_contradiction(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields = dict(pairs)
    for key, value in pairs:
        if value is not fields[key] and value != fields[key]:
            raise ValueError(f"it gives {key!r} two values")
    return fields
