/* How a bag is checked and run. */
#pragma once

#include "ops/index/ids.h"
#include "ops/index/table.h"

enum { RKI_BAG_TABLE, RKI_BAG_IDS, RKI_BAG_OFFSETS, RKI_BAG_WEIGHTS, RKI_NUM_BAG_INPUTS };

typedef struct rki_bag_attrs {
    rki_indexing indexing;
    rk_bag_mode mode;
    rk_dtype dtype;
    rki_row_format format;
    bool has_single_ids; /* the ids are a vector with one for each bag, and there are no offsets */
} rki_bag_attrs;

rk_status rki_check_bag(const rki_call *call, rki_spec *spec);

/* The result's rows may have any stride. */
rk_status rki_run_bag(rki_scope *scope, const rki_call *call, rk_tensor *const *results);

/* ---- The steps that the backward pass shares ---- */

bool rki_bag_divides(rk_bag_mode mode);
rki_norm rki_bag_norm(const rki_call *call);
int64_t rki_count_bags(const rki_call *call);

/* The dtype that the table's rows have when they are reduced. */
rk_dtype rki_bag_term_dtype(const rki_bag_attrs *attrs, const rk_tensor *table);

/* The bags without their offsets. */
rki_segments rki_equal_bags(const rki_call *call);

/* The bags with their offsets, which it checks. */
rk_status rki_cut_into_bags(rki_scope *scope, const rki_call *call, rki_segments *segments);

/* Queues the check of offsets on a GPU, which the kernel that is given them will make. */
rk_status rki_open_offsets(rki_scope *scope, const rki_call *call, rki_given_offsets *given);

/* Checks the offsets, and fills an int64 vector with the bag that each id is in. */
rk_status rki_label_bags(rki_scope *scope, const rki_call *call, rk_tensor *labels);

/* Where a call's terms come from. It holds an rki_id_reader, so it must not be moved. */
typedef struct rki_bag_source {
    rk_table table;
    bool may_check_late;        /* as in rki_row_request */
    bool needs_checked_offsets; /* the kernel cannot check them itself */
    rki_id_reader reader;
    const int64_t **positions; /* as in rki_find_terms */
} rki_bag_source;

/* Describes the bags as segments of rows of `dtype`, and fills in the source's reader and positions. */
rk_status rki_find_bag_terms(rki_scope *scope, const rki_call *call, rk_dtype dtype, rki_bag_source *source,
                             rki_terms *terms);

/* Finds each bag's divisor as the sum of one column: of its weights, of their squares, or of ones if it has none. */
rk_tensor *rki_find_divisors(rki_scope *scope, const rki_call *call, const rki_terms *terms);
