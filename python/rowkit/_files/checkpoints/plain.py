"""Plain tables. Any library can write to their memory, so a hash of each row tells which rows have changed."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from ... import _core
from ..._interchange import asarray
from ..._tensors import Tensor
from ..writing import Source
from . import row_index
from .parts import INDEX, NewPart, Part, Summary, ascends, vector_source
from .saved import Chain
from .tables import CheckpointTable, Form, Integers, Layout, as_rows

# Such a table is always saved whole, so that a reader finds it in the newest file.
_LARGEST_TINY_BYTES = 64


class Tracker(NamedTuple):
    """A table as it was at a save. A row's hash is the sum of its members' hashes, each with a seed of its own."""

    layout: Layout
    block: range
    hashes: Integers


def _hash_chunks(table: CheckpointTable) -> Iterator[tuple[slice, Integers]]:
    members = list(map(as_rows, table._members.values()))
    widest = max(table._layout.forms.values(), key=lambda form: form.row_bytes)
    for rows in widest.chunks(0, len(members[0])):
        hashes = _core.hash_rows(members[0][rows], 0).numpy()
        for seed, member in enumerate(members[1:], 1):
            hashes += _core.hash_rows(member[rows], seed).numpy()
        yield rows, hashes


def track(table: CheckpointTable) -> Tracker:
    hashes = np.empty(len(table._own_rows), np.int64)
    for rows, found in _hash_chunks(table):
        hashes[rows] = found
    return Tracker(table._layout, table._own_rows, hashes)


class Capture:
    """A table on its way into one file: the rows that have changed since ``tracker``, or all of them."""

    def __init__(self, table: CheckpointTable, tracker: object) -> None:
        self._table, self._layout, self._block = table, table._layout, table._own_rows
        self.whole_bytes = len(self._block) * self._layout.row_bytes
        self._index: Integers | None = None
        is_comparable = isinstance(tracker, Tracker) and (tracker.layout, tracker.block) == (self._layout, self._block)
        if isinstance(tracker, Tracker) and is_comparable and self.whole_bytes > _LARGEST_TINY_BYTES:
            self._old = tracker.hashes
            self._index = self._find_changes()
        self.is_whole = self._index is None
        # These come from the very bytes that are written, whatever happens to the table meanwhile.
        self._written = np.zeros(len(self._block if self._index is None else self._index), np.int64)

    def _find_changes(self) -> Integers | None:
        """Return None as soon as the changed rows, with a byte for each one's place, would be as large as the table."""
        changed, room = [], self.whole_bytes
        for rows, hashes in _hash_chunks(self._table):
            changed.append(np.flatnonzero(hashes != self._old[rows]) + rows.start)
            room -= len(changed[-1]) * (self._layout.row_bytes + 1)
            if room <= 0:
                return None
        return np.concatenate(changed)

    def _pieces(self, seed: int, member: Tensor, form: Form) -> Iterator[memoryview]:
        for rows in form.chunks(0, len(self._written)):
            if self._index is None:
                piece = _core.to_bytes(member[rows])
            else:
                piece = _core.to_bytes(_core.gather(member, asarray(self._index[rows]).to(member.device)))
            matrix = np.frombuffer(piece, np.uint8).reshape(rows.stop - rows.start, form.row_bytes)
            self._written[rows] += _core.hash_rows(asarray(matrix), seed).numpy()
            yield memoryview(piece)

    def part(self) -> NewPart:
        sources = {}
        for seed, (name, member) in enumerate(self._table._members.items()):
            form = self._layout.forms[name]
            sources[name] = Source(form.entry(len(self._written)), self._pieces(seed, as_rows(member), form))
        if self._index is not None:
            sources[INDEX] = vector_source(row_index.encode(self._index, len(self._block)))
        return NewPart(Summary(self._layout, self.is_whole, self._block), sources)

    def _expected(self, rows: slice) -> Integers:
        if self._index is None:
            return self._written[rows]
        hashes, some = self._old[rows].copy(), slice(*np.searchsorted(self._index, [rows.start, rows.stop]))
        hashes[self._index[some] - rows.start] = self._written[some]
        return hashes

    def is_current(self) -> bool:
        """Whether the table is still what has been written, as far as writes that rowkit does not count go."""
        if not any(_core.count_writes(member)[1] for member in self._table._members.values()):
            return True
        return all(np.array_equal(hashes, self._expected(rows)) for rows, hashes in _hash_chunks(self._table))

    def advance(self) -> Tracker:
        """Return the tracker for the next save, once this one is committed. The old one is used up."""
        if self._index is None:
            return Tracker(self._layout, self._block, self._written)
        self._old[self._index] = self._written
        return Tracker(self._layout, self._block, self._old)


# ---- Loading and merging ----


def _overlap(a: range, b: range) -> range:
    return range(max(a.start, b.start), min(a.stop, b.stop))


def _check_index(part: Part) -> None:
    if not part.summary.is_whole:
        index = part.vectors[INDEX]
        is_within = len(index) == 0 or (index[0] >= 0 and index[-1] < len(part.summary.block))
        part.require(len(index) == part.num_rows and ascends(index) and is_within, "index does not fit its rows")


def _stored_rows(part: Part, wanted: range) -> range:
    """Return which of the part's rows are among the ``wanted`` rows of the whole table."""
    block = part.summary.block
    start, stop = (min(max(row - block.start, 0), len(block)) for row in (wanted.start, wanted.stop))
    if part.summary.is_whole:
        return range(start, stop)
    return range(*map(int, np.searchsorted(part.vectors[INDEX], [start, stop])))


def _add_part(load: object, targets: Mapping[str, Tensor], wanted: range, part: Part) -> None:
    """Add a part's rows to the load. Each member's target holds the ``wanted`` rows of the whole table."""
    stored, shift = _stored_rows(part, wanted), part.summary.block.start - wanted.start
    places = None if part.summary.is_whole else part.vectors[INDEX][stored.start : stored.stop] + shift
    for member, target in targets.items():
        rows = part.member(member, stored)[stored.start : stored.stop]
        if places is None:
            _core.add_rows_to_load(load, target[stored.start + shift : stored.stop + shift], rows)
        else:
            _core.add_rows_to_load(load, target, rows, places)


def prepare(load: object, table: CheckpointTable, chains: list[Chain], head: Part) -> None:
    """Check all that a table needs of the ranks' chains, and add that to the load."""
    wanted = table._own_rows
    chains = [chain for chain in chains if chain and _overlap(chain[0].summary.block, wanted)]
    covered = [_overlap(chain[0].summary.block, wanted) for chain in chains]
    is_covered = [wanted.start, *(each.stop for each in covered)] == [*(each.start for each in covered), wanted.stop]
    head.require(is_covered, "row ranges do not cover it once")
    for part in (part for chain in chains for part in chain):
        part.require(part.summary.layout == head.summary.layout, "form differs between the ranks")
        _check_index(part)
        _add_part(load, {member: as_rows(target) for member, target in table._members.items()}, wanted, part)


def check_writable(table: CheckpointTable) -> None:
    for member in table._members.values():
        nothing = as_rows(member)[:0]
        nothing.copy_from(_core.empty(nothing.shape, nothing.dtype, nothing.device))


def merge(chain: Chain) -> NewPart:
    """Return the whole part that a chain comes to."""
    summary = chain[-1].summary._replace(is_whole=True)
    for part in chain:
        _check_index(part)

    def pieces(member: str, form: Form) -> Iterator[memoryview]:
        # Checked whole, each is read once, and not again for every chunk.
        for part in chain:
            part.member(member)
        for rows in form.chunks(summary.block.start, summary.block.stop):
            merged = _core.empty((rows.stop - rows.start, *form.shape[1:]), form.dtype)
            load = _core.new_load()
            for part in chain:
                _add_part(load, {member: merged}, range(rows.start, rows.stop), part)
            _core.run_load(load)
            yield memoryview(_core.to_bytes(merged))

    forms = summary.layout.forms
    return NewPart(
        summary, {name: Source(form.entry(len(summary.block)), pieces(name, form)) for name, form in forms.items()}
    )
