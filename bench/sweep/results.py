"""What a sweep found."""

from dataclasses import dataclass, field

from bench.sweep.points import Point


@dataclass(frozen=True)
class Result:
    """Seconds a call for rowkit and for PyTorch's fastest spelling. `left_out` says which spellings failed, and how."""

    rowkit: float
    torch: float
    spelling: str
    scratch_bytes: int
    left_out: list[str]

    @property
    def ratio(self) -> float:
        return self.torch / self.rowkit


@dataclass(frozen=True)
class Crowding:
    """rowkit's seconds a call: at its best, with more threads than cores, and right after each call of PyTorch."""

    best: float
    oversubscribed: float
    beside_torch: float


@dataclass
class Sweep:
    """`series` lists the points that were asked for, by series and op. `isas` starts with the base point's.

    `growth` has, for each op, rowkit's time for the most ids over its time for a tenth of them.
    """

    isas: list[str]
    series: dict[tuple[str, str], list[Point]]
    results: dict[Point, Result] = field(default_factory=dict)
    growth: dict[str, float] = field(default_factory=dict)
    crowding: dict[Point, Crowding] = field(default_factory=dict)

    def describe(self, point: Point) -> str:
        return point.differences(Point(point.op, self.isas[0]))
