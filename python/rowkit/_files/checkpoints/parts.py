"""One rank's file of one save. For each table it has a part: all of the rank's rows, or those that have changed."""

import contextlib
import functools
import json
import os
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from ... import _core
from ..._keyed import VECTORS
from ..._tensors import Tensor
from .. import header, validation
from ..header import DTYPES, Entry, KeyedOptions, vector_name
from ..reading import Reader, naming, opening
from ..writing import Source, write
from . import manifest, row_index
from .tables import ROWS, Form, Integers, Layout, as_rows

RECORD_KEY = "rowkit.checkpoint"
INDEX, GONE_KEYS = "index", "gone_keys"

# A mapping costs a descriptor and some milliseconds, so a smaller file is read.
_SMALLEST_MAPPED_BYTES = 1 << 20


def tensor_name(table: str, suffix: str) -> str:
    """The name in a file of a table's member or vector."""
    return table if suffix == ROWS else vector_name(table, suffix)


def vectors_of(is_keyed: bool, is_whole: bool) -> tuple[str, ...]:
    if is_keyed:
        return VECTORS if is_whole else (*VECTORS, GONE_KEYS)
    return () if is_whole else (INDEX,)


class Summary(NamedTuple):
    """What a file says of a part."""

    layout: Layout
    is_whole: bool
    block: range = range(0)  # the rows of a plain table that are the rank's
    steps: int = 0  # how many a keyed table has taken since the save before
    options: KeyedOptions | None = None


# ---- Writing ----


class NewPart(NamedTuple):
    summary: Summary
    sources: dict[str, Source]  # its members and its vectors


def vector_source(vector: np.ndarray[Any, Any]) -> Source:
    code = {"uint8": "U8", "uint32": "U32", "int64": "I64"}[vector.dtype.name]
    return Source(Entry(code, vector.shape, vector.nbytes), [vector.view(np.uint8).data])


class NewFile:
    """``notes`` has the save's ``parent``, and on the first rank its ``metadata`` and ``description``."""

    def __init__(self, path: str, parts: Mapping[str, NewPart], notes: Mapping[str, Any]) -> None:
        self.path = path
        self._sources: dict[str, Source] = {}
        tables = {}
        for name, (summary, sources) in parts.items():
            forms = summary.layout.forms
            tables[name] = {"whole": summary.is_whole, "sharded": summary.layout.is_sharded, "states": list(forms)[1:]}
            if summary.options:
                tables[name]["steps"] = summary.steps
            else:
                tables[name]["rows"] = [summary.block.start, summary.block.stop, *(forms[ROWS].shape[:1] or [1])]
            self._sources |= {tensor_name(name, suffix): source for suffix, source in sources.items()}
            self._sources[name] = Source(sources[ROWS].entry._replace(keyed=summary.options), sources[ROWS].pieces)
        # Checksums would not notice that two files have changed places.
        record = {"file": os.path.basename(path), **notes, "tables": tables}
        self._metadata = {RECORD_KEY: json.dumps(record, separators=(",", ":"))}

    def count_bytes(self) -> int:
        entries = {name: source.entry for name, source in self._sources.items()}
        return len(header.lay_out(entries, self._metadata)[0]) + sum(entry.nbytes for entry in entries.values())

    def write(self) -> None:
        write(self.path, self._sources, self._metadata)


# ---- Reading ----


class OpenFile:
    """A file whose tensors can be read even after it has been removed, until ``stack`` is closed."""

    def __init__(self, stack: contextlib.ExitStack, path: str, *, may_map: bool) -> None:
        self.path = path
        self._tensors: dict[str, Tensor] = {}
        self._checked: set[str] = set()
        with contextlib.ExitStack() as own:
            self._reader: Reader = own.enter_context(opening(path))
            self.entries, self.metadata = self._reader.entries, self._reader.metadata
            self.has_checksums = self._reader.has_checksums
            with naming(path):
                for name, entry in self.entries.items():
                    validation.check_dtype(name, entry)
            if may_map and self._reader.size >= _SMALLEST_MAPPED_BYTES:
                stack.enter_context(own.pop_all())
                stack.callback(self._tensors.clear)
                return
            for name in self.entries:
                self._read(name)

    def _read(self, name: str) -> None:
        with naming(self.path):
            self._tensors[name] = self._reader.read(name)
        self._checked.add(name)

    def entry(self, name: str) -> Entry:
        if name not in self.entries:
            raise ValueError(f"{self.path}: it has no {name}")
        return self.entries[name]

    def checked(self, name: str, rows: range | None = None) -> Tensor:
        """Return a tensor, after checking these of its rows, or all, against the checksums."""
        if name not in self._checked and not self._reader.can_map(name):
            self._read(name)
        if name not in self._checked:
            with naming(self.path):
                self._reader.verify(name, rows)
                self._tensors[name] = self._reader.map(name)
            if rows is None or len(rows) == len(as_rows(self._tensors[name])):
                self._checked.add(name)
        return as_rows(self._tensors[name])

    def check_all(self) -> None:
        for name in self.entries:
            self.checked(name)


class Part:
    """A table's part of an open file."""

    def __init__(self, file: OpenFile, name: str, summary: Summary) -> None:
        self.file, self.name, self.summary = file, name, summary
        self.num_rows = (file.entry(name).shape or (1,))[0]
        count = len(summary.block) if summary.is_whole and not summary.options else self.num_rows
        for member, form in summary.layout.forms.items():
            found, wanted = file.entry(tensor_name(name, member)).shape, form.entry(count).shape
            if found != wanted:
                raise ValueError(f"{file.path}: {tensor_name(name, member)} has shape {found}, not {wanted}")

    def member(self, member: str, rows: range | None = None) -> Tensor:
        """Return a member, of which ``rows`` have been checked."""
        return self.file.checked(tensor_name(self.name, member), rows)

    @functools.cached_property
    def vectors(self) -> dict[str, Integers]:
        """Checked copies of its index, or of its keys and what goes with them."""
        names = vectors_of(self.summary.options is not None, self.summary.is_whole)
        return {name: self._read_vector(name) for name in names}

    def _read_vector(self, name: str) -> Integers:
        entry = self.file.entry(tensor_name(self.name, name))
        has_gaps = name == INDEX and entry.code == "U8"
        is_integer = has_gaps or entry.code in ("I64", "U32")
        self.require(is_integer and len(entry.shape) == 1, f"{name} is not a vector of integers")
        # The copy is an op, so it raises if a mapped file has been cut short, where NumPy would crash.
        vector: np.ndarray[Any, Any] = _core.astype(self.member(name), "uint8" if has_gaps else "int64").numpy()
        numbers = row_index.decode_gaps(vector) if has_gaps else vector
        if numbers is None:
            raise self._damaged(f"{name} ends in the middle of a gap")
        return numbers

    def require(self, condition: object, fault: str) -> None:
        if not condition:
            raise self._damaged(fault)

    def _damaged(self, fault: str) -> ValueError:
        return ValueError(f"{self.file.path}: {self.name} is damaged: its {fault}")


def ascends(vector: Integers) -> bool:
    return bool((vector[:-1] < vector[1:]).all())


@contextlib.contextmanager
def parsing(path: str) -> Iterator[None]:
    """A block that walks JSON, in which an entry that is missing or of another type is a ValueError."""
    try:
        yield
    except (LookupError, TypeError, AttributeError) as error:
        raise ValueError(f"{path}: an entry is missing or malformed: {error!r}") from error


class SavedFile(OpenFile):
    """A file of the present version, with its record."""

    def __init__(self, stack: contextlib.ExitStack, path: str, *, may_map: bool) -> None:
        super().__init__(stack, path, may_map=may_map)
        if not self.has_checksums or RECORD_KEY not in self.metadata:
            raise ValueError(f"{path}: not a file of a checkpoint, or its checksums have been removed")
        with parsing(path), naming(path):
            self.record: dict[str, Any] = json.loads(self.metadata[RECORD_KEY])
            if self.record["file"] != os.path.basename(path):
                raise ValueError(f"it was saved as {self.record['file']}, so it holds other rows")
            self.names = list(self.record["tables"].keys())

    def parent(self, save: str | None) -> str:
        """Return the id of the save before ``save``, whose changes this file holds."""
        parent = self.record.get("parent")
        if not manifest.is_id(parent) or manifest.number_of(parent) + 1 != manifest.number_of(save):
            raise ValueError(f"{self.path}: it does not name the save before it")
        return str(parent)

    def part(self, name: str) -> Part:
        with parsing(self.path):
            fields, options = self.record["tables"][name], self.entry(name).keyed
            start, stop, total = (0, 0, None) if options else fields["rows"]
            forms = {}
            for member in (ROWS, *fields["states"]):
                entry = self.entry(tensor_name(name, member))
                forms[member] = Form(DTYPES[entry.code], (total, *entry.shape[1:]) if entry.shape else ())
            layout = Layout(forms, bool(fields["sharded"]))
            return Part(
                self, name, Summary(layout, bool(fields["whole"]), range(start, stop), fields.get("steps", 0), options)
            )
