"""The one table of cases. A case added to any of these modules gets every check that applies to it."""

from reference import HAS_BFLOAT16

from cases import adds, bags, constructors, dense, gathers, one_hots, row_tensors, steps

CASES = [
    case
    for module in (gathers, bags, one_hots, adds, row_tensors, steps, dense, constructors)
    for case in module.cases()
    if HAS_BFLOAT16 or "bfloat16" not in case.name
]
