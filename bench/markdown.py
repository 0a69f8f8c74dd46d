"""The pieces of a report, as Markdown that also reads well in a terminal."""

from collections.abc import Sequence

Row = dict[str, str]


def duration(seconds: float) -> str:
    value, unit = (seconds * 1e3, "ms") if seconds >= 1e-4 else (seconds * 1e6, "µs")
    decimals = 2 if value < 10 else 1 if value < 100 else 0
    return f"{value:.{decimals}f} {unit}"


def table(rows: Sequence[Row]) -> str:
    widths = {column: max(len(column), *(len(row[column]) for row in rows)) for column in rows[0]}
    header = {column: column for column in widths}
    rule = {column: "-" * width for column, width in widths.items()}
    return "\n".join(
        "| " + " | ".join(row[column].ljust(width) for column, width in widths.items()) + " |"
        for row in [header, rule, *rows]
    )
