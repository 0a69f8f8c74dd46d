/* The stand-in's streams and events. Work runs as late as it may, on the thread that waits for it. */
#include "machine.h"

#include <atomic>
#include <deque>
#include <list>
#include <utility>

struct CUstream_st {
    int device;
    bool is_destroyed = false;
    CUstream_st *heir = nullptr; /* a later stream that was given this one's handle */
    uint64_t num_done = 0;
    std::deque<stand_in::Work> pending;
};

struct CUevent_st {
    int device;
    CUstream_st *stream; /* NULL until it is recorded */
    uint64_t position;
};

namespace stand_in {

/* As on a GPU, the host cannot run ahead without limit. */
constexpr size_t MOST_PENDING = 4096;

int running_device;
static int64_t num_waits, num_device_waits;
static std::atomic<int64_t> num_launches;

/* Never destroyed, since tensors may be released while the process exits. The first are the legacy streams. */
static std::list<CUstream_st> &all_streams() {
    static auto *streams = new std::list<CUstream_st>{{0}, {1}};
    return *streams;
}

static CUstream_st *holder_of(cudaStream_t handle) {
    while (handle->heir)
        handle = handle->heir;
    return handle;
}

static CUstream_st *resolve(cudaStream_t stream) {
    static thread_local CUstream_st *per_thread[NUM_DEVICES];
    CUstream_st *&own = per_thread[current_device()];
    if (stream == cudaStreamPerThread)
        return own ? own : own = &all_streams().emplace_back(current_device());
    if (!stream || stream == cudaStreamLegacy)
        return &*std::next(all_streams().begin(), current_device());
    if (holder_of(stream)->is_destroyed)
        abort_with("a destroyed stream was used", stream);
    return holder_of(stream);
}

static uint64_t end_of(const CUstream_st *stream) {
    return stream->num_done + stream->pending.size();
}

static void run_until(CUstream_st *stream, uint64_t position) {
    while (stream->num_done < position) {
        const Work work = std::move(stream->pending.front());
        stream->pending.pop_front();
        running_device = stream->device;
        work();
        stream->num_done++;
    }
}

/* Tells whether there was anything to do. */
static bool catch_up(CUstream_st *stream, uint64_t position) {
    if (!stream || stream->num_done >= position)
        return false;
    open_memory();
    run_until(stream, position);
    close_memory();
    return true;
}

static void push(CUstream_st *stream, const Work &work) {
    stream->pending.push_back(work);
    if (stream->pending.size() > MOST_PENDING)
        catch_up(stream, end_of(stream) - MOST_PENDING / 2);
}

cudaError_t enqueue(cudaStream_t handle, const Work &work) {
    const Locked locked;
    CUstream_st *stream = resolve(handle);
    if (stream->device != current_device())
        return failed(cudaErrorInvalidResourceHandle);
    push(stream, work);
    return cudaSuccess;
}

cudaError_t launch(cudaStream_t stream, const Work &work) {
    num_launches++;
    return enqueue(stream, work);
}

} // namespace stand_in

using namespace stand_in;

cudaError_t cudaDeviceSynchronize() {
    const Locked locked;
    bool has_waited = false;
    for (CUstream_st &stream : all_streams())
        has_waited |= stream.device == current_device() && catch_up(&stream, end_of(&stream));
    num_waits += has_waited;
    num_device_waits++;
    return cudaSuccess;
}

cudaError_t cudaStreamGetDevice(cudaStream_t stream, int *device) {
    const Locked locked;
    *device = resolve(stream)->device;
    return cudaSuccess;
}

cudaError_t cudaStreamGetId(cudaStream_t stream, unsigned long long *id) {
    const Locked locked;
    *id = (uintptr_t)resolve(stream);
    return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
    const Locked locked;
    num_waits += catch_up(resolve(stream), end_of(resolve(stream)));
    return cudaSuccess;
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned /*flags*/) {
    const Locked locked;
    if (event->stream)
        push(resolve(stream), [recorded = *event] { run_until(recorded.stream, recorded.position); });
    return cudaSuccess;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned /*flags*/) {
    *event = new CUevent_st{current_device(), nullptr, 0};
    return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t handle) {
    const Locked locked;
    CUstream_st *stream = resolve(handle);
    if (stream->device != event->device)
        abort_with("an event was recorded on another device's stream", event);
    *event = {event->device, stream, end_of(stream)};
    return cudaSuccess;
}

cudaError_t cudaEventQuery(cudaEvent_t event) {
    const Locked locked;
    current_device();
    return event->stream && event->stream->num_done < event->position ? failed(cudaErrorNotReady) : cudaSuccess;
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
    const Locked locked;
    num_waits += catch_up(event->stream, event->position);
    return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
    current_device();
    delete event;
    return cudaSuccess;
}

/* How often the host has had to wait for a device. */
CONTROL int64_t stand_in_count_waits() {
    const Locked locked;
    return num_waits;
}

CONTROL int64_t stand_in_count_launches() {
    return num_launches;
}

/* How often cudaDeviceSynchronize has been called, which stalls every stream and breaks the capture of a graph. */
CONTROL int64_t stand_in_count_device_waits() {
    const Locked locked;
    return num_device_waits;
}

static cudaStream_t spare_handle;

/* It gets the handle of the stream that was last destroyed, even if that one's work is still queued. */
CONTROL cudaStream_t stand_in_new_stream(int device) {
    const Locked locked;
    CUstream_st *stream = &all_streams().emplace_back(device);
    if (!spare_handle)
        return stream;
    holder_of(spare_handle)->heir = stream;
    return std::exchange(spare_handle, nullptr);
}

/* Its work remains queued. */
CONTROL void stand_in_destroy_stream(cudaStream_t stream) {
    const Locked locked;
    resolve(stream)->is_destroyed = true;
    spare_handle = stream;
}

CONTROL void stand_in_synchronize(cudaStream_t stream) {
    cudaStreamSynchronize(stream);
}

CONTROL void stand_in_order(cudaStream_t earlier, cudaStream_t later) {
    CUevent_st event = {current_device(), nullptr, 0};
    cudaEventRecord(&event, earlier);
    cudaStreamWaitEvent(later, &event, 0);
}
