/* Sends the gradient of a maximum to the term that won. */
#include "cpu/kernels.h"

RKI_INLINE void route_list(const rki_route_max_job *job, int64_t matrix, int64_t list, rk_dtype dtype) {
    const rki_terms *terms = &job->terms;
    const rk_dtype type = rki_accumulator(dtype);
    const int64_t width = terms->source.width, size = rki_itemsize(type), stride = terms->source.row_stride;
    const int64_t begin = list_start(&terms->lists, list), end = list_start(&terms->lists, list + 1);
    const char *dout = (const char *)job->dout + (matrix * terms->lists.count + list) * width * size;
    char *out = (char *)job->out + matrix * terms->lists.num_terms * width * size;
    for (int64_t column = 0; column < width && begin < end; column += vec_lanes(dtype)) {
        const int64_t count = rki_min(vec_lanes(dtype), width - column);
        const char *source = terms->source.data + matrix * terms->source.outer_stride + column * rki_itemsize(dtype);
        vec best = VEC_ZERO;
        for (int64_t term = begin; term < end; term++) {
            const vec value = vec_read_part(source + (terms->rows ? terms->rows[term] : term) * stride, dtype, count);
            best = term == begin ? value : vec_maximum(best, value, type);
        }
        vec unsent = vec_read_part(dout + column * size, type, count);
        for (int64_t term = begin; term < end; term++) {
            const vec value = vec_read_part(source + (terms->rows ? terms->rows[term] : term) * stride, dtype, count);
            const vec wins = vec_equal(value, best, type) | vec_is_nan(value, type);
            const int64_t position = job->positions ? job->positions[term] : term;
            vec_write_part(out + (position * width + column) * size, unsent & wins, type, count);
            unsent &= ~wins;
        }
    }
}

static void route_lists(void *context, int64_t begin, int64_t end) {
    const rki_route_max_job *job = context;
    const int64_t num_lists = job->terms.lists.count;
    for (int64_t item = begin; item < end; item++) {
        if (job->terms.source.dtype == RK_FLOAT32)
            route_list(job, item / num_lists, item % num_lists, RK_FLOAT32);
        else
            route_list(job, item / num_lists, item % num_lists, job->terms.source.dtype);
    }
}

rk_status ISA(route_max)(const rki_route_max_job *job) {
    const rki_terms *terms = &job->terms;
    const int64_t list_bytes = terms->lists.num_terms / rki_max(terms->lists.count, 1) * (terms->source.width * 8 + 16);
    rki_parallel(terms->source.outer * terms->lists.count, grain_for(list_bytes), route_lists, (void *)job);
    return RK_OK;
}
