"""Reports, in Markdown that also reads well in a terminal."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

Row = dict[str, str]


@dataclass(frozen=True)
class Report:
    """`setting` describes the run. `tables` are by title, and the manual shows the first, without its targets."""

    setting: Sequence[str]
    tables: Mapping[str, Sequence[Row]]
    notes: Sequence[str] = ()

    def __str__(self) -> str:
        tables = [f"{title}:\n\n{_table(rows)}" for title, rows in self.tables.items() if rows]
        return _paragraphs(_bullets(self.setting), *tables, _bullets(self.notes))

    def publish(self, page: Path, section: str) -> None:
        """Replaces the text between the page's lines `<!-- section -->` and `<!-- /section -->`."""
        opening, closing = f"<!-- {section} -->", f"<!-- /{section} -->"
        before, rest = page.read_text(encoding="utf-8").split(opening)
        _, after = rest.split(closing)
        rows = [{key: row[key] for key in row if key != "target"} for row in next(iter(self.tables.values()))]
        figures = _paragraphs(_bullets(self.setting), _table(rows), _bullets(self.notes))
        page.write_text(f"{before}{opening}\n\n{figures}\n{closing}{after}", encoding="utf-8")


def duration(seconds: float) -> str:
    value, unit = (seconds * 1e3, "ms") if seconds >= 1e-4 else (seconds * 1e6, "µs")
    decimals = 2 if value < 10 else 1 if value < 100 else 0
    return f"{value:.{decimals}f} {unit}"


def size(num_bytes: int | None) -> str:
    return "-" if num_bytes is None else f"{num_bytes / 1e6:,.0f} MB"


def verdict(is_met: bool) -> str:
    return "met" if is_met else "missed"


def _table(rows: Sequence[Row]) -> str:
    widths = {column: max(len(column), *(len(row[column]) for row in rows)) for column in rows[0]}
    header = {column: column for column in widths}
    rule = {column: "-" * width for column, width in widths.items()}
    return "\n".join(
        "| " + " | ".join(row[column].ljust(width) for column, width in widths.items()) + " |"
        for row in [header, rule, *rows]
    )


def _bullets(lines: Sequence[str]) -> str:
    return "\n".join(f"- {line}" for line in lines)


def _paragraphs(*parts: str) -> str:
    return "\n\n".join(filter(None, parts)) + "\n"
