"""A sharded checkpoint on disk: its manifest, its files, and the order of writes that makes a save atomic.

docs/sharding.md describes the format.
"""

import contextlib
import errno
import fcntl
import json
import os
import re
import secrets
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

import rowkit as rk
from rowkit.extend import replacing, verify

from .._bridge import to_rowkit, to_torch
from .._keyed import KeyedWeight, RankPart, keys_entry_for
from ._ranks import Ranks
from ._weight import is_dtensor

FORMAT = "rowkit.sharded"
VERSION = 1
MANIFEST = "manifest.json"
# The key of a file's own name in its metadata.
_NAME_KEY = "file"

# A rank's file, or what a killed process left of one.
_OUR_FILES = re.compile(r"rank-\d+-of-\d+\.[0-9a-f]{16}\.safetensors|\.rowkit-[0-9a-f]{16}\.tmp")


class Writer:
    """Turns nested state into JSON, and collects the tensors that belong in this rank's file."""

    def __init__(self, ranks: Ranks) -> None:
        self._ranks = ranks
        self._tensors: dict[str, torch.Tensor] = {}
        self._row_keys: dict[str, str] = {}
        self._keyed: set[str] = set()
        # By id, so that a tied weight is stored once. `_tensors` keeps the ids from being reused.
        self._nodes: dict[int, dict[str, str]] = {}
        self._tables: dict[str, dict[str, Any]] = {}

    def add_table(self, name: str, num_rows: int, width: int) -> None:
        blocks = [[block.start, block.stop] for block in self._ranks.blocks(num_rows)]
        self._tables[name] = {"shape": [num_rows, width], "rows": blocks}

    def encode(self, value: object, key: str, table: str | None = None) -> Any:
        """The manifest's entry for `value`. With `table`, a tensor that has axes is this rank's rows of that table."""
        match value:
            case RankPart():
                self._tensors[key] = value.plain()
                self._keyed.add(key)
                return {"keyed": key, "keys": keys_entry_for(key)}
            case torch.Tensor() if table is None and is_dtensor(value):
                raise TypeError(f"save_sharded: cannot save {key}, a DTensor; use torch.distributed.checkpoint")
            case torch.Tensor():
                if id(value) not in self._nodes:
                    self._nodes[id(value)] = self._add_tensor(value, key, table if value.dim() else None)
                return self._nodes[id(value)]
            case None | bool() | int() | float() | str():
                return value
            case list() | tuple():
                items = [self.encode(item, f"{key}/{place}", table) for place, item in enumerate(value)]
                return items if isinstance(value, list) else {"tuple": items}
            case dict() if all(isinstance(name, str) for name in value):
                return {"dict": {name: self.encode(item, f"{key}/{name}", table) for name, item in value.items()}}
        raise TypeError(f"save_sharded: cannot save {key}, a {type(value).__name__}")

    def _add_tensor(self, tensor: torch.Tensor, key: str, table: str | None) -> dict[str, str]:
        self._tensors[key] = tensor
        if table is None:
            return {"tensor": key}
        start, stop = self._tables[table]["rows"][self._ranks.rank]
        if len(_local(tensor)) != stop - start:
            raise ValueError(f"save_sharded: {key} has shape {tuple(tensor.shape)}, not a row for each of {table}")
        self._row_keys[key] = table
        return {"tensor": key, "table": table}

    def commit(self, folder: Path, contents: dict[str, Any]) -> None:
        """Writes every rank's file under a new name, then replaces the manifest, then removes the older files."""
        ranks = self._ranks
        saves, tables, row_keys, keyed = zip(
            *ranks.all_gather((secrets.token_hex(8), self._tables, self._row_keys, self._keyed)), strict=True
        )
        if lacking := set.union(*keyed) - set.intersection(*keyed):
            raise ValueError(f"save_sharded: only some of the ranks have {min(lacking)}")
        self._check_agreement(tables, row_keys)
        files = [f"rank-{rank:05}-of-{ranks.size:05}.{saves[0]}.safetensors" for rank in range(ranks.size)]
        manifest = {"format": FORMAT, "version": VERSION, "files": files, "tables": self._tables, **contents}
        with contextlib.ExitStack() as stack:
            with ranks.together():
                folder.mkdir(parents=True, exist_ok=True)
                if ranks.rank == 0:
                    stack.enter_context(_locked(folder))
            self._write_files(folder, files)
            with ranks.together():
                if ranks.rank == 0:
                    _publish(folder, manifest)
                    stack.close()

    def _write_files(self, folder: Path, files: list[str]) -> None:
        ranks, path = self._ranks, folder / files[self._ranks.rank]
        try:
            with ranks.together():
                self._write_file(path)
            with ranks.together():
                if ranks.rank == 0 and not all((folder / name).exists() for name in files):
                    raise OSError(f"save_sharded: rank 0 does not see every rank's file; {folder} must be shared")
        except BaseException:
            if path.exists():
                path.unlink()
            raise

    def _check_agreement(self, tables: tuple[dict[str, Any], ...], row_keys: tuple[dict[str, str], ...]) -> None:
        for rank in range(1, self._ranks.size):
            if tables[rank] != tables[0]:
                raise ValueError(f"save_sharded: ranks 0 and {rank} have different sharded tables")
            for key, table in sorted(row_keys[0].items() ^ row_keys[rank].items()):
                if range(*tables[0][table]["rows"][rank]):
                    raise ValueError(f"save_sharded: only one of ranks 0 and {rank} has {key}")

    def _write_file(self, path: Path) -> None:
        keys = self._tensors if self._ranks.rank == 0 else [*self._row_keys, *sorted(self._keyed)]
        # Checksums would not notice that two ranks' files have changed places.
        rk.save(path, {key: _to_stored(self._tensors[key]) for key in keys}, {_NAME_KEY: path.name})


def _local(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.to_local() if is_dtensor(tensor) else tensor


def _to_stored(tensor: torch.Tensor) -> rk.Tensor:
    # torch.optim.SGD keeps a sparse momentum for a sparse gradient, and goes on just as well from a dense one.
    return to_rowkit(_local(tensor).detach().to_dense().cpu())


@contextlib.contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """Keeps out a second save, which would take this one's files for leftovers and remove them."""
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise OSError(errno.EBUSY, "save_sharded: another save to this folder is under way", str(folder)) from None
        except OSError:
            pass  # Some network file systems cannot lock a folder.
        yield
    finally:
        # Closing is not enough while a forked process has a copy of the descriptor.
        with contextlib.suppress(OSError):
            fcntl.flock(descriptor, fcntl.LOCK_UN)
        os.close(descriptor)


def _checksum(manifest: dict[str, Any]) -> str:
    text = json.dumps(
        {key: manifest[key] for key in manifest if key != "checksum"}, sort_keys=True, separators=(",", ":")
    )
    return f"{zlib.crc32(text.encode()):08x}"


def _publish(folder: Path, manifest: dict[str, Any]) -> None:
    with replacing(folder / MANIFEST) as file:
        file.write(json.dumps(manifest | {"checksum": _checksum(manifest)}, indent=1).encode() + b"\n")
    for path in folder.iterdir():
        if _OUR_FILES.fullmatch(path.name) and path.name not in manifest["files"]:
            path.unlink(missing_ok=True)


@dataclass(frozen=True)
class Rows:
    """This rank's rows of a saved tensor, as views of the mapped files that hold them."""

    pieces: list[torch.Tensor]
    num_rows: int  # of all ranks together

    def read(self, like: object = None) -> torch.Tensor:
        """The rows, written into `like` if that is a tensor of their shape, so that no second copy is held."""
        first, lengths = self.pieces[0], [len(piece) for piece in self.pieces]
        shape = (sum(lengths), *first.shape[1:])
        if isinstance(like, torch.Tensor) and like.shape == shape and not like.is_sparse:
            result = like
        else:
            result = first.new_empty(shape)
        for part, piece in zip(result.detach().split(lengths), self.pieces, strict=True):
            part.copy_(piece)
        return result


class Reader:
    """Finds this rank's part of a checkpoint, whatever the number of ranks that wrote it."""

    def __init__(self, folder: Path, ranks: Ranks) -> None:
        self._folder, self._ranks = folder, ranks
        self._mapped: dict[int, dict[str, Any]] = {}
        # For each file, the tensors that were decoded from it, and which rows of them if not all.
        self._used: dict[int, dict[str, range | None]] = {}
        self.path = folder / MANIFEST
        try:
            self.manifest = json.loads(self.path.read_bytes())
        except ValueError as error:
            raise ValueError(f"{self.path}: not JSON: {error}") from None
        if not isinstance(self.manifest, dict) or self.manifest.get("format") != FORMAT:
            raise ValueError(f"{self.path}: not the manifest of a sharded checkpoint")
        if (version := self.manifest.get("version")) != VERSION:
            raise ValueError(f"{self.path}: the format's version is {version}, and this rowkit reads {VERSION}")
        if "checksum" in self.manifest and self.manifest["checksum"] != _checksum(self.manifest):
            raise ValueError(f"{self.path}: its checksum does not match, so it is damaged or has been edited")

    def verify(self) -> None:
        """Checks what has been decoded against the checksums, and reads little else."""
        for file in self._mapped:
            path = self._file(file)
            saved_as = rk.load_metadata(path).get(_NAME_KEY)
            has_checksums = verify(path, self._used.get(file, {}))
            if has_checksums != ("checksum" in self.manifest):
                raise ValueError(f"{path}: only one of this file and {MANIFEST} has checksums, so the other is damaged")
            if has_checksums and saved_as != path.name:
                raise ValueError(f"{path}: it was saved as {saved_as}, so it holds other rows")

    @contextlib.contextmanager
    def checking(self) -> Iterator[None]:
        """A block that walks the manifest, in which an entry that is missing or of another type is a `ValueError`."""
        try:
            yield
        except (LookupError, TypeError, AttributeError) as error:
            raise ValueError(f"{self.path}: an entry is missing or malformed: {error!r}") from error

    def decode(self, node: Any, keyed: KeyedWeight | None = None) -> Any:
        """What `Writer.encode` was given, with `Rows` in the place of a table's rows.

        Of a sharded keyed table, it gives what belongs on this rank of `keyed`.
        """
        match node:
            case {"keyed": str(key), "keys": str(keys)} if keyed is not None:
                return self._keyed_rows(key, keys, keyed)
            case {"keyed": str(key)}:
                raise ValueError(f"{self.path}: {key} is keyed in only one of the checkpoint and the module")
            case {"tensor": str(key), "table": str(table)}:
                return self._rows(key, table)
            case {"tensor": str(key)}:
                self._used.setdefault(0, {})[key] = None
                return self._tensor(0, key).clone()
            case {"tuple": list(items)}:
                return tuple(map(self.decode, items))
            case {"dict": dict(items)}:
                return {name: self.decode(item, keyed) for name, item in items.items()}
            case list():
                return [self.decode(item) for item in node]
            case dict():
                raise ValueError(f"{self.path}: {node} is no kind of entry")
        return node

    def _blocks(self, table: str) -> list[range]:
        """The rows of `table` in each file."""
        entry = self.manifest["tables"][table]
        blocks = [range(*pair) for pair in entry["rows"]]
        starts, stops = [block.start for block in blocks], [block.stop for block in blocks]
        if [*starts, entry["shape"][0]] != [0, *stops] or stops != sorted(stops):
            raise ValueError(f"{self.path}: the row ranges of {table} do not cover it once")
        return blocks

    def _rows(self, key: str, table: str) -> Rows:
        blocks = self._blocks(table)
        wanted = self._ranks.blocks(blocks[-1].stop)[self._ranks.rank]
        model = self._tensor(0, key)
        pieces = []
        for file, block in enumerate(blocks):
            start, stop = max(block.start, wanted.start), min(block.stop, wanted.stop)
            if start < stop:
                tensor, shape = self._tensor(file, key), (len(block), *model.shape[1:])
                if tensor.shape != shape:
                    raise ValueError(f"{self._file(file)}: {key} has shape {tuple(tensor.shape)}, not {shape}")
                rows = range(start - block.start, stop - block.start)
                self._used.setdefault(file, {})[key] = rows
                pieces.append(tensor[rows.start : rows.stop])
        return Rows(pieces or [model.new_empty((0, *model.shape[1:]))], blocks[-1].stop)

    def _keyed_rows(self, key: str, keys_key: str, weight: KeyedWeight) -> torch.Tensor:
        """The rows of every file whose keys this rank owns, in the keys' order."""
        own_keys, pieces = [], []
        for file in range(len(self.manifest["files"])):
            keys, rows = self._tensor(file, keys_key), self._tensor(file, key)
            form = (*keys.shape, *self._tensor(0, key).shape[1:])
            if keys.dtype is not torch.int64 or keys.dim() != 1 or rows.shape != form:
                raise ValueError(f"{self._file(file)}: {key} does not have a row for each int64 of {keys_key}")
            is_own, used = weight.owns(keys), self._used.setdefault(file, {})
            used |= dict.fromkeys([keys_key, key] if is_own.any() else [keys_key])
            own_keys.append(keys[is_own])
            pieces.append(rows[is_own])
        return torch.cat(pieces)[torch.cat(own_keys).argsort()]

    def _file(self, file: int) -> Path:
        name: str = self.manifest["files"][file]
        if Path(name).name != name:
            raise ValueError(f"{self.path}: {name} is not a file of this folder")
        return self._folder / name

    def _tensor(self, file: int, key: str) -> torch.Tensor:
        if file not in self._mapped:
            self._mapped[file] = rk.load(self._file(file), mmap=True)
        if key not in self._mapped[file]:
            raise ValueError(f"{self._file(file)}: it has no {key}")
        return to_torch(self._mapped[file][key])
