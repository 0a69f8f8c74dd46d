"""The small file that says which of a folder's files make up its newest save. Replacing it is what commits a save."""

import contextlib
import json
import os
import re
import zlib
from typing import Any, Literal, NamedTuple, TypeAlias

from ..._atomic import replacing, sync_folder

NAME = "manifest.json"
FORMAT = "rowkit.checkpoints"
_VERSIONS = {"rowkit.sharded": 1, FORMAT: 2}

Kind: TypeAlias = Literal["full", "changes"]

_ID = re.compile(r"\d{6,18}-[0-9a-f]{16}")
_FILE = re.compile(rf"rank-\d+-of-\d+\.(?P<save>{_ID.pattern})\.(?P<kind>full|changes)\.safetensors")
_VERSION_1_FILE = re.compile(r"rank-\d+-of-\d+\.[0-9a-f]{16}\.safetensors")
# What a process that was killed can leave of any file.
_TEMPORARY = re.compile(r"\.rowkit-[0-9a-f]{16}\.tmp")


def number_of(save: str | None) -> int:
    """A save's id is its number, counting from 1, and random digits."""
    return int(save.partition("-")[0]) if save else 0


def is_id(value: object) -> bool:
    return isinstance(value, str) and _ID.fullmatch(value) is not None


def new_id(parent: str | None) -> str:
    return f"{number_of(parent) + 1:06}-{os.urandom(8).hex()}"


class Manifest(NamedTuple):
    """The default is that of a folder with no save."""

    ranks: int = 1
    full: str | None = None  # the save that is there whole
    last: str | None = None
    first: int = 1  # the changes of every save from this number on are there too
    version_1: dict[str, Any] | None = None  # all that a manifest of that version says

    def file_name(self, rank: int, save: str | None, kind: Kind) -> str:
        return f"rank-{rank:05}-of-{self.ranks:05}.{save}.{kind}.safetensors"

    def needs(self, name: str) -> bool:
        if self.version_1 is not None:
            return _VERSION_1_FILE.fullmatch(name) is not None
        file = _FILE.fullmatch(name)
        if file is None or file["kind"] == "full":
            return file is not None and file["save"] == self.full
        number = number_of(file["save"])
        return number >= self.first and (number < number_of(self.last) or file["save"] == self.last)


def _checksum(fields: dict[str, Any]) -> str:
    text = json.dumps({key: fields[key] for key in fields if key != "checksum"}, sort_keys=True, separators=(",", ":"))
    return f"{zlib.crc32(text.encode()):08x}"


def _parse(text: bytes) -> Manifest:
    try:
        fields = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"not JSON: {error}") from None
    known = _VERSIONS.get(str(fields.get("format"))) if isinstance(fields, dict) else None
    if known is None:
        raise ValueError("not the manifest of a checkpoint")
    if fields.get("version") != known:
        raise ValueError(f"the format's version is {fields.get('version')}, and this rowkit reads {known}")
    if ("checksum" in fields or known > 1) and fields.get("checksum") != _checksum(fields):
        raise ValueError("its checksum does not match, so it is damaged or has been edited")
    match fields:
        case {"version": 1, "files": [*files]}:
            save = f"{0:06}-{_checksum(fields):0>16}"
            return Manifest(len(files), save, save, version_1=fields)
        case {"full": None, "last": None}:
            return Manifest()
        case {"ranks": int(ranks), "full": full, "last": last, "first": int(first)} if (
            ranks > 0 and is_id(full) and is_id(last) and 0 < first <= number_of(full) + 1 <= number_of(last) + 1
        ):
            return Manifest(ranks, full, last, first)
    raise ValueError("an entry is missing or malformed")


def _is_saved_file(name: str) -> bool:
    return bool(_FILE.fullmatch(name) or _VERSION_1_FILE.fullmatch(name))


def read(folder: str) -> Manifest:
    """Return a folder's manifest. One is written before any other file, so files without it are an error."""
    path = os.path.join(folder, NAME)
    if not os.path.lexists(path) and not (os.path.lexists(folder) and any(map(_is_saved_file, os.listdir(folder)))):
        return Manifest()
    with open(path, "rb") as file:
        text = file.read()
    try:
        return _parse(text)
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None


def write(folder: str, manifest: Manifest) -> None:
    fields = {"format": FORMAT, "version": _VERSIONS[FORMAT], **manifest._asdict()}
    del fields["version_1"]
    with replacing(os.path.join(folder, NAME)) as file:
        file.write(json.dumps(fields | {"checksum": _checksum(fields)}, indent=1).encode() + b"\n")


def tidy(folder: str, manifest: Manifest) -> None:
    """Remove the files of other saves, finished or not. What cannot be removed now goes at the next save."""
    with contextlib.suppress(OSError):
        names = [name for name in os.listdir(folder) if _is_saved_file(name) or _TEMPORARY.fullmatch(name)]
        if unneeded := [name for name in names if not manifest.needs(name)]:
            # The last manifest may have failed just before it reached the disk.
            sync_folder(folder)
        for name in unneeded:
            os.unlink(os.path.join(folder, name))


class Sizes(NamedTuple):
    """The bytes of all ranks' files."""

    full: int
    changes: dict[int, int]  # by the number of the save


def measure(folder: str, manifest: Manifest) -> Sizes | None:
    """Return None unless there is a save to which changes can be added, with all of its files."""
    if manifest.last is None or manifest.version_1 is not None:
        return None
    files = [file for file in map(_FILE.fullmatch, filter(manifest.needs, os.listdir(folder))) if file]
    full, changes = 0, dict.fromkeys(range(manifest.first, number_of(manifest.last) + 1), 0)
    for file in files:
        size = os.path.getsize(os.path.join(folder, file.string))
        if file["kind"] == "full":
            full += size
        else:
            changes[number_of(file["save"])] += size
    return Sizes(full, changes) if len(files) == manifest.ranks * (1 + len(changes)) else None
