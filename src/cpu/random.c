/* Fills a tensor with random numbers. */
#include "cpu/kernels.h"
#include "cpu/vec_math.h"

#define STAGE_COUNT 512
#define LANES (VEC_BYTES / 8)

static void generate(void *context, int64_t begin, int64_t end) {
    const rki_random_job *job = context;
    const vec_u64 seed = (vec_u64){0} + job->seed;
    const vec lowest = vec_constant(job->lowest, RK_FLOAT64), highest = vec_constant(job->highest, RK_FLOAT64);
    const int64_t size = rki_itemsize(job->dtype);
    vec_u64 index = {0};
    for (int lane = 0; lane < LANES; lane++)
        index[lane] = (uint64_t)(begin + lane);
    vec stage[STAGE_COUNT / LANES];
    for (; begin < end; begin += STAGE_COUNT) {
        const int64_t count = rki_min(STAGE_COUNT, end - begin);
        for (int64_t i = 0; i * LANES < count; i++, index += LANES) {
            const vec value = (vec)draw(job, seed, index);
            stage[i] = vec_minimum(vec_maximum(value, lowest, RK_FLOAT64), highest, RK_FLOAT64);
        }
        ISA(convert)((char *)job->out + begin * size, job->dtype, size, (const char *)stage, RK_FLOAT64, 8, count);
    }
}

rk_status ISA(random)(const rki_random_job *job) {
    rki_parallel(job->count, grain_for(32), generate, (void *)job);
    return RK_OK;
}
