/* Grouping: sorting the positions of some ids by the rows that they name.
 *
 * The grouping is a value of its own, an int64 tensor of shape [3, ids + 2] that holds an rki_groups, so that
 * several ops can share it, and its count stays with it on the device. */
#pragma once

#include "ops/index/ids.h"

/* Groups the ids, into memory that the scope holds. */
rk_status rki_group(rki_scope *scope, const rki_id_reader *reader, rki_groups *groups);

static inline rki_segments rki_group_segments(const rki_groups *groups, int64_t num_ids) {
    return (rki_segments){
        .count = num_ids, .num_terms = num_ids, .live_count = groups->count, .offsets = groups->offsets};
}

/* Gives the packed groups of the ids, sorting them unless they are frozen or `shared` has them. It may be NULL. */
rk_tensor *rki_find_groups(rki_scope *scope, const rki_id_reader *reader, rki_grouping *shared);

/* Groups the ids, and gives the job a segment of its source's rows for each row of its target that they name.
 * `shared` may be NULL. */
rk_status rki_group_terms(rki_scope *scope, const rki_id_reader *reader, rki_grouping *shared,
                          rki_reduce_rows_job *job);

/* The same from packed groups. */
void rki_give_groups(const rk_tensor *packed, rki_reduce_rows_job *job);

/* The op that groups ids for rki_give_groups. It has the inputs, attributes and checks of rki_resolve. */
extern const rki_op rki_group_op;

/* Such a result for those ids, with unspecified contents. */
rk_tensor *rki_new_packed_groups(rki_scope *scope, const char *name, const rk_tensor *ids);

/* The parts of such a result. */
rki_groups rki_unpack_groups(const rk_tensor *packed);

/* The number of ids that it was made from. */
int64_t rki_count_grouped_ids(const rk_tensor *packed);
