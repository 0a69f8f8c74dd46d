/* How a gather or a lookup is checked and run. Their descriptors and gradients are in gather_scatter.c and lookup.c. */
#ifndef ROWKIT_OPS_INDEX_GATHER_H
#define ROWKIT_OPS_INDEX_GATHER_H

#include "ops/index/table.h"

typedef struct rki_gather_attrs {
    rki_indexing indexing;
    rki_row_format format;
    rk_dtype dtype; /* of the result, or RK_DTYPE_DEFAULT */
} rki_gather_attrs;

/* The inputs are x and the ids. */
rk_status rki_check_gather(const rki_call *call, rki_spec *spec);
rk_status rki_run_gather(rki_scope *scope, const rki_call *call, rk_tensor *const *results);

#define RKI_GATHER_OP(op_name, op_role, rule)                                                                          \
    {.name = (op_name),                                                                                                \
     .attrs_bytes = sizeof(rki_gather_attrs),                                                                          \
     .role = (op_role),                                                                                                \
     .fusion = RKI_GATHERS,                                                                                            \
     .inputs = {RKI_DIFFERENTIABLE, RKI_IDS},                                                                          \
     .check = rki_check_gather,                                                                                        \
     .run = rki_run_gather,                                                                                            \
     .gradient = (rule)}

#endif
