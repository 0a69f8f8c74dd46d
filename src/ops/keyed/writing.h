/* Writing to a keyed table in two halves, so that a failure changes nothing. Planning finds all the room, and prepares
 * the new keys' rows in free slots, where nothing sees them. Committing cannot fail. The caller holds the table for
 * writing throughout, and writes the rows in between. */
#pragma once

#include "ops/keyed/keyed.h"

/* The tensors are int64 vectors on the host, which the scope holds. */
typedef struct rki_keyed_write {
    rki_keyed *table;
    bool is_step;
    rk_tensor *row_start; /* a step's 0-d value for new rows, or NULL for their initial rows */
    /* A distinct slot for each key. That of a key which must still wait is free, so what is written there is lost. */
    rk_tensor *slots;
    rk_tensor *added_slots;    /* among those, the slots of the keys that will be stored for the first time */
    rk_tensor *admitted_slots; /* in the waiting set: of the keys that stop waiting, */
    rk_tensor *counted_slots;  /* of those that go on waiting, */
    rk_tensor *opened_slots;   /* and of those that begin to */
} rki_keyed_write;

/* `keys` is a vector of distinct int64 on the host. A step gives new keys their initial rows, and counts them if the
 * table has a `min_count`. Otherwise all are admitted, and the caller writes their rows. The caller sets the first
 * three fields of `write`, and leaves the others zero. */
rk_status rki_plan_write(rki_scope *scope, rk_tensor *keys, rki_keyed_write *write);

/* Stores the new keys, and renews the ages. A step then ages the other keys, and evicts. */
void rki_commit_write(const rki_keyed_write *write);

/* ---- An optimizer's step ---- */

#define RKI_MAX_STEPPED_PARTS (1 + RKI_MAX_STATES)

/* A kernel updates the table's own rows on the host. On a GPU it updates copies, which are then written back. */
typedef struct rki_keyed_step {
    rki_keyed_write write;
    int num_parts;
    const rki_column *columns[RKI_MAX_STEPPED_PARTS];
    rki_reduce_rows_job *write_backs; /* NULL on the host */
} rki_keyed_step;

/* Plans a step on `handles`, which are the table and then its states, or NULL. `sums` has a segment for each distinct
 * key, with the keys as its target_rows. This turns those into rows, and gives `rows` its slabs. `row_start` may be
 * NULL. */
rk_status rki_plan_keyed_step(rki_scope *scope, rk_tensor *const *handles, const rk_tensor *row_start,
                              rki_reduce_rows_job *sums, rki_update_rows_job *rows, rki_keyed_step *step);

/* Call it after the kernels. */
rk_status rki_write_step_back(const rki_keyed_step *step);
