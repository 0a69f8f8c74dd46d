"""Reads a folder of version 1, which has one save. Each of its tensors is a table without states."""

import functools
import os
from collections.abc import Iterator
from typing import Any

from ..header import DTYPES
from .parts import OpenFile, Part, Summary
from .saved import Chain, SavedCheckpoint
from .tables import ROWS, Form, Layout


class SavedVersion1(SavedCheckpoint):
    def _read_notes(self) -> None:
        self._fields: dict[str, Any] = self._manifest.version_1 or {}
        self._opened: dict[int, OpenFile] = {}
        self.description = {key: self._fields[key] for key in ("module", "optimizers")}
        self.metadata = {}

    @functools.cached_property
    def _tables(self) -> dict[str, str]:
        """For each sharded tensor, the table whose ranges of rows it has."""
        return dict(_find_sharded(self.description))

    def _file(self, rank: int) -> OpenFile:
        if rank not in self._opened:
            name = self._fields["files"][rank]
            if os.path.basename(name) != name:
                raise ValueError(f"{self.path}: {name} is not a file of this folder")
            file = OpenFile(self._stack, os.path.join(self._folder, name), may_map=True)
            if file.has_checksums != ("checksum" in self._fields):
                raise ValueError(
                    f"{file.path}: only one of this file and manifest.json has checksums, so the other is damaged"
                )
            if file.has_checksums and file.metadata.get("file") != name:
                raise ValueError(f"{file.path}: it was saved as {file.metadata.get('file')}, so it holds other rows")
            self._opened[rank] = file
        return self._opened[rank]

    def _blocks(self, table: str) -> list[range]:
        entry = self._fields["tables"][table]
        blocks = [range(*pair) for pair in entry["rows"]]
        starts, stops = [block.start for block in blocks], [block.stop for block in blocks]
        if [*starts, entry["shape"][0]] != [0, *stops] or stops != sorted(stops):
            raise ValueError(f"{self.path}: the row ranges of {table} do not cover it once")
        return blocks

    def _part(self, name: str, rank: int) -> Part:
        entry, table = self._file(0).entry(name), self._tables.get(name)
        blocks = [range((entry.shape or (1,))[0])] if table is None else self._blocks(table)
        shape = entry.shape if table is None else (blocks[-1].stop, *entry.shape[1:])
        layout = Layout({ROWS: Form(DTYPES[entry.code], shape)}, table is not None)
        return Part(self._file(rank), name, Summary(layout, True, blocks[rank]))

    def _head(self, name: str) -> Part:
        return self._part(name, 0)

    def _chain(self, name: str, rank: int, since: str | None) -> Chain:
        # A rank without rows may have saved no optimizer state.
        is_empty = rank > 0 and not self._blocks(self._tables[name])[rank]
        return [] if is_empty else [self._part(name, rank)]

    def _check_everything(self) -> None:
        for file in [self._file(rank) for rank in range(self._manifest.ranks)]:
            file.check_all()


def _find_sharded(node: Any) -> Iterator[tuple[str, str]]:
    match node:
        case {"tensor": str(key), "table": str(table)}:
            yield key, table
        case dict() | list():
            for item in node.values() if isinstance(node, dict) else node:
                yield from _find_sharded(item)
