"""The commands of ``python -m rowkit``."""

import argparse
import io
import os
import reprlib
import shlex
import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from . import _core
from ._files.converting import Conversion, is_table, quantized_entry
from ._files.header import DTYPES, Entry
from ._files.loading import load_metadata, open_each
from ._files.optimizer_state import find_optimizer_state
from ._files.reading import naming
from ._files.validation import is_other_format
from ._runtime import info

MAX_SHOWN_CHARACTERS = 100
# Exit status 1 means an error, and argparse uses 2.
NO_CHECKSUMS_STATUS = 3


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status."""
    options = _parser().parse_args(arguments)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    status = 0
    try:
        if options.command == "inspect":
            _inspect(options.file)
        elif options.command == "verify":
            status = _verify(options.files)
        elif options.command == "quantize":
            _quantize(options.source, options.target, options.bits, options.tables)
        elif options.command == "config":
            _print_config(options.item)
        else:
            for key, value in info().items():
                print(f"{key}: {', '.join(value) if isinstance(value, list) else value}")
        sys.stdout.flush()
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        # A reader such as `head` has closed the pipe. Python would flush again as it exits, and complain.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (OSError, ValueError, MemoryError, ImportError) as error:
        cause = f"{error.filename}: {error.strerror}" if isinstance(error, OSError) and error.filename else error
        print(f"error: {cause}", file=sys.stderr)
        return 1
    return status


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m rowkit", description="Without a command, prints the version and what rowkit will run on."
    )
    commands = parser.add_subparsers(dest="command")

    summary = "list the tensors and the metadata of a safetensors file or an index"
    inspect = commands.add_parser("inspect", help=summary, description=summary)
    inspect.add_argument("file", metavar="FILE")

    summary = "read safetensors files, indexes or .ckpt files, and check them against their checksums"
    verify = commands.add_parser("verify", help=summary, description=summary)
    verify.add_argument("files", nargs="+", metavar="FILE")

    summary = "copy a safetensors file or the shards of an index into a new file, with its tables in 8 or 4 bits"
    quantize = commands.add_parser("quantize", help=summary, description=summary)
    quantize.add_argument("source", metavar="IN")
    quantize.add_argument("target", metavar="OUT")
    quantize.add_argument("--bits", type=int, choices=[8, 4], default=8, help="default: 8")
    quantize.add_argument(
        "--tables",
        nargs="+",
        metavar="NAME",
        help="the tensors to quantise (default: all 2-D float tensors but optimizer state)",
    )

    summary = "print where the C headers and the shared library are, and the flags that build a program with them"
    config = commands.add_parser("config", help=summary, description=summary)
    items = ["include", "library", "cflags", "libs"]
    config.add_argument("item", nargs="?", choices=items, metavar="ITEM", help=f"print only one of {', '.join(items)}")
    return parser


def _print_config(item: str | None) -> None:
    library = os.path.abspath(_core.library_path())
    folder = os.path.dirname(library)
    include = os.path.join(folder, "include")
    items = {
        "include": include,
        "library": library,
        "cflags": shlex.join([f"-I{include}"]),
        "libs": shlex.join([library, f"-Wl,-rpath,{folder}"]),
    }
    print(items[item] if item else "\n".join(f"{key}: {value}" for key, value in items.items()))


def _inspect(path: str) -> None:
    rows, sizes = [], []
    for reader, names in open_each(path):
        entries = {name: reader.entries[name] for name in names}
        rows += [[_shown(name), *_type_and_shape(entry), _size(entry.nbytes)] for name, entry in entries.items()]
        sizes.append(reader.size)
    _print_columns([["name", "dtype", "shape", "size"], *rows])
    files = "a file" if len(sizes) == 1 else _count(len(sizes), "file")
    print(f"{_count(len(rows), 'tensor')} in {files} of {_size(sum(sizes))}")
    for key, value in load_metadata(path).items():
        rest = f"... ({len(value):,} characters)" if len(value) > MAX_SHOWN_CHARACTERS else ""
        print(f"metadata {_shown(key)}: {_shown(value[:MAX_SHOWN_CHARACTERS])}{rest}")


def _verify(paths: list[str]) -> int:
    status = 0
    for path in paths:
        check = _check_ckpt if is_other_format(path, ".ckpt") else _check_safetensors
        for file, num_tensors, has_checksums in check(path):
            if has_checksums:
                print(f"{_shown(file)}: OK, {_count(num_tensors, 'tensor')} checked")
            else:
                print(f"{_shown(file)}: NOT VERIFIED: it is well formed, but has no checksums")
                status = NO_CHECKSUMS_STATUS
    return status


def _check_safetensors(path: str) -> Iterator[tuple[str, int, bool]]:
    for reader, _ in open_each(path):
        with naming(reader.path), _progress("Verifying", reader.entries, leave=False) as progress:
            for name in reader.entries if reader.has_checksums else []:
                for piece in reader.pieces(name):
                    progress.update(len(piece))
        yield reader.path, len(reader.entries), reader.has_checksums


def _check_ckpt(path: str) -> Iterator[tuple[str, int, bool]]:
    from .mindspore.train import _ckpt  # Imported late, so that the other commands start sooner.

    with open(path, "rb") as file, naming(path):
        reader = _ckpt.Reader(file)
        yield path, reader.verify(), reader.crc is not None


def _quantize(source: str, target: str, bits: int, asked: list[str] | None) -> None:
    conversion = Conversion(source)
    conversion.check_target(target)
    with naming(source):
        tables, state = _choose_tables(conversion.entries, asked)
    with _progress("Quantising", conversion.entries, leave=True) as progress:
        errors = conversion.write(target, tables, bits, progress.update)

    rows = [["table", "dtype", "shape", "before", "after", "largest error"]]
    for name, error in errors.items():
        entry = conversion.entries[name]
        sizes = _size(entry.nbytes), _size(quantized_entry(entry, bits).nbytes)
        rows.append([_shown(name), *_type_and_shape(entry), *sizes, f"{error:.3g}"])
    _print_columns(rows)
    if state:
        print(f"Copied unchanged, as optimizer state: {', '.join(map(_shown, state))}")
    size = os.path.getsize(target)
    print(f"Wrote {target}: {_size(size)}, {size / conversion.size:.0%} of {_size(conversion.size)}")
    print(f"Largest error at {bits} bits: {max(errors.values()):.3g}")
    if size > conversion.size:
        print("The file grew: each row also holds 8 bytes of scale and bias, so narrow tables gain nothing.")


def _choose_tables(entries: Mapping[str, Entry], asked: list[str] | None) -> tuple[list[str], list[str]]:
    """Return the tables to quantise, and the tensors that are left out because they are optimizer state."""
    tables = [name for name, entry in entries.items() if is_table(entry)]
    for name in asked or []:
        if tables and name not in tables:
            raise ValueError(f"{name!r} is not among its 2-D float tensors, {reprlib.repr(tables)}")
    state = set() if asked else find_optimizer_state(entries)
    chosen = [name for name in tables if name in (asked or [name]) and name not in state]
    if chosen:
        return chosen, [name for name in tables if name in state]
    if any(entry.quantization for entry in entries.values()):
        raise ValueError("its tables are quantised already")
    if tables:
        raise ValueError(f"its 2-D float tensors, {reprlib.repr(tables)}, are all optimizer state")
    raise ValueError("it has no 2-D float tensor to quantise")


def _progress(title: str, entries: Mapping[str, Entry], leave: bool) -> Any:
    """Return a progress bar over the entries' bytes. Without ``leave``, it is shown only on a terminal."""
    from tqdm import tqdm  # Imported late, because that takes longer than the other commands take to run.

    total = sum(entry.nbytes for entry in entries.values())
    return tqdm(total=total, desc=title, unit="B", unit_scale=True, leave=leave, disable=False if leave else None)


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def _type_and_shape(entry: Entry) -> tuple[str, str]:
    if entry.quantization:
        return f"quantised {entry.quantization.bits}-bit", str((entry.shape[0], entry.quantization.width))
    return str(DTYPES.get(entry.code, entry.code)), str(entry.shape)


def _size(nbytes: int) -> str:
    for power, unit in ((12, "TB"), (9, "GB"), (6, "MB"), (3, "kB")):
        if nbytes >= 10**power:
            return f"{nbytes / 10**power:.1f} {unit}"
    return f"{nbytes} B"


def _shown(text: str) -> str:
    """Escape text from a file, so that it cannot break lines or send control codes to the terminal."""
    return text if text and text.isprintable() else repr(text)


def _print_columns(rows: list[list[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())
