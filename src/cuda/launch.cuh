/* Every kernel is a function of an item's index, and is launched from here. Items are independent, so no kernel needs a
 * barrier, and a result cannot depend on the grid. */
#pragma once

#include "cuda/call.cuh"

#define DEVICE_INLINE __device__ __forceinline__

namespace rowkit {

constexpr int BLOCK_THREADS = 256;
/* This is many times the blocks that fit at once, so that uneven items even out. */
constexpr int BLOCKS_PER_MULTIPROCESSOR = 64;
/* Told that this many blocks on a multiprocessor are enough, the compiler uses more registers and does not spill. */
constexpr int FEWEST_BLOCKS = 2;
/* The widest load that a thread can make. */
constexpr int PACK_BYTES = 16;

template <class Body>
__global__ void __launch_bounds__(BLOCK_THREADS, FEWEST_BLOCKS)
    for_each(Guard guard, int64_t count, const __grid_constant__ Body body) {
    if (guard.has_earlier_fault())
        return;
    const int64_t step = (int64_t)gridDim.x * BLOCK_THREADS;
    for (int64_t item = (int64_t)blockIdx.x * BLOCK_THREADS + threadIdx.x; item < count; item += step)
        body(item);
}

template <class Body> rk_status launch(Call &call, Guard guard, int64_t count, const Body &body) {
    if (count == 0)
        return RK_OK;
    const int64_t most_blocks = (int64_t)call.device.multiprocessors * BLOCKS_PER_MULTIPROCESSOR;
    cudaLaunchConfig_t config = {};
    config.gridDim = dim3((unsigned)rki_min(rki_ceil_div(count, BLOCK_THREADS), most_blocks));
    config.blockDim = dim3(BLOCK_THREADS);
    config.stream = call.stream;
    call.device.num_queued++;
    return to_status(cudaLaunchKernelEx(&config, for_each<Body>, guard, count, body));
}

/* Launches a kernel that checks no ids. */
template <class Body> rk_status launch(Call &call, int64_t count, const Body &body) {
    Guard guard;
    RKI_TRY(open_guard(call, 0, &guard));
    return launch(call, guard, count, body);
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
    Divisors(int ndim, const int64_t *shape) {
        for (int axis = 0; axis < RK_MAX_NDIM; axis++)
            of[axis] = Divisor(axis < ndim ? shape[axis] : 1);
    }

    Divisor of[RK_MAX_NDIM];
};

/* Elements that move in one instruction. */
template <class T, int Count> struct alignas(sizeof(T) * Count) Pack {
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
