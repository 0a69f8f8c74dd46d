/* Lets the last of several blocks to finish its part go on with what they all wrote, in the same launch. No block
 * waits.
 *
 * A device's launches never overlap, so they all use its one array of counters. Each counts up from the start of a
 * round of its own, above every earlier value. So the counters are never cleared, even after a launch that stopped
 * early. */
#pragma once

#include "cuda/launch.cuh"

namespace rowkit {

struct Counters {
    /* More than the blocks that can arrive at one counter in a launch. */
    static constexpr unsigned long long ROUND = 2ULL * NUM_COUNTERS;

    unsigned long long *values;
    unsigned long long start;
    int64_t count;

    /* The share of one of the jobs in a launch. Jobs must ask in the order in which they will run. */
    static Counters share(const Call &call, int job, int num_jobs) {
        const int64_t count = NUM_COUNTERS / num_jobs;
        return {
            .values = call.device.counters + job * count, .start = ++call.device.num_rounds * ROUND, .count = count};
    }

    /* All the threads of a block call this. It is true in the last of `num_blocks` blocks to arrive at a counter. */
    DEVICE_INLINE bool is_last_at(int64_t counter, int64_t num_blocks) const {
        __shared__ bool is_last;
        __threadfence();
        __syncthreads();
        if (threadIdx.x == 0) {
            atomicMax(values + counter, start);
            is_last = atomicAdd(values + counter, 1ULL) - start == (unsigned long long)num_blocks - 1;
            __threadfence();
        }
        __syncthreads();
        return is_last;
    }
};

} // namespace rowkit
