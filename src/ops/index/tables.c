#include "ops/index/tables.h"

#include "core/mapping.h"
#include "dispatch/strided.h"

#include <inttypes.h>
#include <string.h>

enum { TABLE, IDS };

rk_status rki_check_bits(const char *name, int64_t bits) {
    return bits == 8 || bits == 4 ? RK_OK
                                  : RKI_FAIL(RK_ERROR_VALUE, "%s: bits is %" PRId64 ", but must be 8 or 4", name, bits);
}

rk_status rki_check_quantized(const char *name, const rk_tensor *table, rk_quantization quantization) {
    RKI_TRY(rki_check_bits(name, quantization.bits));
    if (table->dtype != RK_UINT8)
        return RKI_FAIL(RK_ERROR_TYPE, "%s: a quantised table is uint8, not %s", name, rk_dtype_name(table->dtype));
    if (table->ndim != 2 || quantization.width < 0 || quantization.width > INT64_MAX / 16 ||
        table->shape[1] != rki_code_bytes(quantization.width, (int)quantization.bits) + RKI_FACTOR_BYTES)
        return RKI_FAIL(RK_ERROR_VALUE,
                        "%s: a table of shape %s does not hold rows of %" PRId64 " %" PRId64
                        "-bit codes, a scale and a bias",
                        name, RKI_SHAPE_TEXT(table), quantization.width, quantization.bits);
    return RK_OK;
}

static void stand_for_values(rk_quantization quantization, rki_terms *terms) {
    if (!rki_is_quantized(quantization))
        return;
    terms->source.dtype = RK_FLOAT32;
    terms->source.width = quantization.width;
    terms->code_bits = (int)quantization.bits;
}

rk_status rki_find_terms(rki_scope *scope, rki_table_read *read, rki_terms *terms) {
    const rki_id_rule rule = read->reader.ids.rule;
    const bool may_skip = rule.has_padding_id || rule.bounds == RK_BOUNDS_SKIP;
    const rki_backend *backend = read->table->backend;
    rki_strided_rows strided = {.table = read->table, .begin = 0, .end = 1, .count = terms->segments.num_terms};
    const rk_tensor *table = rki_slab_unless_strided(scope, &strided, &terms->source);
    rk_tensor *weights =
        rki_contiguous(scope, read->weights, rki_accumulator(rki_value_dtype(read->table, read->quantization)));
    RKI_TRY(scope->status);
    const int64_t width = rki_is_quantized(read->quantization) ? read->quantization.width : terms->source.width;
    int64_t *rows = NULL;
    if (!table) {
        strided.rows = rows = rki_data(rki_resolved(scope, &read->reader));
        rki_stage_strided(scope, &strided, &terms->source);
    } else if (read->may_defer && !may_skip && backend->finds_rows && width > 0 && !rki_is_mapped(table)) {
        terms->ids = &read->reader.ids;
    } else {
        terms->rows = rows = rki_data(rki_resolved(scope, &read->reader));
        if (rows && rki_is_mapped(table))
            rki_request_rows(table, &terms->source, rows, terms->segments.num_terms);
    }
    stand_for_values(read->quantization, terms);
    read->positions = NULL;
    if (may_skip) {
        const rki_compact_job job = {terms->segments, rows,
                                     rki_data(rki_vector(scope, backend, RK_INT64, terms->segments.count + 1)),
                                     rki_data(rki_vector(scope, backend, RK_INT64, terms->segments.num_terms))};
        RKI_STEP(scope, backend->compact(&job));
        terms->segments.offsets = job.offsets;
        weights = rki_permuted(scope, weights, job.positions, terms->segments.num_terms);
        read->positions = job.positions;
        if (!table)
            terms->rows = job.positions;
    }
    terms->weights = rki_data(weights);
    return scope->status;
}

/* ---- Reading a quantised table's rows, each as a sum of one term. Without ids, it reads them all. ---- */

static rk_status check(const rki_call *call, rki_spec *spec) {
    const rki_quantized_lookup *lookup = call->attrs;
    const char *name = lookup->indexing.name;
    const rk_tensor *ids = call->inputs[IDS];
    RKI_TRY(rki_check_quantized(name, call->inputs[TABLE], lookup->quantization));
    if (ids) {
        RKI_TRY(rki_check_ids(&lookup->indexing, ids));
        RKI_TRY(rki_check_ndim(name, spec->ndim = ids->ndim + 1));
        memcpy(spec->shape, ids->shape, sizeof spec->shape);
    }
    spec->shape[spec->ndim - 1] = lookup->quantization.width;
    return rki_lookup_dtype(name, RK_FLOAT32, lookup->dtype, &spec->dtype);
}

static rk_status run_lookup(rki_scope *scope, const rki_call *call, rk_tensor *const *results) {
    rk_tensor *result = results[0];
    const rki_quantized_lookup *lookup = call->attrs;
    rk_tensor *ids = call->inputs[IDS];
    rki_table_read read = {call->inputs[TABLE], lookup->quantization, NULL, result != call->out};
    rki_reduce_rows_job job = {.terms.segments = {ids->size, ids->size}};
    RKI_TRY(rki_open_ids(scope, &lookup->indexing, ids, 0, read.table->shape[0], &read.reader));
    RKI_TRY(rki_find_terms(scope, &read, &job.terms));
    job.target = rki_matrix(result->data, result->dtype, ids->size, lookup->quantization.width);
    return rki_explain_ids(&read.reader, rki_reduce_rows(scope, result->backend, &job));
}

static rk_status run_dequantize(rki_scope *scope, const rki_call *call, rk_tensor *const *results) {
    rk_tensor *result = results[0];
    rki_reduce_rows_job job = {.terms.segments = {result->shape[0], result->shape[0]}};
    rki_with_slab(scope, call->inputs[TABLE], 0, 1, &job.terms.source);
    stand_for_values(((const rki_quantized_lookup *)call->attrs)->quantization, &job.terms);
    rki_as_slab(result, 0, 1, &job.target);
    return rki_reduce_rows(scope, result->backend, &job);
}

rk_tensor *rki_refuse_quantized_gradient(rki_scope *scope, const rki_backward *backward, int input) {
    (void)input;
    RKI_STEP(scope, RKI_FAIL(RK_ERROR_STATE,
                             "%s: a quantised table has no gradient; to use it as a constant, quantise the table's "
                             "stop_gradient",
                             backward->call.op->name));
    return NULL;
}

rk_status rki_look_up_quantized(const rki_quantized_lookup *lookup, rk_tensor *table, rk_tensor *ids, rk_tensor *out,
                                rk_tensor **result) {
    static const rki_op op = {.name = "embedding_lookup",
                              .attrs_bytes = sizeof *lookup,
                              .inputs = {[TABLE] = RKI_DIFFERENTIABLE, [IDS] = RKI_IDS},
                              .check = check,
                              .run = run_lookup,
                              .gradient = rki_refuse_quantized_gradient,
                              .role = RKI_LOOKS_UP};
    return rki_apply_with_ids(
        &(rki_call){.op = &op, .attrs = lookup, .inputs = (rk_tensor *[]){table, ids}, .num_inputs = 2, .out = out},
        result);
}

rk_status rk_dequantize(rk_tensor *table, rk_quantization quantization, rk_tensor **result) {
    static const rki_op op = {.name = "dequantize",
                              .attrs_bytes = sizeof(rki_quantized_lookup),
                              .inputs = {[IDS] = RKI_OPTIONAL, [TABLE] = RKI_DIFFERENTIABLE},
                              .check = check,
                              .run = run_dequantize,
                              .gradient = rki_refuse_quantized_gradient,
                              .role = RKI_COMPUTES};
    const rki_quantized_lookup all = {{op.name}, quantization};
    return rki_apply(RKI_CALL(&op, &all, table, NULL), result);
}
