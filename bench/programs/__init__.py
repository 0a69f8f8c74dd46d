"""Whole programs, each timed beside the tool that a user would otherwise choose. They run after the workloads.

To add one, write a function from a `Source` to a `Case` in which one call is a whole pass or step, and list it here.
Import an optional peer through `LazyModule`. Where libraries learn different numbers, check what was learned.
"""

from functools import partial

from bench.case import Target, Workload
from bench.programs import words

PROGRAMS = (
    Workload("words", partial(words.case, draws_pairs=True), [Target(1.3)]),
    Workload("words-step", partial(words.case, draws_pairs=False), [Target(1.7)]),
)
