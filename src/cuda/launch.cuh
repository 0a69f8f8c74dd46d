/* Every kernel is a function of an item's index, and is launched from here. An item is one thread's work, or one
 * block's if its threads must cooperate. No result depends on the grid. */
#pragma once

#include "cuda/bundle.cuh"

#define DEVICE_INLINE __device__ __forceinline__

namespace rowkit {

constexpr int BLOCK_THREADS = 256;
/* This is many times the blocks that fit at once, so that uneven items even out. */
constexpr int BLOCKS_PER_MULTIPROCESSOR = 64;
/* Told that this many blocks on a multiprocessor are enough, the compiler uses more registers and does not spill. */
constexpr int FEWEST_BLOCKS = 2;
/* The widest load that a thread can make. */
constexpr int PACK_BYTES = 16;

/* A kernel's work, and the blocks of the grid that do it. */
template <class Body> struct KernelJob {
    Guard guard;
    int64_t count;
    int64_t first_block, num_blocks;
    Body body;
};

/* The last of some jobs whose `start`, which ascends from 0, is at most `place`. */
template <class Job>
DEVICE_INLINE const Job &find_job(const Job *__restrict__ jobs, int count, int64_t Job::*start, int64_t place) {
    int low = 0;
    for (int high = count - 1; low < high;) {
        const int middle = (low + high + 1) / 2;
        if (jobs[middle].*start <= place)
            low = middle;
        else
            high = middle - 1;
    }
    return jobs[low];
}

template <class Body>
__global__ void __launch_bounds__(BLOCK_THREADS, FEWEST_BLOCKS) for_each(const __grid_constant__ KernelJob<Body> job) {
    if (job.guard.has_earlier_fault())
        return;
    const int64_t step = job.num_blocks * BLOCK_THREADS;
    for (int64_t item = (int64_t)blockIdx.x * BLOCK_THREADS + threadIdx.x; item < job.count; item += step)
        job.body(item);
}

/* A thread has one item. For a loop, the compiler would hold the whole job in registers, and fewer blocks would fit. */
template <class Body>
__global__ void __launch_bounds__(BLOCK_THREADS, FEWEST_BLOCKS)
    for_each_of_many(const KernelJob<Body> *__restrict__ jobs, int count) {
    const KernelJob<Body> &job = find_job(jobs, count, &KernelJob<Body>::first_block, blockIdx.x);
    const int64_t item = (blockIdx.x - job.first_block) * BLOCK_THREADS + threadIdx.x;
    if (item < job.count && !job.guard.has_earlier_fault())
        job.body(item);
}

/* For a Body whose items are each done by a whole block. `jobs` is NULL if there is `only` one. Working from a copy of
 * the job in shared memory lets one kernel serve both cases. */
template <class Body>
__global__ void __launch_bounds__(BLOCK_THREADS, Body::FEWEST_BLOCKS)
    for_each_block(const __grid_constant__ KernelJob<Body> only, const KernelJob<Body> *__restrict__ jobs, int count) {
    __shared__ KernelJob<Body> job;
    __shared__ bool is_stopped;
    const KernelJob<Body> &own = jobs ? find_job(jobs, count, &KernelJob<Body>::first_block, blockIdx.x) : only;
    for (size_t word = threadIdx.x; word < sizeof job / sizeof(uint64_t); word += BLOCK_THREADS)
        reinterpret_cast<uint64_t *>(&job)[word] = reinterpret_cast<const uint64_t *>(&own)[word];
    /* Another job may note a fault at any moment, and the threads of a block must agree on whether to go on. */
    if (threadIdx.x == BLOCK_THREADS - 1)
        is_stopped = own.guard.has_earlier_fault();
    __syncthreads();
    if (!is_stopped)
        job.body(blockIdx.x - job.first_block);
}

template <class Body> void deal_blocks(const Call &call, void *given, int count) {
    KernelJob<Body> *jobs = static_cast<KernelJob<Body> *>(given);
    const int64_t most_blocks =
        count == 1 ? (int64_t)call.device.multiprocessors * BLOCKS_PER_MULTIPROCESSOR : INT64_MAX;
    for (int i = 0; i < count; i++) {
        jobs[i].first_block = i == 0 ? 0 : jobs[i - 1].first_block + jobs[i - 1].num_blocks;
        jobs[i].num_blocks = rki_min(rki_ceil_div(jobs[i].count, BLOCK_THREADS), most_blocks);
    }
}

/* Launches the blocks of every job up to `last`. */
template <class Body, class Kernel, class... Arguments>
rk_status launch_grid(Call &call, const KernelJob<Body> &last, Kernel kernel, const Arguments &...arguments) {
    if (last.first_block + last.num_blocks > INT32_MAX)
        return to_status(cudaErrorInvalidConfiguration);
    cudaLaunchConfig_t config = {};
    config.gridDim = dim3((unsigned)(last.first_block + last.num_blocks));
    config.blockDim = dim3(BLOCK_THREADS);
    config.stream = call.stream;
    call.device.num_queued++;
    return to_status(cudaLaunchKernelEx(&config, kernel, arguments...));
}

template <class Body> rk_status launch_together(Call &call, const void *given, const void *uploaded, int count) {
    const KernelJob<Body> &last = static_cast<const KernelJob<Body> *>(given)[count - 1];
    if (!uploaded)
        return launch_grid(call, last, for_each<Body>, last);
    return launch_grid(call, last, for_each_of_many<Body>, static_cast<const KernelJob<Body> *>(uploaded), count);
}

template <class Body> rk_status launch_apart(Call &call, const void *given, const void * /*uploaded*/, int count) {
    for (int i = 0; i < count; i++) {
        KernelJob<Body> job = static_cast<const KernelJob<Body> *>(given)[i];
        job.first_block = 0;
        RKI_TRY(launch_grid(call, job, for_each<Body>, job));
    }
    return RK_OK;
}

template <class Body> rk_status launch_block_jobs(Call &call, const void *given, const void *uploaded, int count) {
    const KernelJob<Body> &last = static_cast<const KernelJob<Body> *>(given)[count - 1];
    return launch_grid(call, last, for_each_block<Body>, last, static_cast<const KernelJob<Body> *>(uploaded), count);
}

/* In a bundle, a kernel may share its launch with others of the same Body. That compiles it twice, so a kernel that a
 * step on many tables does not need is launched APART. */
enum class Launched { TOGETHER, APART };

template <Launched How, class Body> JobKind kind_of() {
    JobKind kind = {.bytes = sizeof(KernelJob<Body>), .plan = deal_blocks<Body>};
    if constexpr (How == Launched::TOGETHER)
        kind.run = launch_together<Body>;
    else
        kind.run = launch_apart<Body>;
    return kind;
}

template <Launched How = Launched::TOGETHER, class Body>
rk_status launch(Call &call, Guard guard, int64_t count, const Body &body) {
    static const JobKind kind = kind_of<How, Body>();
    KernelJob<Body> job = {.guard = guard, .count = count, .first_block = 0, .num_blocks = 0, .body = body};
    return count == 0 ? RK_OK : submit(call, kind, &job);
}

/* Launches a kernel that checks no ids. */
template <Launched How = Launched::TOGETHER, class Body> rk_status launch(Call &call, int64_t count, const Body &body) {
    Guard guard;
    RKI_TRY(open_guard(call, 0, &guard));
    return launch<How>(call, guard, count, body);
}

template <class Body> void plan_block_jobs(const Call &call, void *given, int count) {
    KernelJob<Body> *jobs = static_cast<KernelJob<Body> *>(given);
    for (int i = 0; i < count; i++) {
        jobs[i].first_block = i == 0 ? 0 : jobs[i - 1].first_block + jobs[i - 1].num_blocks;
        jobs[i].count = jobs[i].num_blocks = jobs[i].body.plan(call, i, count);
    }
}

/* Launches a kernel whose every item is done by all the threads of a block. Once it is known which of how many jobs in
 * a launch this is, `body.plan(call, index, count)` gives its number of items, which must not be 0. */
template <class Body> rk_status launch_blocks(Call &call, Guard guard, const Body &body) {
    static const JobKind kind = {
        .bytes = sizeof(KernelJob<Body>), .plan = plan_block_jobs<Body>, .run = launch_block_jobs<Body>};
    KernelJob<Body> job = {.guard = guard, .count = 0, .first_block = 0, .num_blocks = 0, .body = body};
    return submit(call, kind, &job);
}

struct Split {
    int64_t quotient, remainder;
};

/* Division by multiplication, after Granlund and Montgomery: a GPU has no instruction for it. */
struct Divisor {
    Divisor() = default;

    /* A length of 0 counts as 1, because an empty axis has no items to split. */
    explicit Divisor(int64_t length) : value(rki_max(length, 1)) {
        shift = value == 1 ? 0 : 64 - __builtin_clzll((uint64_t)value - 1);
        magic = (uint64_t)(((unsigned __int128)((UINT64_C(1) << shift) - (uint64_t)value) << 64) / (uint64_t)value) + 1;
    }

    /* The number must not be negative. */
    DEVICE_INLINE Split split(int64_t number) const {
        const int64_t quotient = (int64_t)((__umul64hi((uint64_t)number, magic) + (uint64_t)number) >> shift);
        return {quotient, number - quotient * value};
    }

    int64_t value;
    uint64_t magic;
    int shift;
};

/* A divisor for each axis of a shape. */
struct Divisors {
    Divisors() = default;
    Divisors(int ndim, const int64_t *shape) {
        for (int axis = 0; axis < RK_MAX_NDIM; axis++)
            of[axis] = Divisor(axis < ndim ? shape[axis] : 1);
    }

    Divisor of[RK_MAX_NDIM];
};

/* Elements that move in as few instructions as can be. */
template <class T, int Count> struct alignas(sizeof(T) * Count < PACK_BYTES ? sizeof(T) * Count : PACK_BYTES) Pack {
    T items[Count];
};

using WidestPack = Pack<uint32_t, PACK_BYTES / 4>;

/* The largest power of two, up to PACK_BYTES, that divides every one of some addresses, strides and sizes. */
template <class... Offsets> int common_alignment(Offsets... offsets) {
    return 1 << __builtin_ctzll((PACK_BYTES | ... | (uint64_t)offsets));
}

inline int slab_alignment(const rki_slab &slab) {
    return common_alignment(slab.data, slab.outer_stride, slab.row_stride, slab.width * rki_itemsize(slab.dtype));
}

} // namespace rowkit
