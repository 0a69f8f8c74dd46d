#include "ops/index/column_blocks.h"

#include "core/number.h"
#include "core/tuning.h"
#include "ops/index/joined_rows.h"

/* A block has a multiple of this many columns, so that it uses the whole of each cache line that it reads. */
#define FEWEST_COLUMNS 16

/* `rows` describes the terms' source, and the job has its weights. */
static rk_status sum_block(rki_scaled_rows terms, const rki_slab *rows, int64_t first, int64_t width,
                           rki_reduce_rows_job job) {
    rki_scope scope, *s = &scope;
    rki_scope_open(s);
    const rki_backend *backend = terms.source->backend;
    const rki_spec spec = {.backend = backend, .dtype = rows->dtype, .ndim = 2, .shape = {rows->rows, width}};
    const int64_t size = rki_itemsize(rows->dtype), strides[] = {rows->row_stride, size};
    terms.source = RKI_DO(s, rki_tensor_view, terms.source, &spec, strides, first * size);
    rk_tensor *block = terms.source ? rki_add_up(s, terms) : NULL;
    rki_with_slab(s, rki_contiguous(s, block, job.target.dtype), 0, 1, &job.terms.source);
    job.target.data += first * rki_itemsize(job.target.dtype);
    job.target.width = width;
    RKI_STEP(s, rki_reduce_rows(s, backend, &job));
    return rki_scope_close(s, RK_OK);
}

rk_status rki_sum_in_column_blocks(rki_scope *scope, rki_scaled_rows terms, rk_tensor *factor,
                                   const rki_reduce_rows_job *job) {
    const int64_t count = job->terms.segments.num_terms, width = job->target.width;
    if (scope->status || count == 0)
        return scope->status;
    rki_slab rows;
    terms = rki_spell_out(scope, rki_decode_terms(scope, terms));
    terms.source = rki_with_slab(scope, terms.source, 0, 1, &rows);
    rki_reduce_rows_job scaled = *job;
    if (factor && !scope->status) {
        rk_tensor *weights = rki_vector(scope, terms.source->backend, job->target.dtype, count);
        RKI_STEP(scope, rki_copy(weights, factor));
        scaled.terms.weights = rki_data(weights);
    }
    const int64_t step = rki_max(1, rki_tuning.message_block_elements / count / FEWEST_COLUMNS) * FEWEST_COLUMNS;
    for (int64_t first = 0; first < width; first += step)
        RKI_STEP(scope, sum_block(terms, &rows, first, rki_min(step, width - first), scaled));
    return scope->status;
}
