/* The gathers and the scatters as ops. Each kind is the other's gradient, so their descriptors share a file. */
#pragma once

#include "ops/index/table.h"

/* What the gathers share with the lookups of lookup.c, which differ in their gradient. */
typedef struct rki_gather_attrs {
    rki_indexing indexing;
    rki_row_format format;
    rk_dtype dtype; /* of the result, or RK_DTYPE_DEFAULT */
} rki_gather_attrs;

/* The inputs are x and the ids. */
rk_status rki_check_gather(const rki_call *call, rki_spec *spec);
rk_status rki_run_gather(rki_scope *scope, const rki_call *call, rk_tensor *const *results);

#define RKI_GATHER_OP(op_name, op_role, rule, table_flags)                                                             \
    {.name = (op_name),                                                                                                \
     .attrs_bytes = sizeof(rki_gather_attrs),                                                                          \
     .role = (op_role),                                                                                                \
     .fusion = RKI_GATHERS,                                                                                            \
     .inputs = {RKI_DIFFERENTIABLE | (table_flags), RKI_IDS},                                                          \
     .check = rki_check_gather,                                                                                        \
     .run = rki_run_gather,                                                                                            \
     .gradient = (rule)}

/* The op for each rki_form. */
extern const rki_op rki_gather_ops[];

/* A gather of any rki_form; messages use indexing->name. Its gradient is dense. `out` may be NULL. */
rk_status rki_gather(const rki_indexing *indexing, rk_tensor *x, rk_tensor *ids, rk_tensor *out, rk_tensor **result);

/* A scatter that sums, of any rki_form; messages use indexing->name. `out` may be NULL. */
rk_status rki_index_add(const rki_indexing *indexing, rk_tensor *x, rk_tensor *ids, rk_tensor *y, rk_tensor *out,
                        rk_tensor **result);

/* The values of the rows that `ids` name, with zeros for an id that is out of range. */
rk_tensor *rki_take_values(rki_scope *scope, rk_tensor *rows, rki_row_format format, rk_tensor *ids);

/* The same for plain rows: x[ids] on axis 0. */
static inline rk_tensor *rki_take(rki_scope *scope, rk_tensor *x, rk_tensor *ids) {
    return rki_take_values(scope, x, (rki_row_format){.kind = RKI_PLAIN}, ids);
}
