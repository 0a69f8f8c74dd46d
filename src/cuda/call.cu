/* Keeps each GPU's work in one order, and learns when it is done. */
#include "cuda/call.cuh"

#include <new>
#include <utility>

namespace rowkit {

const rki_cuda_services *services;
Device devices[RKI_MAX_GPUS];

static bool is_forked;

static void run_due_callbacks(Device &device);

void refuse_calls_after_fork() {
    is_forked = true;
}

rk_status to_status(cudaError_t error) {
    if (error == cudaSuccess)
        return RK_OK;
    /* Clear the runtime's record of the error, which CUB would otherwise report as its own. */
    cudaGetLastError();
    services->set_error("CUDA failed: %s", cudaGetErrorString(error));
    return error == cudaErrorMemoryAllocation ? RK_ERROR_MEMORY : RK_ERROR_DEVICE;
}

static rk_status check_code(const Device &device) {
    if (!lacks_code())
        return RK_OK;
    char built[128];
    list_architectures(built, sizeof built);
    services->set_error("rowkit has no code for cuda:%d (%s), which is sm_%d; it was built for %s, so build it again "
                        "with ROWKIT_CUDA_ARCHITECTURES=%d",
                        device.index, device.name, device.architecture, built, device.architecture);
    return RK_ERROR_DEVICE;
}

/* The memory pool is rowkit's own, so that keeping released memory in it changes nothing for other libraries. */
static rk_status set_up(Device &device) {
    RKI_TRY(check_code(device));
    cudaMemPoolProps properties = {};
    properties.allocType = cudaMemAllocationTypePinned;
    properties.location.type = cudaMemLocationTypeDevice;
    properties.location.id = device.index;
    uint64_t keep_everything = UINT64_MAX;
    if (!device.pool)
        CUDA_TRY(cudaMemPoolCreate(&device.pool, &properties));
    CUDA_TRY(cudaMemPoolSetAttribute(device.pool, cudaMemPoolAttrReleaseThreshold, &keep_everything));
    if (!device.counters)
        CUDA_TRY(cudaMalloc(&device.counters, NUM_COUNTERS * sizeof *device.counters));
    CUDA_TRY(cudaMemsetAsync(device.counters, 0, NUM_COUNTERS * sizeof *device.counters, cudaStreamLegacy));
    CUDA_TRY(cudaEventCreateWithFlags(&device.last_event, cudaEventDisableTiming));
    device.last_stream = cudaStreamLegacy;
    return RK_OK;
}

/* Gives the thread's stream if it belongs to this device, and otherwise the legacy stream. */
static rk_status find_stream(const Device &device, cudaStream_t *result) {
    const cudaStream_t asked = static_cast<cudaStream_t>(services->get_stream());
    int owner = device.index;
    if (asked && asked != cudaStreamLegacy && asked != cudaStreamPerThread)
        CUDA_TRY(cudaStreamGetDevice(asked, &owner));
    *result = asked && owner == device.index ? asked : cudaStreamLegacy;
    return RK_OK;
}

Call::Call(int index, Bundled bundleed) : device(devices[index]) {
    status = begin();
    if (status == RK_OK && (bundleed == Bundled::FLUSHES || !owns_bundle(*this)))
        status = flush(*this);
}

rk_status Call::begin() {
    if (is_forked) {
        services->set_error("CUDA cannot be used in a forked process; start it with \"spawn\" instead");
        return RK_ERROR_DEVICE;
    }
    CUDA_TRY(card.enter(device.index));
    RKI_TRY(find_stream(device, &stream));
    return lock();
}

rk_status Call::relock() {
    RKI_TRY(lock());
    return flush(*this);
}

rk_status Call::lock() {
    /* A handle does not identify a stream: CUDA reuses that of a destroyed stream whose work is still queued, and
     * cudaStreamPerThread stands for another stream on each thread. */
    unsigned long long stream_id = 0;
    if (stream != cudaStreamLegacy)
        CUDA_TRY(cudaStreamGetId(stream, &stream_id));
    std::unique_lock held(device.lock);
    if (!device.last_stream)
        RKI_TRY(set_up(device));
    if (stream != device.last_stream || stream_id != device.last_stream_id) {
        if (device.last_stream == cudaStreamLegacy)
            CUDA_TRY(cudaEventRecord(device.last_event, cudaStreamLegacy));
        CUDA_TRY(cudaStreamWaitEvent(stream, device.last_event, 0));
        device.last_stream = stream;
        device.last_stream_id = stream_id;
        device.turn++;
    }
    held.release();
    is_locked = true;
    return RK_OK;
}

void Call::unlock() {
    if (!is_locked)
        return;
    /* Record the event now, because the program may destroy this stream before another one needs to wait for it. */
    if (stream != cudaStreamLegacy)
        cudaEventRecord(device.last_event, stream);
    num_queued_before_unlock = device.num_queued;
    is_locked = false;
    device.lock.unlock();
}

rk_status Call::wait() {
    unlock();
    CUDA_TRY(cudaStreamSynchronize(stream));
    may_have_due_callbacks = true;
    const std::lock_guard held(device.lock);
    if (device.num_finished < num_queued_before_unlock)
        device.num_finished = num_queued_before_unlock;
    return RK_OK;
}

Call::~Call() {
    unlock();
    card.leave();
    while (ended_loans) {
        rki_loan *loan = std::exchange(ended_loans, ended_loans->next);
        loan->end(loan);
    }
    if (reclaims_at_end)
        services->reclaim(RK_CUDA(device.index));
    if (may_have_due_callbacks && !has_pending_checks())
        run_due_callbacks(device);
}

/* ---- Marks ---- */

Mark::~Mark() {
    CurrentCard card;
    if (event && card.enter(index) == cudaSuccess)
        cudaEventDestroy(event);
}

rk_status Mark::set(cudaStream_t stream) {
    CUDA_TRY(cudaGetDevice(&index));
    CUDA_TRY(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
    return to_status(cudaEventRecord(event, stream));
}

rk_status Mark::hold_back(cudaStream_t stream) const {
    return to_status(cudaStreamWaitEvent(stream, event, 0));
}

bool Mark::is_passed() const {
    CurrentCard card;
    card.enter(index);
    const cudaError_t error = cudaEventQuery(event);
    cudaGetLastError();
    return error != cudaErrorNotReady;
}

rk_status order(cudaStream_t earlier, cudaStream_t later) {
    Mark mark;
    RKI_TRY(mark.set(earlier));
    return mark.hold_back(later);
}

/* ---- Callbacks ---- */

struct Callback {
    void (*fn)(void *context);
    void *context;
    Callback *next;
    Mark mark;
};

static Callback *take_due_callback(Device &device) {
    const std::lock_guard held(device.lock);
    Callback *first = device.first_callback;
    if (!first || !first->mark.is_passed())
        return nullptr;
    device.first_callback = first->next;
    return first;
}

/* A callback may call the library, or wait for Python's lock, so the device is not locked. */
static void run_due_callbacks(Device &device) {
    while (Callback *due = take_due_callback(device)) {
        due->fn(due->context);
        delete due;
    }
}

static bool append_callback(const Call &call, void (*fn)(void *context), void *context) {
    Device &device = call.device;
    Callback *callback = new (std::nothrow) Callback{fn, context};
    if (!callback || callback->mark.set(call.stream) != RK_OK) {
        delete callback;
        return false;
    }
    (device.first_callback ? device.last_callback->next : device.first_callback) = callback;
    device.last_callback = callback;
    return true;
}

/* Returns false if there is no work left to wait for, in which case the caller runs `fn` itself. */
static bool queue_callback(int index, void (*fn)(void *context), void *context) {
    Call call(index);
    if (call.status != RK_OK || call.device.num_finished == call.device.num_queued)
        return false;
    if (append_callback(call, fn, context))
        return true;
    call.wait();
    return false;
}

void when_done(int index, void (*fn)(void *context), void *context) {
    if (!queue_callback(index, fn, context))
        fn(context);
    else if (!has_pending_checks())
        run_due_callbacks(devices[index]);
}

/* ---- Loans ---- */

/* True if all the work on the block is on the lender's stream, and it was shared with no other. Releasing a borrowed
 * object, which has no `data`, may run any of the program's code, and that must not meet this thread's checks. */
static bool may_end_now(const Device &device, const rki_block &block) {
    return block.loan->turn == device.turn && !block.base && (block.data || !has_pending_checks());
}

bool try_to_end_loan(int index, const rki_block &block) {
    Device &device = devices[index];
    if (is_forked)
        return false;
    std::unique_lock held(device.lock);
    if (holds_jobs(device) || !may_end_now(device, block))
        return false;
    held.unlock();
    block.loan->end(block.loan);
    return true;
}

void Call::end_loan(const rki_block &block) {
    if (!may_end_now(device, block)) {
        may_have_due_callbacks = true;
        if (append_callback(*this, block.loan->end, block.loan))
            return;
        cudaStreamSynchronize(stream);
    }
    block.loan->next = std::exchange(ended_loans, block.loan);
}

} // namespace rowkit
