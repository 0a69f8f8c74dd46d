/* A GPU, and one use of it. All of a GPU's work is kept in one order, whichever streams and threads it comes from, so
 * memory may be released on any of them. */
#pragma once

#include <cuda_runtime.h>

#include "core/cuda_library.h"
#include "core/number.h"
#include "cuda/cards.cuh"

#include <atomic>
#include <mutex>

namespace rowkit {

extern const rki_cuda_services *services;

/* Sets the message for any error but cudaSuccess. */
rk_status to_status(cudaError_t error);
#define CUDA_TRY(...) RKI_TRY(to_status(__VA_ARGS__))

struct Callback;
class HeldWork;

constexpr int NUM_COUNTERS = 16384;

struct Device {
    int index, multiprocessors;
    int architecture; /* 90 for sm_90 */
    char name[256];
    std::atomic<int64_t> allocated_bytes;

    std::mutex lock; /* guards the fields below */
    cudaMemPool_t pool;
    cudaStream_t last_stream;          /* NULL until the device is first used */
    unsigned long long last_stream_id; /* unless it is the legacy one */
    cudaEvent_t last_event;            /* follows all the work, unless the last stream is the legacy one */
    uint64_t turn;                     /* rises whenever the last stream changes */
    uint64_t num_queued, num_finished;
    Callback *first_callback, *last_callback;
    HeldWork *bundle;             /* NULL until the first is begun */
    unsigned long long *counters; /* NUM_COUNTERS of them on the device; see counters.cuh */
    unsigned long long num_rounds;
};

extern Device devices[RKI_MAX_GPUS];

/* Whether a call may leave its thread's bundle unflushed. If so, it must flush before it queues any work by itself. */
enum class Bundled { FLUSHES, JOINS };

/* Makes the device current, locks it, and puts the thread's stream after the device's earlier work. */
class Call {
  public:
    explicit Call(int index, Bundled bundleed = Bundled::FLUSHES);
    ~Call();
    Call(const Call &) = delete;
    Call &operator=(const Call &) = delete;

    /* Lets other threads queue work. What this call queues afterwards is not ordered before theirs. */
    void unlock();
    /* Unlocks, and waits for the stream. */
    rk_status wait();
    /* Locks again, as a new call would. */
    rk_status relock();
    /* Ends a block's loan after this call: at once if only the lender's stream can be using it, or else once the work
     * so far is done. */
    void end_loan(const rki_block &block);

    Device &device;
    cudaStream_t stream = cudaStreamLegacy;
    rk_status status;
    bool reclaims_at_end = false;

  private:
    rk_status begin();
    rk_status lock();

    CurrentCard card;
    bool is_locked = false, may_have_due_callbacks = false;
    rki_loan *ended_loans = nullptr;
    uint64_t num_queued_before_unlock = 0;
};

/* The point that a stream has reached, for streams of any device to wait for. */
class Mark {
  public:
    Mark() = default;
    ~Mark();
    Mark(const Mark &) = delete;
    Mark &operator=(const Mark &) = delete;

    /* Call it at most once, with a stream of the current device. */
    rk_status set(cudaStream_t stream);
    rk_status hold_back(cudaStream_t stream) const;
    bool is_passed() const;

  private:
    cudaEvent_t event = nullptr;
    int index = 0; /* of the event's device */
};

/* Makes `later` wait for `earlier`, a stream of the current device. */
rk_status order(cudaStream_t earlier, cudaStream_t later);

/* Runs `fn` once the device's work so far is done, and runs any earlier callbacks that are due. */
void when_done(int index, void (*fn)(void *context), void *context);

/* Ends a block's loan without a Call, and so without CUDA, if it can. */
bool try_to_end_loan(int index, const rki_block &block);

/* CUDA cannot be used in a child of a process that has used it. */
void refuse_calls_after_fork();

/* ---- What calls and the allocator know of a bundle, which bundle.cu implements. The device must be locked. ---- */

class HeldWork {
  public:
    /* Whether the calling thread has begun it. */
    virtual bool is_own() const = 0;
    /* Whether it holds jobs, or is running them. */
    virtual bool has_jobs() const = 0;
    /* Runs the jobs. It fails if the bundle is the calling thread's, and has ever failed. */
    virtual rk_status flush(Call &call) = 0;
    /* Gives true if the bundle will free the block, because it holds jobs that may use it. */
    virtual bool free_later(Call &call, const rki_block &block) = 0;

  protected:
    ~HeldWork() = default;
};

inline bool owns_bundle(const Call &call) {
    return call.device.bundle && call.device.bundle->is_own();
}

inline bool holds_jobs(const Device &device) {
    return device.bundle && device.bundle->has_jobs();
}

inline rk_status flush(Call &call) {
    return call.device.bundle ? call.device.bundle->flush(call) : RK_OK;
}

inline bool free_after_bundle(Call &call, const rki_block &block) {
    return call.device.bundle && call.device.bundle->free_later(call, block);
}

/* ---- faults.cu ---- */

/* What a kernel knows of its thread's checks of ids. The word holds the least (ticket, position) found to be bad. */
struct Guard {
    static constexpr int POSITION_BITS = 48;
    static constexpr unsigned long long NO_FAULT = ~0ULL;

    unsigned long long *word; /* NULL if no check is pending */
    unsigned long long first; /* the least value of a check that does not come before this kernel */
    int *alarm;               /* in the host's memory, and set with the word, so that a clear word need not be copied */

    __device__ bool has_earlier_fault() const { return word && *word < first; }
    __device__ void note(int64_t position) const {
        if (atomicMin(word, first | (unsigned long long)position) == NO_FAULT)
            *alarm = 1;
    }
};

/* Makes the guard for a kernel that checks ids under `ticket`, or that checks nothing if the ticket is 0. */
rk_status open_guard(Call &call, int ticket, Guard *guard);

/* Says that the call has waited for all its thread's work, so that collect_fault need not. */
void note_wait(const Call &call);

bool has_pending_checks();
rk_status collect_fault(int index, int *ticket, int64_t *position);

/* ---- memory.cu ---- */

rk_status allocate(int index, size_t bytes, rki_block *block);
void release(int index, const rki_block *block);
void free_block(Call &call, const rki_block &block);
rk_status share(Call &call, rki_block *block, void *stream);
void empty_cache(int index);

/* Device memory that is released when it goes out of scope. */
class Scratch {
  public:
    explicit Scratch(Call &call) : call(call) {}
    ~Scratch();
    Scratch(const Scratch &) = delete;
    Scratch &operator=(const Scratch &) = delete;

    /* Call it at most once. */
    template <class T> rk_status take(int64_t count, T **result) {
        const rk_status status = take_bytes((size_t)count * sizeof(T));
        *result = static_cast<T *>(block.data);
        return status;
    }

  private:
    rk_status take_bytes(size_t bytes);

    Call &call;
    rki_block block = {};
};

/* ---- transfer.cu ---- */

rk_status upload(Call &call, void *data, const void *host, size_t bytes);
rk_status download(Call &call, void *host, const void *data, size_t bytes);
rk_status fetch(int index, void *data, const void *source, rk_device source_device, size_t bytes);

} // namespace rowkit
