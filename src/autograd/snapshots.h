/* Memory that the program can write without the library's knowledge has no version to check, so a step keeps a copy of
 * what its gradient will read there. A copy costs no more than the op did. */
#pragma once

#include "autograd/tape.h"

typedef bool rki_snapshot_filter(const rk_tape *tape, const rk_tensor *tensor);

/* Copies those of a step's operands that pass the filter and that its gradient will read. */
void rki_snapshot_step(rk_tape *tape, rki_step *step, rki_snapshot_filter *filter);

/* Tells a graph if an op has written to memory that the tape reads from a snapshot, and no version shows it. */
void rki_note_foreign_write(const rk_tape *tape, const rk_tensor *target);

/* Fails if a large table's rows have changed, and tells a graph if an operand no longer equals its snapshot. */
void rki_check_snapshots(rki_scope *scope, const rki_step *step);
