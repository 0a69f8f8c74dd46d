/* GPU memory. CUDA's stream-ordered pool does the caching; this adds what happens when it runs out, when another
 * library may still be using a block, and when a block is on loan from one (core/loans.h). */
#include "cuda/call.cuh"

namespace rowkit {

/* A block's `base` points at one of these once another library has been given the block, to say on which streams. */
static char on_legacy_stream, on_any_stream;

/* Has the thread's allocator, if it has one, empty its cache. That may wait for an interpreter's lock, whose holder may
 * be waiting for the device's. A bundle that is being run has been planned, and no other work may come between its
 * launches, so there the room is made only for the next try. */
static rk_status reclaim(Call &call) {
    if (holds_jobs(call.device)) {
        call.reclaims_at_end = true;
        return RK_OK;
    }
    call.unlock();
    services->reclaim(RK_CUDA(call.device.index));
    return call.relock();
}

static rk_status take_from_pool(Call &call, size_t bytes, void **result) {
    const Device &device = call.device;
    void *data;
    cudaError_t error = cudaMallocFromPoolAsync(&data, bytes, device.pool, call.stream);
    if (error == cudaErrorMemoryAllocation) {
        RKI_TRY(flush(call));
        /* The pool can merge only the blocks whose release it has seen happen. */
        CUDA_TRY(cudaStreamSynchronize(call.stream));
        CUDA_TRY(cudaMemPoolTrimTo(device.pool, 0));
        cudaGetLastError();
        RKI_TRY(reclaim(call));
        error = cudaMallocFromPoolAsync(&data, bytes, device.pool, call.stream);
    }
    const rk_status status = to_status(error);
    if (status == RK_ERROR_MEMORY)
        services->set_error("out of memory: cannot allocate %zu bytes on cuda:%d", bytes, device.index);
    if (status == RK_OK)
        *result = data;
    return status;
}

rk_status allocate(int index, size_t bytes, rki_block *block) {
    Call call(index, Bundled::JOINS);
    RKI_TRY(call.status);
    void *data;
    RKI_TRY(take_from_pool(call, bytes ? bytes : 1, &data));
    *block = {.data = data, .capacity = bytes};
    call.device.allocated_bytes += (int64_t)bytes;
    return RK_OK;
}

void release(int index, const rki_block *block) {
    if (block->loan ? try_to_end_loan(index, *block) : !block->data)
        return;
    Call call(index, Bundled::JOINS);
    if (!block->loan)
        call.device.allocated_bytes -= (int64_t)block->capacity;
    if (call.status == RK_OK && !free_after_bundle(call, *block))
        free_block(call, *block);
}

void free_block(Call &call, const rki_block &block) {
    const bool needs_order = block.base == &on_legacy_stream && call.stream != cudaStreamLegacy;
    /* A stream other than the legacy one may have been destroyed by now, so wait for the whole device. */
    if (block.data && (block.base == &on_any_stream || (needs_order && order(cudaStreamLegacy, call.stream) != RK_OK)))
        cudaDeviceSynchronize();
    if (block.loan)
        call.end_loan(block);
    else
        cudaFreeAsync(block.data, call.stream);
}

rk_status share(Call &call, rki_block *block, void *stream) {
    const cudaStream_t other = stream ? static_cast<cudaStream_t>(stream) : cudaStreamLegacy;
    block->base = other == cudaStreamLegacy && block->base != &on_any_stream ? &on_legacy_stream : &on_any_stream;
    return other == call.stream ? RK_OK : order(call.stream, other);
}

static bool was_used(Device &device) {
    const std::lock_guard held(device.lock);
    return device.last_stream != nullptr;
}

void empty_cache(int index) {
    /* A Call would set up a GPU that has never been used, which takes memory. */
    if (!was_used(devices[index]))
        return;
    Call call(index);
    if (call.status == RK_OK && call.wait() == RK_OK)
        cudaMemPoolTrimTo(call.device.pool, 0);
}

rk_status Scratch::take_bytes(size_t bytes) {
    block.capacity = bytes;
    return take_from_pool(call, bytes ? bytes : 1, &block.data);
}

Scratch::~Scratch() {
    if (block.data && !free_after_bundle(call, block))
        free_block(call, block);
}

} // namespace rowkit
