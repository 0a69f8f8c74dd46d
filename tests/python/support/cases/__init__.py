"""The one table of cases. A case added to any of these modules gets every check that applies to it."""

from support.cases import (
    adds,
    bags,
    constructors,
    dense,
    gathers,
    one_hots,
    places,
    row_tensors,
    scatters,
    segments,
    steps,
    uniques,
)
from support.reference import HAS_BFLOAT16

MODULES = (gathers, places, bags, one_hots, adds, scatters, segments, uniques, row_tensors, steps, dense, constructors)
CASES = [case for module in MODULES for case in module.cases() if HAS_BFLOAT16 or "bfloat16" not in case.name]
