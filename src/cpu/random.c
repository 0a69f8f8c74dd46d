/* Fills a tensor with random numbers. */
#include "cpu/kernels.h"
#include "cpu/vec_math.h"

#define STAGE_COUNT 512
#define LANES (VEC_BYTES / 8)

/* The index of each lane of the vector that starts at element `first`. */
RKI_INLINE vec_u64 indices_from(int64_t first) {
    static const uint64_t lanes[] = {0, 1, 2, 3, 4, 5, 6, 7};
    return (vec_u64)vec_load(lanes) + (uint64_t)first;
}

/* These three fill whole vectors of 8-byte elements, so they may write past element `count`. */

static void stage_floats(const rki_random_job *job, vec_u64 key, int64_t first, int64_t count, vec *restrict stage) {
    const vec lowest = vec_constant(job->lowest, RK_FLOAT64), highest = vec_constant(job->highest, RK_FLOAT64);
    vec_u64 index = indices_from(first);
    for (int64_t i = 0; i * LANES < count; i++, index += LANES)
        stage[i] = vec_minimum(vec_maximum((vec)draw(job, key, index), lowest, RK_FLOAT64), highest, RK_FLOAT64);
}

static void stage_rows(const rki_random_job *job, vec_u64 key, int64_t first, int64_t count, vec *restrict stage) {
    uint64_t keys[STAGE_COUNT + LANES], columns[STAGE_COUNT + LANES];
    for (int64_t i = 0, row = first / job->width, column = first % job->width; i < count; row++, column = 0) {
        for (; column < job->width && i < count; column++, i++) {
            keys[i] = (uint64_t)job->keys[row];
            columns[i] = (uint64_t)column;
        }
    }
    memset(keys + count, 0, VEC_BYTES);
    memset(columns + count, 0, VEC_BYTES);
    for (int64_t i = 0; i * LANES < count; i++)
        stage[i] =
            (vec)draw_for_key(job, key, (vec_u64)vec_load(keys + i * LANES), (vec_u64)vec_load(columns + i * LANES));
}

static void stage_integers(const rki_random_job *job, vec_u64 key, int64_t first, int64_t count, vec *restrict stage) {
    const vec_u64 limit = (vec_u64){0} + (uint64_t)job->num_integers;
    const bool is_wide = job->num_integers > UINT32_MAX;
    vec_u64 index = indices_from(first);
    for (int64_t i = 0; i * LANES < count; i++, index += LANES)
        stage[i] = (vec)draw_integer(limit, is_wide, key, index);
}

static void generate(void *context, int64_t begin, int64_t end) {
    const rki_random_job *job = context;
    const vec_u64 key = next_key((vec_u64){0} + *job->seed);
    const int64_t size = rki_itemsize(job->dtype);
    const rk_dtype staged = rki_is_integer(job->dtype) ? RK_INT64 : RK_FLOAT64;
    vec stage[STAGE_COUNT / LANES];
    for (; begin < end; begin += STAGE_COUNT) {
        const int64_t count = rki_min(STAGE_COUNT, end - begin);
        if (staged == RK_INT64)
            stage_integers(job, key, begin, count, stage);
        else if (job->keys)
            stage_rows(job, key, begin, count, stage);
        else
            stage_floats(job, key, begin, count, stage);
        ISA(convert)((char *)job->out + begin * size, job->dtype, size, (const char *)stage, staged, 8, count);
    }
}

rk_status ISA(random)(const rki_random_job *job) {
    /* An integer takes so little work that only its bytes count. */
    rki_parallel(job->count, grain_for(rki_is_integer(job->dtype) ? 8 : 32), generate, (void *)job);
    return RK_OK;
}
