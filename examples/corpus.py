"""Text for word_vectors.py: reads a file or the standard library's prose, and turns its words into ids."""

import itertools
import os
import re
import sysconfig
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

MAX_FILE_BYTES = 100_000_000
MIN_WORDS = 1_000
MIN_COUNT = 5
MIN_VOCABULARY = 10
MAX_VOCABULARY = 30_000


class TextError(Exception):
    """The text cannot be trained on. The message says why, in one line."""


@dataclass(frozen=True)
class Corpus:
    """A text as ids. Id `i` is `words[i]`, which occurs `counts[i]` times; the most frequent word comes first."""

    words: list[str]
    counts: NDArray[np.int64]
    ids: NDArray[np.int32]


def read_file(path: Path) -> str:
    """The text of a UTF-8 file."""
    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
        if len(data) > MAX_FILE_BYTES:
            raise TextError(f"larger than the limit of {MAX_FILE_BYTES // 10**6} MB; give a part of it")
        text = data.decode("utf-8-sig")
    except OSError as error:
        raise TextError(error.strerror) from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        byte = error.object[error.start]
        raise TextError(f"not UTF-8 text (byte {byte:#04x} on line {line}); save it as UTF-8") from None
    if "\0" in text:
        raise TextError("not UTF-8 text (it has NUL bytes, as UTF-16 and binary files do); save it as UTF-8")
    if not text.strip():
        raise TextError("the file is empty")
    return text


# Soft hyphens, word joiners, direction marks and the Arabic tatweel change how a word is drawn, not which word it is.
_LAYOUT = re.compile("[\u00ad\u061c\u0640\u200e\u200f\u202a-\u202e\u2060\u2066-\u2069\ufeff]")
_APOSTROPHES = re.compile("[\u2018\u2019\u02bc\u00b4]")
# These belong to a word only between letters: the apostrophe, Hebrew's gershayim and the zero-width (non-)joiner.
_JOINERS = "'\u05f4\u200c\u200d"


def tokenise(text: str) -> list[str]:
    """The words of `text`, normalised and in lower case. A word starts with a letter, so numbers are left out."""
    text = _APOSTROPHES.sub("'", _LAYOUT.sub("", text))
    # Turkish's dotted capital I would otherwise keep its dot as a separate mark.
    text = unicodedata.normalize("NFKC", text).replace("\u0130", "i").lower()
    # \w leaves out combining marks, which are most of the vowels of Devanagari and Tamil.
    marks = "".join(sorted(c for c in set(text) if unicodedata.category(c).startswith("M")))
    inner = rf"[\w{marks}]"
    return re.findall(rf"\b[^\W\d]{inner}*(?:[{_JOINERS}]{inner}+)*", text.replace("_", " "))


def encode(text: str) -> Corpus:
    """Numbers the words of `text`, leaving out those too rare to learn."""
    first_seen: defaultdict[str, int] = defaultdict(itertools.count().__next__)
    # A piece at a time, because a list of all the words takes ten times the memory of the text.
    pieces = (tokenise(piece[0]) for piece in re.finditer(r"(?s).{1,1000000}\S*", text))
    ids = np.fromiter(map(first_seen.__getitem__, itertools.chain.from_iterable(pieces)), np.int32)
    if len(ids) < MIN_WORDS:
        raise TextError(f"too short: training needs {MIN_WORDS:,} words with spaces between them, found {len(ids)}")

    counts = np.bincount(ids)
    kept = np.argsort(-counts, kind="stable")[:MAX_VOCABULARY]
    kept = kept[counts[kept] >= MIN_COUNT]
    if len(kept) < MIN_VOCABULARY:
        raise TextError(
            f"too short: training needs {MIN_VOCABULARY} different words that occur {MIN_COUNT} times each, "
            f"with spaces between them, found {len(kept)}"
        )

    renumbered = np.full(len(counts), -1, np.int32)
    renumbered[kept] = np.arange(len(kept))
    ids = renumbered[ids]
    words = list(first_seen)
    return Corpus([words[i] for i in kept], counts[kept], ids[ids >= 0])


# Installed packages, tests, and generated tables of code pages and help topics.
_SKIPPED_FOLDERS = {"site-packages", "dist-packages", "test", "tests", "idle_test", "encodings", "pydoc_data"}
# Several times faster than the tokenize module. Other strings are matched too, so that a # in one is not a comment.
_COMMENT_OR_STRING = re.compile(
    r"""
      \# .* (?: \n [ \t]* \# .* )*
    | \"\"\" [^"\\]* (?: (?: \\[\s\S] | "(?!"") ) [^"\\]* )* \"\"\"
    | ''' [^'\\]* (?: (?: \\[\s\S] | '(?!'') ) [^'\\]* )* '''
    | " [^"\\\n]* (?: \\[\s\S] [^"\\\n]* )* "
    | ' [^'\\\n]* (?: \\[\s\S] [^'\\\n]* )* '
    """,
    re.VERBOSE,
)
_LICENCE = re.compile(r"copyright|licen[cs]e|warrant|all rights reserved|permission (?:to use|is hereby)|liable")
_BLANK_LINE = re.compile(r"\n\s*\n")
_DOCTEST = re.compile(r">>>.*(?:\n.*\S.*)*")
_PLAIN_WORD = re.compile(r"""(?<!\S)[("'`*]*([A-Za-z][a-z]*(?:['-][a-z]+)*|[A-Z]+)[)"'`*.,:;!?]*(?!\S)""")


def read_standard_library() -> str:
    """The English prose in the docstrings and comments of this Python's standard library."""
    sources = _python_sources(Path(sysconfig.get_path("stdlib")))
    # Text that was pasted into many places counts once.
    return "\n".join(dict.fromkeys(line for source in sources for line in prose_lines(source)))


def prose_lines(source: str) -> Iterator[str]:
    """The lines of a module's docstrings and comments that read as English, without the identifiers in them."""
    for passage in _docstrings_and_comments(source):
        for paragraph in _BLANK_LINE.split(_DOCTEST.sub("", passage)):
            if _LICENCE.search(paragraph.lower()):
                continue
            for line in paragraph.splitlines():
                words = _PLAIN_WORD.findall(line)
                # Code and tables have more symbols and identifiers than sentences do.
                if words and len(words) >= 0.7 * len(line.split()) and not line.isupper():
                    yield " ".join(words)


def _docstrings_and_comments(source: str) -> Iterator[str]:
    for match in _COMMENT_OR_STRING.finditer(source):
        if match[0].startswith("#"):
            yield match[0].replace("#", " ")
        elif match[0].startswith(('"""', "'''")):
            line_start = source.rfind("\n", 0, match.start()) + 1
            if source[line_start : match.start()].strip() in ("", "r"):
                yield match[0][3:-3]


def _python_sources(root: Path) -> Iterator[str]:
    for folder, subfolders, names in os.walk(root):
        subfolders[:] = sorted(set(subfolders) - _SKIPPED_FOLDERS)
        for name in sorted(names):
            if name.endswith(".py"):
                yield Path(folder, name).read_text(encoding="utf-8", errors="replace")
