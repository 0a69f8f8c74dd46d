"""The commands of ``python -m rowkit``."""

import argparse
import io
import os
import reprlib
import sys
from collections.abc import Sequence

from ._files.converting import is_table, quantize_file, quantized_entry
from ._files.header import DTYPES, Entry
from ._files.reading import Reader, reading
from ._runtime import info

MAX_SHOWN_CHARACTERS = 100


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status."""
    options = _parser().parse_args(arguments)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        if options.command == "inspect":
            _inspect(options.file)
        elif options.command == "quantize":
            _quantize(options.source, options.target, options.bits, options.tables)
        else:
            for key, value in info().items():
                print(f"{key}: {', '.join(value) if isinstance(value, list) else value}")
        sys.stdout.flush()
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        # The reader has had enough, as head does. Python would flush again as it exits, and complain.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (OSError, ValueError, MemoryError) as error:
        cause = f"{error.filename}: {error.strerror}" if isinstance(error, OSError) and error.filename else error
        print(f"error: {cause}", file=sys.stderr)
        return 1
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m rowkit", description="Without a command, prints the version and what rowkit will run on."
    )
    commands = parser.add_subparsers(dest="command")

    summary = "list the tensors and the metadata of a safetensors file"
    inspect = commands.add_parser("inspect", help=summary, description=summary)
    inspect.add_argument("file", metavar="FILE")

    summary = "copy a safetensors file, with its tables in 8 or 4 bits"
    quantize = commands.add_parser("quantize", help=summary, description=summary)
    quantize.add_argument("source", metavar="IN")
    quantize.add_argument("target", metavar="OUT")
    quantize.add_argument("--bits", type=int, choices=[8, 4], default=8, help="default: 8")
    quantize.add_argument(
        "--tables", nargs="+", metavar="NAME", help="the tensors to quantise (default: all 2-D float tensors)"
    )
    return parser


def _inspect(path: str) -> None:
    with reading(path) as reader:
        entries, metadata = reader.entries, reader.metadata
    rows = [[_shown(name), *_type_and_shape(entry), _size(entry.nbytes)] for name, entry in entries.items()]
    _print_columns([["name", "dtype", "shape", "size"], *rows])
    print(f"{len(entries):,} tensor{'' if len(entries) == 1 else 's'} in a file of {_size(reader.size)}")
    for key, value in metadata.items():
        rest = f"... ({len(value):,} characters)" if len(value) > MAX_SHOWN_CHARACTERS else ""
        print(f"metadata {_shown(key)}: {_shown(value[:MAX_SHOWN_CHARACTERS])}{rest}")


def _quantize(source: str, target: str, bits: int, asked: list[str] | None) -> None:
    from tqdm import tqdm  # Here, since it takes longer to import than the other commands take to run.

    with reading(source) as reader:
        tables = _choose_tables(reader, asked)
        total = sum(entry.nbytes for entry in reader.entries.values())
        with tqdm(total=total, desc="Quantising", unit="B", unit_scale=True) as progress:
            errors = quantize_file(reader, target, tables, bits, progress.update)

    rows = [["table", "dtype", "shape", "before", "after", "largest error"]]
    for name, error in errors.items():
        entry = reader.entries[name]
        sizes = _size(entry.nbytes), _size(quantized_entry(entry, bits).nbytes)
        rows.append([_shown(name), *_type_and_shape(entry), *sizes, f"{error:.3g}"])
    _print_columns(rows)
    size = os.path.getsize(target)
    print(f"Wrote {target}: {_size(size)}, {size / reader.size:.0%} of {_size(reader.size)}")
    print(f"Largest error at {bits} bits: {max(errors.values()):.3g}")
    if size > reader.size:
        print("The file grew: each row also holds 8 bytes of scale and bias, so narrow tables gain nothing.")


def _choose_tables(reader: Reader, asked: list[str] | None) -> list[str]:
    tables = [name for name, entry in reader.entries.items() if is_table(entry)]
    if not tables:
        is_done = any(entry.quantization for entry in reader.entries.values())
        raise ValueError("its tables are quantised already" if is_done else "it has no 2-D float tensor to quantise")
    for name in asked or []:
        if name not in tables:
            raise ValueError(f"{name!r} is not among its 2-D float tensors, {reprlib.repr(tables)}")
    return asked or tables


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
    """A file's own text must not break lines or steer the terminal."""
    return text if text and text.isprintable() else repr(text)


def _print_columns(rows: list[list[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())
