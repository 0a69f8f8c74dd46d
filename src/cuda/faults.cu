/* Where kernels note a bad id, and how the host learns of it. A thread's checks are all on one device. */
#include "cuda/call.cuh"

#include <new>

namespace rowkit {

/* Pinned memory, which kernels can write at the address that the host uses. */
struct HostWords {
    int alarm;               /* as in Guard */
    unsigned long long word; /* a copy of the device's, made only after an alarm */
};

/* The word on the device where faults are recorded. A thread borrows one from its first check until it collects the
 * result. */
struct Watch {
    unsigned long long *word;
    HostWords *host;
    int index;
    bool is_clear; /* the word holds NO_FAULT, or will by the time that a kernel sees it */
    bool is_done;  /* the host has waited for every check so far */
    int last_ticket;
    Watch *next;
};

static Watch *spare_watches[RKI_MAX_GPUS]; /* under the device's lock */
static thread_local Watch *watch;

static rk_status borrow_watch(const Call &call) {
    Watch *&spare = spare_watches[call.device.index];
    if (!spare)
        spare = new (std::nothrow) Watch{.index = call.device.index};
    if (!spare)
        return to_status(cudaErrorMemoryAllocation);
    if (!spare->host)
        CUDA_TRY(cudaMallocHost(&spare->host, sizeof *spare->host));
    if (!spare->word)
        CUDA_TRY(cudaMalloc(&spare->word, sizeof *spare->word));
    if (!spare->is_clear)
        CUDA_TRY(cudaMemsetAsync(spare->word, 0xff, sizeof *spare->word, call.stream));
    watch = spare;
    spare = watch->next;
    watch->host->alarm = 0;
    watch->is_clear = false;
    watch->last_ticket = 0;
    return RK_OK;
}

bool has_pending_checks() {
    return watch != nullptr;
}

static bool is_watching(const Call &call) {
    return watch && watch->index == call.device.index;
}

rk_status open_guard(Call &call, int ticket, Guard *guard) {
    if (ticket && !watch)
        RKI_TRY(borrow_watch(call));
    if (ticket) {
        watch->is_done = false;
        watch->last_ticket = (int)rki_max(watch->last_ticket, ticket);
    }
    *guard = {};
    if (!is_watching(call))
        return RK_OK;
    /* A bundle may run a later check before this kernel, which that check must not stop. */
    const int first = ticket ? ticket : watch->last_ticket + 1;
    *guard = {
        .word = watch->word, .first = (unsigned long long)first << Guard::POSITION_BITS, .alarm = &watch->host->alarm};
    return RK_OK;
}

void note_wait(const Call &call) {
    if (is_watching(call))
        watch->is_done = true;
}

/* Waits for the checks, and copies the word if one of them failed. */
static rk_status wait_for_fault(Call &call) {
    RKI_TRY(call.status);
    if (!watch->is_done)
        RKI_TRY(call.wait());
    call.unlock();
    if (!watch->host->alarm)
        return RK_OK;
    CUDA_TRY(
        cudaMemcpyAsync(&watch->host->word, watch->word, sizeof *watch->word, cudaMemcpyDeviceToHost, call.stream));
    return call.wait();
}

static void return_watch(rk_status status, int *ticket, int64_t *position) {
    const unsigned long long fault = status == RK_OK && watch->host->alarm ? watch->host->word : Guard::NO_FAULT;
    *ticket = fault == Guard::NO_FAULT ? 0 : (int)(fault >> Guard::POSITION_BITS);
    *position = (int64_t)(fault & ((1ULL << Guard::POSITION_BITS) - 1));
    watch->is_clear = status == RK_OK && fault == Guard::NO_FAULT;
    const std::lock_guard held(devices[watch->index].lock);
    watch->next = spare_watches[watch->index];
    spare_watches[watch->index] = watch;
    watch = nullptr;
}

rk_status collect_fault(int index, int *ticket, int64_t *position) {
    *ticket = 0;
    if (watch && watch->is_done && !watch->host->alarm)
        return_watch(RK_OK, ticket, position);
    if (!watch)
        return RK_OK;
    Call call(index);
    const rk_status status = wait_for_fault(call);
    call.unlock();
    return_watch(status, ticket, position);
    return status;
}

} // namespace rowkit
