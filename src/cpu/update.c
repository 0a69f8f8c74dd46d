/* Applies an optimizer to rows whose gradients are in memory. */
#include "cpu/update.h"

/* A long row is shared among threads in pieces of this many elements. */
#define PIECE 4096
/* How many rows ahead are prefetched. */
#define AHEAD 12

RKI_INLINE char *element_of(const rki_slab *slab, int64_t row, int64_t column) {
    return slab->data ? slab->data + row * slab->row_stride + column * rki_itemsize(slab->dtype) : NULL;
}

/* Where a stretch of a row lies. */
typedef struct stretch {
    char *param, *states[2];
    const char *grad;
    int64_t first; /* the row-major index of its first element */
} stretch;

/* One vector from element `at` on or, if `part` is not 0, that many elements. */
RKI_INLINE vec read_some(const char *start, int64_t at, int64_t part, rk_dtype dtype) {
    const char *address = start + at * rki_itemsize(dtype);
    return part ? vec_read_part(address, dtype, part) : vec_read(address, dtype);
}

RKI_INLINE void write_some(char *start, int64_t at, int64_t part, vec v, rk_dtype dtype) {
    char *address = start + at * rki_itemsize(dtype);
    if (part)
        vec_write_part(address, v, dtype, part);
    else
        vec_write(address, v, dtype);
}

RKI_INLINE vec_u32 indices_from(int64_t first) {
    static const uint32_t lanes[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return (vec_u32)vec_load(lanes) + (uint32_t)first;
}

RKI_INLINE void update_vector(const rki_update *update, rk_optimizer rule, stretch s, int64_t at, int64_t part,
                              rk_dtype dtype, rk_dtype state_dtype) {
    const rk_dtype type = rki_accumulator(dtype);
    const bool is_rowwise = rule == RK_ADAGRAD && update->is_rowwise;
    update_lanes own = {read_some(s.param, at, part, dtype)};
#pragma GCC unroll 2
    for (int i = 0; i < 2; i++)
        if (s.states[i])
            own.states[i] =
                is_rowwise ? vec_splat(s.states[i], rki_itemsize(type)) : read_some(s.states[i], at, part, state_dtype);
    apply_rule(update, rule, &own, read_some(s.grad, at, part, type), type);
    if (rki_is_half(dtype) && update->rounds_randomly)
        own.weight = (vec)f32_round_randomly((vec_f32)own.weight, dtype, update->key, indices_from(s.first + at));
    write_some(s.param, at, part, own.weight, dtype);
#pragma GCC unroll 2
    for (int i = 0; i < 2; i++)
        if (s.states[i] && !is_rowwise)
            write_some(s.states[i], at, part, own.states[i], state_dtype);
}

RKI_INLINE void update_stretch(const rki_update *restrict update, rk_optimizer rule, stretch s, int64_t count,
                               rk_dtype dtype, rk_dtype state_dtype) {
    int64_t at = 0;
    for (; at + vec_lanes(dtype) <= count; at += vec_lanes(dtype))
        update_vector(update, rule, s, at, 0, dtype, state_dtype);
    if (at < count)
        update_vector(update, rule, s, at, count - at, dtype, state_dtype);
}

RKI_INLINE void update_by_rule(const rki_update *update, stretch s, int64_t count, rk_dtype dtype,
                               rk_dtype state_dtype) {
    if (update->rule == RK_ADAM)
        update_stretch(update, RK_ADAM, s, count, dtype, state_dtype);
    else if (update->rule == RK_ADAGRAD)
        update_stretch(update, RK_ADAGRAD, s, count, dtype, state_dtype);
    else
        update_stretch(update, update->rule, s, count, dtype, state_dtype);
}

void ISA(update_elements)(const rki_update *update, const rki_slab *param, int64_t row, int64_t column,
                          const char *grad, int64_t count) {
    const stretch s = {element_of(param, row, column),
                       {element_of(&update->states[0], row, update->is_rowwise ? 0 : column),
                        element_of(&update->states[1], row, column)},
                       grad,
                       row * param->width + column};
    const rk_dtype half = param->dtype == RK_FLOAT16 ? RK_FLOAT16 : RK_BFLOAT16;
    if (param->dtype == RK_FLOAT32)
        update_by_rule(update, s, count, RK_FLOAT32, RK_FLOAT32);
    else if (param->dtype == RK_FLOAT64)
        update_stretch(update, update->rule, s, count, RK_FLOAT64, RK_FLOAT64);
    else if (rki_is_half(update->states[0].dtype))
        update_stretch(update, update->rule, s, count, half, half);
    else if (half == RK_FLOAT16)
        update_by_rule(update, s, count, RK_FLOAT16, RK_FLOAT32);
    else
        update_by_rule(update, s, count, RK_BFLOAT16, RK_FLOAT32);
}

/* Adds the mean of a row's squared gradient to its accumulator, summing as reduce_flat does one block. */
RKI_INLINE void accumulate_row(const rki_update_rows_job *job, int64_t row, const char *grad, rk_dtype dtype) {
    const rk_dtype type = rki_accumulator(dtype);
    const int64_t width = job->param.width, step = vec_lanes(type);
    const char *param = element_of(&job->param, row, 0);
    lane_sums sums = {0};
    for (int64_t at = 0; at < width; at += step) {
        const int64_t part = width - at < step ? width - at : 0;
        const vec term =
            decayed_gradient(&job->update, read_some(param, at, part, dtype), read_some(grad, at, part, type), type);
        vec *sum = &sums.vecs[at % RKI_LANES / step];
        *sum = vec_add(*sum, vec_multiply(term, term, type), type);
    }
    join_lanes(&sums, type);
    void *state = element_of(&job->update.states[0], row, 0);
    if (type == RK_FLOAT32)
        *(float *)state += sums.f32[0] / (float)width;
    else
        *(double *)state += sums.f64[0] / (double)width;
}

static void update_whole_rows(void *context, int64_t begin, int64_t end) {
    const rki_update_rows_job *job = context;
    const rki_slab *param = &job->param;
    const int64_t grad_bytes = param->width * rki_itemsize(rki_accumulator(param->dtype));
    for (int64_t i = begin; i < end; i++) {
        const int64_t row = job->rows ? job->rows[i] : i;
        const char *grad = (const char *)job->grads + i * grad_bytes;
        if (job->rows && i + AHEAD < end) {
            prefetch_bytes(element_of(param, job->rows[i + AHEAD], 0),
                           rki_min(param->width, PIECE) * rki_itemsize(param->dtype));
            prefetch(element_of(&job->update.states[0], job->rows[i + AHEAD], 0));
        }
        if (job->update.is_rowwise && param->dtype == RK_FLOAT32)
            accumulate_row(job, row, grad, RK_FLOAT32);
        else if (job->update.is_rowwise)
            accumulate_row(job, row, grad, param->dtype);
        ISA(update_elements)(&job->update, param, row, 0, grad, param->width);
    }
}

static void update_pieces(void *context, int64_t begin, int64_t end) {
    const rki_update_rows_job *job = context;
    const char *grad = (const char *)job->grads + begin * PIECE * rki_itemsize(rki_accumulator(job->param.dtype));
    ISA(update_elements)(&job->update, &job->param, 0, begin * PIECE, grad,
                         rki_min(end * PIECE, job->param.width) - begin * PIECE);
}

rk_status ISA(update_rows)(const rki_update_rows_job *job) {
    const int64_t count = job->live_count ? *job->live_count : job->count, width = job->param.width;
    if (count == 1 && !job->rows && !job->update.is_rowwise)
        rki_parallel(rki_ceil_div(width, PIECE), grain_for((int64_t)PIECE * 8), update_pieces, (void *)job);
    else if (width > 0)
        rki_parallel(count, grain_for(width * 8 + LINE_BYTES), update_whole_rows, (void *)job);
    return RK_OK;
}
