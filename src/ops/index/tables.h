/* Tables, plain or quantised, as the source of a reduction. */
#ifndef ROWKIT_OPS_TABLES_H
#define ROWKIT_OPS_TABLES_H

#include "ops/index/ids.h"

static inline bool rki_is_quantized(rk_quantization quantization) {
    return quantization.bits != 0 || quantization.width != 0;
}

/* The dtype of the values that a table stands for. */
static inline rk_dtype rki_value_dtype(const rk_tensor *table, rk_quantization quantization) {
    return rki_is_quantized(quantization) ? RK_FLOAT32 : table->dtype;
}

rk_status rki_check_bits(const char *name, int64_t bits);

/* Refuses a table that does not fit its quantization. */
rk_status rki_check_quantized(const char *name, const rk_tensor *table, rk_quantization quantization);

/* What rki_find_terms works from, and what else it finds. */
typedef struct rki_table_read {
    rk_tensor *table;
    rk_quantization quantization;
    rk_tensor *weights; /* may be NULL */
    bool may_defer;     /* finding the rows, and a bad id, may be left to reduce_rows */
    rki_id_reader reader;
    const int64_t *positions; /* where each term was among the ids, if any may have been left out */
} rki_table_read;

/* Completes terms that have their segments, from a reader that is open. Skipped ids are left out. */
rk_status rki_find_terms(rki_scope *scope, rki_table_read *read, rki_terms *terms);

typedef struct rki_quantized_lookup {
    rki_indexing indexing;
    rk_quantization quantization;
    rk_dtype dtype;
} rki_quantized_lookup;

rk_status rki_look_up_quantized(const rki_quantized_lookup *lookup, rk_tensor *table, rk_tensor *ids, rk_tensor *out,
                                rk_tensor **result);

/* The gradient rule of the ops that make or read a quantised table. It fails, so that no gradient is lost in silence.
 */
rk_tensor *rki_refuse_quantized_gradient(rki_scope *scope, const rki_backward *backward, int input);

#endif
