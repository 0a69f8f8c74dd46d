/* Holds a thread's kernels back, and then runs those of one kind and stage together; see dispatch/batch.h. A device has
 * one batch, which its lock guards, so that any thread's call can flush it and keep the device's work in one order. */
#include "cuda/batch.cuh"

#include "core/status.h"

#include <algorithm>
#include <functional>
#include <new>
#include <stdio.h>

namespace rowkit {

/* A batch that has no more room is flushed. These hold a step on about a thousand tables. */
constexpr int MOST_JOBS = 16384;
constexpr size_t MOST_JOB_BYTES = 4 << 20;
/* So is one that keeps this much released memory from being reused. Work on so much is not bound by its launches. */
constexpr size_t MOST_HELD_BYTES = 256 << 20;
constexpr size_t JOB_ALIGNMENT = 16;

struct HeldJob {
    int64_t stage;
    const JobKind *kind;
    size_t offset; /* in `jobs` */
};

static thread_local int64_t stage;

struct Batch;
static rk_status run_and_empty(Call &call, Batch &batch);
static bool hold_block(Call &call, Batch &batch, const rki_block &block);

/* The arrays are left unspecified, so that only the pages in use take memory. */
struct Batch final : HeldWork {
    bool is_own() const override { return owner == &stage; }
    bool has_jobs() const override { return num_jobs > 0; }
    rk_status flush(Call &call) override { return run_and_empty(call, *this); }
    bool free_later(Call &call, const rki_block &block) override { return hold_block(call, *this, block); }

    const void *owner = nullptr; /* the address of a thread's `stage`, or NULL between batches */
    bool is_flushing = false;
    rk_status failure = RK_OK; /* of the first flush that failed */
    char message[RKI_MESSAGE_BYTES];
    int num_jobs = 0, num_blocks = 0;
    size_t job_bytes = 0, block_bytes = 0;
    HeldJob held[MOST_JOBS];
    rki_block blocks[MOST_JOBS];
    alignas(JOB_ALIGNMENT) char jobs[MOST_JOB_BYTES];
    alignas(JOB_ALIGNMENT) char merged[MOST_JOB_BYTES]; /* an array for each launch that has several jobs */
};

int64_t *batch_stage() {
    return &stage;
}

static Batch *batch_of(const Call &call) {
    return static_cast<Batch *>(call.device.batch);
}

static size_t padded(size_t bytes) {
    return (bytes + JOB_ALIGNMENT - 1) / JOB_ALIGNMENT * JOB_ALIGNMENT;
}

/* ---- Flushing ---- */

static bool runs_before(const HeldJob &a, const HeldJob &b) {
    if (a.stage != b.stage)
        return a.stage < b.stage;
    return a.kind != b.kind ? std::less<const JobKind *>()(a.kind, b.kind) : a.offset < b.offset;
}

/* The number of sorted jobs, from `first` on, that run together. */
static int count_alike(const Batch &batch, int first) {
    const HeldJob *held = batch.held + first;
    int count = 1;
    while (first + count < batch.num_jobs && held[count].stage == held->stage && held[count].kind == held->kind)
        count++;
    return count;
}

/* Plans every launch, and gives the size of `merged`. The first job of several gets their array's offset there. */
static size_t merge_jobs(const Call &call, Batch &batch) {
    size_t bytes = 0;
    for (int first = 0, count = 0; first < batch.num_jobs; first += count) {
        HeldJob *held = batch.held + first;
        const JobKind &kind = *held->kind;
        count = count_alike(batch, first);
        if (count == 1) {
            kind.plan(call, batch.jobs + held->offset, 1);
            continue;
        }
        for (int i = 0; i < count; i++)
            memcpy(batch.merged + bytes + i * kind.bytes, batch.jobs + held[i].offset, kind.bytes);
        kind.plan(call, batch.merged + bytes, count);
        held->offset = bytes;
        bytes += padded(count * kind.bytes);
    }
    return bytes;
}

static rk_status run_jobs(Call &call, Batch &batch) {
    std::sort(batch.held, batch.held + batch.num_jobs, runs_before);
    const size_t bytes = merge_jobs(call, batch);
    Scratch scratch(call);
    char *uploaded = nullptr;
    if (bytes > 0) {
        RKI_TRY(scratch.take((int64_t)bytes, &uploaded));
        RKI_TRY(upload(call, uploaded, batch.merged, bytes));
    }
    for (int first = 0, count = 0; first < batch.num_jobs; first += count) {
        const HeldJob &held = batch.held[first];
        count = count_alike(batch, first);
        RKI_TRY(count == 1 ? held.kind->run(call, batch.jobs + held.offset, nullptr, 1)
                           : held.kind->run(call, batch.merged + held.offset, uploaded + held.offset, count));
    }
    return RK_OK;
}

static rk_status report_failure(const Batch &batch) {
    if (!batch.is_own() || batch.failure == RK_OK)
        return RK_OK;
    services->set_error("%s", batch.message);
    return batch.failure;
}

static rk_status run_and_empty(Call &call, Batch &batch) {
    if (batch.is_flushing)
        return RK_OK;
    if (batch.num_jobs > 0) {
        batch.is_flushing = true;
        batch.failure = run_jobs(call, batch);
        if (batch.failure != RK_OK)
            snprintf(batch.message, sizeof batch.message, "%s", services->last_error());
        for (int i = 0; i < batch.num_blocks; i++)
            free_block(call, batch.blocks[i]);
        batch.num_jobs = batch.num_blocks = 0;
        batch.job_bytes = batch.block_bytes = 0;
        batch.is_flushing = false;
    }
    return report_failure(batch);
}

/* ---- Holding back ---- */

rk_status submit(Call &call, const JobKind &kind, void *job) {
    if (!owns_batch(call) || batch_of(call)->is_flushing) {
        kind.plan(call, job, 1);
        return kind.run(call, job, nullptr, 1);
    }
    Batch &batch = *batch_of(call);
    const bool is_full = batch.num_jobs == MOST_JOBS || batch.job_bytes + padded(kind.bytes) > MOST_JOB_BYTES;
    RKI_TRY(is_full ? flush(call) : report_failure(batch));
    batch.held[batch.num_jobs++] = {.stage = stage++, .kind = &kind, .offset = batch.job_bytes};
    memcpy(batch.jobs + batch.job_bytes, job, kind.bytes);
    batch.job_bytes += padded(kind.bytes);
    return RK_OK;
}

static bool hold_block(Call &call, Batch &batch, const rki_block &block) {
    if (!batch.is_own() || batch.is_flushing || batch.num_jobs == 0)
        return false;
    batch.blocks[batch.num_blocks++] = block;
    batch.block_bytes += block.capacity;
    /* The batch remembers a failure. */
    if (batch.num_blocks == MOST_JOBS || batch.block_bytes > MOST_HELD_BYTES)
        (void)run_and_empty(call, batch);
    return true;
}

bool begin_batch(int index) {
    const Call call(index);
    if (call.status == RK_OK && !call.device.batch)
        call.device.batch = new (std::nothrow) Batch;
    if (call.status != RK_OK || !call.device.batch || batch_of(call)->owner)
        return false;
    batch_of(call)->owner = &stage;
    return true;
}

rk_status end_batch(int index) {
    Call call(index);
    call.unlock();
    const std::lock_guard held(call.device.lock);
    /* Jobs remain only if the call could not even begin. */
    Batch &batch = *batch_of(call);
    batch.owner = nullptr;
    batch.failure = RK_OK;
    batch.num_jobs = 0;
    batch.job_bytes = 0;
    return call.status;
}

} // namespace rowkit
