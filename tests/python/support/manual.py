"""The fenced blocks of the README and of docs/."""

import re
import textwrap
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[3]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
FENCED = re.compile(r"^[ \t]*(`{3,}|~{3,})([^\n]*)\n(.*?)^[ \t]*\1[ \t]*$", re.MULTILINE | re.DOTALL)


@dataclass(frozen=True)
class Block:
    page: str
    line: int
    kind: str  # the first word after the fence
    subject: str  # the rest of that line: a script's file name, or what the block describes
    text: str

    def __str__(self):
        return f"{self.page}:{self.line}"

    @property
    def builds(self):
        """Whether it needs a compiler. tests/install runs those, and test_docs.py all the others."""
        commands = re.findall(r"^(?:\w+=\S* )*(\S+)", self.text, re.MULTILINE) if self.kind == "sh" else []
        return self.kind == "c" or not {"make", "cmake", "cc", "pip"}.isdisjoint(commands)


def blocks_of(page, text):
    for match in FENCED.finditer(text):
        kind, _, subject = match[2].strip().partition(" ")
        yield Block(page, text.count("\n", 0, match.start()) + 1, kind, subject, textwrap.dedent(match[3]))


BLOCKS = [block for page in PAGES for block in blocks_of(page.name, page.read_text("utf-8"))]
