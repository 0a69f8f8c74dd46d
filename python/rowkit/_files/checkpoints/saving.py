"""Decides what one save writes, and makes its files."""

import os
from collections import Counter
from collections.abc import Mapping
from typing import Any, TypeAlias

from ..header import METADATA_KEY
from ..reading import naming
from ..snapshot import Snapshot
from . import keyed, plain
from .manifest import Kind, Manifest, Sizes, number_of
from .parts import NewFile, tensor_name, vectors_of
from .ranks import Ranks
from .tables import ROWS, CheckpointTable

Capture: TypeAlias = plain.Capture | keyed.Capture

# A restore opens every file, so tiny changes cannot go on for ever.
_MOST_CHANGES = 500
# After a save has compacted the folder, readers that lag can still follow changes of up to this share of its size.
_KEPT_SHARE = 4


def check_metadata(metadata: object) -> dict[str, str]:
    if metadata is None:
        return {}
    if not isinstance(metadata, Mapping):
        raise TypeError(f"save: metadata must be a dict, not {type(metadata).__name__}")
    for key, text in metadata.items():
        if not isinstance(key, str) or not isinstance(text, str):
            raise TypeError(f"save: metadata must map strings to strings, but has {key!r}: {type(text).__name__}")
    return dict(metadata)


def check_tables(tables: Mapping[str, CheckpointTable]) -> None:
    names = Counter([METADATA_KEY])
    for name, table in tables.items():
        names.update(tensor_name(name, each) for each in (ROWS, *table.states, *vectors_of(table._is_keyed, False)))
        if table._is_keyed:
            with naming(name):
                keyed.check_writable(table)
            continue
        for state, tensor in table._members.items():
            if tensor.shape[:1] != table._members[ROWS].shape[:1]:
                raise ValueError(f"{tensor_name(name, state)} has shape {tensor.shape}, not a row for each of {name}")
    if clashes := [name for name, count in names.items() if count > 1]:
        raise ValueError(f"a checkpoint's files need the name {clashes[0]!r} for themselves; rename that tensor")


def check_agreement(ranks: Ranks, tables: Mapping[str, CheckpointTable]) -> None:
    """Refuse sharded tables that differ between the ranks. One that has none of the rows may lack their state."""
    own = {
        tensor_name(name, member): (form.dtype.name, form.shape)
        for name, table in tables.items()
        for member, form in table._layout.forms.items()
        if table._is_sharded
    }
    rowless = {table.block[1] for table in tables.values() if table.block and not table._own_rows}
    (first, _), *others = ranks.all_gather((own, rowless))
    for rank, (forms, rowless_lengths) in enumerate(others, 1):
        for name, (_, shape) in sorted((first | forms).items()):
            if name in first and name in forms and first[name] != forms[name]:
                raise ValueError(f"save: ranks 0 and {rank} have different sharded tables: {name}")
            if (name in first) != (name in forms) and shape[0] not in rowless_lengths:
                raise ValueError(f"save: only one of ranks 0 and {rank} has {name}")


def _capture(table: CheckpointTable, tracker: object) -> Capture:
    return keyed.Capture(table, tracker) if table._is_keyed else plain.Capture(table, tracker)


def _first_kept(changes: Mapping[int, int], whole_bytes: int) -> int:
    """Return the number of the oldest changes that a compacted folder keeps, or one past the newest."""
    first, room = max(changes) + 1, whole_bytes // _KEPT_SHARE
    for number in sorted(changes, reverse=True)[: _MOST_CHANGES // _KEPT_SHARE]:
        room -= changes[number]
        if room < 0:
            break
        first = number
    return first


class Save:
    """This rank's share of the save ``save``, which follows the folder's ``old`` manifest. Making one is collective."""

    def __init__(
        self,
        folder: str,
        ranks: Ranks,
        old: Manifest,
        sizes: Sizes | None,
        save: str,
        tables: Mapping[str, CheckpointTable],
        trackers: Mapping[str, object],
        notes: Mapping[str, Any],
    ) -> None:
        self._folder, self._rank, self._notes = folder, ranks.rank, {"parent": old.last, **notes}
        self.manifest = Manifest(ranks.size, save, save, number_of(save) + 1)
        self.captures: dict[Kind, dict[str, Capture]] = {}
        if old.ranks != ranks.size:
            sizes = None
        with ranks.together():
            members = {tensor_name(name, key): each for name in tables for key, each in tables[name]._members.items()}
            self._snapshot = Snapshot("save", {}, 0, members)
            changes = {name: _capture(table, trackers.get(name) if sizes else None) for name, table in tables.items()}
            own = self._file("changes", changes).count_bytes(), sum(each.whole_bytes for each in changes.values())
        changed_bytes, whole_bytes = map(sum, zip(*ranks.all_gather(own), strict=True))
        if sizes is not None:
            all_changes = sizes.changes | {number_of(save): changed_bytes}
            has_room = sizes.full + sum(all_changes.values()) <= 2 * whole_bytes and len(all_changes) <= _MOST_CHANGES
            if has_room and changed_bytes < whole_bytes:
                self.manifest = old._replace(last=save)
            else:
                self.manifest = self.manifest._replace(first=_first_kept(all_changes, whole_bytes))
        if self.manifest.first <= number_of(save):
            self.captures["changes"] = changes
        with ranks.together():
            if self.manifest.full == save:
                unused = {} if self.captures else {name: each for name, each in changes.items() if each.is_whole}
                self.captures["full"] = {name: unused.get(name) or _capture(tables[name], None) for name in tables}
            self.files = [self._file(kind, captures) for kind, captures in self.captures.items()]

    def _file(self, kind: Kind, captures: Mapping[str, Capture]) -> NewFile:
        path = os.path.join(self._folder, self.manifest.file_name(self._rank, self.manifest.last, kind))
        return NewFile(path, {name: capture.part() for name, capture in captures.items()}, self._notes)

    def write(self) -> None:
        """Write the files, and then make sure that the tables have stayed as they were written."""
        for file in self.files:
            file.write()
        self._snapshot.confirm_counts()
        for captures in self.captures.values():
            for name, capture in captures.items():
                if not capture.is_current():
                    raise self._snapshot.changed(name)

    def advance(self) -> dict[str, object]:
        """Return the trackers for the next save."""
        return {name: capture.advance() for name, capture in list(self.captures.values())[-1].items()}
