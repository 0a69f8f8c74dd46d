/* Copies between the host and a GPU, and between GPUs. */
#include "cuda/call.cuh"

namespace rowkit {

/* Uploads pass through a ring of pinned slots. CUDA may wait for the stream before it copies from pageable memory, and
 * would read the caller's pinned memory after the call has returned. */
constexpr int NUM_SLOTS = 32;
constexpr size_t SLOT_BYTES = 512 << 10;

struct Ring {
    char *slots;
    cudaEvent_t emptied[NUM_SLOTS];
    int next;
};

static Ring rings[RKI_MAX_GPUS]; /* under the device's lock */

static rk_status upload(Call &call, char *data, const char *host, size_t bytes) {
    Ring &ring = rings[call.device.index];
    if (!ring.slots)
        CUDA_TRY(cudaMallocHost(&ring.slots, NUM_SLOTS * SLOT_BYTES));
    for (size_t done = 0; done < bytes; done += SLOT_BYTES, ring.next = (ring.next + 1) % NUM_SLOTS) {
        cudaEvent_t &emptied = ring.emptied[ring.next];
        char *slot = ring.slots + ring.next * SLOT_BYTES;
        const size_t count = bytes - done < SLOT_BYTES ? bytes - done : SLOT_BYTES;
        CUDA_TRY(emptied ? cudaEventSynchronize(emptied) : cudaEventCreateWithFlags(&emptied, cudaEventDisableTiming));
        memcpy(slot, host + done, count);
        CUDA_TRY(cudaMemcpyAsync(data + done, slot, count, cudaMemcpyHostToDevice, call.stream));
        CUDA_TRY(cudaEventRecord(emptied, call.stream));
    }
    return RK_OK;
}

rk_status download(Call &call, void *host, const void *data, size_t bytes) {
    RKI_TRY(bring_faults(call));
    call.unlock();
    CUDA_TRY(cudaMemcpyAsync(host, data, bytes, cudaMemcpyDeviceToHost, call.stream));
    return call.wait();
}

/* Two devices are never locked at once, since another thread may be copying the other way. */
static rk_status copy_between(int index, void *data, int source_index, const void *source, size_t bytes) {
    Mark written, read;
    {
        const Call sender(source_index);
        RKI_TRY(sender.status);
        RKI_TRY(written.set(sender.stream));
    }
    {
        const Call receiver(index);
        RKI_TRY(receiver.status);
        RKI_TRY(written.hold_back(receiver.stream));
        CUDA_TRY(cudaMemcpyPeerAsync(data, index, source, source_index, bytes, receiver.stream));
        RKI_TRY(read.set(receiver.stream));
    }
    const Call sender(source_index);
    RKI_TRY(sender.status);
    sender.device.num_queued++;
    return read.hold_back(sender.stream);
}

rk_status fetch(int index, void *data, const void *source, rk_device source_device, size_t bytes) {
    if (source_device != RK_CPU)
        return copy_between(index, data, source_device - RK_CUDA(0), source, bytes);
    Call call(index);
    RKI_TRY(call.status);
    return upload(call, static_cast<char *>(data), static_cast<const char *>(source), bytes);
}

} // namespace rowkit
