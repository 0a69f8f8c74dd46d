/* A row for each slot of a keyed table: its values, or one of its optimizer states. Growing never copies them. On the
 * host they are one piece of memory. On a GPU each growth adds a piece, and a kernel reads them all as one slab whose
 * rows overlap so closely that every row of every piece is one of them. */
#pragma once

#include "core/growing.h"
#include "dispatch/staging.h"

typedef struct rki_column {
    const rki_backend *backend;
    rk_dtype dtype;
    int64_t width, capacity;
    rki_growing memory;            /* on the host */
    RKI_ARRAY(rk_tensor *) pieces; /* on a GPU; references */
} rki_column;

/* Makes room for slots below `count`. */
rk_status rki_reserve_rows(rki_column *column, int64_t count);

/* The memory that it takes once slots below `end` have been used. The host gives none to pages that were never written.
 */
int64_t rki_column_bytes(const rki_column *column, int64_t end);
void rki_free_column(rki_column *column);

/* On the host, all its rows. */
rki_slab rki_column_slab(const rki_column *column);

/* Call it before a kernel writes the slots in that slab. */
rk_status rki_open_slots(const rki_column *column, const int64_t *slots, int64_t count);

/* Rows as a kernel takes them, on the column's device. */
typedef struct rki_located_rows {
    rki_slab slab;
    int64_t *rows;           /* may be RKI_SKIPPED */
    int64_t limit;           /* above every one of `rows` */
    bool skips_missing_keys; /* some are RKI_SKIPPED because their keys are not stored */
} rki_located_rows;

/* Finds the rows of some slots, which are an int64 vector on the host, and may be RKI_SKIPPED. `extra` is NULL, or a
 * contiguous matrix whose row i has the slot column->capacity + i. The result may share the memory of `slots`. */
rki_located_rows rki_locate_slots(rki_scope *scope, const rki_column *column, rk_tensor *slots, const rk_tensor *extra);

/* Prepares a job that copies row i of `source`, or its row source_rows[i], to each of the distinct slots. The source
 * has the column's dtype, and one row for all if it is 0-d. `source_rows` is a vector on the host, or NULL. */
rki_reduce_rows_job rki_plan_writing(rki_scope *scope, const rki_column *column, rk_tensor *slots, rk_tensor *source,
                                     rk_tensor *source_rows);

/* Runs such a job. */
rk_status rki_write_rows(const rki_column *column, const rki_reduce_rows_job *job);

/* Copies staged rows to distinct slots, and takes no memory. `places` is scratch on the host, as long as `slots`. */
rk_status rki_write_staged(const rki_column *column, rki_staging *staging, const int64_t *slots, const rki_slab *rows,
                           int64_t *places);

/* A new matrix of the rows in the slots. */
rk_tensor *rki_copy_slots(rki_scope *scope, const rki_column *column, rk_tensor *slots);
