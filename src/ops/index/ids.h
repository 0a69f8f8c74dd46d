/* Ids: checking them, turning them into rows, and the message for a bad one. */
#pragma once

#include "dispatch/apply.h"
#include "dispatch/operands.h"

/* The indexing of an op that calls its ids "ids", and by default reads them along axis 0. */
static inline rki_indexing rki_ids_of(const char *name, rk_bounds bounds) {
    return (rki_indexing){.name = name, .noun = "ids", .rule.bounds = bounds};
}

rk_status rki_check_bounds(const char *name, rk_bounds bounds);

/* Refuses ids that are not integers, and a `bounds` that is not a value of rk_bounds. */
rk_status rki_check_ids(const rki_indexing *indexing, const rk_tensor *ids);

/* Refuses `missing` for a table that is not keyed, and bounds or an offset for one that is. */
rk_status rki_check_missing(const rki_indexing *indexing, const rk_tensor *table);

/* The indexing's axis, counted from the front of `x`. It must have been checked. */
static inline int rki_axis_of(const rki_indexing *indexing, const rk_tensor *x) {
    return (int)(indexing->axis < 0 ? indexing->axis + x->ndim : indexing->axis);
}

/* rki_apply, after the RKI_IDS inputs have been copied from the host if `out` or input 0 is on a GPU. */
rk_status rki_apply_with_ids(const rki_call *call, rk_tensor **results);

/* `ids`, or a copy on the device of `data` if they are on the host and that is a GPU. Either may be NULL. */
rk_tensor *rki_ids_beside(rki_scope *scope, rk_tensor *ids, const rk_tensor *data);

/* ---- For `run` functions ---- */

/* Ids ready for a kernel. It refers to itself, so it must not be moved. */
typedef struct rki_id_reader {
    rki_ids ids;
    rki_check check;
    int64_t fault;
} rki_id_reader;

/* Opens a reader on tuples of `depth` ids. Id i of a tuple is a position on axis `axis + i`, below limits[i]. */
rk_status rki_open_tuples(rki_scope *scope, const rki_indexing *indexing, rk_tensor *ids, int axis,
                          const int64_t *limits, int depth, rki_id_reader *reader);

/* The same for single ids. */
static inline rk_status rki_open_ids(rki_scope *scope, const rki_indexing *indexing, rk_tensor *ids, int axis,
                                     int64_t limit, rki_id_reader *reader) {
    return rki_open_tuples(scope, indexing, ids, axis, &limit, 1, reader);
}

/* Returns a kernel's status, after setting the message if the kernel found a bad id. */
rk_status rki_explain_ids(const rki_id_reader *reader, rk_status status);

/* A new vector of each id's row, or RKI_SKIPPED. Where a key is stored is never seen, so its row here is 0. */
rk_tensor *rki_resolved(rki_scope *scope, const rki_id_reader *reader);

/* The same for a caller that will not write to it. Frozen ids are resolved only once. */
rk_tensor *rki_shared_rows(rki_scope *scope, const rki_id_reader *reader);

/* The key under which frozen ids remember something of that kind. False if their rule is one that is not remembered. */
bool rki_key_for(const rki_id_reader *reader, int kind, rki_memo_key *key);

/* A new vector of values[positions[i]] for i below `count`, from contiguous values of any shape. */
rk_tensor *rki_permuted(rki_scope *scope, const rk_tensor *values, const int64_t *positions, int64_t count);

/* ---- For gradient rules ---- */

/* An int64 vector of each id's row on axis 0 of `table`, or RKI_SKIPPED. */
rk_tensor *rki_resolve(rki_scope *scope, const rki_indexing *indexing, rk_tensor *ids, rk_tensor *table);
