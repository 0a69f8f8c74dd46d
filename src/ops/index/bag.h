/* How embedding_bag is checked and run, for ops that put its result in a part of their own. */
#pragma once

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
