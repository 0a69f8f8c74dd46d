"""Decides what each column of a click log is, and turns the cells into numbers and bags, for torch_recommender.py."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from click_log import DataError, Log
from numpy.typing import NDArray

import rowkit as rk

# What a column can be. Each is also the name of the flag that chooses it.
NUMBERS, CATEGORIES, IGNORE = "numbers", "categories", "ignore"

MISSING = {"", "-", "na", "n/a", "#n/a", "nan", "null", "none", "\\n"}
# A leading zero marks a code. A comma may be the decimal mark, but 1,382 could as well be a thousand times that.
NUMBER = re.compile(r"[-+]?(?!0\d|[1-9]\d{0,2},\d{3}$)(\d+([.,]\d*)?|\.\d+)([eE][-+]?\d+)?")
THOUSANDS = re.compile(r"-?[1-9]\d{0,2}\.\d{3}")
# Criteo's and Avazu's logs call their categories c1, c2 and so on, and Criteo's calls its counts i1, i2 and so on.
ID_NAME = re.compile(r"c\d+|(.*[\W_])?(u|user|item|ad|product|movie)?id|(.*[\W_])?(user|item|ad|product|code|type|zip)")
COUNT_NAME = re.compile(r"i\d+")
# Ids that are handed out in turn have a skewness near 0, and an exponential distribution has 2.
MIN_COUNT_SKEWNESS = 1.0

Indices = NDArray[np.int64]


@dataclass(frozen=True)
class Decision:
    """What a column is taken as, and why."""

    role: str
    reason: str = ""


@dataclass(frozen=True)
class Bags:
    """A column of categories. Example `i` has the next `lengths[i]` of `ids`, their keys, from `starts[i]`."""

    ids: Indices
    starts: Indices
    lengths: Indices

    def take(self, examples: Indices) -> "Bags":
        lengths = self.lengths[examples]
        starts = lengths.cumsum() - lengths
        places = np.repeat(self.starts[examples] - starts, lengths) + np.arange(lengths.sum())
        return Bags(self.ids[places], starts, lengths)

    def without_rare(self, min_count: int, known: Indices) -> "Bags":
        distinct, places, counts = np.unique(self.ids, return_inverse=True, return_counts=True)
        is_kept = ((counts >= min_count) | np.isin(distinct, known))[places]
        kept_before = np.concatenate([[0], is_kept.cumsum()])
        starts = kept_before[self.starts]
        return Bags(self.ids[is_kept], starts, kept_before[self.starts + self.lengths] - starts)


@dataclass(frozen=True)
class Clicks:
    """`numbers` has a row for each example, with NaN where one is missing. `bags` has each column of categories."""

    numbers: NDArray[np.float64]
    bags: list[Bags]
    labels: NDArray[np.float32]

    def take(self, examples: Indices) -> "Clicks":
        return Clicks(self.numbers[examples], [bags.take(examples) for bags in self.bags], self.labels[examples])

    def without_rare(self, min_count: int, known: Sequence[Indices]) -> "Clicks":
        """The same examples, with only the categories that occur `min_count` times or are `known` to their column."""
        return replace(
            self, bags=[bags.without_rare(min_count, own) for bags, own in zip(self.bags, known, strict=True)]
        )


def parse_number(cell: str) -> float | None:
    """NaN for a missing number, and None for other text."""
    if cell.lower() in MISSING:
        return math.nan
    cell = cell.replace("\N{MINUS SIGN}", "-")
    if NUMBER.fullmatch(cell) and math.isfinite(value := float(cell.replace(",", "."))):
        return value
    return None


def categories_in(cell: str) -> list[str]:
    # pandas writes the id 7 as 7.0 if its column has a missing value.
    return [re.sub(r"^(-?\d+)\.0+$", r"\1", part.strip()) for part in cell.split("|") if part.strip()]


def guess(name: str, cells: Sequence[str], lines: Sequence[int]) -> Decision:
    categories = [category for cell in cells for category in categories_in(cell)]
    if not categories:
        return Decision(IGNORE, "empty")
    parsed = [parse_number(cell) for cell in cells]
    values = np.array([value for value in parsed if value is not None and not math.isnan(value)])
    is_numeric = None not in parsed and len(values) > 0 and not ID_NAME.fullmatch(name)
    if is_numeric and (COUNT_NAME.fullmatch(name) or (values % 1).any()):
        dotted = [place for place, cell in enumerate(cells) if "." in cell]
        if dotted and all(THOUSANDS.fullmatch(cells[place]) for place in dotted):
            return Decision(NUMBERS, f"{cells[dotted[0]]!r} on line {lines[dotted[0]]} is read as a fraction")
        return Decision(NUMBERS)
    is_unique = len(set(categories)) == len(categories)
    if len(values) > parsed.count(None) > 0 and not ID_NAME.fullmatch(name):
        stray = parsed.index(None)
        reason = f"mostly numbers, but line {lines[stray]} has {cells[stray]!r}"
        return Decision(IGNORE if is_unique else CATEGORIES, reason)
    if is_unique:
        return Decision(IGNORE, "different in every row")
    if is_numeric:
        spread = values - values.mean()
        if (spread**3).mean() > MIN_COUNT_SKEWNESS * spread.std() ** 3:
            return Decision(NUMBERS)
        return Decision(CATEGORIES, "whole numbers, but not spread like counts")
    return Decision(CATEGORIES)


def decide(log: Log, roles: Mapping[str, str]) -> dict[str, Decision]:
    """A decision for each column. `roles` has those that the user has chosen."""
    for name, role in roles.items():
        if name not in log.columns:
            raise DataError(f"--{role} names {name!r}, but the columns besides the label are {', '.join(log.columns)}")
    decisions = {
        name: Decision(roles[name]) if name in roles else guess(name, cells, log.lines)
        for name, cells in log.columns.items()
    }
    if all(decision.role == IGNORE for decision in decisions.values()):
        raise DataError("every column is empty, different in every row or ignored; see --numbers and --categories")
    return decisions


def describe(decisions: Mapping[str, Decision]) -> str:
    """A line for each role and reason, with its columns."""
    lines: dict[str, list[str]] = {}
    for role, title in ((NUMBERS, "Numbers"), (CATEGORIES, "Categories"), (IGNORE, "Left out")):
        for name, decision in decisions.items():
            if decision.role == role:
                lines.setdefault(f"{title} ({decision.reason})" if decision.reason else title, []).append(name)
    return "\n".join(f"{title}: {', '.join(names)}" for title, names in lines.items())


def encode(log: Log, decisions: Mapping[str, Decision]) -> Clicks:
    numbers, bags = [], []
    for name, decision in decisions.items():
        if decision.role != IGNORE and name not in log.columns:
            raise DataError(f"the model needs a column called {name!r}")
        if decision.role == NUMBERS:
            numbers.append(_as_numbers(name, log))
        elif decision.role == CATEGORIES:
            bags.append(_as_bags(log.columns[name]))
    return Clicks(np.reshape(numbers, (-1, len(log.labels))).T, bags, np.array(log.labels, np.float32))


def _as_numbers(name: str, log: Log) -> NDArray[np.float64]:
    values = [parse_number(cell) for cell in log.columns[name]]
    if None in values:
        stray = values.index(None)
        cell = log.columns[name][stray]
        raise DataError(f"line {log.lines[stray]}: {name} is {cell!r}, not a plain number such as 1382 or 0.5")
    return np.array(values, np.float64)


def _as_bags(cells: Sequence[str]) -> Bags:
    parts = {cell: categories_in(cell) for cell in set(cells)}
    lengths = np.array([len(parts[cell]) for cell in cells])
    keys = rk.hash_keys([part for cell in cells for part in parts[cell]])
    return Bags(keys.numpy(), lengths.cumsum() - lengths, lengths)
