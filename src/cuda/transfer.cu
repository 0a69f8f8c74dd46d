/* Copies between the host and a GPU, and between GPUs. */
#include "cuda/call.cuh"

namespace rowkit {

/* Uploads pass through a ring of pinned slots. CUDA may wait for the stream before it copies from pageable memory, and
 * would read the caller's pinned memory after the call has returned. */
constexpr int NUM_SLOTS = 32;
constexpr size_t SLOT_BYTES = 512 << 10;
/* The most that one copy takes. */
constexpr size_t PIECE_BYTES = 4 * SLOT_BYTES;

struct Ring {
    char *slots;
    cudaEvent_t emptied[NUM_SLOTS];
    int next;
};

static Ring rings[RKI_MAX_GPUS]; /* under the device's lock */

/* Copies through consecutive slots, from the next one on. */
static rk_status upload_piece(Call &call, Ring &ring, char *data, const char *host, size_t bytes) {
    const int count = (int)rki_ceil_div((int64_t)bytes, SLOT_BYTES),
              first = ring.next + count > NUM_SLOTS ? 0 : ring.next;
    cudaEvent_t *emptied = ring.emptied + first;
    for (int i = 0; i < count; i++)
        CUDA_TRY(emptied[i] ? cudaEventSynchronize(emptied[i])
                            : cudaEventCreateWithFlags(&emptied[i], cudaEventDisableTiming));
    char *slots = static_cast<char *>(memcpy(ring.slots + first * SLOT_BYTES, host, bytes));
    CUDA_TRY(cudaMemcpyAsync(data, slots, bytes, cudaMemcpyHostToDevice, call.stream));
    for (int i = 0; i < count; i++)
        CUDA_TRY(cudaEventRecord(emptied[i], call.stream));
    ring.next = first + count;
    return RK_OK;
}

rk_status upload(Call &call, void *data, const void *host, size_t bytes) {
    Ring &ring = rings[call.device.index];
    if (!ring.slots)
        CUDA_TRY(cudaMallocHost(&ring.slots, NUM_SLOTS * SLOT_BYTES));
    for (size_t done = 0; done < bytes; done += PIECE_BYTES)
        RKI_TRY(upload_piece(call, ring, static_cast<char *>(data) + done, static_cast<const char *>(host) + done,
                             bytes - done < PIECE_BYTES ? bytes - done : PIECE_BYTES));
    return RK_OK;
}

rk_status download(Call &call, void *host, const void *data, size_t bytes) {
    call.unlock();
    CUDA_TRY(cudaMemcpyAsync(host, data, bytes, cudaMemcpyDeviceToHost, call.stream));
    RKI_TRY(call.wait());
    note_wait(call);
    return RK_OK;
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
    return upload(call, data, source, bytes);
}

} // namespace rowkit
