"""The benchmarks: rowkit against its peers, on single ops, on training steps and on whole programs.

Every timed benchmark goes through one harness:

    case.py      a `Case` holds the inputs, each library's spellings of one computation, and a check of the result
    clock.py     a `Clock` times calls; there are clocks for the host, for a GPU, and for a file that is not cached
    memory.py    `peak_bytes` measures the memory that a piece of work takes
    contest.py   `measure` checks a case's spellings and times them in turns, which gives an `Outcome`
    report.py    a `Report` prints tables, and writes the one that the manual shows

The cases are in `workloads/` (ops and steps, for any device), `programs/` (whole programs), `sweep/` and `mapped.py`.
"""
