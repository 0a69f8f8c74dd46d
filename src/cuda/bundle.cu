/* Holds a thread's kernels back, and then runs those of one kind and stage together; see dispatch/bundle.h. A device
 * has one bundle, which its lock guards, so that any thread's call can flush it and keep the device's work in one
 * order. */
#include "cuda/bundle.cuh"

#include "core/status.h"

#include <algorithm>
#include <functional>
#include <new>
#include <stdio.h>

namespace rowkit {

/* A bundle that has no more room is flushed. These hold a step on about a thousand tables. */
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

struct Bundle;
static rk_status run_and_empty(Call &call, Bundle &bundle);
static bool hold_block(Call &call, Bundle &bundle, const rki_block &block);

/* The arrays are left unspecified, so that only the pages in use take memory. */
struct Bundle final : HeldWork {
    bool is_own() const override { return owner == &stage; }
    bool has_jobs() const override { return num_jobs > 0; }
    rk_status flush(Call &call) override { return run_and_empty(call, *this); }
    bool free_later(Call &call, const rki_block &block) override { return hold_block(call, *this, block); }

    const void *owner = nullptr; /* the address of a thread's `stage`, or NULL between bundles */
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

int64_t *bundle_stage() {
    return &stage;
}

static Bundle *bundle_of(const Call &call) {
    return static_cast<Bundle *>(call.device.bundle);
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
static int count_alike(const Bundle &bundle, int first) {
    const HeldJob *held = bundle.held + first;
    int count = 1;
    while (first + count < bundle.num_jobs && held[count].stage == held->stage && held[count].kind == held->kind)
        count++;
    return count;
}

/* Plans every launch, and gives the size of `merged`. */
static size_t merge_jobs(const Call &call, Bundle &bundle) {
    size_t bytes = 0;
    for (int first = 0, count = 0; first < bundle.num_jobs; first += count) {
        HeldJob *held = bundle.held + first;
        const JobKind &kind = *held->kind;
        count = count_alike(bundle, first);
        if (count == 1) {
            kind.plan(call, bundle.jobs + held->offset, 1);
            continue;
        }
        for (int i = 0; i < count; i++)
            memcpy(bundle.merged + bytes + i * kind.bytes, bundle.jobs + held[i].offset, kind.bytes);
        kind.plan(call, bundle.merged + bytes, count);
        bytes += padded(count * kind.bytes);
    }
    return bytes;
}

static rk_status upload_merged(Call &call, const Bundle &bundle, size_t bytes, Scratch &scratch, char **uploaded) {
    RKI_TRY(scratch.take((int64_t)bytes, uploaded));
    return upload(call, *uploaded, bundle.merged, bytes);
}

static rk_status run_one_by_one(Call &call, Bundle &bundle) {
    for (const HeldJob *held = bundle.held; held < bundle.held + bundle.num_jobs; held++) {
        held->kind->plan(call, bundle.jobs + held->offset, 1);
        RKI_TRY(held->kind->run(call, bundle.jobs + held->offset, nullptr, 1));
    }
    return RK_OK;
}

static rk_status run_jobs(Call &call, Bundle &bundle) {
    std::sort(bundle.held, bundle.held + bundle.num_jobs, runs_before);
    const size_t bytes = merge_jobs(call, bundle);
    Scratch scratch(call);
    char *uploaded = nullptr;
    const rk_status status = bytes > 0 ? upload_merged(call, bundle, bytes, scratch, &uploaded) : RK_OK;
    /* An earlier flush may have written a part of a step, so the rest must not fail for lack of memory. */
    if (status == RK_ERROR_MEMORY)
        return run_one_by_one(call, bundle);
    RKI_TRY(status);
    size_t offset = 0;
    for (int first = 0, count = 0; first < bundle.num_jobs; first += count) {
        const HeldJob &held = bundle.held[first];
        count = count_alike(bundle, first);
        RKI_TRY(count == 1 ? held.kind->run(call, bundle.jobs + held.offset, nullptr, 1)
                           : held.kind->run(call, bundle.merged + offset, uploaded + offset, count));
        offset += count == 1 ? 0 : padded(count * held.kind->bytes);
    }
    return RK_OK;
}

static rk_status report_failure(const Bundle &bundle) {
    if (!bundle.is_own() || bundle.failure == RK_OK)
        return RK_OK;
    services->set_error("%s", bundle.message);
    return bundle.failure;
}

static rk_status run_and_empty(Call &call, Bundle &bundle) {
    if (bundle.is_flushing)
        return RK_OK;
    if (bundle.num_jobs > 0) {
        bundle.is_flushing = true;
        bundle.failure = run_jobs(call, bundle);
        if (bundle.failure != RK_OK)
            snprintf(bundle.message, sizeof bundle.message, "%s", services->last_error());
        for (int i = 0; i < bundle.num_blocks; i++)
            free_block(call, bundle.blocks[i]);
        bundle.num_jobs = bundle.num_blocks = 0;
        bundle.job_bytes = bundle.block_bytes = 0;
        bundle.is_flushing = false;
    }
    return report_failure(bundle);
}

/* ---- Holding back ---- */

rk_status submit(Call &call, const JobKind &kind, void *job) {
    if (!owns_bundle(call) || bundle_of(call)->is_flushing) {
        kind.plan(call, job, 1);
        return kind.run(call, job, nullptr, 1);
    }
    Bundle &bundle = *bundle_of(call);
    const bool is_full = bundle.num_jobs == MOST_JOBS || bundle.job_bytes + padded(kind.bytes) > MOST_JOB_BYTES;
    RKI_TRY(is_full ? flush(call) : report_failure(bundle));
    bundle.held[bundle.num_jobs++] = {.stage = stage++, .kind = &kind, .offset = bundle.job_bytes};
    memcpy(bundle.jobs + bundle.job_bytes, job, kind.bytes);
    bundle.job_bytes += padded(kind.bytes);
    return RK_OK;
}

static bool hold_block(Call &call, Bundle &bundle, const rki_block &block) {
    if (!bundle.is_own() || bundle.is_flushing || bundle.num_jobs == 0)
        return false;
    bundle.blocks[bundle.num_blocks++] = block;
    bundle.block_bytes += block.capacity;
    /* The bundle remembers a failure. */
    if (bundle.num_blocks == MOST_JOBS || bundle.block_bytes > MOST_HELD_BYTES)
        (void)run_and_empty(call, bundle);
    return true;
}

bool begin_bundle(int index) {
    const Call call(index);
    if (call.status == RK_OK && !call.device.bundle)
        call.device.bundle = new (std::nothrow) Bundle;
    if (call.status != RK_OK || !call.device.bundle || bundle_of(call)->owner)
        return false;
    bundle_of(call)->owner = &stage;
    return true;
}

rk_status end_bundle(int index) {
    Call call(index);
    call.unlock();
    const std::lock_guard held(call.device.lock);
    /* Jobs remain only if the call could not even begin. */
    Bundle &bundle = *bundle_of(call);
    bundle.owner = nullptr;
    bundle.failure = RK_OK;
    bundle.num_jobs = 0;
    bundle.job_bytes = 0;
    return call.status;
}

} // namespace rowkit
