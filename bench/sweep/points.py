"""The points of the sweep: one thing varied at a time around a base point, and a seeded sample of combinations."""

import random
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

from bench.data import MEGA

OPS = ("gather", "bag", "index_add")
BAG_LENGTH = 32

WIDTHS = (1, 2, 3, 4, 7, 8, 16, 17, 32, 50, 64, 127, 128, 255, 512, 768, 1_024)
# The last two counts, and the last two sizes, are a factor of ten apart and too large for the cache.
ID_COUNTS = (16, 128, 1_024, 8_192, 65_536, 4 * MEGA // 10 // BAG_LENGTH * BAG_LENGTH, 4 * MEGA)
TABLE_BYTES = (MEGA // 4, 4 * MEGA, 32 * MEGA, 256 * MEGA, 410 * MEGA, 4_096 * MEGA)

NUM_COMBINATIONS = 14
# These limits keep the combinations from taking too long.
MAX_COMBINED_ELEMENTS = 16 * MEGA
COMBINED_TABLE_BYTES = TABLE_BYTES[:4]

COMBINATIONS, CROWDING = "combinations", "crowding"
CROWDED_ID_COUNTS = (8_192, 65_536)


@dataclass(frozen=True)
class Point:
    """The defaults are the base point. `memory` says who allocated the table."""

    op: str
    isa: str
    width: int = 64
    num_ids: int = 65_536
    table_bytes: int = 256 * MEGA
    pattern: str = "uniform"
    id_type: str = "int64"
    dtype: str = "float32"
    threads: str = "all"
    memory: str = "rowkit"

    def differences(self, base: "Point") -> str:
        changed = [field.name for field in fields(self) if getattr(self, field.name) != getattr(base, field.name)]
        return ", ".join(label(name, getattr(self, name)) for name in changed) or "the base point"


# The field that each series varies, and its values. The instruction sets are the machine's.
VARIED: dict[str, tuple[str, Sequence[Any]]] = {
    "width": ("width", WIDTHS),
    "ids": ("num_ids", ID_COUNTS),
    "table": ("table_bytes", TABLE_BYTES),
    "pattern": ("pattern", ("uniform", "Zipf", "sorted", "equal")),
    "id-type": ("id_type", ("int64", "int32")),
    "dtype": ("dtype", ("float32", "float16", "bfloat16")),
    "threads": ("threads", ("all", "one")),
    "isa": ("isa", ()),
    "memory": ("memory", ("rowkit", "NumPy")),
}
SERIES = (*VARIED, COMBINATIONS, CROWDING)


def size(num_bytes: float) -> str:
    unit, name = (1 << 30, "GB") if num_bytes >= 1 << 30 else (MEGA, "MB") if num_bytes >= MEGA else (1 << 10, "KB")
    return f"{num_bytes / unit:.3g} {name}"


def label(field: str, value: Any) -> str:
    if field == "table_bytes":
        return f"table of {size(value)}"
    forms = {"width": "width {:,}", "num_ids": "{:,} ids", "threads": "{} thread", "memory": "{} memory"}
    return forms.get(field, "{} ids" if field in ("pattern", "id_type") else "{}").format(value)


def series(name: str, op: str, isas: Sequence[str]) -> list[Point]:
    """The points of one series. `isas` lists the instruction sets to try, with the base point's first."""
    base = Point(op, isas[0])
    values: dict[str, Sequence[Any]] = dict(VARIED.values()) | {"isa": isas}
    if name == CROWDING:
        return [replace(base, num_ids=count) for count in CROWDED_ID_COUNTS]
    if name == COMBINATIONS:
        return _combinations(base, values | {"table_bytes": COMBINED_TABLE_BYTES})
    field, _ = VARIED[name]
    return [replace(base, **{field: value}) for value in values[field]]


def _combinations(base: Point, values: dict[str, Sequence[Any]]) -> list[Point]:
    source = random.Random(base.op)
    points: list[Point] = []
    while len(points) < NUM_COMBINATIONS:
        # Each field takes exactly one draw, so a machine with other instruction sets gets the same other fields.
        point = replace(base, **{name: each[int(source.random() * len(each))] for name, each in values.items()})
        if point.num_ids * point.width <= MAX_COMBINED_ELEMENTS:
            points.append(point)
    return points
