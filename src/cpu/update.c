/* Applies an optimizer to rows whose gradients are in memory. */
#include "cpu/kernels.h"
#include "cpu/vec_math.h"

static __attribute__((noinline)) vec vec_power(vec x, double exponent, rk_dtype type) {
    return type == RK_FLOAT32 ? (vec)f32_power((vec_f32)x, exponent) : (vec)f64_power((vec_f64)x, exponent);
}

#include "core/update_math.h"

/* A long row is shared among threads in pieces of this many elements. */
#define PIECE 4096
/* An update prefetches this much of each row, in an unrolled loop. */
#define PREFETCHED_UPDATE_BYTES 1024
/* A row-wise rule reads each row twice, so it takes this many at a time, which stay in the cache. */
#define ROWS_PER_PASS 16

RKI_INLINE char *element_of(const rki_slab *slab, int64_t row, int64_t column, rk_dtype dtype) {
    return slab->data + row * slab->row_stride + column * rki_itemsize(dtype);
}

/* The addresses of consecutive elements of one row. */
typedef struct stretch {
    char *param, *states[RKI_MAX_STATES];
    const char *grad;
    int64_t first;   /* the first element's row-major index in its table, for stochastic rounding */
    vec accumulator; /* of a row-wise rule, which then has no states */
} stretch;

/* Reads a whole vector from element `at` on or, if `part` is not 0, only that many elements. */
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
    update_lanes own = {.weight = read_some(s.param, at, part, dtype), .states = {s.accumulator}};
#pragma GCC unroll 8
    for (int i = 0; i < RKI_MAX_STATES; i++)
        if (s.states[i])
            own.states[i] = read_some(s.states[i], at, part, state_dtype);
    apply_rule(update, rule, &own, read_some(s.grad, at, part, type), type);
    if (rki_is_half(dtype) && update->rounds_randomly)
        own.weight = (vec)f32_round_randomly((vec_f32)own.weight, dtype, update->key, indices_from(s.first + at));
    write_some(s.param, at, part, own.weight, dtype);
#pragma GCC unroll 8
    for (int i = 0; i < RKI_MAX_STATES; i++)
        if (s.states[i])
            write_some(s.states[i], at, part, own.states[i], state_dtype);
}

RKI_INLINE int64_t row_of(const gradient_rows *grads, int64_t index) {
    return grads->rows ? grads->rows[index] : grads->first + index;
}

RKI_INLINE void prefetch_row(const rki_slab *slab, int64_t row, const gradient_rows *grads, rk_dtype dtype) {
    prefetch_bytes(element_of(slab, row, grads->column, dtype),
                   rki_min(grads->width * rki_itemsize(dtype), PREFETCHED_UPDATE_BYTES));
}

/* What a copy of the loops is compiled for, as far as these are constants. `dtype` is the parameter's. */
typedef struct kind {
    rk_optimizer rule;
    int max_states; /* the rule has no more states than this with an element for each of the parameter's */
    bool is_rowwise;
    rk_dtype dtype, state_dtype;
} kind;

/* The arguments are passed by value, so that the compiler knows that no store changes them. */
RKI_INLINE void update_rows_of(rki_update update, rki_slab param, gradient_rows grads, kind k) {
    const rk_dtype type = rki_accumulator(k.dtype);
    const int64_t ahead = rki_tuning.update_ahead, prefetch_end = grads.rows ? grads.known - ahead : 0;
    const int64_t lanes = vec_lanes(type);
    const bool may_lack_states = k.max_states == RKI_MAX_STATES || k.rule == RK_SGD;
    update.is_rowwise = k.is_rowwise;
    for (int64_t index = 0; index < grads.count; index++) {
        const int64_t row = row_of(&grads, index);
        /* Only 32 bits of the index count. A keyed table's original row is a key, and far from the cache. */
        const bool renumbers = rki_is_half(k.dtype) && update.original_rows;
        const uint32_t original_row = (uint32_t)(renumbers ? update.original_rows[row] : row);
        if (renumbers && index < prefetch_end)
            prefetch((const char *)&update.original_rows[grads.rows[index + ahead]]);
        stretch s = {.param = element_of(&param, row, grads.column, k.dtype),
                     .grad = grads.data + index * grads.width * rki_itemsize(type),
                     .first = original_row * (uint32_t)param.width + (uint32_t)grads.column};
        if (index < prefetch_end)
            prefetch_row(&param, grads.rows[index + ahead], &grads, k.dtype);
#pragma GCC unroll 8
        for (int i = 0; i < RKI_MAX_STATES; i++) {
            if (i >= k.max_states || k.is_rowwise || (may_lack_states && !update.states[i].data))
                break;
            s.states[i] = element_of(&update.states[i], row, grads.column, k.state_dtype);
            if (index < prefetch_end)
                prefetch_row(&update.states[i], grads.rows[index + ahead], &grads, k.state_dtype);
        }
        if (k.is_rowwise)
            s.accumulator = vec_splat(element_of(&update.states[0], row, 0, type), rki_itemsize(type));
        int64_t at = 0;
        for (; at + lanes <= grads.width; at += lanes)
            update_vector(&update, k.rule, s, at, 0, k.dtype, k.state_dtype);
        if (at < grads.width)
            update_vector(&update, k.rule, s, at, grads.width - at, k.dtype, k.state_dtype);
    }
}

/* A kind that serves every rule. */
RKI_INLINE kind any_rule(const rki_update *update, bool is_rowwise, rk_dtype dtype, rk_dtype state_dtype) {
    return (kind){.rule = update->rule,
                  .max_states = RKI_MAX_STATES,
                  .is_rowwise = is_rowwise,
                  .dtype = dtype,
                  .state_dtype = state_dtype};
}

RKI_INLINE kind one_rule(rk_optimizer rule, int max_states, bool is_rowwise, rk_dtype dtype) {
    return (kind){
        .rule = rule, .max_states = max_states, .is_rowwise = is_rowwise, .dtype = dtype, .state_dtype = RK_FLOAT32};
}

/* The most used rules get loops of their own. */
RKI_INLINE void update_by_rule(const rki_update *update, const rki_slab *param, const gradient_rows *grads,
                               rk_dtype dtype) {
    if (update->rule == RK_ADAM)
        update_rows_of(*update, *param, *grads, one_rule(RK_ADAM, 2, false, dtype));
    else if (update->rule == RK_ADAGRAD && update->is_rowwise)
        update_rows_of(*update, *param, *grads, one_rule(RK_ADAGRAD, 0, true, dtype));
    else if (update->rule == RK_ADAGRAD)
        update_rows_of(*update, *param, *grads, one_rule(RK_ADAGRAD, 1, false, dtype));
    else if (update->rule == RK_SGD && dtype == RK_FLOAT32)
        update_rows_of(*update, *param, *grads, one_rule(RK_SGD, 1, false, dtype));
    else
        update_rows_of(*update, *param, *grads, any_rule(update, false, dtype, RK_FLOAT32));
}

static void update_elements(const rki_update *update, const rki_slab *param, const gradient_rows *grads) {
    const rk_dtype half = param->dtype == RK_FLOAT16 ? RK_FLOAT16 : RK_BFLOAT16;
    if (param->dtype == RK_FLOAT32)
        update_by_rule(update, param, grads, RK_FLOAT32);
    else if (param->dtype == RK_FLOAT64)
        update_rows_of(*update, *param, *grads, any_rule(update, update->is_rowwise, RK_FLOAT64, RK_FLOAT64));
    else if (rki_is_half(update->states[0].dtype))
        update_rows_of(*update, *param, *grads, any_rule(update, false, half, half));
    else if (half == RK_FLOAT16)
        update_by_rule(update, param, grads, RK_FLOAT16);
    else
        update_by_rule(update, param, grads, RK_BFLOAT16);
}

/* Adds the mean of each row's squared gradient to its accumulator, summing as reduce_flat does one block. */
RKI_INLINE void accumulate_rows(const rki_update *update, const rki_slab *param, const gradient_rows *grads,
                                rk_dtype dtype) {
    const rk_dtype type = rki_accumulator(dtype);
    const int64_t width = param->width, step = vec_lanes(type);
    for (int64_t index = 0; index < grads->count; index++) {
        const int64_t row = row_of(grads, index);
        const char *weights = element_of(param, row, 0, dtype),
                   *grad = grads->data + index * width * rki_itemsize(type);
        if (grads->rows && index + ROWS_PER_PASS < grads->known)
            prefetch(element_of(&update->states[0], grads->rows[index + ROWS_PER_PASS], 0, type));
        lane_sums sums = {0};
        for (int64_t at = 0; at < width; at += step) {
            const int64_t part = width - at < step ? width - at : 0;
            const vec weight = update->decay == 0 ? VEC_ZERO : read_some(weights, at, part, dtype);
            const vec term = decayed_gradient(update, weight, read_some(grad, at, part, type), type);
            vec *sum = &sums.vecs[step == RKI_LANES ? 0 : at % RKI_LANES / step];
            *sum = vec_add(*sum, vec_multiply(term, term, type), type);
        }
        join_lanes(&sums, type);
        void *state = element_of(&update->states[0], row, 0, type);
        if (type == RK_FLOAT32)
            *(float *)state += sums.f32[0] / (float)width;
        else
            *(double *)state += sums.f64[0] / (double)width;
    }
}

static gradient_rows some_of(const gradient_rows *grads, int64_t begin, int64_t end, rk_dtype dtype) {
    gradient_rows some = *grads;
    some.data += begin * grads->width * rki_itemsize(rki_accumulator(dtype));
    some.count = end - begin;
    some.rows = grads->rows ? grads->rows + begin : NULL;
    some.first += begin;
    some.known -= begin;
    return some;
}

void ISA(update_block)(const rki_update *update, const rki_slab *param, const gradient_rows *grads) {
    if (!update->is_rowwise) {
        update_elements(update, param, grads);
        return;
    }
    for (int64_t begin = 0; begin < grads->count; begin += ROWS_PER_PASS) {
        const gradient_rows some = some_of(grads, begin, rki_min(begin + ROWS_PER_PASS, grads->count), param->dtype);
        if (param->dtype == RK_FLOAT32)
            accumulate_rows(update, param, &some, RK_FLOAT32);
        else
            accumulate_rows(update, param, &some, param->dtype);
        update_elements(update, param, &some);
    }
}

static void update_whole_rows(void *context, int64_t begin, int64_t end) {
    const rki_update_rows_job *job = context;
    const gradient_rows all = {.data = job->grads, .width = job->param.width, .rows = job->rows, .known = end};
    const gradient_rows some = some_of(&all, begin, end, job->param.dtype);
    ISA(update_block)(&job->update, &job->param, &some);
}

static void update_pieces(void *context, int64_t begin, int64_t end) {
    const rki_update_rows_job *job = context;
    const char *data = (const char *)job->grads + begin * PIECE * rki_itemsize(rki_accumulator(job->param.dtype));
    const gradient_rows piece = {.data = data,
                                 .count = 1,
                                 .column = begin * PIECE,
                                 .width = rki_min(end * PIECE, job->param.width) - begin * PIECE};
    update_elements(&job->update, &job->param, &piece);
}

rk_status ISA(update_rows)(const rki_update_rows_job *job) {
    const int64_t count = job->live_count ? *job->live_count : job->count, width = job->param.width;
    if (count == 1 && !job->rows && !job->update.is_rowwise)
        rki_parallel(rki_ceil_div(width, PIECE), grain_for((int64_t)PIECE * 8), update_pieces, (void *)job);
    else if (width > 0)
        rki_parallel(count, grain_for(width * 8 + LINE_BYTES), update_whole_rows, (void *)job);
    return RK_OK;
}
