/* What the ops that take ids share: their checks and messages, and the small ops that their gradients are made of. */
#ifndef ROWKIT_OPS_IDS_H
#define ROWKIT_OPS_IDS_H

#include "dispatch/operands.h"
#include "ops/dense/compose.h"

rk_status rki_check_bounds(const char *name, rk_bounds bounds);

/* Refuses ids that are not integers, and a `bounds` that is not one. */
rk_status rki_check_ids(const rki_indexing *indexing, const rk_tensor *ids);

/* The checked axis of `x`. */
static inline int rki_axis_of(const rki_indexing *indexing, const rk_tensor *x) {
    return (int)(indexing->axis < 0 ? indexing->axis + x->ndim : indexing->axis);
}

/* The dtype of a lookup or a bag of a table of `stored`, given the `dtype` option. */
rk_status rki_lookup_dtype(const char *name, rk_dtype stored, rk_dtype asked, rk_dtype *result);

/* Whether that option makes floats of a table of integers or bools. */
static inline bool rki_is_read_as_floats(rk_dtype stored, rk_dtype asked) {
    return !rki_is_float(stored) && rki_is_float(asked);
}

/* Refuses the gradient of such a table, which its dtype could not hold. */
rk_status rki_check_table_gradient(const char *name, rk_dtype stored, rk_dtype asked);

/* rki_apply, after the RKI_IDS inputs have been copied from the host if `out` or input 0 is on a GPU. */
rk_status rki_apply_with_ids(const rki_call *call, rk_tensor **results);

/* ---- For `run` functions ---- */

/* Ids ready for a kernel. It refers to itself, so it must not be moved. */
typedef struct rki_id_reader {
    rki_ids ids;
    rki_check check;
    int64_t fault;
} rki_id_reader;

/* For tuples of `depth` ids, which lie on the axes from `axis` on. */
rk_status rki_open_tuples(rki_scope *scope, const rki_indexing *indexing, rk_tensor *ids, int axis,
                          const int64_t *limits, int depth, rki_id_reader *reader);

static inline rk_status rki_open_ids(rki_scope *scope, const rki_indexing *indexing, rk_tensor *ids, int axis,
                                     int64_t limit, rki_id_reader *reader) {
    return rki_open_tuples(scope, indexing, ids, axis, &limit, 1, reader);
}

/* Passes on a kernel's status, with the message for a bad id. */
rk_status rki_explain_ids(const rki_id_reader *reader, rk_status status);

/* A new vector of each id's row, or RKI_SKIPPED. */
rk_tensor *rki_resolved(rki_scope *scope, const rki_id_reader *reader);

/* Groups the ids in scratch. This and the functions on groups below are in groups.c. */
rk_status rki_group(rki_scope *scope, const rki_id_reader *reader, rki_groups *groups);

static inline rki_segments rki_group_segments(const rki_groups *groups, int64_t num_ids) {
    return (rki_segments){num_ids, num_ids, groups->count, groups->offsets};
}

/* Groups the ids, and gives the job a segment of its source's rows for each row of its target that they name.
 * `shared` may be NULL. */
rk_status rki_group_terms(rki_scope *scope, const rki_id_reader *reader, rki_grouping *shared,
                          rki_reduce_rows_job *job);

/* The same from the result of rki_group_op, for a job that has its source. `labels` and `weights` are as in
 * rki_sum_by_id. */
rk_status rki_take_groups(rki_scope *scope, const rk_tensor *packed, rk_tensor *labels, rk_tensor *weights,
                          rki_reduce_rows_job *job);

/* A new vector of values[positions[i]] for i below `count`, from contiguous values. */
rk_tensor *rki_permuted(rki_scope *scope, const rk_tensor *values, const int64_t *positions, int64_t count);

/* ---- For compositions ---- */

/* An int64 vector of each id's row on axis 0 of `table`, or RKI_SKIPPED. */
rk_tensor *rki_resolve(rki_scope *scope, const rki_indexing *indexing, rk_tensor *ids, rk_tensor *table);

/* x[ids] on axis 0, with zeros for a skipped id. */
static inline rk_tensor *rki_take(rki_scope *scope, rk_tensor *x, rk_tensor *ids) {
    return RKI_DO(scope, rk_gather, x, ids, &(rk_gather_options){.bounds = RK_BOUNDS_SKIP});
}

/* It takes what rki_resolve does, and makes the same checks. Its result is for rki_take_groups. */
extern const rki_op rki_group_op;

/* The parts of such a result. */
rki_groups rki_unpack_groups(const rk_tensor *packed);

/* The number of ids that it was made from. */
int64_t rki_count_grouped_ids(const rk_tensor *packed);

/* A gather of any form, under the indexing's name (gather.c). */
rk_status rki_gather(const rki_indexing *indexing, rk_tensor *x, rk_tensor *ids, rk_tensor **result);

/* The gradient for `y`, or for `x` if `is_for_x`, of a scatter with any reduction but a sum. `x` is NULL if its values
 * took no part (scatter_shares.c). */
rk_tensor *rki_scatter_shares(rki_scope *scope, const rki_indexing *indexing, rki_reduction reduction, rk_tensor *dout,
                              rk_tensor *ids, rk_tensor *y, rk_tensor *x, bool is_for_x);

/* A scatter that sums, of any form, under the indexing's name (scatter.c). */
rk_status rki_index_add(const rki_indexing *indexing, rk_tensor *x, rk_tensor *ids, rk_tensor *y, rk_tensor *out,
                        rk_tensor **result);

#endif
