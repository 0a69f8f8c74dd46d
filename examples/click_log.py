"""Reads a log of clicks from a delimited text file, for torch_recommender.py. The cells stay text."""

import csv
import io
import unicodedata
from dataclasses import dataclass
from pathlib import Path

MIN_EXAMPLES = 10
LABEL_NAMES = ("label", "click", "clicked")
LABEL_WORDS = {"false": "0", "no": "0", "true": "1", "yes": "1"}
MAX_TITLE_LINES = 20
# Criteo's own files have no header.
CRITEO_HEADER = ["label", *(f"i{number}" for number in range(1, 14)), *(f"c{number}" for number in range(1, 27))]


class DataError(Exception):
    """The file is not a table of clicks. The message says why, in one line."""


@dataclass(frozen=True)
class Log:
    """`labels`, `lines` and each column's cells have an entry for each example. `lines` are its lines in the file."""

    columns: dict[str, list[str]]
    labels: list[float]
    lines: list[int]


def column_name(text: str) -> str:
    return unicodedata.normalize("NFKC", text).strip().lower()


def parse_label(cell: str) -> float | None:
    try:
        value = float(LABEL_WORDS.get(cell.lower(), cell))
    except ValueError:
        return None
    return value if value in (0, 1) else None


def read_text(path: Path, encoding: str) -> str:
    try:
        text = unicodedata.normalize("NFKC", path.read_text(encoding))
    except OSError as error:
        raise DataError(error.strerror) from None
    except UnicodeError:
        raise DataError(f"not {encoding.removesuffix('-sig')} text; save it as UTF-8, or pass --encoding") from None
    except LookupError:
        raise DataError(f"--encoding {encoding} is not a text encoding") from None
    if not text.strip():
        raise DataError("the file is empty")
    return text


def is_criteo_row(cells: list[str]) -> bool:
    count = len(CRITEO_HEADER)
    return len(cells) >= count and not "".join(cells[count:]).strip() and parse_label(cells[0]) is not None


def split_rows(text: str, label_names: tuple[str, ...]) -> list[tuple[int, list[str]]]:
    """The header and the later rows that are not blank, with their line numbers."""
    lines = list(io.StringIO(text))
    for number, line in enumerate(lines[: MAX_TITLE_LINES + 1]):
        for delimiter in ",;\t":
            reader = csv.reader(lines[number:], delimiter=delimiter, skipinitialspace=True, strict=True)
            try:
                first = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
                is_header = any(column_name(cell) in label_names for cell in first)
                # After a header that does not name the label, a row of 40 cells is not Criteo's.
                is_first = not "".join(lines[:number]).strip()
                if is_header or (is_first and "label" in label_names and is_criteo_row(first)):
                    rows = [(number + reader.line_num, [cell.strip() for cell in row]) for row in reader]
                    rows = [(line_number, row) for line_number, row in rows if any(row)]
                    return rows if is_header else [(0, CRITEO_HEADER), *rows]
            except csv.Error as error:
                raise DataError(f"line {number + max(reader.line_num, 1)}: {error}") from None
    raise DataError(
        f"no header has a column called {' or '.join(label_names)}, and the first line is not a 0 or 1 and Criteo's 39 "
        "columns; add a header, or name the label's column with --label"
    )


def read_log(path: Path, label: str | None = None, encoding: str = "utf-8-sig") -> Log:
    """The examples in a file. A column without a name, such as a saved index, is left out."""
    label_names = (column_name(label),) if label else LABEL_NAMES
    (_, header), *rows = split_rows(read_text(path, encoding), label_names)
    names = [column_name(name) for name in header]
    if repeated := [name for name in names if name and names.count(name) > 1]:
        raise DataError(f"two columns are called {repeated[0]!r}")
    label_name, *others = (name for name in names if name in label_names)
    if others:
        raise DataError(f"both {label_name!r} and {others[0]!r} could be the label; choose with --label")
    # Sorting makes the model independent of the columns' order. By length first, i2 comes before i10.
    features = sorted((name for name in names if name and name != label_name), key=lambda name: (len(name), name))
    if not features:
        raise DataError("the label is the only column")

    log = Log({name: [] for name in features}, [], [])
    for line, row in rows:
        if any(row[len(names) :]):
            raise DataError(f"line {line} has {len(row)} fields, and the header has {len(names)}")
        cells = dict(zip(names, row + [""] * len(names), strict=False))
        if (value := parse_label(cells[label_name])) is None:
            raise DataError(f"line {line}: {label_name} is {cells[label_name]!r}, not 0 or 1")
        for name, column in log.columns.items():
            column.append(cells[name])
        log.labels.append(value)
        log.lines.append(line)
    if len(log.labels) < MIN_EXAMPLES:
        raise DataError(f"at least {MIN_EXAMPLES} examples are needed, and it has {len(log.labels)}")
    return log
